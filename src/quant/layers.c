#include "config.h"

#include "quant/layers.h"

#include <stdlib.h>

#include "quant/quant.h"

#define MOST_LEAF_WORDS 6 /* that a bare parameter's name is followed by */

/* What it takes for a tensor to show that there is a quantised layer, from the least on. */
enum sign {
	CERTAIN,
	UNLESS_CAST,	   /* FP8 with no scale: settings, or another layer that is certain */
	BY_SETTINGS,	   /* a matrix of narrow integers */
	BY_UNKNOWN_METHOD, /* any integers */
	NO_SIGN,
};

#define TEXT(literal) \
	{ \
		literal, sizeof(literal) - 1 \
	}

/* Leaves that only a quantised module has. */
static const struct tfs_text telling_leaves[] = {
	TEXT("qweight"),
	TEXT("qzeros"),
	TEXT("g_idx"),
	TEXT("weight_packed"),
	TEXT("weight_scale"),
	TEXT("scale_weight"),
	TEXT("weight_scale_inv"),
	TEXT("qscale_weight"),
	TEXT("weight_scale_2"),
	TEXT("weight_global_scale"),
	TEXT("weight_zero_point"),
	TEXT("weight_g_idx"),
	TEXT("SCB"),
	TEXT("weight.absmax"),
	TEXT("weight.quant_map"),
	TEXT("weight.quant_state.bitsandbytes__nf4"),
	TEXT("weight.quant_state.bitsandbytes__fp4"),
	TEXT("q_weight"),
	TEXT("q_scale_max"),
	TEXT("q_invperm"),
	TEXT("W_q"),
	TEXT("trellis"),
};

static const char *const activation_leaves[] = {
	"input_scale", "input_zero_point", "input_global_scale", "input_scale_ub",
	"scale_input", "activation_scale", "qscale_act",	 "k_scale",
	"v_scale",     "scaled_fp8",
};

static struct tfs_text without_end(struct tfs_text name, size_t len)
{
	return (struct tfs_text){name.data, name.len - len};
}

static struct tfs_text after(struct tfs_text name, struct tfs_text stem)
{
	return (struct tfs_text){name.data + stem.len, name.len - stem.len};
}

static struct tfs_text through_last_dot(struct tfs_text name)
{
	const char *dot = memrchr(name.data, '.', name.len);

	return (struct tfs_text){name.data, dot ? (size_t)(dot - name.data) + 1 : 0};
}

/* Parts may lie below the weight, as in "P.weight.absmax" and "P.weight._data._data". */
static struct tfs_text module_stem(struct tfs_text name)
{
	const char *below = memmem(name.data, name.len, ".weight.", strlen(".weight."));

	if (tfs_text_starts(name, "weight."))
		return without_end(name, name.len);
	return below ? (struct tfs_text){name.data, (size_t)(below - name.data) + 1}
		     : through_last_dot(name);
}

/* The name up to its last dot or underscore; empty if it has none. */
static struct tfs_text without_last_word(struct tfs_text name)
{
	while (name.len && name.data[name.len - 1] != '.' && name.data[name.len - 1] != '_')
		name.len--;
	return without_end(name, name.len > 0);
}

bool tfs_is_about_activations(const struct tfs_tensor *tensor)
{
	struct tfs_text leaf = after(tensor->name, through_last_dot(tensor->name));

	for (size_t i = 0; i < TFS_COUNT(activation_leaves); i++)
		if (tfs_text_is(leaf, activation_leaves[i]))
			return true;
	return false;
}

bool tfs_is_torch_quantized(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	return tensor->attributes && strcmp(model->format, "pytorch") == 0;
}

/* FP8 and narrower. */
static bool is_small_float(const struct tfs_tensor *tensor)
{
	enum tfs_dtype_id id = tensor->dtype->id;

	return id >= TFS_F8_E5M2 && id <= TFS_F4 && id != TFS_F8_E8M0;
}

static bool is_integer(const struct tfs_tensor *tensor)
{
	return tfs_dtype_is_integer(tensor->dtype) && tensor->dtype->id != TFS_BOOL;
}

