/* Which scheme a layer has: by one of its parts, and by the method in the settings. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define COMPRESSED TFS_METHOD_COMPRESSED_TENSORS
#define UNSAID (TFS_NO_SETTINGS | TFS_METHOD_UNNAMED)
#define PLAIN_FP8 (TFS_NO_SETTINGS | TFS_METHOD_FP8 | TFS_METHOD_FBGEMM | TFS_METHOD_MODELOPT)
#define BITSANDBYTES (UNSAID | TFS_METHOD_BITSANDBYTES)

/* The first row that fits wins. */
static const struct {
	const char *leaf;
	uint64_t dtypes;
	unsigned methods;
	tfs_describe_fn *describe;
} schemes[] = {
	{"qweight", TFS_DTYPE(I32), TFS_METHOD_GPTQ, tfs_describe_gptq},
	{"qweight", TFS_DTYPE(I32), TFS_METHOD_AWQ, tfs_describe_awq},
	{"weight_packed", TFS_DTYPE(I32), COMPRESSED, tfs_describe_compressed},
	{"weight_packed", TFS_DTYPE(U8), COMPRESSED, tfs_describe_compressed_fp4},
	{"_blocks", TFS_DTYPE(U8), UNSAID | TFS_METHOD_MXFP4, tfs_describe_mxfp4_blocks},
	{".blocks", TFS_DTYPE(U8), UNSAID | TFS_METHOD_MXFP4, tfs_describe_mxfp4_blocks},
	{"weight.absmax", TFS_ANY_DTYPE, BITSANDBYTES, tfs_describe_bnb_4bit},
	{".absmax", TFS_ANY_DTYPE, BITSANDBYTES, tfs_describe_bnb_4bit},
	{"SCB", TFS_DTYPE(F32), BITSANDBYTES, tfs_describe_bnb_8bit},
	{"weight", TFS_FP8 | TFS_DTYPE(I8), COMPRESSED, tfs_describe_compressed},
	{"weight", TFS_FP8, PLAIN_FP8, tfs_describe_fp8},
	{"", TFS_FP8, TFS_METHOD_FP8, tfs_describe_fp8},
	{"weight", TFS_DTYPE(I8), TFS_METHOD_FP8, tfs_describe_mxfp4_rows},
	{"weight", TFS_DTYPE(U8), TFS_METHOD_MODELOPT, tfs_describe_nvfp4},
	{"weight", TFS_DTYPE(U32), TFS_METHOD_MLX, tfs_describe_mlx},
};

static struct tfs_part *find_part(struct tfs_draft *draft, const char *leaf, uint64_t dtypes)
{
	for (struct tfs_part *part = draft->parts; part < draft->parts + draft->part_count; part++)
		if (tfs_text_is(part->leaf, leaf) && tfs_has_dtype(part->tensor, dtypes))
			return part;
	return NULL;
}

int tfs_describe(struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	bool looks_known = false;

	if (draft->settings->refusal[0])
		return tfs_refuse(ctx, "%s", draft->settings->refusal);
	for (size_t i = 0; i < TFS_COUNT(schemes); i++) {
		struct tfs_part *part = find_part(draft, schemes[i].leaf, schemes[i].dtypes);

		looks_known |= part != NULL;
		if (part && schemes[i].methods & draft->settings->method) {
			part->used = true;
			return schemes[i].describe(draft, part->tensor, ctx);
		}
	}
	if (!looks_known)
		return tfs_refuse(ctx, "its parts fit no scheme that is supported");
	if (draft->settings->method == TFS_NO_SETTINGS)
		return tfs_refuse(ctx, "no settings beside the model say how it is packed");
	return tfs_refuse(ctx, "its parts do not fit the method in the settings");
}
