#include "config.h"

#include "quant/layers.h"

#include <stdlib.h>

#include "quant/quant.h"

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
};

/* The leaves of a bare parameter's other parts. */
static const char *const parameter_leaves[] = {
	"_scale_inv",
	"_blocks",
	"_scales",
	".blocks",
	".scales",
	"_weight_scale",
	"_weight_scale_2",
	"_input_scale",
	"_activation_scale",
	"_scale",
	".absmax",
	".quant_map",
	".nested_absmax",
	".nested_quant_map",
	".quant_state.bitsandbytes__nf4",
	".quant_state.bitsandbytes__fp4",
};

static const char *const activation_leaves[] = {
	"input_scale", "input_zero_point", "input_global_scale", "input_scale_ub",
	"scale_input", "activation_scale", "qscale_act",	 "k_scale",
	"v_scale",     "scaled_fp8",	   "comfy_quant",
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

/* The stem without its last component, if that is `component` and its dot. */
static struct tfs_text strip(struct tfs_text stem, struct tfs_text component)
{
	size_t len = stem.len - component.len;

	if (stem.len < component.len ||
	    memcmp(stem.data + len, component.data, component.len) != 0 ||
	    (len && stem.data[len - 1] != '.'))
		return stem;
	return (struct tfs_text){stem.data, len};
}

/* bitsandbytes puts parts below the weight, as in "P.weight.quant_state.bitsandbytes__nf4". */
static struct tfs_text module_stem(struct tfs_text name)
{
	return strip(strip(through_last_dot(name), (struct tfs_text)TEXT("quant_state.")),
		     (struct tfs_text)TEXT("weight."));
}

bool tfs_is_about_activations(const struct tfs_tensor *tensor)
{
	struct tfs_text leaf = after(tensor->name, through_last_dot(tensor->name));

	for (size_t i = 0; i < TFS_COUNT(activation_leaves); i++)
		if (tfs_text_is(leaf, activation_leaves[i]))
			return true;
	return false;
}

/* FP8 and narrower. */
static bool is_small_float(const struct tfs_tensor *tensor)
{
	enum tfs_dtype_id id = tensor->dtype->id;

	return id >= TFS_F8_E5M2 && id <= TFS_F4 && id != TFS_F8_E8M0;
}

static bool is_integer(const struct tfs_tensor *tensor)
{
	return tensor->dtype->id >= TFS_U8 && tensor->dtype->id <= TFS_I64;
}

/* Whether a tensor of this stem and leaf exists. Names that long are not looked for. */
static bool has_sibling(const struct tfs_model *model, struct tfs_text stem, const char *leaf)
{
	char name[1024];

	if (stem.len + strlen(leaf) >= sizeof(name))
		return false;
	memcpy(mempcpy(name, stem.data, stem.len), leaf, strlen(leaf) + 1);
	return tfs_model_find(model, (struct tfs_text){name, stem.len + strlen(leaf)}) != NULL;
}

static enum tfs_quantization sign_of_parameter(const struct tfs_model *model,
					       const struct tfs_tensor *tensor,
					       struct tfs_text *stem)
{
	struct tfs_text name = tensor->name;
	bool is_bytes = tensor->dtype->id == TFS_U8;

	*stem = name;
	if (tfs_is_about_activations(tensor))
		return TFS_NOT_QUANTIZED;
	if (tfs_text_ends(name, "_blocks") || tfs_text_ends(name, ".blocks")) {
		*stem = without_end(name, strlen("_blocks"));
		if ((is_bytes && tensor->rank > 2) ||
		    (is_integer(tensor) && (has_sibling(model, *stem, "_scales") ||
					    has_sibling(model, *stem, ".scales"))))
			return TFS_QUANTIZED;
	} else if (is_bytes && (tfs_text_ends(name, ".quant_state.bitsandbytes__nf4") ||
				tfs_text_ends(name, ".quant_state.bitsandbytes__fp4"))) {
		*stem = without_end(name, strlen(".quant_state.bitsandbytes__nf4"));
		return TFS_QUANTIZED;
	}
	*stem = name;
	if ((is_small_float(tensor) || (is_integer(tensor) && tensor->rank >= 2)) &&
	    (has_sibling(model, name, "_scale_inv") || has_sibling(model, name, "_scale") ||
	     has_sibling(model, name, "_weight_scale")))
		return TFS_QUANTIZED;
	return is_small_float(tensor) ? TFS_MAYBE_QUANTIZED : TFS_NOT_QUANTIZED;
}

/* Whether the tensor shows that there is a quantised layer, and if so its stem. */
static enum tfs_quantization sign_of(const struct tfs_model *model, const struct tfs_tensor *tensor,
				     struct tfs_text *stem)
{
	struct tfs_text leaf;

	*stem = module_stem(tensor->name);
	leaf = after(tensor->name, *stem);
	if (tfs_text_is(leaf, "weight")) {
		if (is_small_float(tensor))
			return has_sibling(model, *stem, "scale") ? TFS_QUANTIZED
								  : TFS_MAYBE_QUANTIZED;
		return is_integer(tensor) && stem->len ? TFS_QUANTIZED : TFS_NOT_QUANTIZED;
	}
	if (tfs_text_is(leaf, "bias"))
		return TFS_NOT_QUANTIZED;
	for (size_t i = 0; i < TFS_COUNT(telling_leaves); i++)
		if (tfs_text_equal(leaf, telling_leaves[i]))
			return TFS_QUANTIZED;
	if (tfs_text_is(leaf, "B") && is_integer(tensor) && has_sibling(model, *stem, "s"))
		return TFS_QUANTIZED; /* Marlin */
	if (tfs_text_is(leaf, "biases") && has_sibling(model, *stem, "scales") &&
	    has_sibling(model, *stem, "weight"))
		return TFS_QUANTIZED; /* MLX */
	return sign_of_parameter(model, tensor, stem);
}

enum tfs_quantization tfs_quantization_of(const struct tfs_model *model)
{
	enum tfs_quantization found = TFS_NOT_QUANTIZED;

	/* GGUF keeps scales inside its block types, and its integer weights are tables. */
	if (strcmp(model->format, "gguf") == 0)
		return found;
	for (size_t i = 0; found != TFS_QUANTIZED && i < model->tensors.count; i++) {
		struct tfs_text stem;
		enum tfs_quantization sign = sign_of(model, &model->tensors.items[i], &stem);

		if (sign != TFS_NOT_QUANTIZED)
			found = sign;
	}
	return found;
}

struct tfs_layer *tfs_layer_named(const struct tfs_layers *layers, struct tfs_text stem)
{
	struct tfs_hash_search search = {.hash = tfs_hash(stem.data, stem.len, 0)};
	size_t at;

	while (tfs_hash_next(&layers->stems, &search, &at))
		if (tfs_text_equal(layers->list.items[at].stem, stem))
			return &layers->list.items[at];
	return NULL;
}

static int add_layer(struct tfs_layers *layers, struct tfs_text stem, struct tfs_ctx *ctx)
{
	struct tfs_layer *layer;

	if (tfs_layer_named(layers, stem))
		return 0;
	layer = TFS_PUSH(&layers->list);
	if (!layer ||
	    !tfs_hash_add(&layers->stems, tfs_hash(stem.data, stem.len, 0), layers->list.count - 1))
		return tfs_no_memory(ctx);
	layer->stem = stem;
	return 0;
}

static struct tfs_layer *layer_of(const struct tfs_layers *layers, struct tfs_text name)
{
	struct tfs_text stem = module_stem(name);
	struct tfs_layer *layer = NULL;

	for (size_t i = 0; !layer && i < TFS_COUNT(parameter_leaves); i++)
		if (tfs_text_ends(name, parameter_leaves[i]))
			layer = tfs_layer_named(layers,
						without_end(name, strlen(parameter_leaves[i])));
	if (!layer && !tfs_text_is(after(name, stem), "bias"))
		layer = tfs_layer_named(layers, stem);
	return layer ? layer : tfs_layer_named(layers, name);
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

int tfs_layers_find(struct tfs_layers *layers, const struct tfs_model *model, bool with_casts,
		    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensors = model->tensors.items;
	int rc;

	*layers = (struct tfs_layers){
		.members = calloc(model->tensors.count + 1, sizeof(*layers->members))};
	rc = layers->members ? 0 : tfs_no_memory(ctx);
	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		struct tfs_text stem;
		enum tfs_quantization sign = sign_of(model, &tensors[i], &stem);

		if (sign == TFS_QUANTIZED || (sign == TFS_MAYBE_QUANTIZED && with_casts))
			rc = add_layer(layers, stem, ctx);
	}
	for (uint32_t i = 0; !rc && i < model->tensors.count; i++) {
		struct tfs_layer *layer = layer_of(layers, tensors[i].name);

		if (layer && !tfs_is_about_activations(&tensors[i]))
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
