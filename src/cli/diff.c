#include "config.h"

#include <inttypes.h>

#include "cli/cli.h"
#include "cli/columns.h"
#include "model/statistics.h"
#include "view/view.h"

enum change {
	SAME,
	REMOVED,
	ADDED,
	SHAPE,
	DTYPE,
	VALUES
};

static const char *const change_names[] = {"same", "removed", "added", "shape", "dtype", "values"};

struct operand {
	struct tfs_tree *tree;
	struct tfs_model *model, *dequantized;
	bool unreadable;
	bool ambiguous; /* another model is shown beside its file, as this one is */
};

struct comparison {
	struct tfs_side sides[2];
	struct table table;
	struct tfs_buf out;
	struct tfs_json_writer json; /* its `out` is NULL for a table */
	size_t same, different;
};

/* A model that is shown beside its file counts only where there is no other kind. */
static int take_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct operand *operand = arg;

	(void)path;
	if (operand->model && (*model)->is_beside) {
		operand->ambiguous = operand->model->is_beside;
		return 0;
	}
	if (operand->model && !operand->model->is_beside)
		return tfs_fail(ctx, EINVAL, "holds several models");
	tfs_model_free(operand->model);
	operand->ambiguous = false;
	operand->model = *model;
	*model = NULL;
	return 0;
}

static void note_unreadable(void *arg, struct tfs_ctx *ctx)
{
	((struct operand *)arg)->unreadable = true;
	report(-ctx->error.code, ctx);
}

/* A directory stands for the one model in it. */
static int open_operand(struct options *options, const char *source, struct operand *operand,
			struct tfs_ctx *ctx)
{
	int rc = open_tree(options, source, &operand->tree, ctx);

	if (rc)
		return rc;
	rc = tfs_tree_visit(operand->tree,
			    &(struct tfs_visitor){.model = take_model,
						  .unreadable = note_unreadable,
						  .arg = operand},
			    ctx);
	if (!rc && (!operand->model || operand->ambiguous))
		rc = tfs_fail(ctx, EINVAL, "holds %s",
			      operand->model ? "several models" : "no model");
	if (rc == -EINVAL)
		ctx->error.cure = "name one that tensorfs ls shows";
	if (rc)
		tfs_error_set_file(ctx, source);
	return rc;
}

static void add_side(struct table *table, const struct tfs_tensor *tensor)
{
	struct tfs_buf text = {0};

	if (tensor) {
		tfs_buf_printf(&text, "%s ", tensor->dtype->name);
		tfs_buf_shape(&text, tensor);
	}
	table->cells.failed |= text.failed;
	table_string(table, tensor ? tfs_buf_text(&text) : "-");
	tfs_buf_free(&text);
}

static void add_row(struct comparison *comparison, enum change change,
		    const struct tfs_difference *difference)
{
	const struct tfs_tensor *a = comparison->sides[0].tensor, *b = comparison->sides[1].tensor;
	struct table *table = &comparison->table;

	table_text(table, a ? a->name : b->name);
	table_string(table, change_names[change]);
	add_side(table, a);
	add_side(table, b);
	table_printf(table, difference->measured ? "%" PRIu64 : "-", difference->changed);
	table_printf(table, difference->measured ? "%.6g" : "-", difference->largest);
	table_printf(table, difference->measured ? "%.6g" : "-", tfs_rms_difference(difference));
	table_printf(table, difference->measured ? "%.9g" : "-", tfs_cosine(difference));
	table_printf(table, difference->measured ? "%" PRIu64 : "-", difference->changed_nonfinite);
}

static void write_row(struct comparison *comparison, enum change change,
		      const struct tfs_difference *difference)
{
	const struct tfs_side *sides = comparison->sides;
	struct tfs_json_writer *json = &comparison->json;

	tfs_json_begin_object(json);
	tfs_json_put_text(tfs_json_key(json, "name"), sides[!sides[0].tensor].tensor->name);
	tfs_json_put_string(tfs_json_key(json, "change"), change_names[change]);
	for (size_t i = 0; i < 2; i++) {
		if (!sides[i].tensor)
			continue;
		tfs_json_begin_object(tfs_json_key(json, i ? "b" : "a"));
		tfs_json_put_string(tfs_json_key(json, "dtype"), sides[i].tensor->dtype->name);
		tfs_json_put_u64_array(tfs_json_key(json, "shape"), sides[i].tensor->shape,
				       sides[i].tensor->rank);
		tfs_json_end_object(json);
	}
	if (difference->measured) {
		tfs_json_put_u64(tfs_json_key(json, "changed_count"), difference->changed);
		tfs_json_put_double(tfs_json_key(json, "max_difference"), difference->largest);
		tfs_json_put_double(tfs_json_key(json, "rms_difference"),
				    tfs_rms_difference(difference));
		tfs_json_put_double(tfs_json_key(json, "cosine"), tfs_cosine(difference));
		tfs_json_put_u64(tfs_json_key(json, "nonfinite_count"),
				 difference->changed_nonfinite);
	}
	tfs_json_end_object(json);
}

static int classify(struct tfs_side sides[2], enum change *change, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *a = sides[0].tensor, *b = sides[1].tensor;
	bool same = false;
	int rc = 0;

	if (!a || !b) {
		*change = a ? REMOVED : ADDED;
	} else if (a->rank != b->rank ||
		   memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) != 0) {
		*change = SHAPE;
	} else if (strcmp(a->dtype->name, b->dtype->name) != 0) {
		*change = DTYPE;
	} else {
		rc = tfs_same_bytes(sides, &same, ctx);
		*change = same ? SAME : VALUES;
	}
	return rc;
}

