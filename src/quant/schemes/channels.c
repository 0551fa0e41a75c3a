/* Tensors that convert to float32 by themselves, and then take scales: PyTorch's and GGUF's. */
#include "config.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "quant/schemes/schemes.h"

static void convert_i32(const struct tfs_transform *transform, const void *in, void *out,
			size_t count)
{
	(void)transform;
	for (size_t at = 0; at < count * sizeof(float); at += sizeof(float)) {
		float value = (float)(int32_t)tfs_le32((const char *)in + at);
		uint32_t bits;

		memcpy(&bits, &value, sizeof(bits));
		tfs_store_le((char *)out + at, bits, sizeof(bits));
	}
}

/* quint4x2 and quint2x4 are a flat run of bytes, and have their own shape in the attributes. */
static int unpack_integers(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			   struct tfs_json attributes, struct tfs_ctx *ctx)
{
	unsigned bits = tfs_json_is(tfs_json_get(attributes, "dtype"), "quint4x2") ? 4 : 2;
	struct tfs_encoding packed;
	uint64_t count;

	if (!tfs_json_u64_array(tfs_json_get(attributes, "shape"), recipe->shape, TFS_MAX_RANK,
				&recipe->rank) ||
	    !tfs_shape_elements(recipe->shape, recipe->rank, &count) ||
	    tfs_div_up(count, 8 / bits) != codes->nbytes)
		return tfs_refuse_misfit(codes, ctx);
	packed = tfs_flat_encoding(count, bits, TFS_WHOLE_AXIS);
	packed.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, codes);
	recipe->values = tfs_recipe_decode(recipe, &packed);
	return 0;
}

static int read_integers(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			 struct tfs_json attributes, struct tfs_ctx *ctx)
{
	struct tfs_transform from_i32 = {sizeof(int32_t), sizeof(float), convert_i32, NULL};
	struct tfs_source *bytes;

	if (tfs_json_get(attributes, "shape").text)
		return unpack_integers(recipe, codes, attributes, ctx);
	tfs_recipe_shape_like(recipe, codes);
	bytes = tfs_recipe_bytes(recipe, codes);
	if (bytes)
		recipe->values = tfs_recipe_hold(
			recipe, codes->dtype->id == TFS_I32 ? tfs_transformed_new(bytes, from_i32)
							    : tfs_f32_new(bytes, codes->dtype));
	return 0;
}

static int add_channel(struct tfs_channels *channels, struct tfs_json scale, struct tfs_json zero,
		       struct tfs_ctx *ctx)
{
	struct tfs_channel *channel = TFS_PUSH(&channels->terms);
	double wide_zero;
	int rc;

	if (tfs_json_type(scale) != TFS_JSON_NUMBER || tfs_json_type(zero) != TFS_JSON_NUMBER)
		return tfs_refuse(ctx, "a scale or zero point is missing or not finite");
	rc = channel ? tfs_json_double(scale, &channel->scale, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = tfs_json_double(zero, &wide_zero, ctx);
	if (!rc)
		channel->zero = (float)wide_zero;
	return rc;
}

static int read_channels(const struct tfs_recipe *recipe, struct tfs_json attributes,
			 struct tfs_channels *channels, struct tfs_ctx *ctx)
{
	struct tfs_json scale = tfs_json_get(attributes, "scale");
	struct tfs_json zero = tfs_json_get(attributes, "zero_point");
	struct tfs_json_walk scales = tfs_json_items(scale), zeros = tfs_json_items(zero);
	uint64_t axis;
	int rc = 0;

	if (!tfs_json_u64(tfs_json_get(attributes, "axis"), &axis) || axis >= recipe->rank ||
	    tfs_json_count(scale) != recipe->shape[axis] ||
	    tfs_json_count(zero) != recipe->shape[axis])
		return tfs_refuse(ctx, "its scales do not fit its shape");
	tfs_shape_elements(recipe->shape + axis + 1, recipe->rank - axis - 1, &channels->run);
	while (!rc && tfs_json_next_item(&scales, &scale) && tfs_json_next_item(&zeros, &zero))
		rc = add_channel(channels, scale, zero, ctx);
	return rc;
}

static int read_terms(const struct tfs_recipe *recipe, struct tfs_json attributes,
		      struct tfs_channels *channels, struct tfs_ctx *ctx)
{
	struct tfs_json qscheme = tfs_json_get(attributes, "qscheme");
	int rc;

	if (!qscheme.text)
		return tfs_refuse(ctx, "its scales cannot be read");
	if (tfs_string_is(qscheme,
			  TFS_ONE_OF("per_channel_affine", "per_channel_affine_float_qparams")))
		return read_channels(recipe, attributes, channels, ctx);
	if (!tfs_json_is(qscheme, "per_tensor_affine"))
		return tfs_refuse_setting(tfs_text_of("qscheme"), qscheme, ctx);
	channels->run = TFS_WHOLE_AXIS;
	rc = add_channel(channels, tfs_json_get(attributes, "scale"),
			 tfs_json_get(attributes, "zero_point"), ctx);
	/* Torch narrows a lone scale before it multiplies, and those of channels after. */
	if (!rc)
		channels->terms.items[0].scale = (float)channels->terms.items[0].scale;
	return rc;
}

int tfs_describe_torch(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		       struct tfs_ctx *ctx)
{
	struct tfs_json attributes = {codes->attributes, strlen(codes->attributes)};
	struct tfs_channels channels = {0};
	int rc = read_integers(recipe, codes, attributes, ctx);

	recipe->scheme = "torch";
	if (!rc)
		rc = read_terms(recipe, attributes, &channels, ctx);
	if (!rc)
		tfs_recipe_rescale(recipe, &channels);
	free(channels.terms.items);
	return rc;
}

/* One scale for the tensor, or one for each expert. */
int tfs_describe_gguf(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		      struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale;
	uint64_t count;
	int rc = tfs_recipe_require(recipe, "scale", TFS_FLOATS, 0, &scale, ctx);

	if (rc || !tfs_tensor_has_f32(codes))
		return rc ? rc : tfs_refuse_misfit(codes, ctx);
	count = tfs_tensor_elements(scale);
	if (count != 1 && (scale->rank != 1 || codes->rank != 3 || count != codes->shape[0]))
		return tfs_refuse_misfit(scale, ctx);
	recipe->scheme = codes->dtype->id == TFS_NVFP4 ? "nvfp4" : "gguf-scaled";
	tfs_recipe_shape_like(recipe, codes);
	recipe->values = tfs_recipe_floats(recipe, codes);
	return tfs_recipe_rescale_by(recipe, scale, tfs_tensor_elements(codes) / count, false, ctx);
}