/* No method that we know of packs its codes in 64 bits, which are what indices have. */
static bool is_narrow_matrix(const struct tfs_tensor *tensor)
{
	return is_integer(tensor) && tensor->dtype->block_bytes < 8 && tensor->rank >= 2;
}

/* Integers that models keep as they are, quantised or not. */
static bool is_table(struct tfs_text leaf)
{
	return tfs_name_is(leaf,
			   TFS_ONE_OF("*_ids", "*_index", "*mask", "tid2eid", "_extra_state"));
}

/* The tensor of this stem and leaf, or NULL. Names that long are not looked for. */
static const struct tfs_tensor *sibling(const struct tfs_model *model, struct tfs_text stem,
					const char *leaf)
{
	char name[1024];

	if (stem.len + strlen(leaf) >= sizeof(name))
		return NULL;
	memcpy(mempcpy(name, stem.data, stem.len), leaf, strlen(leaf) + 1);
	return tfs_model_find(model, (struct tfs_text){name, stem.len + strlen(leaf)});
}

static bool has_scale(const struct tfs_model *model, struct tfs_text parameter)
{
	static const char *const leaves[] = {"_scale", "_scales", "_scale_inv", "_weight_scale"};

	for (size_t i = 0; parameter.len && i < TFS_COUNT(leaves); i++)
		if (sibling(model, parameter, leaves[i]))
			return true;
	return false;
}

/* Whether the tensor is the codes of a bare parameter, and if so its name. */
static bool is_parameter(const struct tfs_model *model, const struct tfs_tensor *tensor,
			 struct tfs_text *stem)
{
	struct tfs_text name = tensor->name, shorter = without_last_word(name);
	struct tfs_text last_word = after(name, shorter);
	bool is_bytes = tensor->dtype->id == TFS_U8, found = false;

	if (is_bytes && (tfs_text_ends(name, ".quant_state.bitsandbytes__nf4") ||
			 tfs_text_ends(name, ".quant_state.bitsandbytes__fp4"))) {
		*stem = without_end(name, strlen(".quant_state.bitsandbytes__nf4"));
		return true;
	}
	if (!is_small_float(tensor) && !is_narrow_matrix(tensor))
		return false;
	if (has_scale(model, name)) {
		*stem = name;
		return true;
	}
	if (tfs_text_is(last_word, "_blocks") || tfs_text_is(last_word, ".blocks"))
		found = (is_bytes && tensor->rank > 2) || sibling(model, shorter, ".scales");
	/* As in X_packed with X_scale. */
	found = found || (tfs_text_starts(last_word, "_") && has_scale(model, shorter));
	if (found)
		*stem = shorter;
	return found;
}

static bool is_telling(const struct tfs_model *model, const struct tfs_tensor *tensor,
		       struct tfs_text stem)
{
	struct tfs_text leaf = after(tensor->name, stem);

	for (size_t i = 0; i < TFS_COUNT(telling_leaves); i++)
		if (tfs_text_equal(leaf, telling_leaves[i]))
			return true;
	if (tfs_text_is(leaf, "biases")) /* MLX */
		return sibling(model, stem, "scales") && sibling(model, stem, "weight");
	if (tfs_text_is(leaf, "B")) /* Marlin */
		return is_integer(tensor) && sibling(model, stem, "s");
	if (tfs_text_is(leaf, "codes")) /* AQLM */
		return is_integer(tensor) && sibling(model, stem, "codebooks");
	/* quanto, and torchao in a pickle */
	return tfs_text_starts(leaf, "weight.") &&
	       (is_narrow_matrix(tensor) || is_small_float(tensor));
}

/*
 * GGUF keeps scales inside its block types, and its integer weights are tables. But llama.cpp
 * multiplies a layer from NVFP4 by one more, even after it has been quantised to another type.
 */
static bool is_scaled_gguf(const struct tfs_model *model, const struct tfs_tensor *tensor,
			   struct tfs_text stem)
{
	bool is_nvfp4 = strcmp(tensor->dtype->name, "NVFP4") == 0;
	const struct tfs_tensor *scale;

