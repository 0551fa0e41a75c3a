/* MLX's affine mode. Shapes show only the product of the bits and the group size. */
#include "config.h"

#include "quant/schemes/schemes.h"

#define WORD_BITS 32

static struct tfs_mlx_settings settings_of(const struct tfs_draft *draft)
{
	struct tfs_json own = draft->layer->own_settings;

	if (!own.text || tfs_json_is_true(own))
		return draft->settings->mlx;
	return tfs_mlx_settings_of(own, (struct tfs_mlx_settings){.bits = 4, .group_size = 64});
}

int tfs_describe_mlx(struct tfs_draft *draft, const struct tfs_tensor *codes, struct tfs_ctx *ctx)
{
	struct tfs_mlx_settings mlx = settings_of(draft);
	const struct tfs_tensor *scales, *biases;
	uint64_t rows, columns, row_bits;
	int rc;

	if (mlx.bits < 2 || mlx.bits == 7 || mlx.bits > 8 || !mlx.group_size)
		return tfs_refuse(ctx, "its mode, bits or group_size is not supported");
	rc = tfs_draft_require(draft, "scales", TFS_FLOATS, 0, &scales, ctx);
	if (!rc)
		rc = tfs_draft_require(draft, "biases", TFS_FLOATS, 0, &biases, ctx);
	if (rc || codes->rank < 2)
		return rc ? rc : tfs_refuse_misfit(codes, ctx);
	rows = codes->shape[codes->rank - 2];
	row_bits = codes->shape[codes->rank - 1] * WORD_BITS;
	columns = row_bits / mlx.bits;
	if (row_bits % mlx.bits || columns % mlx.group_size ||
	    !tfs_is_matrix(scales, codes, rows, columns / mlx.group_size))
		return tfs_refuse_misfit(scales, ctx);
	if (!tfs_is_matrix(biases, codes, rows, columns / mlx.group_size))
		return tfs_refuse_misfit(biases, ctx);
	rc = tfs_draft_matrix(draft, codes, rows, columns, (unsigned)mlx.bits, ctx);
	if (rc)
		return rc;
	draft->scheme = "mlx";
	tfs_encoding_group(&draft->encoding, 1, mlx.group_size);
	draft->encoding.inputs[TFS_CODES] = tfs_draft_bytes(draft, codes);
	draft->encoding.inputs[TFS_SCALES] = tfs_draft_floats(draft, scales);
	draft->encoding.inputs[TFS_BIASES] = tfs_draft_floats(draft, biases);
	return 0;
}
