#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/diff_report.h"
#include "cli/gguf_names.h"

#define LARGEST_EXACT_INTEGER 0x1p53 /* in a double */

struct comparison {
	const struct options *options;
	struct operand operands[2];
	struct pairing pairing;
	struct diff_report report;
};

static bool is_long_integer(const struct tfs_tensor *tensor)
{
	return tensor->dtype->id == TFS_I64 || tensor->dtype->id == TFS_U64;
}

/* Values are compared as doubles, which cannot tell all 64-bit integers apart. */
static bool has_equal_values(const struct finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;

	return difference->measured && !difference->changed &&
	       (!(is_long_integer(finding->a) || is_long_integer(finding->b)) ||
		difference->norms[0] < LARGEST_EXACT_INTEGER * LARGEST_EXACT_INTEGER);
}

static int classify(struct tfs_side sides[2], bool by_value, struct finding *finding,
		    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *a = sides[0].tensor, *b = sides[1].tensor;
	bool same = false;
	int rc = 0;

	if (!a || !b) {
		finding->change = a ? REMOVED : ADDED;
		return 0;
	}
	if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) != 0) {
		finding->change = SHAPE;
		return 0;
	}
	finding->change = strcmp(a->dtype->name, b->dtype->name) != 0 ? DTYPE : VALUES;
	if (finding->change == VALUES)
		rc = tfs_same_bytes(sides, &same, ctx);
	if (!rc && !same)
		rc = tfs_measure_difference(sides, &finding->difference, ctx);
	if (by_value && finding->difference.measured)
		finding->change = VALUES;
	if (same || (by_value && has_equal_values(finding)))
		finding->change = SAME;
	return rc;
}

/* What is read for a tensor, which may be NULL. */
static struct tfs_side side_of(const struct operand *operand, const struct tfs_tensor *tensor)
{
	const struct tfs_tensor *ordered =
		tensor && operand->rearranged ? tfs_model_find(operand->rearranged, tensor->name)
					      : NULL;

	return ordered ? (struct tfs_side){operand->rearranged, ordered}
		       : (struct tfs_side){model_of(operand), tensor};
}

static int compare(struct comparison *comparison, const struct tfs_tensor *a,
		   const struct tfs_tensor *b, struct tfs_ctx *ctx)
{
	const char *pattern = comparison->options->operands[2];
	struct diff_report *report = &comparison->report;
	struct tfs_side sides[2] = {side_of(&comparison->operands[0], a),
				    side_of(&comparison->operands[1], b)};
	struct finding finding = {.a = a, .b = b}, *kept;
	int rc;

	if (!(a && matches(pattern, a)) && !(b && matches(pattern, b)))
		return 0;
	rc = classify(sides, report->pairing != NULL, &finding, ctx);
	++*(finding.change == SAME ? &report->same : &report->different);
	if (rc || (finding.change == SAME && !report->pairing))
		return rc;
	kept = TFS_PUSH(&report->findings);
	if (kept)
		*kept = finding;
	return kept ? 0 : tfs_no_memory(ctx);
}

static const struct tfs_tensor *partner_of(const struct comparison *comparison, size_t side,
					   size_t position)
{
	if (comparison->report.pairing)
		return comparison->pairing.sides[side].tensors[position].partner;
	return tfs_model_find(model_of(&comparison->operands[!side]),
			      model_of(&comparison->operands[side])->tensors.items[position].name);
}

static int compare_models(struct comparison *comparison, struct tfs_ctx *ctx)
{
	const struct tfs_model *a = model_of(&comparison->operands[0]),
			       *b = model_of(&comparison->operands[1]);
	const char *pattern = comparison->options->operands[2];
	int rc = 0;

	show_progress("comparing", "", a->runtime, pattern ? 0 : a->stored_bytes);
	for (size_t i = 0; !rc && i < a->tensors.count; i++)
		rc = compare(comparison, &a->tensors.items[i], partner_of(comparison, 0, i), ctx);
	for (size_t i = 0; !rc && i < b->tensors.count; i++)
		if (!partner_of(comparison, 1, i))
			rc = compare(comparison, NULL, &b->tensors.items[i], ctx);
	if (!rc && pattern && !comparison->report.findings.count)
		rc = tfs_fail_usage(ctx, "no tensor matches");
	return rc;
}

static int unpermute(struct operand *operand, const struct pairing_side *side, struct tfs_ctx *ctx)
{
	struct tfs_model *model = model_of(operand);
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		if (!side->tensors[i].heads)
			continue;
		if (!operand->rearranged)
			rc = tfs_model_derive(model, model->store, true, &operand->rearranged, ctx);
		if (!rc)
			rc = add_unpermuted(operand->rearranged, &model->tensors.items[i],
					    side->tensors[i].heads, ctx);
	}
	return rc;
}

