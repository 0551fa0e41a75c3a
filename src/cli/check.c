#include "config.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "cli/terminal.h"
#include "model/values.h"
#include "view/view.h"

#define HISTOGRAM_BARS 16

struct checking {
	struct visit visit;
	enum tfs_detail detail;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for text */
	size_t models;
	bool matched;
	size_t tensors, nonfinite_tensors; /* that were read, of the current model */
};

static void add_histogram(struct table *table, const struct tfs_statistics *statistics)
{
	struct tfs_buf line = {0};

	if (statistics->max > statistics->min)
		add_bars(&line, &statistics->histogram, HISTOGRAM_BARS);
	table_text(table, tfs_text_in(&line));
	tfs_buf_free(&line);
}

/* Empty if there is nothing to report. */
static const char *note_of(const struct tfs_tensor *tensor, const struct tfs_statistics *statistics,
			   bool readable)
{
	if (!readable || !tfs_tensor_has_values(tensor))
		return readable ? "values unknown" : "unreadable";
	if (statistics->nans || statistics->infinities)
		return "not finite";
	return tfs_is_all_zero(statistics) ? "all zero" : "";
}

static void add_row(struct checking *checking, const struct tfs_tensor *tensor,
		    const struct tfs_statistics *statistics, const char *note)
{
	const double figures[] = {statistics->min, statistics->max, statistics->mean,
				  tfs_standard_deviation(statistics)};
	struct table *table = &checking->table;

	table_text(table, tensor->name);
	table_string(table, tensor->dtype->name);
	for (size_t i = 0; i < TFS_COUNT(figures); i++)
		table_printf(table, statistics->finite ? "%.6g" : "-", figures[i]);
	table_count(table, statistics->nans);
	table_count(table, statistics->infinities);
	if (checking->detail == TFS_FIGURES_AND_HISTOGRAM)
		add_histogram(table, statistics);
	table_string(table, note);
}

static int check_tensor(struct checking *checking, struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	unsigned flags = checking->visit.options->flags;
	bool readable = !model->opened_with_faults || tfs_tensor_is_present(model, tensor);
	struct tfs_statistics statistics;
	const char *note;
	int rc = readable ? tfs_measure(model, tensor, checking->detail, &statistics, ctx) : 0;

	checking->tensors++;
	readable &= !rc;
	rc = tfs_model_absorb(model, rc, ctx);
	if (rc || !(flags & FLAG_VALUES))
		return rc;
	if (!readable)
		statistics = (struct tfs_statistics){0};
	checking->nonfinite_tensors += statistics.nans || statistics.infinities;
	note = note_of(tensor, &statistics, readable);
	if (flags & FLAG_BAD && !note[0])
		return 0;
	if (checking->json.out) {
		tfs_json_begin_object(&checking->json);
		tfs_write_figures(&checking->json, tensor, readable ? &statistics : NULL);
		tfs_json_end_object(&checking->json);
	} else {
		add_row(checking, tensor, &statistics, note);
	}
	return flush_output(&checking->out, false, ctx);
}

static const char *status_word(const struct checking *checking, const struct tfs_model *model)
{
	if (model->fault_count)
		return "DAMAGED";
	if (checking->nonfinite_tensors)
		return "NOT FINITE";
	return model->skipped_count && !model->tensors.count ? "unsupported" : "ok";
}

static void add_verdict(struct checking *checking, const char *path, struct tfs_model *model)
{
	struct tfs_buf *out = &checking->out;
	struct tfs_buf faults = {0};

	tfs_buf_printable(out, tfs_text_of(path[0] ? path : checking->visit.options->operands[0]));
	tfs_buf_printf(out, ": %s, %zu tensor%s, %s", status_word(checking, model),
		       model->tensors.count, model->tensors.count == 1 ? "" : "s",
		       tfs_size_text(tfs_model_totals(model).bytes).text);
	if (checking->tensors < model->tensors.count)
		tfs_buf_printf(out, "; %zu read, checksums not verified", checking->tensors);
	if (model->skipped_count)
		tfs_buf_printf(out, "; %" PRIu64 " left out", model->skipped_count);
	if (checking->nonfinite_tensors)
		tfs_buf_printf(out, "; NaN or infinity in %zu", checking->nonfinite_tensors);
	tfs_buf_putc(out, '\n');
	tfs_model_copy_faults(model, &faults);
	for (struct tfs_text rest = tfs_text_in(&faults), line; tfs_take_line(&rest, &line);)
		tfs_buf_printf(out, "  %.*s\n", (int)line.len, line.data);
	out->failed |= faults.failed;
	tfs_buf_free(&faults);
	for (size_t i = 0; i < model->warnings.count; i++) {
		tfs_buf_puts(out, "  warning: ");
		tfs_buf_printable(out, tfs_text_of(model->warnings.items[i]));
		tfs_buf_putc(out, '\n');
	}
}

