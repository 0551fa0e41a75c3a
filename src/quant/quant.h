/* The true weights of a checkpoint whose layers are stored as tensors of codes and scales. */
#ifndef TFS_QUANT_QUANT_H
#define TFS_QUANT_QUANT_H

#include "model/model.h"

enum tfs_quantization {
	TFS_NOT_QUANTIZED = 1,
	TFS_QUANTIZED,
	TFS_MAYBE_QUANTIZED, /* FP8 with no scales: a plain cast, unless there are settings */
};

/* Goes by the tensors' names and dtypes, and reads nothing. */
enum tfs_quantization tfs_quantization_of(const struct tfs_model *model);

/* The files beside a model that may hold its settings. NULL ends it. */
extern const char *const tfs_settings_files[];

/*
 * Derives the model that has each quantised layer as one F32 tensor. A layer that cannot be decoded
 * for certain becomes a warning, so this fails only if it is cancelled or out of memory. See
 * tfs_model_derive() for `store`.
 */
int tfs_dequantize(struct tfs_model *parent, struct tfs_store *store, struct tfs_model **model,
		   struct tfs_ctx *ctx);

#endif
