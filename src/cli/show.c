#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/elements.h"
#include "cli/terminal.h"
#include "model/values.h"
#include "tensor/selection.h"
#include "view/view.h"

#define PIPED_WIDTH 75 /* as NumPy's */
#define WIDEST_PICTURE 128
#define NARROWEST_PICTURE 20
#define PICTURE_HEIGHT 40
#define LABEL "%-11s"

struct showing {
	struct operand operand;
	const struct tfs_tensor *whole;
	const char *slice; /* or NULL */
	struct tfs_selection selection;
	const struct tfs_tensor *part; /* the only tensor of the operand's rearranged model */
	struct tfs_statistics statistics;
	struct tfs_buf out;
};

/* A model of its own keeps read-ahead from going on into the next tensor. */
static int select_part(struct showing *showing, struct tfs_ctx *ctx)
{
	struct tfs_model *model = model_of(&showing->operand),
			 **derived = &showing->operand.rearranged;
	struct tfs_tensor part = *showing->whole;
	struct tfs_source *elements = NULL, *selected = NULL;
	uint64_t shape[TFS_MAX_RANK];
	int rc = tfs_selection_parse(showing->slice ? showing->slice : "", part.shape, part.rank,
				     &showing->selection, ctx);

	if (!rc)
		rc = tfs_model_derive(model, model->store, true, derived, ctx);
	if (!rc && showing->slice) {
		part.dtype = element_type(showing->whole);
		part.rank = (uint8_t)tfs_selection_shape(&showing->selection, shape);
		part.shape = shape;
		elements = open_elements(model, showing->whole);
		selected = elements ? tfs_selected_new(elements, part.dtype->block_bytes,
						       &showing->selection)
				    : NULL;
		tfs_tensor_replace_source(&part, selected);
		part.nbytes = selected ? selected->size : 0;
		rc = selected ? 0 : tfs_no_memory(ctx);
	}
	if (!rc)
		rc = tfs_model_add_tensor(*derived, &part, ctx);
	showing->part = rc ? NULL : (*derived)->tensors.items;
	tfs_source_put(selected);
	tfs_source_put(elements);
	return rc;
}

/* In the whole tensor. */
static void find_place(const struct showing *showing, size_t nonfinite,
		       uint64_t place[TFS_MAX_RANK])
{
	tfs_selection_place(&showing->selection,
			    showing->statistics.first_nonfinite[nonfinite].position, place);
}

static int write_json(struct showing *showing, struct tfs_ctx *ctx)
{
	struct tfs_json_writer json = {.out = &showing->out};
	const struct tfs_statistics *statistics = &showing->statistics;
	const struct tfs_tensor *whole = showing->whole;
	struct tfs_tensor described = *showing->part;
	uint64_t place[TFS_MAX_RANK];
	int rc;

	described.dtype = whole->dtype;
	tfs_json_begin_object(&json);
	tfs_write_figures(&json, &described, statistics);
	tfs_json_put_u64_array(tfs_json_key(&json, "whole_shape"), whole->shape, whole->rank);
	rc = tfs_write_origin(&json, model_of(&showing->operand), whole, ctx);
	if (!rc && tfs_tensor_has_values(whole)) {
		tfs_write_distribution(&json, &described, statistics);
		tfs_json_begin_array(tfs_json_key(&json, "nonfinite_places"));
		for (size_t i = 0; i < statistics->nonfinite_kept; i++) {
			find_place(showing, i, place);
			tfs_json_put_u64_array(&json, place, whole->rank);
		}
		tfs_json_end_array(&json);
		rc = write_elements(tfs_json_key(&json, "values"), showing->operand.rearranged,
				    showing->part, ctx);
	}
	tfs_json_end_object(&json);
	return rc;
}

static void add_description(struct showing *showing)
{
	const struct tfs_tensor *whole = showing->whole;
	const struct tfs_model_file *file = &model_of(&showing->operand)->files.items[whole->file];
	struct tfs_buf *out = &showing->out;

	tfs_buf_printf(out, LABEL, "name");
	tfs_buf_printable(out, whole->name);
	tfs_buf_printf(out, "\n" LABEL, "dtype");
	tfs_buf_printable(out, tfs_text_of(whole->dtype->name));
	tfs_buf_printf(out, "%s\n" LABEL, whole->quantization ? ", dequantised" : "", "shape");
	tfs_buf_shape(out, whole);
	tfs_buf_printf(out, ", %s\n" LABEL, tfs_size_text(whole->nbytes).text, "origin");
	tfs_buf_printable(out, tfs_text_of(file->name));
	if (file->compression)
		tfs_buf_printf(out, " (%s)", file->compression);
	if (!whole->source)
		tfs_buf_printf(out, ", at byte %" PRIu64, whole->offset);
	if (showing->slice) {
		tfs_buf_printf(out, "\n" LABEL, "slice");
		tfs_buf_printable(out, tfs_text_of(showing->slice));
		tfs_buf_puts(out, " gives ");
		tfs_buf_shape(out, showing->part);
	}
	tfs_buf_putc(out, '\n');
}

