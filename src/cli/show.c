#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/describe.h"
#include "cli/elements.h"
#include "cli/terminal.h"
#include "model/values.h"
#include "view/excerpt.h"

#define PIPED_WIDTH 75 /* as NumPy's */
#define WIDEST_PICTURE 128
#define NARROWEST_PICTURE 20
#define PICTURE_HEIGHT 40
#define LABEL "%-11s"

struct showing {
	struct operand operand;
	const struct tfs_tensor *whole;
	const char *slice; /* or NULL */
	struct tfs_excerpt excerpt;
	const struct tfs_tensor *part; /* the only tensor of the operand's rearranged model */
	struct tfs_statistics statistics;
	struct tfs_overview overview; /* where no tensor is asked for */
	struct tfs_buf out;
};

/* A model of its own keeps read-ahead from going on into the next tensor. */
static int select_part(struct showing *showing, struct tfs_ctx *ctx)
{
	struct tfs_model *model = model_of(&showing->operand),
			 **derived = &showing->operand.rearranged;
	struct tfs_excerpt_request request = {.slice = showing->slice,
					      .dtype = showing->slice ? element_type(showing->whole)
								      : showing->whole->dtype};
	int rc = tfs_excerpt_open(&showing->excerpt, model, showing->whole, request, ctx);

	if (!rc)
		rc = tfs_model_derive(model, model->store, true, derived, ctx);
	if (!rc)
		rc = tfs_model_add_tensor(*derived, &showing->excerpt.tensor, ctx);
	showing->part = rc ? NULL : (*derived)->tensors.items;
	return rc;
}

/* In the whole tensor. */
static void find_place(const struct showing *showing, size_t nonfinite,
		       uint64_t place[TFS_MAX_RANK])
{
	tfs_selection_place(&showing->excerpt.selection,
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

static int show_tensor(struct showing *showing, const struct options *options, struct tfs_ctx *ctx)
{
	struct tfs_model *model = model_of(&showing->operand);
	const char *name = options->operands[1];
	int rc;

	if (showing->slice && !tfs_tensor_has_values(showing->whole))
		return tfs_fail_usage(ctx, "its values are unknown, so it has no slices");
	rc = select_part(showing, ctx);
	if (!rc)
		rc = note_if_codes("", model, showing->whole, ctx);
	show_progress("reading", name, model->runtime, 0);
	if (!rc && tfs_tensor_has_values(showing->whole))
		rc = tfs_measure(showing->operand.rearranged, showing->part,
				 TFS_FIGURES_AND_HISTOGRAM, &showing->statistics, ctx);
	if (!rc)
		rc = options->flags & FLAG_JSON ? write_json(showing, ctx)
						: print_text(showing, ctx);
	return rc;
}

static int show_model(struct showing *showing, bool as_json, struct tfs_ctx *ctx)
{
	struct tfs_overview *overview = &showing->overview;
	int rc = tfs_overview_complete(overview, showing->operand.model, ctx);

	if (rc)
		return rc;
	return as_json ? tfs_write_overview(&(struct tfs_json_writer){.out = &showing->out},
					    overview, ctx)
		       : describe_model(&showing->out, overview, ctx);
}

static int fail_unknown(const struct showing *showing, const char *name, struct tfs_ctx *ctx)
{
	const struct tfs_model *described = showing->overview.described;
	struct nearest nearest = {.wanted = tfs_text_of(name)};

	report_refusals("", model_of(&showing->operand));
	for (size_t i = 0; i < described->metadata.count; i++)
		offer_word(&nearest, described->metadata.items[i].key.data);
	if (!nearest.word || showing->slice)
		return fail_with_nearest(model_of(&showing->operand), name, ctx);
	return tfs_cure(ctx,
			tfs_fail(ctx, ENOENT,
				 "no tensor or key is named %.*s; the nearest key is %.*s",
				 TFS_QUOTE(nearest.wanted), TFS_QUOTE(tfs_text_of(nearest.word))),
			NULL);
}

static int show(struct showing *showing, const struct options *options, struct tfs_ctx *ctx)
{
	const char *name = options->operands[1];
	bool as_json = options->flags & FLAG_JSON;
	const struct tfs_metadata *entry;
	int rc;

	showing->whole =
		name ? tfs_model_find(model_of(&showing->operand), tfs_text_of(name)) : NULL;
	if (showing->whole)
		return show_tensor(showing, options, ctx);
	rc = tfs_overview_begin(&showing->overview, showing->operand.model, ctx);
	if (rc || !name)
		return rc ? rc : show_model(showing, as_json, ctx);
	entry = tfs_model_find_metadata(showing->overview.described, tfs_text_of(name));
	if (!entry)
		return fail_unknown(showing, name, ctx);
	if (showing->slice)
		return tfs_fail_usage(ctx, "%.*s is no tensor, so it has no slices",
				      TFS_QUOTE(entry->key));
	return print_value(&showing->out, entry, as_json, ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct showing showing = {.slice = options->operands[2]};
	int rc = open_operand(options, options->operands[0], &showing.operand, ctx);
	bool damaged = !rc && report_faults("", model_of(&showing.operand));
	enum exit_status status;

	if (!rc)
		rc = show(&showing, options, ctx);
	if (!rc)
		rc = flush_output(&showing.out, true, ctx);
	end_progress();
	if (!damaged && showing.overview.described)
		damaged = report_faults("", showing.overview.described);
	status = report(rc, ctx);
	tfs_excerpt_close(&showing.excerpt);
	tfs_overview_free(&showing.overview);
	close_operand(&showing.operand);
	tfs_buf_free(&showing.out);
	return damaged && (!rc || rc == -ENOENT) ? EXIT_DAMAGED : status;
}

const struct command show_command = {
	.name = "show",
	.synopsis = "show [--dequantize] [--json] SOURCE [NAME [SLICE] | KEY]",
	.help = "Describes a model, prints one value of its metadata whole, or describes one tensor\n"
		"and prints its values. SLICE is written as in NumPy, and then only that part is\n"
		"read. A colour terminal also gets a heat map.\n"
		"\n"
		"  --dequantize         show the weights that a quantised layer stands for\n"
		"  --json               print JSON, with every value\n",
	.example = "show model.safetensors wte.weight 1000:1004,:8",
	.flags = FLAG_DEQUANTIZE | FLAG_JSON,
	.model_operands = 1,
	.required_operands = 1,
	.most_operands = 3,
	.run = run,
};
