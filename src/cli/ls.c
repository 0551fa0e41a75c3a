#include "config.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "cli/terminal.h"
#include "view/view.h"
#include "zip/zip.h"

#define SMALL_ZIP_BYTES (4 * TFS_MIB)

/* A tensor or a model, kept until all are there to be sorted. */
struct row {
	const char *name;
	uint64_t bytes;
	const struct tfs_tensor *tensor;
	/* Of a model: */
	const char *json, *format, *state;
	uint64_t tensors, parameters, stored_bytes;
};

/* What ends a listing on a terminal. Sums are doubles, which a file cannot make overflow. */
struct totals {
	uint64_t models, tensors;
	double parameters, bytes;
	double stored_bytes;
	bool stored_unknown;
	double bytes_of[TFS_FOREIGN + 1]; /* each dtype */
};

struct lines {
	struct tfs_buf *out;
	unsigned width;
	size_t column;
};

struct listing {
	struct visit visit;
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for a table */
	TFS_ARRAY(struct row) rows;
	struct tfs_arena arena;
	struct totals totals;
	struct options *options;
	bool has_listed;
	bool unchecked; /* the one model that SOURCE is */
};

static void totals_add_model(struct totals *totals, const struct tfs_model *model)
{
	totals->models++;
	totals->stored_bytes += (double)model->stored_bytes;
	totals->stored_unknown |= model->is_directory;
}

static void totals_add_tensor(struct totals *totals, const struct tfs_tensor *tensor)
{
	totals->tensors++;
	totals->parameters += (double)tfs_tensor_elements(tensor);
	totals->bytes += (double)tensor->nbytes;
	totals->bytes_of[tensor->dtype->id] += (double)tensor->nbytes;
}

static struct tfs_size_text size_text(double bytes)
{
	return tfs_size_text(bytes < 0x1p64 ? (uint64_t)bytes : UINT64_MAX);
}

/* Adds an item to a list with commas, on a new line if need be. */
static TFS_PRINTF(2, 3) void add_item(struct lines *lines, const char *format, ...)
{
	struct tfs_buf item = {0};
	va_list args;

	va_start(args, format);
	tfs_buf_vprintf(&item, format, args);
	va_end(args);
	if (lines->column) {
		bool fits = lines->column + item.len + strlen(", ,") <= lines->width;

		tfs_buf_puts(lines->out, fits ? ", " : ",\n");
		lines->column = fits ? lines->column + strlen(", ") : 0;
	}
	tfs_buf_add(lines->out, item.data, item.len);
	lines->column += item.len;
	lines->out->failed |= item.failed;
	tfs_buf_free(&item);
}

/* By bytes, the largest share first. */
static void add_mix(struct lines *lines, struct totals left)
{
	for (;;) {
		size_t largest = 0;
		double share;

		for (size_t i = 1; i < TFS_COUNT(left.bytes_of); i++)
			largest = left.bytes_of[i] > left.bytes_of[largest] ? i : largest;
		if (left.bytes_of[largest] == 0)
			return;
		share = 100 * left.bytes_of[largest] / left.bytes;
		add_item(lines, "%s %s%.0f%%",
			 largest == TFS_FOREIGN ? "unknown" : tfs_dtypes[largest].name,
			 share < 1 ? "<" : "", share < 1 ? 1 : share);
		left.bytes_of[largest] = 0;
	}
}

static void totals_write(const struct totals *totals, bool with_models, unsigned width,
			 struct tfs_buf *out)
{
	struct lines lines = {out, width, 0};

	tfs_buf_putc(out, '\n');
	if (with_models)
		add_item(&lines, "%" PRIu64 " model%s", totals->models,
			 totals->models == 1 ? "" : "s");
	add_item(&lines, "%" PRIu64 " tensor%s", totals->tensors, totals->tensors == 1 ? "" : "s");
	add_item(&lines, "%s parameters", count_text(totals->parameters).text);
	add_item(&lines, "%s", size_text(totals->bytes).text);
	if (totals->stored_bytes > 0)
		add_item(&lines, "%s%s on disk", totals->stored_unknown ? "over " : "",
			 size_text(totals->stored_bytes).text);
	tfs_buf_putc(out, '\n');
	lines.column = 0;
	add_mix(&lines, *totals);
	tfs_buf_puts(out, lines.column ? "\n" : "");
}

static void add_heading(struct table *table, bool of_tensors)
{
	if (of_tensors) {
		table->alignment = "lllr";
		table_heading(table, table->most_width ? "NAME DTYPE SHAPE SIZE"
						       : "NAME DTYPE SHAPE BYTES");
	} else if (table->most_width) {
		table->alignment = "llrrrrl";
		table->optional = "FORMAT TENSORS DISK PARAMS";
		table_heading(table, "MODEL FORMAT TENSORS PARAMS SIZE DISK STATE");
	} else {
		table->alignment = "llrrrl";
		table_heading(table, "MODEL FORMAT TENSORS PARAMETERS SIZE STATE");
	}
}

