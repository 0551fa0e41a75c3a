/* Codes that are small floats: FP8, MXFP4 and NVFP4. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define MXFP4_GROUP 32
#define NVFP4_GROUP 16

static const struct tfs_tensor *find_fp8_scale(struct tfs_draft *draft)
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
		if (names[i].methods & draft->settings->method)
			scale = tfs_draft_part(draft, names[i].leaf);
	return scale;
}

static int refuse_unscaled(struct tfs_ctx *ctx)
{
	return tfs_refuse(ctx, "it has no scale whose meaning the settings make certain");
}

/* The size of a block is never derived from shapes, since those at the edges are short. */
static int tile_fp8(struct tfs_draft *draft, const struct tfs_tensor *codes,
		    const struct tfs_tensor *scale, struct tfs_ctx *ctx)
{
	const uint64_t *block = draft->settings->block;
	uint64_t rows = codes->rank < 2 ? 0 : codes->shape[codes->rank - 2];
	uint64_t columns = codes->rank < 2 ? 0 : codes->shape[codes->rank - 1];
	bool by_block = block[0] && tfs_is_matrix(scale, codes, tfs_div_up(rows, block[0]),
						  tfs_div_up(columns, block[1]));
	bool by_row = codes->rank == 2 && (tfs_is_matrix(scale, codes, rows, 1) ||
					   (scale->rank == 1 && scale->shape[0] == rows));
	int rc;

	if (!by_block && tfs_tensor_elements(scale) == 1) {
		draft->rank = codes->rank;
		memcpy(draft->shape, codes->shape, codes->rank * sizeof(*codes->shape));
		draft->encoding = tfs_flat_encoding(codes->nbytes, 8, TFS_WHOLE_AXIS);
		return 0;
	}
	if (!by_block && !by_row)
		return tfs_refuse_misfit(scale, ctx);
	rc = tfs_draft_matrix(draft, codes, rows, columns, 8, ctx);
	if (!rc)
		tfs_encoding_group(&draft->encoding, by_block ? block[0] : 1,
				   by_block ? block[1] : TFS_WHOLE_AXIS);
	return rc;
}

int tfs_describe_fp8(struct tfs_draft *draft, const struct tfs_tensor *codes, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale = find_fp8_scale(draft);
	int rc;

	if (!scale)
		return refuse_unscaled(ctx);
	if (!tfs_has_dtype(scale, TFS_FLOATS | TFS_E8M0))
		return tfs_refuse_misfit(scale, ctx);
	rc = tile_fp8(draft, codes, scale, ctx);
	if (rc)
		return rc;
	draft->scheme = "fp8";
	draft->encoding.levels = tfs_levels_of(codes->dtype->id);
	draft->encoding.inputs[TFS_CODES] = tfs_draft_bytes(draft, codes);
	draft->encoding.inputs[TFS_SCALES] = tfs_draft_floats(draft, scale);
	return 0;
}

/* E2M1 codes along the rows, with a scale for every `group` of them. */
static int describe_fp4(struct tfs_draft *draft, const struct tfs_tensor *codes,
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
	rc = tfs_draft_matrix(draft, codes, rows, columns, 4, ctx);
	if (rc)
		return rc;
	draft->scheme = group == MXFP4_GROUP ? "mxfp4" : "nvfp4";
	tfs_encoding_group(&draft->encoding, 1, group);
	draft->encoding.levels = tfs_levels_of(TFS_F4);
	draft->encoding.inputs[TFS_CODES] = tfs_draft_bytes(draft, codes);
	draft->encoding.inputs[TFS_SCALES] = tfs_draft_floats(draft, scale);
	return 0;
}

int tfs_describe_mxfp4_rows(struct tfs_draft *draft, const struct tfs_tensor *codes,
			    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale = find_fp8_scale(draft);

	return scale ? describe_fp4(draft, codes, scale, MXFP4_GROUP, ctx) : refuse_unscaled(ctx);
}

