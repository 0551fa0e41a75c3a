/* Codes that have a scale and no zero point: FP8, ComfyUI's INT8, MXFP4 and NVFP4. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define MXFP8_GROUP 32
#define MXFP4_GROUP 32
#define NVFP4_GROUP 16

static const struct tfs_tensor *find_fp8_scale(struct tfs_recipe *recipe)
{
	static const struct {
		const char *leaf;
		unsigned methods;
	} names[] = {
		{"weight_scale_inv", TFS_METHOD_FP8}, /* multiplied all the same */
		{"_scale_inv", TFS_METHOD_FP8},	      {"scale", TFS_METHOD_FP8},
		{"qscale_weight", TFS_METHOD_FP8},    {"weight_scale", ~0U},
		{"scale_weight", TFS_NO_SETTINGS},
	};
	const struct tfs_tensor *scale = NULL;

	for (size_t i = 0; !scale && i < TFS_COUNT(names); i++)
		if (names[i].methods & recipe->methods)
			scale = tfs_recipe_part(recipe, names[i].leaf);
	return scale;
}

static int refuse_unscaled(struct tfs_ctx *ctx)
{
	return tfs_refuse(ctx, "it has no scale whose meaning the settings make certain");
}

/* ModelOpt gives the scales of its blocks the shape [rows, 1, columns, 1]. */
static bool is_grid(const struct tfs_tensor *scale, const struct tfs_tensor *codes, uint64_t rows,
		    uint64_t columns)
{
	const uint64_t spread[] = {rows, 1, columns, 1};

	return tfs_is_matrix(scale, codes, rows, columns) ||
	       (codes->rank == 2 && scale->rank == TFS_COUNT(spread) &&
		memcmp(scale->shape, spread, sizeof(spread)) == 0);
}

/*
 * Finds the rows and columns that share a scale. The size of a block is never derived from shapes,
 * since those at the edges are short.
 */
static bool find_group(const struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		       const struct tfs_tensor *scale, uint64_t group[2])
{
	const struct tfs_settings *settings = recipe->settings;
	bool may_be_mx = recipe->methods & (TFS_METHOD_FP8 | TFS_METHOD_MODELOPT) &&
			 tfs_has_dtype(scale, TFS_E8M0) && !settings->block[0];
	const uint64_t groups[][2] = {
		{settings->block[0], settings->block[1]},
		{TFS_WHOLE_AXIS, TFS_WHOLE_AXIS},
		{1, TFS_WHOLE_AXIS},
		{may_be_mx, MXFP8_GROUP},
	};
	uint64_t rows = codes->shape[codes->rank - 2], columns = codes->shape[codes->rank - 1];

	for (size_t i = 0; i < TFS_COUNT(groups); i++) {
		memcpy(group, groups[i], sizeof(groups[i]));
		if (group[0] && is_grid(scale, codes, tfs_div_up(rows, group[0]),
					tfs_div_up(columns, group[1])))
			return true;
	}
	group[0] = 1;
	group[1] = TFS_WHOLE_AXIS;
	return codes->rank == 2 && scale->rank == 1 && scale->shape[0] == rows;
}

static int tile_bytes(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		      const struct tfs_tensor *scale, struct tfs_ctx *ctx)
{
	uint64_t group[2];
	int rc;

	if (tfs_tensor_elements(scale) == 1) {
		tfs_recipe_shape_like(recipe, codes);
		recipe->encoding = tfs_flat_encoding(codes->nbytes, 8, TFS_WHOLE_AXIS);
		return 0;
	}
	if (codes->rank < 2 || !find_group(recipe, codes, scale, group))
		return tfs_refuse_misfit(scale, ctx);
	rc = tfs_recipe_matrix(recipe, codes, codes->shape[codes->rank - 2],
			       codes->shape[codes->rank - 1], 8, ctx);
	if (!rc)
		tfs_encoding_group(&recipe->encoding, group[0], group[1]);
	return rc;
}

int tfs_describe_scaled_bytes(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			      struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale = find_fp8_scale(recipe);
	struct tfs_encoding *encoding = &recipe->encoding;
	int rc;

	if (!scale)
		return refuse_unscaled(ctx);
	if (!tfs_has_dtype(scale, TFS_FLOATS | TFS_E8M0))
		return tfs_refuse_misfit(scale, ctx);
	rc = tile_bytes(recipe, codes, scale, ctx);
	if (rc)
		return rc;
	if (codes->dtype->id == TFS_I8) {
		recipe->scheme = "int8";
		encoding->rotation = 128;
		encoding->lowest = -128;
	} else {
		recipe->scheme = "fp8";
		encoding->levels = tfs_levels_of(codes->dtype->id);
	}
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	encoding->inputs[TFS_SCALES] = tfs_recipe_floats(recipe, scale);
	return 0;
}

