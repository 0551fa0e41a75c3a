/* Compares the tensors of two models, pair by pair. */
#include "config.h"

#include "compare/compare.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "compare/gguf_names.h"
#include "quant/quant.h"

#define LARGEST_EXACT_INTEGER 0x1p53 /* in a double */

static bool is_long_integer(const struct tfs_tensor *tensor)
{
	return tensor->dtype->id == TFS_I64 || tensor->dtype->id == TFS_U64;
}

/* Values are compared as doubles, which cannot tell all 64-bit integers apart. */
static bool has_equal_values(const struct tfs_finding *finding)
{
	const struct tfs_difference *difference = &finding->difference;

	return difference->measured && !difference->changed &&
	       (!(is_long_integer(finding->a) || is_long_integer(finding->b)) ||
		difference->norms[0] < LARGEST_EXACT_INTEGER * LARGEST_EXACT_INTEGER);
}

static const char *scales_of(struct tfs_side side)
{
	return tfs_is_torch_quantized(side.model, side.tensor) ? side.tensor->attributes : "";
}

/* What is read for a tensor. */
static struct tfs_side side_of(const struct tfs_comparison *comparison, size_t side,
			       const struct tfs_tensor *tensor)
{
	const struct tfs_model *unpermuted = comparison->unpermuted[side];
	const struct tfs_tensor *ordered =
		unpermuted ? tfs_model_find(unpermuted, tensor->name) : NULL;

	return ordered ? (struct tfs_side){unpermuted, ordered}
		       : (struct tfs_side){comparison->models[side], tensor};
}

static int classify(const struct tfs_comparison *comparison, struct tfs_finding *finding,
		    struct tfs_ctx *ctx)
{
	struct tfs_side sides[2] = {side_of(comparison, 0, finding->a),
				    side_of(comparison, 1, finding->b)};
	const struct tfs_tensor *a = sides[0].tensor, *b = sides[1].tensor;
	bool same = false;
	int rc = 0;

	if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) != 0)
		finding->change = TFS_SHAPE_CHANGED;
	else if (strcmp(a->dtype->name, b->dtype->name) != 0)
		finding->change = TFS_DTYPE_CHANGED;
	else
		finding->change = TFS_VALUES_CHANGED;
	if (finding->change == TFS_SHAPE_CHANGED)
		return 0;
	/* Codes under different scales cannot be measured against each other. */
	if (strcmp(scales_of(sides[0]), scales_of(sides[1])) != 0) {
		if (finding->change == TFS_VALUES_CHANGED)
			finding->change = TFS_SCALES_CHANGED;
		return 0;
	}
	if (finding->change == TFS_VALUES_CHANGED)
		rc = tfs_same_bytes(sides, &same, ctx);
	if (!rc && !same)
		rc = tfs_measure_difference(sides, &finding->difference, ctx);
	if (comparison->by_meaning && finding->difference.measured)
		finding->change = TFS_VALUES_CHANGED;
	if (same || (comparison->by_meaning && has_equal_values(finding)))
		finding->change = TFS_SAME;
	return rc;
}

static bool is_chosen(const char *pattern, const struct tfs_tensor *tensor)
{
	return tensor && (!pattern || fnmatch(pattern, tensor->name.data, 0) == 0);
}

static int add_finding(struct tfs_comparison *comparison, const struct tfs_tensor *a,
		       const struct tfs_tensor *b, struct tfs_ctx *ctx)
{
	struct tfs_finding *finding;

	if (!is_chosen(comparison->pattern, a) && !is_chosen(comparison->pattern, b))
		return 0;
	finding = TFS_PUSH(&comparison->findings);
	if (!finding)
		return tfs_no_memory(ctx);
	*finding = (struct tfs_finding){a, b, a ? TFS_REMOVED : TFS_ADDED,
					.position = comparison->findings.count - 1};
	return a && b ? classify(comparison, finding, ctx) : 0;
}

/* Tensors with equal bytes need their norm only as a part of the whole model's. */
static int measure_if_same(const struct tfs_comparison *comparison, struct tfs_finding *finding,
			   struct tfs_ctx *ctx)
{
	if (finding->change != TFS_SAME || finding->difference.measured ||
	    tfs_dtype_is_integer(finding->a->dtype))
		return 0;
	return tfs_measure_unchanged(side_of(comparison, 0, finding->a), &finding->difference, ctx);
}

/* Equal models are read once. After a difference, each norm is taken while its tensor is cached. */
static int compare_tensors(struct tfs_comparison *comparison, struct tfs_ctx *ctx)
{
	const struct tfs_pairing_side *a = &comparison->pairing.sides[0], *b = a + 1;
	bool needs_norms = false;
	size_t normed = 0;
	int rc = 0;

	for (size_t i = 0; !rc && i < a->model->tensors.count; i++) {
		rc = add_finding(comparison, &a->model->tensors.items[i], a->tensors[i].partner,
				 ctx);
		if (comparison->findings.count)
			needs_norms |= comparison->findings.items[comparison->findings.count - 1]
					       .difference.squares > 0;
		while (!rc && needs_norms && normed < comparison->findings.count)
			rc = measure_if_same(comparison, &comparison->findings.items[normed++],
					     ctx);
	}
	for (size_t i = 0; !rc && i < b->model->tensors.count; i++)
		if (!b->tensors[i].partner)
			rc = add_finding(comparison, NULL, &b->model->tensors.items[i], ctx);
	return rc;
}

static int unpermute(struct tfs_comparison *comparison, size_t side, struct tfs_ctx *ctx)
{
	struct tfs_model *model = comparison->models[side],
			 **derived = &comparison->unpermuted[side];
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		uint64_t heads = comparison->pairing.sides[side].tensors[i].heads;

		if (heads && !*derived)
			rc = tfs_model_derive(model, model->store, true, derived, ctx);
		if (!rc && heads)
			rc = tfs_gguf_add_unpermuted(*derived, &model->tensors.items[i], heads,
						     ctx);
	}
	return rc;
}

int tfs_compare_models(struct tfs_comparison *comparison, struct tfs_ctx *ctx)
{
	int rc = tfs_pair_tensors(&comparison->pairing, comparison->models, comparison->renames,
				  comparison->by_meaning, ctx);

	for (size_t side = 0; !rc && side < 2; side++)
		rc = unpermute(comparison, side, ctx);
	if (!rc)
		rc = compare_tensors(comparison, ctx);
	for (size_t i = 0; !rc && i < comparison->findings.count; i++)
		tfs_tally_add(&comparison->total, &comparison->findings.items[i]);
	return rc ? rc : tfs_compare_metadata(comparison, ctx);
}

void tfs_comparison_free(struct tfs_comparison *comparison)
{
	/* A worker may still hold an unpermuted tensor, which borrows the name of its file. */
	for (size_t side = 0; side < 2; side++) {
		if (comparison->unpermuted[side])
			tfs_pool_drain(comparison->unpermuted[side]->runtime->pool);
		tfs_model_free(comparison->unpermuted[side]);
	}
	tfs_pairing_free(&comparison->pairing);
	free(comparison->findings.items);
	free(comparison->metadata.items);
	tfs_arena_free(&comparison->arena);
}
