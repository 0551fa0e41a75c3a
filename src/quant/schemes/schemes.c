/* Which scheme a layer has: by one of its parts, and by the method in the settings. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define COMPRESSED TFS_METHOD_COMPRESSED_TENSORS
#define UNSAID (TFS_NO_SETTINGS | TFS_METHOD_UNNAMED)
#define PLAIN_FP8 (TFS_NO_SETTINGS | TFS_METHOD_FP8 | TFS_METHOD_FBGEMM | TFS_METHOD_MODELOPT)
#define BITSANDBYTES (UNSAID | TFS_METHOD_BITSANDBYTES)

/* How a scheme's packer lays out a layer that is no Linear. */
enum orientation {
	AS_IT_WAS,
	AS_LINEAR
};

/* The first row that fits wins. */
static const struct scheme {
	const char *leaf;
	uint64_t dtypes;
	unsigned methods;
	enum orientation orientation;
	tfs_describe_fn *describe;
} schemes[] = {
	{"qweight", TFS_DTYPE(I32), TFS_METHOD_GPTQ, AS_LINEAR, tfs_describe_gptq},
	{"qweight", TFS_DTYPE(I32), TFS_METHOD_AWQ, AS_LINEAR, tfs_describe_awq},
	{"weight_packed", TFS_DTYPE(I32), COMPRESSED, AS_IT_WAS, tfs_describe_compressed},
	{"weight_packed", TFS_DTYPE(U8), COMPRESSED, AS_IT_WAS, tfs_describe_compressed_fp4},
	{"_blocks", TFS_DTYPE(U8), UNSAID | TFS_METHOD_MXFP4, AS_IT_WAS, tfs_describe_mxfp4_blocks},
	{".blocks", TFS_DTYPE(U8), UNSAID | TFS_METHOD_MXFP4, AS_IT_WAS, tfs_describe_mxfp4_blocks},
	{"weight.absmax", TFS_ANY_DTYPE, BITSANDBYTES, AS_LINEAR, tfs_describe_bnb_4bit},
	{".absmax", TFS_ANY_DTYPE, BITSANDBYTES, AS_IT_WAS, tfs_describe_bnb_4bit},
	{"SCB", TFS_DTYPE(F32), BITSANDBYTES, AS_LINEAR, tfs_describe_bnb_8bit},
	{"weight", TFS_FP8 | TFS_DTYPE(I8), TFS_METHOD_COMFY, AS_IT_WAS, tfs_describe_scaled_bytes},
	{"weight", TFS_FP8 | TFS_DTYPE(I8), COMPRESSED, AS_IT_WAS, tfs_describe_compressed},
	{"weight", TFS_FP8, PLAIN_FP8, AS_IT_WAS, tfs_describe_scaled_bytes},
	{"", TFS_FP8, TFS_METHOD_FP8, AS_IT_WAS, tfs_describe_scaled_bytes},
	{"weight", TFS_DTYPE(I8), TFS_METHOD_FP8, AS_IT_WAS, tfs_describe_mxfp4_rows},
	{"weight", TFS_DTYPE(U8), TFS_METHOD_MODELOPT, AS_IT_WAS, tfs_describe_nvfp4},
	{"weight", TFS_DTYPE(U32), TFS_METHOD_MLX, AS_IT_WAS, tfs_describe_mlx},
};

static struct tfs_part *find_part(struct tfs_recipe *recipe, const char *leaf, uint64_t dtypes)
{
	for (size_t i = 0; i < recipe->part_count; i++) {
		struct tfs_part *part = &recipe->parts[i];

		if (tfs_text_is(part->leaf, leaf) && tfs_has_dtype(part->tensor, dtypes))
			return part;
	}
	return NULL;
}

/* ModelOpt turns a Conv1D into a Linear in some releases, and says nothing of it. */
static int check_not_conv1d(const struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	bool is_conv1d;
	int rc = tfs_is_conv1d(recipe, &is_conv1d, ctx);

	return !rc && is_conv1d ? tfs_refuse(ctx, "it is a Conv1D, which may be transposed") : rc;
}

static int apply(const struct scheme *scheme, struct tfs_recipe *recipe, struct tfs_part *codes,
		 struct tfs_ctx *ctx)
{
	int rc;

	codes->used = true;
	rc = scheme->describe(recipe, codes->tensor, ctx);
	if (rc)
		return rc;
	if (!recipe->values)
		recipe->values = tfs_recipe_decode(recipe, &recipe->encoding);
	if (scheme->orientation == AS_LINEAR)
		return tfs_restore_orientation(recipe, ctx);
	return recipe->methods & TFS_METHOD_MODELOPT ? check_not_conv1d(recipe, ctx) : 0;
}

static int describe_by_parts(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	bool looks_known = false;

	for (size_t i = 0; i < TFS_COUNT(schemes); i++) {
		struct tfs_part *part = find_part(recipe, schemes[i].leaf, schemes[i].dtypes);

		looks_known |= part != NULL;
		if (part && schemes[i].methods & recipe->methods)
			return apply(&schemes[i], recipe, part, ctx);
	}
	if (!looks_known)
		return tfs_refuse(ctx, "no scheme that is supported has parts such as %.*s",
				  TFS_QUOTE(recipe->parts[0].tensor->name));
	if (recipe->methods == TFS_NO_SETTINGS)
		return tfs_refuse(ctx, "no settings beside the model say how it is packed");
	return tfs_refuse(ctx, "its parts do not fit the method in the settings");
}

int tfs_describe(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	const struct tfs_json *stray = &recipe->settings->stray_entry;
	const struct tfs_tensor *codes;
	int rc;

	if (recipe->layer->is_torch)
		return tfs_describe_torch(recipe, tfs_recipe_part(recipe, ""), ctx);
	if (tfs_is_gguf(recipe->model) && (codes = tfs_recipe_part(recipe, "weight")))
		return tfs_describe_gguf(recipe, codes, ctx);
	if (recipe->settings->refusal[0])
		return tfs_refuse(ctx, "%s", recipe->settings->refusal);
	rc = tfs_read_comfy_format(recipe, ctx);
	if (!rc && stray->text && !recipe->layer->own_settings.text &&
	    !(recipe->methods & TFS_METHOD_COMFY))
		rc = tfs_refuse(ctx, "the settings for %.*s name no layer, and may mean this one",
				TFS_QUOTE(tfs_json_text(*stray)));
	return rc ? rc : describe_by_parts(recipe, ctx);
}
