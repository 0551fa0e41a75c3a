#include "config.h"

#include <stdio.h>

#include "cli/diff_report.h"

static int suggest_match(const struct tfs_comparison *comparison, bool is_dequantized,
			 struct tfs_ctx *ctx)
{
	struct tfs_model *models[2], *dequantized[2] = {0};
	size_t paired = comparison->pairing.count;
	struct tfs_pairing loose = {0};
	int rc = 0;

	if (paired == comparison->models[0]->tensors.count ||
	    paired == comparison->models[1]->tensors.count)
		return 0;
	/* Dequantising gives names too, as "weight" for "qweight". */
	for (size_t i = 0; !rc && i < 2; i++) {
		if (!is_dequantized)
			rc = dequantize(comparison->models[i], &dequantized[i], ctx);
		models[i] = dequantized[i] ? dequantized[i] : comparison->models[i];
	}
	if (!rc)
		rc = tfs_pair_tensors(&loose, models, comparison->renames, true, ctx);
	if (!rc && loose.count > paired)
		fprintf(stderr, "tensorfs: --match would pair %zu more of the tensors\n",
			loose.count - paired);
	tfs_pairing_free(&loose);
	tfs_model_free(dequantized[0]);
	tfs_model_free(dequantized[1]);
	return rc;
}

static int compare_and_print(struct tfs_comparison *comparison, const struct options *options,
			     struct tfs_ctx *ctx)
{
	const struct tfs_model *first = comparison->models[0];
	int rc = 0;

	for (size_t i = 0; !rc && !comparison->by_meaning && i < 2; i++)
		rc = note_stored_values(options->operands[i], comparison->models[i],
					comparison->pattern, ctx);
	show_progress("comparing", "", first->runtime,
		      comparison->pattern ? 0 : first->stored_bytes);
	if (!rc)
		rc = tfs_compare_models(comparison, ctx);
	end_progress();
	if (!rc && comparison->pattern && !comparison->findings.count)
		rc = tfs_fail_usage(ctx, "no tensor matches");
	if (!rc)
		rc = print_diff(comparison, options, ctx);
	if (!rc && !comparison->by_meaning)
		rc = suggest_match(comparison, options->flags & FLAG_DEQUANTIZE, ctx);
	return rc;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct tfs_comparison comparison = {.pattern = options->operands[2],
					    .renames = options->renames,
					    .by_meaning = options->flags & FLAG_MATCH};
	struct operand operands[2] = {0};
	bool troubled = false, differ;
	int rc = 0;

	catch_signals();
	options->tree.runtime.verify_at_end = false;
	options->tree.runtime.cache_bytes /= 2; /* each operand has a cache */
	for (size_t i = 0; !rc && i < 2; i++) {
		rc = open_operand(options, options->operands[i], &operands[i], ctx);
		comparison.models[i] = rc ? NULL : model_of(&operands[i]);
		troubled |= rc || report_faults("", comparison.models[i]) || operands[i].unreadable;
	}
	if (!troubled)
		rc = compare_and_print(&comparison, options, ctx);
	troubled |= report(rc, ctx) != EXIT_FINE;
	differ = tfs_models_differ(&comparison);
	tfs_comparison_free(&comparison);
	for (size_t i = 0; i < 2; i++) {
		troubled |= comparison.models[i] &&
			    report_left_out(options->operands[i], comparison.models[i]);
		close_operand(&operands[i]);
	}
	if (troubled)
		return EXIT_TROUBLE;
	return differ ? EXIT_DAMAGED : EXIT_FINE;
}

const struct command diff_command = {
	.name = "diff",
	.synopsis = "diff [--match] [--top N] [--by WHAT] [OPTIONS] A B [GLOB]",
	.help = "Compares two models, whatever their formats: the tensors that match GLOB, and\n"
		"the metadata. Exits with 0 if the tensors are the same, 1 if they differ, and 2\n"
		"on any trouble, or if a tensor could not be compared.\n"
		"\n"
		"  --dequantize         compare the weights that quantised layers stand for\n"
		"  --match              also ignore dtypes, and pair names across prefixes and\n"
		"                       between Hugging Face and GGUF\n"
		"  --rename REGEX=TEXT  first replace this in A's names; may be repeated\n"
		"  --top N              show only the N tensors with the largest relative error\n"
		"  --by WHAT            sum up by layer, kind or dtype\n"
		"  --json               print JSON instead of tables\n",
	.example = "diff --top 5 --by layer checkpoint-500 checkpoint-1000",
	.model_operands = 2,
	.flags = FLAG_DEQUANTIZE | FLAG_MATCH | FLAG_RENAME | FLAG_TOP | FLAG_BY | FLAG_JSON,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
