/* bitsandbytes: NF4 and FP4, whose settings are JSON in one of the parts, and LLM.int8. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define LARGEST_BLOCK (TFS_MAX_COLUMNS / 2)

static int require_vector(struct tfs_recipe *recipe, const char *suffix, uint64_t dtypes,
			  uint64_t count, struct tfs_source **bytes, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *part = tfs_recipe_weight_part(recipe, suffix);

	if (!part)
		return tfs_refuse(ctx, "its part %s is missing", suffix + 1);
	if (!tfs_has_dtype(part, dtypes) || part->rank != 1 || part->shape[0] != count)
		return tfs_refuse_misfit(part, ctx);
	*bytes = tfs_recipe_bytes(recipe, part);
	return 0;
}

static int read_block_size(struct tfs_json state, const char *name, uint64_t *size,
			   struct tfs_ctx *ctx)
{
	if (!tfs_json_u64(tfs_json_get(state, name), size) || !*size || *size > LARGEST_BLOCK)
		return tfs_refuse(ctx, "its quant_state has no %s from 1 to %d", name,
				  LARGEST_BLOCK);
	return 0;
}

/* The scales are 8-bit codes in turn. */
static int add_nested_scales(struct tfs_recipe *recipe, struct tfs_json state, uint64_t count,
			     struct tfs_ctx *ctx)
{
	struct tfs_json offset = tfs_json_get(state, "nested_offset");
	struct tfs_encoding scales;
	uint64_t block;
	double bias;
	int rc = read_block_size(state, "nested_blocksize", &block, ctx);

	if (!rc)
		rc = tfs_json_type(offset) == TFS_JSON_NUMBER
			     ? tfs_json_double(offset, &bias, ctx)
			     : tfs_refuse(ctx, "its quant_state has no nested_offset");
	if (rc)
		return rc;
	scales = tfs_flat_encoding(count, 8, block);
	scales.bias = (float)bias;
	rc = require_vector(recipe, ".absmax", TFS_DTYPE(U8), count, &scales.inputs[TFS_CODES],
			    ctx);
	if (!rc)
		rc = require_vector(recipe, ".nested_quant_map", TFS_DTYPE(F32), 256,
				    &scales.inputs[TFS_LEVELS], ctx);
	if (!rc)
		rc = require_vector(recipe, ".nested_absmax", TFS_DTYPE(F32),
				    tfs_div_up(count, block), &scales.inputs[TFS_SCALES], ctx);
	if (!rc)
		recipe->encoding.inputs[TFS_SCALES] = tfs_recipe_decode(recipe, &scales);
	return rc;
}

/* The codes are bytes, whatever dtype they are given. */
static int apply_state(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		       struct tfs_json state, struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding;
	uint64_t count, block;
	int rc = read_block_size(state, "blocksize", &block, ctx);

	if (rc)
		return rc;
	if (!tfs_json_u64_array(tfs_json_get(state, "shape"), recipe->shape, TFS_MAX_RANK,
				&recipe->rank) ||
	    !tfs_shape_elements(recipe->shape, recipe->rank, &count) ||
	    tfs_div_up(count, 2) != codes->nbytes || codes->rank != 2 || codes->shape[1] != 1)
		return tfs_refuse_misfit(codes, ctx);
	*encoding = tfs_flat_encoding(count, 4, block);
	encoding->packing = TFS_HIGH_NIBBLE_FIRST;
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	rc = require_vector(recipe, ".quant_map", TFS_DTYPE(F32), 16, &encoding->inputs[TFS_LEVELS],
			    ctx);
	if (rc)
		return rc;
	if (tfs_json_get(state, "nested_blocksize").text)
		return add_nested_scales(recipe, state, tfs_div_up(count, block), ctx);
	return require_vector(recipe, ".absmax", TFS_DTYPE(F32), tfs_div_up(count, block),
			      &encoding->inputs[TFS_SCALES], ctx);
}

int tfs_describe_bnb_4bit(struct tfs_recipe *recipe, const struct tfs_tensor *sign,
			  struct tfs_ctx *ctx)
{
	const struct tfs_tensor *codes = tfs_recipe_weight_part(recipe, "");
	const struct tfs_tensor *nf4 =
		tfs_recipe_weight_part(recipe, ".quant_state.bitsandbytes__nf4");
	const struct tfs_tensor *state =
		nf4 ? nf4 : tfs_recipe_weight_part(recipe, ".quant_state.bitsandbytes__fp4");
	struct tfs_buf text = {0};
	struct tfs_json root;
	int rc;

	(void)sign;
	if (!codes || !state)
		return tfs_refuse(ctx, "its %s is missing", codes ? "quant_state" : "weight");
	recipe->scheme = nf4 ? "bnb-nf4" : "bnb-fp4";
	rc = tfs_recipe_load(recipe, state, &text, ctx);
	if (!rc && tfs_json_parse(tfs_text_in(&text), &root, ctx))
		rc = tfs_refuse(ctx, "its quant_state is not JSON");
	if (!rc)
		rc = apply_state(recipe, codes, root, ctx);
	tfs_buf_free(&text);
	return rc;
}

/* Any `weight_format` but 0 is a tiling for a GPU. */
static int check_row_major(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *format = tfs_recipe_part(recipe, "weight_format");
	struct tfs_buf bytes = {0};
	int rc;

	if (!format)
		return tfs_recipe_check_whole(recipe, ctx);
	rc = tfs_recipe_load(recipe, format, &bytes, ctx);
	for (size_t i = 0; !rc && i < bytes.len; i++)
		if (bytes.data[i])
			rc = tfs_refuse(ctx, "its weight_format is a tiling for a GPU");
	tfs_buf_free(&bytes);
	return rc;
}

int tfs_describe_bnb_8bit(struct tfs_recipe *recipe, const struct tfs_tensor *sign,
			  struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding;
	const struct tfs_tensor *codes;
	int rc = tfs_recipe_require(recipe, "weight", TFS_DTYPE(I8), 2, &codes, ctx);

	if (!rc && (sign->rank != 1 || sign->shape[0] != codes->shape[0]))
		rc = tfs_refuse_misfit(sign, ctx);
	if (!rc)
		rc = tfs_recipe_matrix(recipe, codes, codes->shape[0], codes->shape[1], 8, ctx);
	if (rc)
		return rc;
	recipe->scheme = "bnb-int8";
	tfs_encoding_group(encoding, 1, TFS_WHOLE_AXIS);
	encoding->rotation = 128;
	encoding->lowest = -128;
	encoding->factor = 1.0F / 127;
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	encoding->inputs[TFS_SCALES] = tfs_recipe_floats(recipe, sign);
	return check_row_major(recipe, ctx);
}
