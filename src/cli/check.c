#include "config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "cli/terminal.h"
#include "model/values.h"
#include "quant/quant.h"
#include "view/view.h"

#define HISTOGRAM_BARS 16

struct checking {
	struct visit visit;
	enum tfs_detail detail;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for text */
	size_t models, printed_models;
	bool matched;
	struct tally {
		size_t read, nonfinite, unknown;
	} tensors; /* of the current model */
};

static void add_histogram(struct table *table, const struct tfs_statistics *statistics)
{
	struct tfs_buf line = {0};

	if (statistics->max > statistics->min)
		add_bars(&line, &statistics->histogram, HISTOGRAM_BARS);
	table_text(table, tfs_text_in(&line));
	tfs_buf_free(&line);
}

/* NumPy's strings and dates have no values that we know, but none is a NaN either. */
static bool may_hide_nan(const struct tfs_tensor *tensor)
{
	return !tfs_tensor_has_values(tensor) && tensor->nbytes &&
	       fnmatch("[<>|][SUMm][0-9]*", tensor->dtype->name, 0) != 0;
}

/* Such scales are no tensor of their own, and JSON has strings for what is not finite. */
static bool has_nonfinite_scale(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	return tfs_is_torch_quantized(model, tensor) &&
	       (strstr(tensor->attributes, "NaN\"") || strstr(tensor->attributes, "Infinity\""));
}

/* Empty if there is nothing to report. */
static const char *note_of(const struct tfs_tensor *tensor, const struct tfs_statistics *statistics,
			   bool readable, bool nonfinite)
{
	if (!readable || may_hide_nan(tensor))
		return readable ? "values unknown" : "unreadable";
	if (nonfinite)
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
		table_printf(table, statistics->finite ? "%.*g" : "-", table->most_width ? 3 : 6,
			     figures[i]);
	/* On a terminal zeros are blank, so that a sound model has no such columns. */
	table_printf(table, "%.*" PRIu64, !table->most_width, statistics->nans);
	table_printf(table, "%.*" PRIu64, !table->most_width, statistics->infinities);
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
	bool nonfinite;
	int rc = readable ? tfs_measure(model, tensor, checking->detail, &statistics, ctx) : 0;

	readable &= !rc;
	rc = tfs_model_absorb(model, rc, ctx);
	if (rc || !(flags & FLAG_VALUES))
		return rc;
	if (!readable)
		statistics = (struct tfs_statistics){0};
	nonfinite = statistics.nans || statistics.infinities || has_nonfinite_scale(model, tensor);
	checking->tensors.nonfinite += nonfinite;
	checking->tensors.unknown += may_hide_nan(tensor);
	note = note_of(tensor, &statistics, readable, nonfinite);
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

/* Why the model does not pass, or NULL. */
static const char *failure_of(const struct checking *checking, const struct tfs_model *model)
{
	if (checking->visit.options->urls[0] && model->has_passing_fault && !model->has_damage)
		return "NOT READ";
	if (model->fault_count)
		return tfs_model_is_only_unsupported(model) ? "unsupported" : "DAMAGED";
	if (checking->tensors.nonfinite)
		return "NOT FINITE";
	if (model->skipped_count && !model->tensors.count)
		return "unsupported";
	return model->skipped_count || checking->tensors.unknown ? "PARTLY CHECKED" : NULL;
}

static void add_summary(struct checking *checking, const char *path, const struct tfs_model *model)
{
	const struct options *options = checking->visit.options;
	const struct tally *tensors = &checking->tensors;
	const char *failure = failure_of(checking, model);
	struct tfs_buf *out = &checking->out, name = {0};

	if (checking->table.most_width)
		add_model_name(&name, options, path);
	else
		tfs_buf_puts(&name, path[0] ? path : options->operands[0]);
	tfs_buf_printable(out, tfs_text_in(&name));
	out->failed |= name.failed;
	tfs_buf_free(&name);
	tfs_buf_printf(out, ": %s, %zu tensor%s, %s", failure ? failure : "ok",
		       model->tensors.count, model->tensors.count == 1 ? "" : "s",
		       tfs_size_text(tfs_model_totals(model).bytes).text);
	if (tensors->read < model->tensors.count)
		tfs_buf_printf(out, "; %zu read", tensors->read);
	if (model->skipped_count)
		tfs_buf_printf(out, "; %" PRIu64 " left out", model->skipped_count);
	if (tensors->unknown)
		tfs_buf_printf(out, "; values unknown in %zu", tensors->unknown);
	if (tensors->nonfinite)
		tfs_buf_printf(out, "; NaN or infinity in %zu", tensors->nonfinite);
	tfs_buf_putc(out, '\n');
}

static void add_verdict(struct checking *checking, const char *path, struct tfs_model *model)
{
	bool only_bad = checking->visit.options->flags & FLAG_BAD;
	struct tfs_buf *out = &checking->out;

	if (only_bad && !failure_of(checking, model) && checking->table.rows == 1)
		return;
	checking->printed_models++;
	add_summary(checking, path, model);
	for (const struct tfs_fault *fault = model->first_fault; fault; fault = fault->next) {
		tfs_buf_puts(out, "  ");
		tfs_buf_error(out, &fault->error);
		tfs_buf_putc(out, '\n');
	}
	for (size_t i = 0; (!only_bad || model->skipped_count) && i < model->warnings.count; i++) {
		tfs_buf_puts(out, "  warning: ");
		tfs_buf_printable(out, tfs_text_of(model->warnings.items[i]));
		tfs_buf_putc(out, '\n');
	}
}

/* Reading verified the checksums of frames and members. That of a whole file is left. */
static int verify_digests(struct tfs_model *model, const bool *was_read, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < model->checks.count; i++) {
		const struct tfs_check *check = &model->checks.items[i];
		const struct tfs_model_file *file = &model->files.items[check->file];

		if (!was_read[check->file] || (!file->compression && file->source &&
					       check->source->size < file->source->size))
			continue;
		rc = tfs_source_verify(check->source, ctx);
		if (rc)
			tfs_error_set_file(ctx, file->name);
		rc = tfs_model_absorb(model, rc, ctx);
	}
	return rc;
}