static int check_model(struct visit *visit, const char *path, struct tfs_model *model,
		       struct tfs_ctx *ctx)
{
	struct checking *checking = (struct checking *)visit;
	struct tfs_json_writer *json = checking->json.out ? &checking->json : NULL;
	bool with_values = visit->options->flags & FLAG_VALUES;
	const char *pattern = visit->options->operands[1];
	int rc = with_values ? note_stored_values(path, model, pattern, ctx) : 0;

	show_progress("checking", path, model->runtime, pattern ? 0 : model->stored_bytes);
	checking->models++;
	checking->tensors = checking->nonfinite_tensors = 0;
	table_heading(&checking->table,
		      checking->detail == TFS_FIGURES_AND_HISTOGRAM
			      ? "NAME DTYPE MIN MAX MEAN STD NAN INF HISTOGRAM NOTE"
			      : "NAME DTYPE MIN MAX MEAN STD NAN INF NOTE");
	if (json)
		tfs_json_begin_object(json);
	if (json && with_values)
		tfs_json_begin_array(tfs_json_key(json, "tensors"));
	for (size_t i = 0; !rc && i < model->tensors.count; i++)
		if (matches(pattern, &model->tensors.items[i]))
			rc = check_tensor(checking, model, &model->tensors.items[i], ctx);
	checking->matched |= checking->tensors > 0;
	if (!rc && checking->tensors == model->tensors.count)
		rc = tfs_model_verify(model, ctx);
	if (model->fault_count || checking->nonfinite_tensors)
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (json && with_values)
		tfs_json_end_array(json);
	if (json) {
		write_model_report(json, path, model);
		tfs_json_put_bool(tfs_json_key(json, "ok"),
				  !model->fault_count && !checking->nonfinite_tensors);
		tfs_json_end_object(json);
	} else {
		add_verdict(checking, path, model);
	}
	if (!rc)
		rc = table_print(&checking->table, ctx);
	return rc ? rc : flush_output(&checking->out, true, ctx);
}

/* A file that is no model gets a line only if it is damaged. */
static int check_download(struct visit *visit, const char *path, struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	int rc = model->fault_count ? 0 : tfs_model_verify(model, ctx);

	return rc || !model->fault_count ? rc : check_model(visit, path, model, ctx);
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	struct checking *checking = (struct checking *)visit;
	int rc;

	if (checking->json.out)
		tfs_json_end_array(&checking->json);
	else if (!checking->models)
		tfs_buf_puts(&checking->out, "no models found\n");
	rc = flush_output(&checking->out, true, ctx);
	if (rc || checking->matched || visit->status || !visit->options->operands[1])
		return rc;
	return tfs_fail_usage(ctx, "no tensor matches");
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct checking checking = {
		.visit = {.model = check_model,
			  .download = options->operands[1] ? NULL : check_download,
			  .end = end}};
	bool with_histograms = terminal_width() && !(options->flags & FLAG_JSON);
	enum exit_status status;

	if (options->flags & FLAG_BAD)
		options->flags |= FLAG_VALUES;
	if (options->flags & FLAG_VALUES)
		checking.detail = with_histograms ? TFS_FIGURES_AND_HISTOGRAM : TFS_FIGURES;
	checking.table.alignment =
		checking.detail == TFS_FIGURES_AND_HISTOGRAM ? "llrrrrrrll" : "llrrrrrrl";
	if (options->flags & FLAG_JSON) {
		checking.json.out = &checking.out;
		tfs_json_begin_array(&checking.json);
	}
	status = visit_models(options, &checking.visit, ctx);
	tfs_buf_free(&checking.table.cells);
	tfs_buf_free(&checking.out);
	return status;
}

const struct command check_command = {
	.name = "check",
	.synopsis = "check [--values] [--bad] [--dequantize] [--json] SOURCE [GLOB]",
	.help = "Reads and decodes every byte of each model, and verifies every checksum.\n"
		"Exits with 1 if anything is damaged. If GLOB leaves out any tensor, only the rest\n"
		"are read, and checksums are not verified.\n"
		"\n"
		"  --values             also show each tensor's range, mean and standard deviation,\n"
		"                       and exit with 1 if any holds NaN or an infinity\n"
		"  --bad                the same, but show only tensors with something to report\n"
		"  --dequantize         check the weights that quantised layers stand for\n"
		"  --json               print JSON instead of text\n",
	.example = "check --bad checkpoint.pt '*.mlp.*'",
	.flags = FLAG_VALUES | FLAG_BAD | FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 2,
	.run = run,
};
