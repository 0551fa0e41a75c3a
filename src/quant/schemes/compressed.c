/* compressed-tensors' FP8, INT8 and packed integers, whose tiling only the settings give. */
#include "config.h"

#include "base/bytes.h"
#include "quant/schemes/schemes.h"

#define WORD_BITS 32

struct parts {
	const struct tfs_tensor *codes, *scale, *zero, *g_idx;
	uint64_t rows, columns;
};

static int read_shape(struct tfs_recipe *recipe, struct parts *parts, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *shape;
	struct tfs_buf bytes = {0};
	int rc = tfs_recipe_require(recipe, "weight_shape", TFS_DTYPE(I64) | TFS_DTYPE(I32), 1,
				    &shape, ctx);

	if (!rc)
		rc = shape->shape[0] == 2 ? tfs_recipe_load(recipe, shape, &bytes, ctx)
					  : tfs_refuse_misfit(shape, ctx);
	if (!rc && bytes.data) {
		size_t width = shape->dtype->block_bytes;

		parts->columns = tfs_load_uint(bytes.data + width, width, false);
		if (tfs_load_uint(bytes.data, width, false) != parts->rows)
			rc = tfs_refuse_misfit(shape, ctx);
	}
	tfs_buf_free(&bytes);
	return rc;
}

static bool fits_codes(const struct tfs_config_group *group, const struct parts *parts)
{
	enum tfs_dtype_id id = parts->codes->dtype->id;

	if (id == TFS_I8)
		return !group->is_float && group->bits <= 8;
	if (id != TFS_I32)
		return group->is_float && group->bits == 8;
	return !group->is_float && group->bits && group->bits <= 8 &&
	       tfs_div_up(parts->columns * group->bits, WORD_BITS) == parts->codes->shape[1];
}

static bool fits_scale(const struct tfs_config_group *group, const struct parts *parts)
{
	if (!group->columns || (group->exact && parts->columns % group->columns))
		return false;
	if (group->rows == TFS_WHOLE_AXIS && group->columns == TFS_WHOLE_AXIS)
		return tfs_tensor_elements(parts->scale) == 1;
	return tfs_is_matrix(parts->scale, parts->codes, tfs_div_up(parts->rows, group->rows),
			     tfs_div_up(parts->columns, group->columns));
}

/* Sets the bits and the size of a group, on which all the config groups that fit must agree. */
static int choose_group(struct tfs_recipe *recipe, const struct parts *parts, struct tfs_ctx *ctx)
{
	const struct tfs_settings *settings = recipe->settings;
	struct tfs_encoding *chosen = &recipe->encoding;
	bool found = false;

	for (size_t i = 0; i < settings->group_count; i++) {
		const struct tfs_config_group *group = &settings->groups[i];
		struct tfs_encoding other = *chosen;

		if (!fits_codes(group, parts) || !fits_scale(group, parts))
			continue;
		if ((!group->symmetric && !parts->zero) || (group->reordered && !parts->g_idx)) {
			int rc = tfs_recipe_check_whole(recipe, ctx);

			if (rc)
				return rc;
			continue;
		}
		other.bits = parts->codes->dtype->id == TFS_I32 ? (unsigned)group->bits : 8;
		tfs_encoding_group(&other, group->rows, group->columns);
		if (found &&
		    (other.bits != chosen->bits || other.group_rows != chosen->group_rows ||
		     other.group_columns != chosen->group_columns))
			return tfs_refuse(ctx,
					  "several of the config_groups fit it, and they differ");
		*chosen = other;
		found = true;
	}
	if (!found)
		return tfs_refuse(ctx, "none of the config_groups fits its parts");
	if (chosen->bits != 2 && chosen->bits != 4 && chosen->bits != 8)
		return tfs_refuse(ctx, "the packing of %u bits differs between releases",
				  chosen->bits);
	return 0;
}

static int add_zeros(struct tfs_recipe *recipe, const struct parts *parts, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *zero = parts->zero, *scale = parts->scale;
	struct tfs_encoding *encoding = &recipe->encoding, zeros;
	uint64_t rows = tfs_div_up(parts->rows, encoding->group_rows);

	if (zero->dtype->id == TFS_I8 &&
	    (tfs_is_matrix(zero, scale, rows, encoding->groups_per_row) ||
	     (zero->nbytes == 1 && tfs_tensor_elements(scale) == 1))) {
		encoding->inputs[TFS_ZEROS] = tfs_recipe_floats(recipe, zero);
		return 0;
	}
	if (zero->dtype->id != TFS_I32 || parts->codes->dtype->id != TFS_I32 ||
	    rows != parts->rows ||
	    !tfs_is_matrix(zero, parts->codes, tfs_div_up(rows * encoding->bits, WORD_BITS),
			   encoding->groups_per_row))
		return tfs_refuse_misfit(zero, ctx);
	zeros = tfs_columns_encoding(rows, encoding->groups_per_row, encoding->bits);
	zeros.lowest = encoding->lowest;
	zeros.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, zero);
	encoding->inputs[TFS_ZEROS] = tfs_recipe_decode(recipe, &zeros);
	return 0;
}

static int find_parts(struct tfs_recipe *recipe, struct parts *parts, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *codes = parts->codes;
	bool is_float = tfs_has_dtype(codes, TFS_FP8);
	int rc = tfs_recipe_require(recipe, "weight_scale", TFS_FLOATS | (is_float ? TFS_E8M0 : 0),
				    0, &parts->scale, ctx);

	if (rc || codes->rank != 2)
		return rc ? rc : tfs_refuse_misfit(codes, ctx);
	parts->zero = is_float ? NULL : tfs_recipe_part(recipe, "weight_zero_point");
	parts->g_idx = tfs_recipe_part(recipe, "weight_g_idx");
	parts->rows = codes->shape[0];
	parts->columns = codes->shape[1];
	return codes->dtype->id == TFS_I32 ? read_shape(recipe, parts, ctx) : 0;
}

int tfs_describe_compressed(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			    struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding;
	struct parts parts = {.codes = codes};
	int rc = find_parts(recipe, &parts, ctx);

	if (!rc)
		rc = tfs_recipe_matrix(recipe, codes, parts.rows, parts.columns, 8, ctx);
	if (!rc)
		rc = choose_group(recipe, &parts, ctx);
	if (rc)
		return rc;
	if (tfs_has_dtype(codes, TFS_FP8)) {
		recipe->scheme = "fp8";
		encoding->levels = tfs_levels_of(codes->dtype->id);
	} else {
		recipe->scheme = codes->dtype->id == TFS_I8 ? "int8" : "ct-pack";
		encoding->lowest = -(1 << (encoding->bits - 1));
		encoding->rotation = codes->dtype->id == TFS_I8 ? 128 : 0;
	}
	encoding->row_bytes = codes->nbytes / parts.rows;
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	encoding->inputs[TFS_SCALES] = tfs_recipe_floats(recipe, parts.scale);
	if (parts.zero)
		rc = add_zeros(recipe, &parts, ctx);
	return rc || !parts.g_idx ? rc : tfs_recipe_column_groups(recipe, parts.g_idx, true, ctx);
}