static void add_nonfinite(struct showing *showing)
{
	const struct tfs_statistics *statistics = &showing->statistics;
	struct tfs_buf *out = &showing->out;
	uint64_t place[TFS_MAX_RANK];

	tfs_buf_printf(out, LABEL "%" PRIu64 " NaN, %" PRIu64 " infinite\n", "not finite",
		       statistics->nans, statistics->infinities);
	for (size_t i = 0; i < statistics->nonfinite_kept; i++) {
		double value = statistics->first_nonfinite[i].value;

		find_place(showing, i, place);
		tfs_buf_printf(out, LABEL "%g at [", "", isnan(value) ? NAN : value);
		for (size_t axis = 0; axis < showing->whole->rank; axis++)
			tfs_buf_printf(out, "%s%" PRIu64, axis ? ", " : "", place[axis]);
		tfs_buf_puts(out, "]\n");
	}
}

static void add_figures(struct showing *showing, unsigned width)
{
	const struct tfs_statistics *statistics = &showing->statistics;
	const struct tfs_histogram *histogram = &showing->statistics.histogram;
	struct tfs_buf *out = &showing->out;

	tfs_buf_printf(out, LABEL "%.6g to %.6g\n", "range", statistics->min, statistics->max);
	tfs_buf_printf(out, LABEL "%.6g\n", "mean", statistics->mean);
	tfs_buf_printf(out, LABEL "%.6g\n", "std", tfs_standard_deviation(statistics));
	tfs_buf_printf(out, LABEL "%" PRIu64 "\n" LABEL, "zeros", statistics->zeros, "histogram");
	add_bars(out, histogram,
		 tfs_min(histogram->bins, tfs_max(width, PIPED_WIDTH / 2) - sizeof("histogram ")));
	tfs_buf_printf(out, "\n" LABEL "from %.6g to %.6g\n", "", tfs_histogram_edge(histogram, 0),
		       tfs_histogram_edge(histogram, histogram->bins));
}

static int draw(struct showing *showing, unsigned width, struct tfs_ctx *ctx)
{
	struct tfs_picture picture = {
		.layout = tfs_picture_lay_out(
			showing->part, (unsigned)tfs_min(width, WIDEST_PICTURE), PICTURE_HEIGHT)};
	int rc;

	/* The sign of one value in many is chance, and coarse cells would turn it into confetti. */
	picture.by_magnitude = !picture.layout.channels && tfs_is_shrunk(&picture.layout);
	rc = tfs_picture_draw(&picture, showing->operand.rearranged, showing->part, ctx);
	if (!rc) {
		tfs_buf_putc(&showing->out, '\n');
		add_picture(&showing->out, &picture);
		tfs_buf_printf(&showing->out, "%s\n", picture.scale);
	}
	free(picture.pixels);
	return rc;
}

static int print_text(struct showing *showing, struct tfs_ctx *ctx)
{
	unsigned width = terminal_width() ? terminal_width() : PIPED_WIDTH;
	int rc = 0;

	add_description(showing);
	if (!tfs_tensor_has_values(showing->whole)) {
		tfs_buf_printf(&showing->out, LABEL "unknown\n", "values");
		return 0;
	}
	if (showing->statistics.finite)
		add_figures(showing, width);
	add_nonfinite(showing);
	if (terminal_has_colour() && width >= NARROWEST_PICTURE && showing->part->nbytes &&
	    tfs_has_picture(showing->part))
		rc = draw(showing, width, ctx);
	tfs_buf_putc(&showing->out, '\n');
	return rc ? rc
		  : print_elements(&showing->out, showing->operand.rearranged, showing->part, width,
				   ctx);
}

static int show(struct showing *showing, const struct options *options, struct tfs_ctx *ctx)
{
	struct tfs_model *model = model_of(&showing->operand);
	const char *name = options->operands[1];
	int rc;

	showing->whole = tfs_model_find(model, tfs_text_of(name));
	if (!showing->whole) {
		report_refusals("", model);
		return fail_with_nearest(model, name, ctx);
	}
	if (showing->slice && !tfs_tensor_has_values(showing->whole))
		return tfs_fail_usage(ctx, "its values are unknown, so it has no slices");
	rc = select_part(showing, ctx);
	if (!rc)
		rc = note_if_scaled("", model, showing->whole, &(bool){false}, ctx);
	show_progress("reading", name, model->runtime, 0);
	if (!rc && tfs_tensor_has_values(showing->whole))
		rc = tfs_measure(showing->operand.rearranged, showing->part,
				 TFS_FIGURES_AND_HISTOGRAM, &showing->statistics, ctx);
	if (!rc)
		rc = options->flags & FLAG_JSON ? write_json(showing, ctx)
						: print_text(showing, ctx);
	return rc ? rc : flush_output(&showing->out, true, ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct showing showing = {.slice = options->operands[2]};
	int rc = open_operand(options, options->operands[0], &showing.operand, ctx);
	bool damaged = !rc && report_faults("", model_of(&showing.operand));
	enum exit_status status;

	if (!rc)
		rc = show(&showing, options, ctx);
	end_progress();
	status = report(rc, ctx);
	close_operand(&showing.operand);
	tfs_buf_free(&showing.out);
	return damaged && (!rc || rc == -ENOENT) ? EXIT_DAMAGED : status;
}

const struct command show_command = {
	.name = "show",
	.synopsis = "show [--dequantize] [--json] SOURCE NAME [SLICE]",
	.help = "Describes one tensor and prints its values. SLICE is written as in NumPy, and then\n"
		"only that part is read. A colour terminal also gets a heat map.\n"
		"\n"
		"  --dequantize         show the weights that a quantised layer stands for\n"
		"  --json               print JSON, with every value\n",
	.example = "show model.safetensors wte.weight 1000:1004,:8",
	.flags = FLAG_DEQUANTIZE | FLAG_JSON,
	.model_operands = 1,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
