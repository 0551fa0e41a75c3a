#include "config.h"

#include <fnmatch.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "view/view.h"

struct listing {
	struct visit visit;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for a table */
};

static void begin(struct visit *visit)
{
	struct listing *listing = (struct listing *)visit;

	listing->table.alignment = visit->is_model ? "lllr" : "llrrrl";
	if (visit->options->flags & FLAG_JSON) {
		listing->json.out = &listing->out;
		tfs_json_begin_array(&listing->json);
	} else {
		table_heading(&listing->table,
			      visit->is_model ? "NAME DTYPE SHAPE BYTES"
					      : "MODEL FORMAT TENSORS PARAMETERS SIZE STATE");
	}
}

static bool wants(struct visit *visit, const char *path)
{
	const char *pattern = visit->options->operands[1];

	return visit->is_model || !pattern || fnmatch(pattern, path, 0) == 0;
}

static void add_tensor_row(struct table *table, const struct tfs_tensor *tensor,
			   struct tfs_buf *shape)
{
	tfs_buf_truncate(shape, 0);
	tfs_buf_shape(shape, tensor);
	table_text(table, tensor->name);
	table_string(table, tensor->dtype->name);
	table_text(table, tfs_text_in(shape));
	table_count(table, tensor->nbytes);
}

static int list_tensors(struct listing *listing, const struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_buf shape = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!matches(listing->visit.options->operands[1], tensor))
			continue;
		if (listing->json.out)
			tfs_write_meta(&listing->json, model, tensor);
		else
			add_tensor_row(&listing->table, tensor, &shape);
		rc = shape.failed ? tfs_no_memory(ctx) : flush_output(&listing->out, false, ctx);
	}
	tfs_buf_free(&shape);
	return rc;
}

static int list_model(struct visit *visit, const char *path, struct tfs_model *model,
		      struct tfs_ctx *ctx)
{
	struct listing *listing = (struct listing *)visit;
	struct tfs_totals totals = tfs_model_totals(model);

	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (visit->is_model) {
		report_refusals(path, model);
		return list_tensors(listing, model, ctx);
	}
	if (listing->json.out) {
		tfs_json_begin_object(&listing->json);
		write_model_report(&listing->json, path, model);
		tfs_json_end_object(&listing->json);
		return flush_output(&listing->out, false, ctx);
	}
	table_string(&listing->table, path);
	table_string(&listing->table, model->format);
	table_count(&listing->table, model->tensors.count);
	table_count(&listing->table, totals.parameters);
	table_string(&listing->table, tfs_size_text(totals.bytes).text);
	table_string(&listing->table, model->fault_count      ? "damaged"
				      : model->warnings.count ? "warnings"
							      : "ok");
	return 0;
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	struct listing *listing = (struct listing *)visit;

	if (!listing->json.out)
		return table_print(&listing->table, ctx);
	tfs_json_end_array(&listing->json);
	return flush_output(&listing->out, true, ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct listing listing = {
		.visit = {.begin = begin, .wants = wants, .model = list_model, .end = end}};
	enum exit_status status = visit_models(options, &listing.visit, ctx);

	tfs_buf_free(&listing.table.cells);
	tfs_buf_free(&listing.out);
	return status;
}

const struct command ls_command = {
	.name = "ls",
	.synopsis = "ls [--dequantize] [--json] SOURCE [GLOB]",
	.help = "Lists the models in a directory, or the tensors of a model, that match GLOB.\n"
		"\n"
		"  --dequantize         show quantised layers as the weights that they stand for\n"
		"  --json               print JSON instead of a table\n",
	.flags = FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 2,
	.run = run,
};
