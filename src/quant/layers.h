/*
 * Sorts a model's tensors into quantised layers, by their names and dtypes and by the method in
 * its settings. A layer's parts share a stem, and the rest of a part's name is its leaf. The stem
 * of a module's weight is "P.", with leaves such as "qweight". That of a bare parameter is its
 * name, with leaves such as "_blocks" and "".
 */
#ifndef TFS_QUANT_LAYERS_H
#define TFS_QUANT_LAYERS_H

#include "quant/settings.h"

/* AWQ's divisors of the activation that feeds a layer. They are a part, though under no stem. */
#define TFS_ACTIVATION_DIVISORS "act.scales"

/* Positions in the model's tensors and in the layers are kept plus one, so that 0 is none. */
struct tfs_layer {
	struct tfs_text stem;
	uint32_t first_part, last_part;
	bool is_torch; /* PyTorch's qint8 or its kin: one tensor, with scales in its attributes */
	struct tfs_json own_settings; /* for the caller */
};

struct tfs_layers {
	TFS_ARRAY(struct tfs_layer) list; /* one whose parts another has taken has none */
	struct tfs_membership {
		uint32_t layer, next_part;
	} * members; /* for each tensor */
	struct tfs_hash_table stems;
};

/* Free `layers` even on failure. */
int tfs_layers_find(struct tfs_layers *layers, const struct tfs_model *model,
		    const struct tfs_settings *settings, struct tfs_ctx *ctx);
void tfs_layers_free(struct tfs_layers *layers);

struct tfs_layer *tfs_layer_named(const struct tfs_layers *layers, struct tfs_text stem);

/* The leaf of one of the layer's parts. */
struct tfs_text tfs_layer_leaf(const struct tfs_layer *layer, const struct tfs_tensor *part);

static inline bool tfs_layer_is_module(const struct tfs_layer *layer)
{
	return !layer->is_torch && (!layer->stem.len || tfs_text_ends(layer->stem, "."));
}

/* A scale of activations, or a marker: it says nothing about the weights. */
bool tfs_is_about_activations(const struct tfs_tensor *tensor);

#endif
