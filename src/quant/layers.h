/*
 * Sorts a model's tensors into quantised layers, by their names and dtypes alone. A layer's parts
 * share a stem, and the rest of a part's name is its leaf. The stem of a module's weight is "P.",
 * with leaves such as "qweight". That of a bare parameter is its name, with leaves such as
 * "_blocks" and "".
 */
#ifndef TFS_QUANT_LAYERS_H
#define TFS_QUANT_LAYERS_H

#include "model/model.h"

/* Positions in the model's tensors and in the layers are kept plus one, so that 0 is none. */
struct tfs_layer {
	struct tfs_text stem;
	uint32_t first_part, last_part;
	struct tfs_json own_settings; /* for the caller */
};

struct tfs_layers {
	TFS_ARRAY(struct tfs_layer) list;
	struct tfs_membership {
		uint32_t layer, next_part;
	} * members; /* for each tensor */
	struct tfs_hash_table stems;
};

/* FP8 tensors that have no scale count as layers if `with_casts`. Free `layers` either way. */
int tfs_layers_find(struct tfs_layers *layers, const struct tfs_model *model, bool with_casts,
		    struct tfs_ctx *ctx);
void tfs_layers_free(struct tfs_layers *layers);

struct tfs_layer *tfs_layer_named(const struct tfs_layers *layers, struct tfs_text stem);

static inline bool tfs_layer_is_module(const struct tfs_layer *layer)
{
	return !layer->stem.len || tfs_text_ends(layer->stem, ".");
}

/* A scale of activations, or a marker: it says nothing about the weights. */
bool tfs_is_about_activations(const struct tfs_tensor *tensor);

#endif