static int compare(struct comparison *comparison, const struct tfs_tensor *a,
		   const struct tfs_tensor *b, struct tfs_ctx *ctx)
{
	struct tfs_difference difference = {0};
	enum change change;
	int rc;

	comparison->sides[0].tensor = a;
	comparison->sides[1].tensor = b;
	rc = classify(comparison->sides, &change, ctx);
	if (!rc && (change == DTYPE || change == VALUES))
		rc = tfs_measure_difference(comparison->sides, &difference, ctx);
	++*(change == SAME ? &comparison->same : &comparison->different);
	if (rc || change == SAME)
		return rc;
	(comparison->json.out ? write_row : add_row)(comparison, change, &difference);
	return flush_output(&comparison->out, false, ctx);
}

static int compare_models(struct comparison *comparison, struct tfs_ctx *ctx)
{
	const struct tfs_model *a = comparison->sides[0].model, *b = comparison->sides[1].model;
	int rc = 0;

	show_progress("comparing", "", a->runtime, a->stored_bytes);
	if (comparison->json.out) {
		tfs_json_begin_object(&comparison->json);
		tfs_json_begin_array(tfs_json_key(&comparison->json, "differences"));
	}
	table_heading(&comparison->table, "NAME CHANGE A B CHANGED LARGEST RMS COSINE NONFINITE");
	for (size_t i = 0; !rc && i < a->tensors.count; i++)
		rc = compare(comparison, &a->tensors.items[i],
			     tfs_model_find(b, a->tensors.items[i].name), ctx);
	for (size_t i = 0; !rc && i < b->tensors.count; i++)
		if (!tfs_model_find(a, b->tensors.items[i].name))
			rc = compare(comparison, NULL, &b->tensors.items[i], ctx);
	return rc;
}

static int print_result(struct comparison *comparison, struct tfs_ctx *ctx)
{
	struct tfs_json_writer *json = &comparison->json;
	int rc = table_print(&comparison->table, ctx);

	if (json->out) {
		tfs_json_end_array(json);
		tfs_json_put_u64(tfs_json_key(json, "same_count"), comparison->same);
		tfs_json_put_bool(tfs_json_key(json, "identical"), !comparison->different);
		tfs_json_end_object(json);
	} else if (comparison->different) {
		tfs_buf_printf(&comparison->out, "%zu different, %zu the same\n",
			       comparison->different, comparison->same);
	}
	return rc ? rc : flush_output(&comparison->out, true, ctx);
}

/* The model that is compared. */
static struct tfs_model *model_of(const struct operand *operand)
{
	return operand->dequantized ? operand->dequantized : operand->model;
}

static bool is_troubled(struct operand operands[2])
{
	bool first = report_faults("", model_of(&operands[0])),
	     second = report_faults("", model_of(&operands[1]));

	return first || second || operands[0].unreadable || operands[1].unreadable;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct comparison comparison = {.table.alignment = "llllrrrrr"};
	struct operand operands[2] = {0};
	bool troubled, incomplete = false;
	int rc = 0;

	comparison.json.out = options->flags & FLAG_JSON ? &comparison.out : NULL;
	options->tree.runtime.cache_bytes /= 2; /* each operand has a cache */
	for (size_t i = 0; !rc && i < 2; i++) {
		rc = open_operand(options, options->operands[i], &operands[i], ctx);
		if (!rc && options->flags & FLAG_DEQUANTIZE)
			rc = dequantize(operands[i].model, &operands[i].dequantized, ctx);
		comparison.sides[i].model = model_of(&operands[i]);
	}
	troubled = rc || is_troubled(operands);
	for (size_t i = 0; !troubled && !rc && i < 2; i++) {
		incomplete |= report_refusals(options->operands[i], model_of(&operands[i]));
		rc = note_stored_values(options->operands[i], model_of(&operands[i]), NULL, ctx);
	}
	if (!troubled && !rc)
		rc = compare_models(&comparison, ctx);
	if (!troubled && !rc)
		rc = print_result(&comparison, ctx);
	end_progress();
	report(rc, ctx);
	for (size_t i = 0; i < 2; i++) {
		tfs_model_free(operands[i].dequantized);
		tfs_model_free(operands[i].model);
		tfs_tree_free(operands[i].tree);
	}
	tfs_buf_free(&comparison.table.cells);
	tfs_buf_free(&comparison.out);
	if (troubled || incomplete || rc)
		return EXIT_TROUBLE;
	return comparison.different ? EXIT_DAMAGED : EXIT_FINE;
}

const struct command diff_command = {
	.name = "diff",
	.synopsis = "diff [--dequantize] [--json] A B",
	.help = "Compares the tensors of two models by name, whatever their formats.\n"
		"Exits with 0 if they are the same, 1 if they differ, and 2 on any trouble.\n"
		"\n"
		"  --dequantize         compare the weights that quantised layers stand for\n"
		"  --json               print JSON instead of a table\n",
	.flags = FLAG_DEQUANTIZE | FLAG_JSON,
	.required_operands = 2,
	.most_operands = 2,
	.run = run,
};
