/* The schemes. docs/quantised.md has the layout and the formula of each. */
#ifndef TFS_QUANT_SCHEMES_SCHEMES_H
#define TFS_QUANT_SCHEMES_SCHEMES_H

#include "quant/draft.h"

/* Fills in the draft, or refuses. `codes` is the part by which the scheme was recognised. */
typedef int tfs_describe_fn(struct tfs_draft *draft, const struct tfs_tensor *codes,
			    struct tfs_ctx *ctx);

tfs_describe_fn tfs_describe_fp8, tfs_describe_mxfp4_blocks, tfs_describe_mxfp4_rows,
	tfs_describe_nvfp4, tfs_describe_compressed, tfs_describe_compressed_fp4, tfs_describe_gptq,
	tfs_describe_awq, tfs_describe_bnb_4bit, tfs_describe_bnb_8bit, tfs_describe_mlx;

/* Finds the layer's scheme, and has it describe the layer. */
int tfs_describe(struct tfs_draft *draft, struct tfs_ctx *ctx);

#endif
