/* The schemes. docs/quantised.md has the layout and the formula of each. */
#ifndef TFS_QUANT_SCHEMES_SCHEMES_H
#define TFS_QUANT_SCHEMES_SCHEMES_H

#include "quant/recipe.h"

/* Finds the layer's scheme, and has it fill in the recipe as far as its `values`; or refuses. */
int tfs_describe(struct tfs_recipe *recipe, struct tfs_ctx *ctx);

/* Sets the recipe's encoding or its values. `codes` is the part that the scheme was found by. */
typedef int tfs_describe_fn(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
			    struct tfs_ctx *ctx);

tfs_describe_fn tfs_describe_scaled_bytes, tfs_describe_mxfp4_blocks, tfs_describe_mxfp4_rows,
	tfs_describe_nvfp4, tfs_describe_compressed, tfs_describe_compressed_fp4, tfs_describe_gptq,
	tfs_describe_awq, tfs_describe_bnb_4bit, tfs_describe_bnb_8bit, tfs_describe_mlx,
	tfs_describe_torch, tfs_describe_gguf;

/* If ComfyUI has noted a format for the layer, checks it and adds TFS_METHOD_COMFY. */
int tfs_read_comfy_format(struct tfs_recipe *recipe, struct tfs_ctx *ctx);

/* Transposes the values of a layer that was packed as a Linear, and was none. */
int tfs_restore_orientation(struct tfs_recipe *recipe, struct tfs_ctx *ctx);
int tfs_is_conv1d(const struct tfs_recipe *recipe, bool *is_conv1d, struct tfs_ctx *ctx);

/* Whether a layer with this entry in the settings would decode wrongly if it were not found. */
bool tfs_mlx_could_be_mistaken(struct tfs_json entry, struct tfs_mlx_packing usual);
bool tfs_comfy_could_be_mistaken(struct tfs_json entry);

#endif