/* E2M1 codes along the rows, with a scale for every `group` of them. */
static int describe_fp4(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			const struct tfs_tensor *scale, uint64_t group, struct tfs_ctx *ctx)
{
	uint64_t rows, columns;
	int rc;

	if (codes->rank != 2 || codes->shape[1] % (group / 2))
		return tfs_refuse_misfit(codes, ctx);
	rows = codes->shape[0];
	columns = 2 * codes->shape[1];
	if (!tfs_is_matrix(scale, codes, rows, columns / group) ||
	    !tfs_has_dtype(scale, group == MXFP4_GROUP ? TFS_E8M0 : TFS_DTYPE(F8_E4M3)))
		return tfs_refuse_misfit(scale, ctx);
	rc = tfs_recipe_matrix(recipe, codes, rows, columns, 4, ctx);
	if (rc)
		return rc;
	recipe->scheme = group == MXFP4_GROUP ? "mxfp4" : "nvfp4";
	tfs_encoding_group(&recipe->encoding, 1, group);
	recipe->encoding.levels = tfs_levels_of(TFS_F4);
	recipe->encoding.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	recipe->encoding.inputs[TFS_SCALES] = tfs_recipe_floats(recipe, scale);
	return 0;
}

int tfs_describe_mxfp4_rows(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale = find_fp8_scale(recipe);

	return scale ? describe_fp4(recipe, codes, scale, MXFP4_GROUP, ctx) : refuse_unscaled(ctx);
}

/* ModelOpt multiplies its FP8 scales by a global one, and compressed-tensors divides them. */
int tfs_describe_nvfp4(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		       struct tfs_ctx *ctx)
{
	bool divides = recipe->settings->method == TFS_METHOD_COMPRESSED_TENSORS;
	const struct tfs_tensor *scale, *global;
	struct tfs_encoding scales;
	int rc = tfs_recipe_require(recipe, "weight_scale", TFS_ANY_DTYPE, 2, &scale, ctx);

	if (!rc)
		rc = tfs_recipe_require(recipe, divides ? "weight_global_scale" : "weight_scale_2",
					TFS_DTYPE(F32), 0, &global, ctx);
	if (!rc && !divides && recipe->settings->in_header)
		rc = tfs_refuse(ctx, "a " TFS_SETTINGS_KEY " in the file's metadata shows that "
				     "ModelOpt may have padded it, or swizzled its scales");
	if (!rc && tfs_tensor_elements(global) != 1)
		rc = tfs_refuse_misfit(global, ctx);
	if (!rc)
		rc = describe_fp4(recipe, codes, scale, NVFP4_GROUP, ctx);
	if (rc)
		return rc;
	scales = tfs_flat_encoding(scale->nbytes, 8, TFS_WHOLE_AXIS);
	scales.levels = tfs_levels_of(TFS_F8_E4M3);
	scales.divides = divides;
	scales.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, scale);
	scales.inputs[TFS_SCALES] = tfs_recipe_floats(recipe, global);
	recipe->encoding.inputs[TFS_SCALES] = tfs_recipe_decode(recipe, &scales);
	return 0;
}

int tfs_describe_compressed_fp4(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
				struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale;
	int rc = tfs_recipe_require(recipe, "weight_scale", TFS_ANY_DTYPE, 2, &scale, ctx);

	if (rc)
		return rc;
	return tfs_has_dtype(scale, TFS_E8M0) ? describe_fp4(recipe, codes, scale, MXFP4_GROUP, ctx)
					      : tfs_describe_nvfp4(recipe, codes, ctx);
}

/* gpt-oss. Under Hugging Face's names, each expert's matrix is stored transposed. */
int tfs_describe_mxfp4_blocks(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			      struct tfs_ctx *ctx)
{
	bool transposed = tfs_text_ends(codes->name, "_blocks");
	struct tfs_encoding *encoding = &recipe->encoding;
	const struct tfs_tensor *scale;
	uint64_t out, in;
	int rc = tfs_recipe_require(recipe, transposed ? "_scales" : ".scales", TFS_E8M0, 3, &scale,
				    ctx);

	if (rc)
		return rc;
	if (codes->rank != 4 || codes->shape[3] != MXFP4_GROUP / 2 ||
	    memcmp(codes->shape, scale->shape, 3 * sizeof(*codes->shape)) != 0)
		return tfs_refuse_misfit(codes, ctx);
	out = scale->shape[1];
	in = scale->shape[2] * MXFP4_GROUP;
	rc = tfs_recipe_matrix(recipe, scale, transposed ? in : out, transposed ? out : in, 4, ctx);
	if (rc)
		return rc;
	recipe->scheme = "mxfp4";
	encoding->levels = tfs_levels_of(TFS_F4);
	tfs_encoding_group(encoding, transposed ? MXFP4_GROUP : 1, transposed ? 1 : MXFP4_GROUP);
	if (transposed) {
		encoding->transposed = true;
		encoding->packing = TFS_DOWN_COLUMNS;
		encoding->row_bytes = out * sizeof(uint32_t);
	}
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	encoding->inputs[TFS_SCALES] = tfs_recipe_widen(
		recipe, scale->dtype,
		transposed ? tfs_recipe_transposed(recipe, scale, out, in / MXFP4_GROUP)
			   : tfs_recipe_bytes(recipe, scale));
	return 0;
}
