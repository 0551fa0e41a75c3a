/* The true weights of a checkpoint whose layers are stored as tensors of codes and scales. */
#ifndef TFS_QUANT_QUANT_H
#define TFS_QUANT_QUANT_H

#include "model/model.h"

enum tfs_quantization {
	TFS_NOT_QUANTIZED = 1,
	TFS_QUANTIZED,
	TFS_MAYBE_QUANTIZED, /* it has tensors that are codes if its settings say so */
};

/* A first look, which goes by the tensors' names and dtypes and reads nothing. */
enum tfs_quantization tfs_quantization_of(const struct tfs_model *model);

/* PyTorch's qint8 and its kin: codes whose scales are in the tensor's `attributes`. */
bool tfs_is_torch_quantized(const struct tfs_model *model, const struct tfs_tensor *tensor);

/* The files beside a model that may hold its settings. NULL ends it. */
extern const char *const tfs_settings_files[];

/*
 * Derives the model that has each quantised layer as one F32 tensor. A layer that cannot be decoded
 * for certain becomes a warning, so this fails only if it is cancelled or out of memory. If the
 * parent is not quantised, the result has a `layer_count` of 0 and no tensors. See
 * tfs_model_derive() for `store`.
 */
int tfs_dequantize(struct tfs_model *parent, struct tfs_store *store, struct tfs_model **model,
		   struct tfs_ctx *ctx);

/* Which of a model's tensors belong to quantised layers, whether or not those can be decoded. */
struct tfs_quant_map;

enum tfs_quant_role {
	TFS_QUANT_PLAIN, /* its stored values are its true ones */
	/* Codes, scales or the like, which mean nothing without the layer's other parts. */
	TFS_QUANT_PART,
	/* Codes whose scales are in the tensor's `attributes`, as with PyTorch's qint8. */
	TFS_QUANT_CODES_AND_ATTRIBUTES,
};

/*
 * Reads the settings beside the model, and no tensor. Fails only if it is cancelled or out of
 * memory. A model that is derived from a dequantised one has no layers, and any other derived model
 * has its parent's. The map borrows the model, and any thread may ask it.
 */
int tfs_quant_map_new(const struct tfs_model *model, struct tfs_quant_map **map,
		      struct tfs_ctx *ctx);
void tfs_quant_map_free(struct tfs_quant_map *map);

/* Whether the settings or the tensors say so. */
bool tfs_is_quantized(const struct tfs_quant_map *map);

/* Whether only a file other than config.json says so. */
bool tfs_quant_needs_other_file(const struct tfs_quant_map *map);

/* Goes by the tensor's name, so a copy of the tensor will do. */
enum tfs_quant_role tfs_quant_role_of(const struct tfs_quant_map *map,
				      const struct tfs_tensor *tensor);

/*
 * Walks all the stored parts of the layer that `tensor` is in, itself among them: give NULL for the
 * first `part`. Returns NULL after the last, and at once for a plain tensor.
 */
const struct tfs_tensor *tfs_quant_next_part(const struct tfs_quant_map *map,
					     const struct tfs_tensor *tensor,
					     const struct tfs_tensor *part);

#endif