/* ModelOpt multiplies its FP8 scales by a global one, and compressed-tensors divides them. */
int tfs_describe_nvfp4(struct tfs_draft *draft, const struct tfs_tensor *codes, struct tfs_ctx *ctx)
{
	bool divides = draft->settings->method == TFS_METHOD_COMPRESSED_TENSORS;
	const struct tfs_tensor *scale, *global;
	struct tfs_encoding scales;
	int rc = tfs_draft_require(draft, "weight_scale", TFS_ANY_DTYPE, 2, &scale, ctx);

	if (!rc)
		rc = tfs_draft_require(draft, divides ? "weight_global_scale" : "weight_scale_2",
				       TFS_DTYPE(F32), 0, &global, ctx);
	if (!rc && tfs_tensor_elements(global) != 1)
		rc = tfs_refuse_misfit(global, ctx);
	if (!rc)
		rc = describe_fp4(draft, codes, scale, NVFP4_GROUP, ctx);
	if (rc)
		return rc;
	scales = tfs_flat_encoding(scale->nbytes, 8, TFS_WHOLE_AXIS);
	scales.levels = tfs_levels_of(TFS_F8_E4M3);
	scales.divides = divides;
	scales.inputs[TFS_CODES] = tfs_draft_bytes(draft, scale);
	scales.inputs[TFS_SCALES] = tfs_draft_floats(draft, global);
	draft->encoding.inputs[TFS_SCALES] = tfs_draft_decode(draft, &scales);
	return 0;
}

int tfs_describe_compressed_fp4(struct tfs_draft *draft, const struct tfs_tensor *codes,
				struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale;
	int rc = tfs_draft_require(draft, "weight_scale", TFS_ANY_DTYPE, 2, &scale, ctx);

	if (rc)
		return rc;
	return tfs_has_dtype(scale, TFS_E8M0) ? describe_fp4(draft, codes, scale, MXFP4_GROUP, ctx)
					      : tfs_describe_nvfp4(draft, codes, ctx);
}

/* gpt-oss. Under Hugging Face's names, each expert's matrix is stored transposed. */
int tfs_describe_mxfp4_blocks(struct tfs_draft *draft, const struct tfs_tensor *codes,
			      struct tfs_ctx *ctx)
{
	bool transposed = tfs_text_ends(codes->name, "_blocks");
	struct tfs_encoding *encoding = &draft->encoding;
	const struct tfs_tensor *scale;
	uint64_t out, in;
	int rc = tfs_draft_require(draft, transposed ? "_scales" : ".scales", TFS_E8M0, 3, &scale,
				   ctx);

	if (rc)
		return rc;
	if (codes->rank != 4 || codes->shape[3] != MXFP4_GROUP / 2 ||
	    memcmp(codes->shape, scale->shape, 3 * sizeof(*codes->shape)) != 0)
		return tfs_refuse_misfit(codes, ctx);
	out = scale->shape[1];
	in = scale->shape[2] * MXFP4_GROUP;
	rc = tfs_draft_matrix(draft, scale, transposed ? in : out, transposed ? out : in, 4, ctx);
	if (rc)
		return rc;
	draft->scheme = "mxfp4";
	encoding->levels = tfs_levels_of(TFS_F4);
	tfs_encoding_group(encoding, transposed ? MXFP4_GROUP : 1, transposed ? 1 : MXFP4_GROUP);
	if (transposed) {
		encoding->transposed = true;
		encoding->packing = TFS_DOWN_COLUMNS;
		encoding->row_bytes = out * sizeof(uint32_t);
	}
	encoding->inputs[TFS_CODES] = tfs_draft_bytes(draft, codes);
	encoding->inputs[TFS_SCALES] = tfs_draft_widen(
		draft, scale,
		transposed ? tfs_draft_transposed(draft, scale, out, in / MXFP4_GROUP)
			   : tfs_draft_bytes(draft, scale));
	return 0;
}