	if (!tfs_text_is(after(tensor->name, stem), "weight") || tensor->rank < 2)
		return false;
	scale = sibling(model, stem, "scale");
	if (!scale)
		return is_nvfp4 && model->opened_with_faults;
	return is_nvfp4 || sibling(model, stem, "input_scale") ||
	       (tfs_dtype_is_block(tensor->dtype) && tfs_tensor_elements(scale) == 1);
}

static bool is_scale_of_small_floats(const struct tfs_model *model, const struct tfs_tensor *tensor,
				     struct tfs_text stem)
{
	struct tfs_text leaf = after(tensor->name, stem);
	const struct tfs_tensor *weight = memmem(leaf.data, leaf.len, "scale", strlen("scale"))
						  ? sibling(model, stem, "weight")
						  : NULL;

	return weight && is_small_float(weight) && !tfs_is_about_activations(tensor);
}

/* Also gives the stem of the layer that the tensor would be a sign of. */
static enum sign sign_of(const struct tfs_model *model, const struct tfs_tensor *tensor,
			 struct tfs_text *stem)
{
	struct tfs_text leaf;

	*stem = module_stem(tensor->name);
	leaf = after(tensor->name, *stem);
	if (tfs_is_gguf(model))
		return is_scaled_gguf(model, tensor, *stem) ? CERTAIN : NO_SIGN;
	if (tfs_is_torch_quantized(model, tensor)) {
		*stem = tensor->name;
		return CERTAIN;
	}
	if (tfs_text_is(leaf, "weight")) {
		if (is_small_float(tensor))
			return UNLESS_CAST;
		return !is_integer(tensor) ? NO_SIGN : stem->len ? CERTAIN : BY_SETTINGS;
	}
	if (is_telling(model, tensor, *stem) || is_scale_of_small_floats(model, tensor, *stem))
		return CERTAIN;
	if ((!is_integer(tensor) && !is_small_float(tensor)) || tfs_text_is(leaf, "bias") ||
	    tfs_is_about_activations(tensor) ||
	    tfs_name_is(leaf, TFS_ONE_OF("*scale", "*scales", "*scale_inv", "*_bias")))
		return NO_SIGN;
	if (is_parameter(model, tensor, stem))
		return CERTAIN;
	if (is_small_float(tensor)) {
		*stem = tensor->name;
		return UNLESS_CAST;
	}
	if (!tensor->rank || is_table(leaf))
		return NO_SIGN;
	return is_narrow_matrix(tensor) ? BY_SETTINGS : BY_UNKNOWN_METHOD;
}

enum tfs_quantization tfs_quantization_of(const struct tfs_model *model)
{
	enum sign best = NO_SIGN;

	for (size_t i = 0; best != CERTAIN && i < model->tensors.count; i++) {
		struct tfs_text stem;
		enum sign sign = sign_of(model, &model->tensors.items[i], &stem);

		best = sign < best ? sign : best;
	}
	if (best == CERTAIN)
		return TFS_QUANTIZED;
	return best <= BY_SETTINGS ? TFS_MAYBE_QUANTIZED : TFS_NOT_QUANTIZED;
}

static enum sign weakest_sign(const struct tfs_model *model, const struct tfs_settings *settings)
{
	if (settings->method == TFS_METHOD_UNKNOWN)
		return BY_UNKNOWN_METHOD;
	if (settings->object_count || settings->per_layer.text)
		return BY_SETTINGS;
	if (settings->unreadable || model->opened_with_faults ||
	    tfs_quantization_of(model) == TFS_QUANTIZED)
		return UNLESS_CAST;
	return CERTAIN;
}

struct tfs_layer *tfs_layer_named(const struct tfs_layers *layers, struct tfs_text stem)
{
	return TFS_FIND(&layers->stems, &layers->list, stem, stem);
}

static int add_layer(struct tfs_layers *layers, struct tfs_text stem, bool is_torch,
		     struct tfs_ctx *ctx)
{
	struct tfs_layer *layer;

	if (tfs_layer_named(layers, stem))
		return 0;
	layer = TFS_PUSH_KEYED(&layers->stems, &layers->list, stem);
	if (!layer)
		return tfs_no_memory(ctx);
	layer->stem = stem;
	layer->is_torch = is_torch;
	return 0;
}