static bool wants(void *arg, const char *path)
{
	struct visit *visit = arg;
	const char *pattern = visit->options->operands[1];
	struct tfs_buf name = {0};
	bool wanted;

	visit->found_model = true;
	if (visit->is_model || !pattern || fnmatch(pattern, path, 0) == 0)
		return true;
	add_model_name(&name, visit->options, path);
	wanted = fnmatch(pattern, tfs_buf_text(&name), 0) == 0;
	tfs_buf_free(&name);
	return wanted;
}

static int by_name(const void *a, const void *b)
{
	return strverscmp(((const struct row *)a)->name, ((const struct row *)b)->name);
}

static int by_size(const void *a, const void *b)
{
	int order = tfs_compare(((const struct row *)b)->bytes, ((const struct row *)a)->bytes);

	return order ? order : by_name(a, b);
}

static void add_tensor_row(struct table *table, const struct tfs_tensor *tensor)
{
	struct tfs_buf shape = {0};

	tfs_buf_shape(&shape, tensor);
	table_text(table, tensor->name);
	table_string(table, tensor->dtype->name);
	table_text(table, tfs_text_in(&shape));
	if (table->most_width)
		table_string(table, tfs_size_text(tensor->nbytes).text);
	else
		table_count(table, tensor->nbytes);
	table->cells.failed |= shape.failed;
	tfs_buf_free(&shape);
}

static void add_model_row(struct table *table, const struct row *row)
{
	table_string(table, row->name);
	table_string(table, row->format);
	table_count(table, row->tensors);
	if (table->most_width)
		table_string(table, count_text((double)row->parameters).text);
	else
		table_count(table, row->parameters);
	table_string(table, tfs_size_text(row->bytes).text);
	if (table->most_width)
		table_string(table,
			     row->stored_bytes ? tfs_size_text(row->stored_bytes).text : "-");
	table_string(table, row->state);
}

/* `model` is that of the rows that are tensors. */
static int put_rows(struct listing *listing, struct tfs_model *model, struct tfs_ctx *ctx)
{
	const char *sort = listing->visit.options->sort;
	int rc = 0;

	if (!listing->json.out && listing->rows.count)
		add_heading(&listing->table, model != NULL);
	if (sort && listing->rows.count)
		qsort(listing->rows.items, listing->rows.count, sizeof(struct row),
		      strcmp(sort, "size") == 0 ? by_size : by_name);
	for (size_t i = 0; !rc && i < listing->rows.count; i++) {
		const struct row *row = &listing->rows.items[i];

		if (listing->json.out && model)
			rc = tfs_write_meta(&listing->json, model, row->tensor, ctx);
		else if (listing->json.out)
			tfs_json_put_value(&listing->json,
					   (struct tfs_json){row->json, strlen(row->json)});
		else if (model)
			add_tensor_row(&listing->table, row->tensor);
		else
			add_model_row(&listing->table, row);
		if (!rc)
			rc = flush_output(&listing->out, false, ctx);
	}
	listing->rows.count = 0;
	return rc;
}

static int list_tensors(struct listing *listing, struct tfs_model *model, struct tfs_ctx *ctx)
{
	const char *pattern = listing->visit.options->operands[1];

	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];
		struct row *row;

		if (!matches(pattern, tensor))
			continue;
		row = TFS_PUSH(&listing->rows);
		if (!row)
			return tfs_no_memory(ctx);
		*row = (struct row){
			.name = tensor->name.data, .bytes = tensor->nbytes, .tensor = tensor};
		totals_add_tensor(&listing->totals, tensor);
	}
	if (listing->rows.count == model->tensors.count)
		totals_add_model(&listing->totals, model);
	return put_rows(listing, model, ctx);
}

static const char *state_of(const struct tfs_model *model)
{
	if (model->fault_count)
		return tfs_model_is_only_unsupported(model) ? "unsupported" : "damaged";
	if (tfs_model_is_unchecked(model))
		return "unchecked";
	return model->warnings.count ? "warnings" : "ok";
}

static void write_model(struct tfs_json_writer *json, const char *path, struct tfs_model *model)
{
	tfs_json_begin_object(json);
	write_model_report(json, path, model);
	tfs_json_put_string(tfs_json_key(json, "state"), state_of(model));
	tfs_json_end_object(json);
}

static int keep_model(struct listing *listing, const char *path, struct tfs_model *model,
		      struct tfs_ctx *ctx)
{
	struct tfs_totals totals = tfs_model_totals(model);
	struct row *row = TFS_PUSH(&listing->rows);
	struct tfs_buf text = {0}, name = {0};
	struct tfs_json_writer json = {.out = &text, .compact = true};
	bool kept;