static int suggest_match(struct comparison *comparison, struct tfs_ctx *ctx)
{
	const struct diff_report *report = &comparison->report;
	struct tfs_model *models[2], *dequantized[2] = {0};
	size_t added = 0, removed = 0, paired;
	int rc = 0;

	for (size_t i = 0; i < report->findings.count; i++) {
		added += report->findings.items[i].change == ADDED;
		removed += report->findings.items[i].change == REMOVED;
	}
	if (!added || !removed)
		return 0;
	paired = report->same + report->different - added - removed;
	/* Dequantising gives names too, as "weight" for "qweight". */
	for (size_t i = 0; !rc && i < 2; i++) {
		models[i] = model_of(&comparison->operands[i]);
		if (!(comparison->options->flags & FLAG_DEQUANTIZE))
			rc = dequantize(models[i], &dequantized[i], ctx);
		if (dequantized[i])
			models[i] = dequantized[i];
	}
	if (!rc)
		rc = pair_tensors(&comparison->pairing, models[0], models[1],
				  comparison->options->renames, ctx);
	if (!rc && comparison->pairing.count > paired)
		fprintf(stderr, "tensorfs: --match would pair %zu more of the tensors\n",
			comparison->pairing.count - paired);
	tfs_model_free(dequantized[0]);
	tfs_model_free(dequantized[1]);
	return rc;
}

static int compare_and_print(struct comparison *comparison, struct tfs_ctx *ctx)
{
	bool matching = comparison->options->flags & FLAG_MATCH;
	int rc = 0;

	if (matching)
		rc = pair_tensors(&comparison->pairing, model_of(&comparison->operands[0]),
				  model_of(&comparison->operands[1]), comparison->options->renames,
				  ctx);
	comparison->report.pairing = matching ? &comparison->pairing : NULL;
	for (size_t i = 0; !rc && i < 2; i++)
		rc = matching ? unpermute(&comparison->operands[i], &comparison->pairing.sides[i],
					  ctx)
			      : note_stored_values(comparison->options->operands[i],
						   model_of(&comparison->operands[i]), NULL, ctx);
	if (!rc)
		rc = compare_models(comparison, ctx);
	if (!rc)
		rc = print_diff(&comparison->report, ctx);
	return rc || matching ? rc : suggest_match(comparison, ctx);
}

static bool is_troubled(struct operand operands[2])
{
	bool first = report_faults("", model_of(&operands[0])),
	     second = report_faults("", model_of(&operands[1]));

	return first || second || operands[0].unreadable || operands[1].unreadable;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct comparison comparison = {
		.options = options,
		.report = {.top = options->top, .as_json = options->flags & FLAG_JSON}};
	struct operand *operands = comparison.operands;
	bool troubled;
	int rc = 0;

	if (!(options->flags & FLAG_MATCH) &&
	    (options->operands[2] || options->flags & (FLAG_RENAME | FLAG_TOP)))
		rc = tfs_fail_usage(ctx, "GLOB, --rename and --top need --match");
	options->tree.runtime.cache_bytes /= 2; /* each operand has a cache */
	for (size_t i = 0; !rc && i < 2; i++)
		rc = open_operand(options, options->operands[i], &operands[i], ctx);
	troubled = rc || is_troubled(operands);
	if (!troubled)
		rc = compare_and_print(&comparison, ctx);
	end_progress();
	report(rc, ctx);
	for (size_t i = 0; i < 2; i++) {
		troubled |= operands[i].dequantized &&
			    report_refusals(options->operands[i], operands[i].dequantized);
		close_operand(&operands[i]);
	}
	free_pairing(&comparison.pairing);
	free(comparison.report.findings.items);
	if (troubled || rc)
		return EXIT_TROUBLE;
	return comparison.report.different ? EXIT_DAMAGED : EXIT_FINE;
}

const struct command diff_command = {
	.name = "diff",
	.synopsis = "diff [--dequantize] [--match [--rename R] [--top N]] [--json] A B [GLOB]",
	.help = "Compares the tensors of two models by name, whatever their formats.\n"
		"Exits with 0 if they are the same, 1 if they differ, and 2 on any trouble.\n"
		"\n"
		"  --dequantize         compare the weights that quantised layers stand for\n"
		"  --match              also ignore dtypes, and pair names across prefixes and between\n"
		"                       Hugging Face and GGUF; compare only those that match GLOB\n"
		"  --rename REGEX=TEXT  first replace this in A's names; may be repeated\n"
		"  --top N              show only the N tensors with the largest relative error\n"
		"  --json               print JSON instead of a table\n",
	.example = "diff --match --top 5 model.safetensors model-Q4_K_M.gguf",
	.model_operands = 2,
	.flags = FLAG_DEQUANTIZE | FLAG_MATCH | FLAG_RENAME | FLAG_TOP | FLAG_JSON,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
