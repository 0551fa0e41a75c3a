/* MLX. Shapes show only the product of the bits and the group size, so the settings must tell. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define WORD_BITS 32

static const struct tfs_mlx_mode {
	const char *name;
	uint64_t bits, group_size; /* the defaults; only the affine mode has others */
	enum tfs_dtype_id codes, scales;
} modes[] = {
	{"affine", .bits = 4, .group_size = 64},
	{"mxfp4", 4, 32, TFS_F4, TFS_F8_E8M0},
	{"nvfp4", 4, 16, TFS_F4, TFS_F8_E4M3},
	{"mxfp8", 8, 32, TFS_F8_E4M3, TFS_F8_E8M0},
};

#define AFFINE (&modes[0])

static uint64_t size_or(struct tfs_json value, uint64_t fallback)
{
	return tfs_setting_is_on(value) ? tfs_setting_size(value) : fallback;
}

struct tfs_mlx_packing tfs_mlx_packing_of(struct tfs_json object)
{
	struct tfs_json name = tfs_json_get(object, "mode");
	const struct tfs_mlx_mode *mode = tfs_setting_is_on(name) ? NULL : AFFINE;

	for (size_t i = 0; i < TFS_COUNT(modes); i++)
		if (tfs_json_is(name, modes[i].name))
			mode = &modes[i];
	return (struct tfs_mlx_packing){
		mode, size_or(tfs_json_get(object, "bits"), mode ? mode->bits : 0),
		size_or(tfs_json_get(object, "group_size"), mode ? mode->group_size : 0)};
}

bool tfs_mlx_could_be_mistaken(struct tfs_json entry, struct tfs_mlx_packing usual)
{
	struct tfs_mlx_packing own = tfs_mlx_packing_of(entry);

	return tfs_json_type(entry) == TFS_JSON_OBJECT &&
	       own.bits * own.group_size == usual.bits * usual.group_size &&
	       (own.bits != usual.bits || own.mode != usual.mode);
}

static bool is_valid(struct tfs_mlx_packing mlx)
{
	if (mlx.mode == AFFINE)
		return mlx.bits >= 2 && mlx.bits <= 8 && mlx.bits != 7 && mlx.group_size;
	return mlx.mode && mlx.bits == mlx.mode->bits && mlx.group_size == mlx.mode->group_size;
}

static int find_packing(const struct tfs_recipe *recipe, struct tfs_mlx_packing *mlx,
			struct tfs_ctx *ctx)
{
	struct tfs_json own = recipe->layer->own_settings;

	*mlx = !own.text || tfs_json_is_true(own) ? recipe->settings->mlx : tfs_mlx_packing_of(own);
	if (own.text && !tfs_setting_is_on(own))
		return tfs_refuse(ctx, "the settings say that it is not quantised");
	if (!is_valid(*mlx))
		return tfs_refuse(ctx, "its mode, bits or group_size is not supported");
	return tfs_check_members(own, TFS_ONE_OF("bits", "group_size", "mode"), ctx);
}

static int require_terms(struct tfs_recipe *recipe, const char *leaf, struct tfs_mlx_packing mlx,
			 const struct tfs_tensor *codes, enum tfs_input input, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *terms;
	int rc = tfs_recipe_require(recipe, leaf, mlx.mode == AFFINE ? TFS_FLOATS : TFS_DTYPE(U8),
				    0, &terms, ctx);

	if (rc)
		return rc;
	if (recipe->encoding.columns % mlx.group_size ||
	    !tfs_is_matrix(terms, codes, recipe->encoding.matrix_rows,
			   recipe->encoding.groups_per_row))
		return tfs_refuse_misfit(terms, ctx);
	recipe->encoding.inputs[input] = tfs_recipe_widen(
		recipe, mlx.mode == AFFINE ? terms->dtype : &tfs_dtypes[mlx.mode->scales],
		tfs_recipe_bytes(recipe, terms));
	return 0;
}

int tfs_describe_mlx(struct tfs_recipe *recipe, const struct tfs_tensor *codes, struct tfs_ctx *ctx)
{
	struct tfs_mlx_packing mlx;
	uint64_t row_bits;
	int rc = find_packing(recipe, &mlx, ctx);

	if (rc || codes->rank < 2)
		return rc ? rc : tfs_refuse_misfit(codes, ctx);
	row_bits = codes->shape[codes->rank - 1] * WORD_BITS;
	rc = row_bits % mlx.bits ? tfs_refuse_misfit(codes, ctx)
				 : tfs_recipe_matrix(recipe, codes, codes->shape[codes->rank - 2],
						     row_bits / mlx.bits, (unsigned)mlx.bits, ctx);
	if (rc)
		return rc;
	recipe->scheme = "mlx";
	tfs_encoding_group(&recipe->encoding, 1, mlx.group_size);
	recipe->encoding.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	rc = require_terms(recipe, "scales", mlx, codes, TFS_SCALES, ctx);
	if (mlx.mode == AFFINE)
		return rc ? rc : require_terms(recipe, "biases", mlx, codes, TFS_BIASES, ctx);
	recipe->encoding.levels = tfs_levels_of(mlx.mode->codes);
	/* Only its presence tells of a global_scale, which would be refused as an unknown part. */
	return rc || mlx.mode->scales != TFS_F8_E4M3 ? rc : tfs_recipe_check_whole(recipe, ctx);
}