	if (!row)
		return tfs_no_memory(ctx);
	if (listing->json.out)
		write_model(&json, path, model);
	if (listing->table.most_width)
		add_model_name(&name, listing->visit.options, path);
	*row = (struct row){.name = tfs_arena_string(&listing->arena, name.len ? name.data : path),
			    .bytes = totals.bytes,
			    .json = tfs_arena_string(&listing->arena, tfs_buf_text(&text)),
			    .format = model->format,
			    .state = state_of(model),
			    .tensors = model->tensors.count,
			    .parameters = totals.parameters,
			    .stored_bytes = model->stored_bytes};
	kept = row->name && row->json && !text.failed && !name.failed;
	tfs_buf_free(&name);
	tfs_buf_free(&text);
	return kept ? 0 : tfs_no_memory(ctx);
}

/* No index remembers the CRCs of a zip file, but those of a small one take no time. */
static int verify_small_zip(struct tfs_model *model, struct tfs_ctx *ctx)
{
	if (model->fault_count || model->is_directory || model->stored_bytes > SMALL_ZIP_BYTES ||
	    !tfs_model_is_unchecked(model))
		return 0;
	for (size_t i = 0; i < model->files.count; i++) {
		const struct tfs_model_file *file = &model->files.items[i];

		if (file->compression || (tfs_source_is(file->source, TFS_UNCHECKED) &&
					  !tfs_zip_is_member(file->source)))
			return 0;
	}
	return tfs_model_verify(model, ctx);
}

static int list_model(struct visit *visit, const char *path, struct tfs_model *model,
		      struct tfs_ctx *ctx)
{
	struct listing *listing = (struct listing *)visit;
	/* This comes first, since finding the tensors' offsets may find faults. */
	int rc = visit->is_model ? list_tensors(listing, model, ctx) : verify_small_zip(model, ctx);

	if (rc)
		return rc;
	listing->has_listed = true;
	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (report_refusals(path, model) || (visit->is_model && report_left_out("", model)))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (visit->is_model) {
		listing->unchecked = tfs_model_is_unchecked(model);
		return 0;
	}
	if (listing->json.out && !visit->options->sort) {
		write_model(&listing->json, path, model);
		return flush_output(&listing->out, false, ctx);
	}
	totals_add_model(&listing->totals, model);
	for (size_t i = 0; i < model->tensors.count; i++)
		totals_add_tensor(&listing->totals, &model->tensors.items[i]);
	return keep_model(listing, path, model, ctx);
}

/* A GLOB that matches no path is for the tensors of the folder's one model, if it has just one. */
static int list_only_model(struct listing *listing, struct tfs_ctx *ctx)
{
	struct options *options = listing->options;
	struct operand operand = {0};
	int rc = open_operand(options, options->operands[0], &operand, ctx);
	bool is_wanted = false;

	for (size_t i = 0; !rc && !is_wanted && i < model_of(&operand)->tensors.count; i++)
		is_wanted = matches(options->operands[1], &model_of(&operand)->tensors.items[i]);
	listing->visit.is_model = is_wanted;
	if (is_wanted)
		rc = list_model(&listing->visit, "", model_of(&operand), ctx);
	close_operand(&operand);
	return is_wanted || tfs_ends_request(rc) ? rc : 0;
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	struct listing *listing = (struct listing *)visit;
	const char *pattern = visit->options->operands[1];
	struct table *table = &listing->table;
	int rc = pattern && visit->found_model && !listing->has_listed
			 ? list_only_model(listing, ctx)
			 : 0;

	if (!rc)
		rc = put_rows(listing, NULL, ctx);
	if (listing->json.out)
		tfs_json_end_array(&listing->json);
	else if (!table->rows && pattern && visit->found_model)
		print_note(pattern, visit->is_model ? "no tensor matches" : "no model matches");
	else if (table->rows && table->most_width)
		totals_write(&listing->totals, !visit->is_model, terminal_width(), &listing->out);
	if (listing->unchecked && table->most_width)
		tfs_buf_puts(&listing->out, "unchecked: tensorfs check verifies it\n");
	if (!rc)
		rc = table_print(table, ctx);
	return rc ? rc : flush_output(&listing->out, true, ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct listing listing = {
		.visit = {.visitor.wants = wants, .model = list_model, .end = end},
		.options = options};
	enum exit_status status;

	if (options->flags & FLAG_JSON) {
		listing.json.out = &listing.out;
		tfs_json_begin_array(&listing.json);
	} else {
		listing.table.most_width = terminal_width();
	}
	status = visit_models(options, &listing.visit, ctx);
	tfs_buf_free(&listing.table.cells);
	tfs_buf_free(&listing.out);
	tfs_arena_free(&listing.arena);
	free(listing.rows.items);
	return status;
}

const struct command ls_command = {
	.name = "ls",
	.synopsis = "ls [--sort name|size] [--dequantize] [--json] SOURCE [GLOB]",
	.help = "Lists the models in a directory, or the tensors of a model, that match GLOB.\n"
		"\n"
		"  --sort name|size     with layer 2 before layer 10, or the largest first\n"
		"  --dequantize         show quantised layers as the weights that they stand for\n"
		"  --json               print JSON instead of a table\n",
	.example = "ls --sort size model.safetensors '*.attn.*'",
	.flags = FLAG_SORT | FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 2,
	.run = run,
};