/* The layer that an activation feeds, if the tensor is AWQ's divisors of that activation. */
static struct tfs_layer *layer_after_activation(const struct tfs_layers *layers,
						const struct tfs_model *model, struct tfs_text name)
{
	static const char *const next[] = {"c_proj.qweight", "dense_4h_to_h.qweight",
					   "down_proj.qweight", "fc_out.qweight"};
	const struct tfs_tensor *codes = NULL;
	struct tfs_text block;

	if (!tfs_text_ends(name, "." TFS_ACTIVATION_DIVISORS) &&
	    !tfs_text_ends(name, ".gelu_impl.scales"))
		return NULL;
	block = through_last_dot(without_end(name, strlen(".scales")));
	for (size_t i = 0; !codes && i < TFS_COUNT(next); i++)
		codes = sibling(model, block, next[i]);
	return codes ? tfs_layer_named(layers, through_last_dot(codes->name)) : NULL;
}

struct tfs_text tfs_layer_leaf(const struct tfs_layer *layer, const struct tfs_tensor *part)
{
	struct tfs_text start = {part->name.data, tfs_min(part->name.len, layer->stem.len)};

	return tfs_text_equal(start, layer->stem) ? after(part->name, layer->stem)
						  : tfs_text_of(TFS_ACTIVATION_DIVISORS);
}

static struct tfs_layer *layer_of(const struct tfs_layers *layers, const struct tfs_model *model,
				  const struct tfs_tensor *tensor)
{
	struct tfs_text name = tensor->name, stem = module_stem(name);
	struct tfs_layer *layer;

	if (tfs_is_torch_quantized(model, tensor))
		return tfs_layer_named(layers, name);
	if (tfs_text_is(after(name, stem), "bias") || tfs_is_about_activations(tensor))
		return NULL;
	layer = tfs_layer_named(layers, stem);
	if (!layer)
		layer = layer_after_activation(layers, model, name);
	for (size_t words = 0; !layer && name.len && words <= MOST_LEAF_WORDS; words++) {
		if (!tfs_text_is(after(tensor->name, name), "_bias"))
			layer = tfs_layer_named(layers, name);
		name = without_last_word(name);
	}
	return layer && layer->is_torch ? NULL : layer;
}

static void add_part(struct tfs_layers *layers, struct tfs_layer *layer, uint32_t position)
{
	layers->members[position].layer = (uint32_t)(layer - layers->list.items) + 1;
	if (layer->last_part)
		layers->members[layer->last_part - 1].next_part = position + 1;
	else
		layer->first_part = position + 1;
	layer->last_part = position + 1;
}

/* Under these methods, scales that no layer takes would still change what the model computes. */
static int add_stray_scales(struct tfs_layers *layers, const struct tfs_model *model,
			    struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (tfs_text_ends(tensor->name, ".scales") && !layer_of(layers, model, tensor))
			rc = add_layer(layers, module_stem(tensor->name), false, ctx);
	}
	return rc;
}

int tfs_layers_find(struct tfs_layers *layers, const struct tfs_model *model,
		    const struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensors = model->tensors.items;
	enum sign weakest = weakest_sign(model, settings);
	int rc;

	*layers = (struct tfs_layers){
		.members = calloc(model->tensors.count + 1, sizeof(*layers->members))};
	rc = layers->members ? 0 : tfs_no_memory(ctx);
	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		struct tfs_text stem;

		if (sign_of(model, &tensors[i], &stem) <= weakest)
			rc = add_layer(layers, stem, tfs_is_torch_quantized(model, &tensors[i]),
				       ctx);
	}
	if (!rc && settings->method & (TFS_METHOD_AWQ | TFS_METHOD_GPTQ))
		rc = add_stray_scales(layers, model, ctx);
	for (uint32_t i = 0; !rc && layers->list.count && i < model->tensors.count; i++) {
		struct tfs_layer *layer = layer_of(layers, model, &tensors[i]);

		if (layer)
			add_part(layers, layer, i);
	}
	return rc;
}

void tfs_layers_free(struct tfs_layers *layers)
{
	free(layers->list.items);
	free(layers->members);
	tfs_hash_free(&layers->stems);
}
