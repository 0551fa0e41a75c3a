#include "config.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "model/statistics.h"
#include "model/values.h"
#include "view/view.h"

#define HISTOGRAM_BARS 16

struct checking {
	struct visit visit;
	bool with_histograms;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for text */
	size_t models;
	size_t nonfinite_tensors; /* of the current model */
};

static void add_histogram(struct table *table, const struct tfs_statistics *statistics)
{
	static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	double range = statistics->max - statistics->min;
	size_t counts[HISTOGRAM_BARS] = {0}, tallest = 1;
	struct tfs_buf line = {0};

	for (size_t i = 0; range > 0 && isfinite(range) && i < statistics->sample_count; i++) {
		size_t bar = tfs_min((size_t)((statistics->samples[i] - statistics->min) / range *
					      HISTOGRAM_BARS),
				     HISTOGRAM_BARS - 1);

		tallest = tfs_max(tallest, ++counts[bar]);
	}
	for (size_t i = 0; range > 0 && i < HISTOGRAM_BARS; i++)
		tfs_buf_puts(&line, bars[tfs_div_up(counts[i] * (TFS_COUNT(bars) - 1), tallest)]);
	table_text(table, tfs_text_in(&line));
	tfs_buf_free(&line);
}

static void add_row(struct checking *checking, const struct tfs_tensor *tensor,
		    const struct tfs_statistics *statistics, bool readable)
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
	if (checking->with_histograms)
		add_histogram(table, statistics);
	if (!readable || !tfs_tensor_has_values(tensor))
		table_string(table, readable ? "values unknown" : "unreadable");
	else if (statistics->nans || statistics->infinities)
		table_string(table, "not finite");
	else
		table_string(table,
			     statistics->finite && tfs_is_all_zero(statistics) ? "all zero" : "");
}

static void write_row(struct tfs_json_writer *json, const struct tfs_tensor *tensor,
		      const struct tfs_statistics *statistics, bool readable)
{
	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "name"), tensor->name);
	tfs_json_put_string(tfs_json_key(json, "dtype"), tensor->dtype->name);
	tfs_json_put_u64_array(tfs_json_key(json, "shape"), tensor->shape, tensor->rank);
	tfs_json_put_bool(tfs_json_key(json, "readable"), readable);
	if (statistics->finite) {
		tfs_json_put_double(tfs_json_key(json, "min"), statistics->min);
		tfs_json_put_double(tfs_json_key(json, "max"), statistics->max);
		tfs_json_put_double(tfs_json_key(json, "mean"), statistics->mean);
		tfs_json_put_double(tfs_json_key(json, "std"), tfs_standard_deviation(statistics));
	}
	if (readable && tfs_tensor_has_values(tensor)) {
		tfs_json_put_u64(tfs_json_key(json, "nan_count"), statistics->nans);
		tfs_json_put_u64(tfs_json_key(json, "inf_count"), statistics->infinities);
		tfs_json_put_bool(tfs_json_key(json, "all_zero"),
				  statistics->finite && tfs_is_all_zero(statistics));
	}
	tfs_json_end_object(json);
}

static int check_tensor(struct checking *checking, struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	bool with_values = checking->visit.options->flags & FLAG_VALUES;
	bool readable = !model->opened_with_faults || tfs_tensor_is_present(model, tensor);
	struct tfs_statistics statistics;
	int rc = readable ? tfs_measure(model, tensor, with_values ? &statistics : NULL, ctx) : 0;

	readable &= !rc;
	rc = tfs_model_absorb(model, rc, ctx);
	if (rc || !with_values)
		return rc;
	if (!readable)
		statistics = (struct tfs_statistics){0};
	checking->nonfinite_tensors += statistics.nans || statistics.infinities;
	if (checking->json.out)
		write_row(&checking->json, tensor, &statistics, readable);
	else
		add_row(checking, tensor, &statistics, readable);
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
	int rc = with_values ? note_stored_values(path, model, NULL, ctx) : 0;

	show_progress("checking", path, model->runtime, model->stored_bytes);
	checking->models++;
	checking->nonfinite_tensors = 0;
	table_heading(&checking->table,
		      checking->with_histograms
			      ? "NAME DTYPE MIN MAX MEAN STD NAN INF HISTOGRAM NOTE"
			      : "NAME DTYPE MIN MAX MEAN STD NAN INF NOTE");
	if (json)
		tfs_json_begin_object(json);
	if (json && with_values)
		tfs_json_begin_array(tfs_json_key(json, "tensors"));
	for (size_t i = 0; !rc && i < model->tensors.count; i++)
		rc = check_tensor(checking, model, &model->tensors.items[i], ctx);
	if (!rc)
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

	if (checking->json.out)
		tfs_json_end_array(&checking->json);
	else if (!checking->models)
		tfs_buf_puts(&checking->out, "no models found\n");
	return flush_output(&checking->out, true, ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct checking checking = {
		.visit = {.model = check_model, .download = check_download, .end = end},
		.with_histograms = isatty(STDOUT_FILENO)};
	enum exit_status status;

	checking.table.alignment = checking.with_histograms ? "llrrrrrrll" : "llrrrrrrl";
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
	.synopsis = "check [--values] [--dequantize] [--json] SOURCE",
	.help = "Reads and decodes every byte of each model, and verifies every checksum.\n"
		"Exits with 1 if anything is damaged.\n"
		"\n"
		"  --values             also show each tensor's range, mean and standard deviation,\n"
		"                       and exit with 1 if any holds NaN or an infinity\n"
		"  --dequantize         check the weights that quantised layers stand for\n"
		"  --json               print JSON instead of text\n",
	.flags = FLAG_VALUES | FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 1,
	.run = run,
};