/* Verifying a compressed file decodes all of it, so reading a part again would prove nothing. */
static bool was_decoded(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	return !model->fault_count && tfs_tensor_is_range(tensor) &&
	       model->files.items[tensor->file].compression && tfs_tensor_is_present(model, tensor);
}

static int check_tensors(struct checking *checking, struct tfs_model *model, struct tfs_ctx *ctx)
{
	const struct options *options = checking->visit.options;
	bool *was_read = calloc(model->files.count + 1, sizeof(bool)), whole = true;
	int rc = was_read ? 0 : tfs_no_memory(ctx);

	for (size_t i = 0; whole && i < model->tensors.count; i++)
		whole = matches(options->operands[1], &model->tensors.items[i]);
	if (!rc && whole)
		rc = tfs_model_verify(model, ctx);
	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!matches(options->operands[1], tensor))
			continue;
		was_read[tensor->file] = checking->matched = true;
		checking->tensors.read++;
		if (!whole || options->flags & FLAG_VALUES || !was_decoded(model, tensor))
			rc = check_tensor(checking, model, tensor, ctx);
	}
	if (!rc && !whole)
		rc = verify_digests(model, was_read, ctx);
	free(was_read);
	return rc;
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
	checking->tensors = (struct tally){0};
	table_heading(&checking->table,
		      checking->detail == TFS_FIGURES_AND_HISTOGRAM
			      ? "NAME DTYPE MIN MAX MEAN STD NAN INF HISTOGRAM NOTE"
			      : "NAME DTYPE MIN MAX MEAN STD NAN INF NOTE");
	if (json)
		tfs_json_begin_object(json);
	if (json && with_values)
		tfs_json_begin_array(tfs_json_key(json, "tensors"));
	if (!rc)
		rc = check_tensors(checking, model, ctx);
	if (failure_of(checking, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (json && with_values)
		tfs_json_end_array(json);
	if (json) {
		write_model_report(json, path, model);
		tfs_json_put_bool(tfs_json_key(json, "ok"), !failure_of(checking, model));
		tfs_json_end_object(json);
	} else {
		add_verdict(checking, path, model);
	}
	if (!rc)
		rc = table_print(&checking->table, ctx);
	return rc ? rc : flush_output(&checking->out, true, ctx);
}

/* A file that is no model gets a line only if it is damaged. */
static int check_download(void *visit, const char *path, struct tfs_model *model,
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
	else if (checking->table.most_width && checking->matched && !checking->printed_models)
		tfs_buf_printf(&checking->out, "nothing bad in %zu model%s\n", checking->models,
			       checking->models == 1 ? "" : "s");
	rc = flush_output(&checking->out, true, ctx);
	if (rc || checking->matched || visit->status || !visit->options->operands[1])
		return rc;
	return tfs_fail_usage(ctx, "no tensor matches");
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct checking checking = {
		.visit = {.model = check_model,
			  .visitor.verifies = true,
			  .visitor.download = options->operands[1] ? NULL : check_download,
			  .end = end}};
	enum exit_status status;

	options->tree.runtime.verify_at_end = false;
	options->tree.whole_tag = true;
	checking.table.most_width = options->flags & FLAG_JSON ? 0 : terminal_width();
	checking.table.optional = "HISTOGRAM DTYPE MEAN STD MIN MAX";
	if (options->flags & FLAG_BAD)
		options->flags |= FLAG_VALUES;
	if (options->flags & FLAG_VALUES)
		checking.detail =
			checking.table.most_width ? TFS_FIGURES_AND_HISTOGRAM : TFS_FIGURES;
	checking.table.alignment =
		checking.detail == TFS_FIGURES_AND_HISTOGRAM ? "llrrrrrrll" : "llrrrrrrl";
	if (options->flags & FLAG_JSON) {
		checking.json.out = &checking.out;
		tfs_json_begin_array(&checking.json);
	}
	catch_signals();
	status = visit_models(options, &checking.visit, ctx);
	tfs_buf_free(&checking.table.cells);
	tfs_buf_free(&checking.out);
	return status;
}

const struct command check_command = {
	.name = "check",
	.synopsis = "check [--values] [--bad] [--dequantize] [--json] SOURCE [GLOB]",
	.help = "Reads and decodes every byte of each model, and verifies every checksum.\n"
		"With GLOB, it reads and verifies the tensors that match. Exits with 1 if\n"
		"anything is damaged, or could not be checked.\n"
		"\n"
		"  --values             also show each tensor's range, mean and spread, and exit\n"
		"                       with 1 if any holds NaN or an infinity\n"
		"  --bad                the same, but show only what has something to report\n"
		"  --dequantize         check the weights that quantised layers stand for\n"
		"  --json               print JSON instead of text\n",
	.example = "check --bad checkpoint.pt '*.mlp.*'",
	.flags = FLAG_VALUES | FLAG_BAD | FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 2,
	.run = run,
};
