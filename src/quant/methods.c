/*
 * What the settings of each method mean. A setting that is not known might change the values, as
 * a rotation or another order of the codes would, so it is a reason to refuse unless it is off.
 */
#include "config.h"

#include <stdio.h>

#include "quant/settings.h"

#define MODELOPT_BLOCK 128

/* Those that the readers below see to, and those that say nothing about the stored weights. */
static const char *const known_settings[] = {
	/* The method, its layout and its origin. The parts show whatever is not read. */
	"quant_method", "method", "format", "checkpoint_format", "version", "bits", "w_bit",
	"group_size", "q_group_size", "sym", "zero_point", "desc_act", "dynamic", "backend",
	"weight_block_size", "weight_per_tensor", "fmt", "scale_fmt", "scale_dtype", "expert_dtype",
	"pack_dtype", "data_type", "qformat_weight", "config_groups", "sparsity_config",
	"quantization", "quantized_layers", "quant_algo", "moe_quant_algo", "quant_type",
	"checkpoint_weight_scale_layout", "load_in_[48]bit", "_load_in_[48]bit", "bnb_4bit_*",
	"llm_int8_*", "is_checkpoint_*_serialized", "quantization_status", "meta", "producer",
	"provider", "quant_library", "*_version", "model_name_or_path", "model_file_base_name",
	"global_compression_ratio",
	/* Which layers are quantised. */
	"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert",
	"modules_to_convert", "modules_in_block_to_quantize", "block_name_to_quantize",
	"to_quant_block_names", "quant_block_list", "module_name_preceding_first_block", "lm_head",
	/* Activations, and how the model is run. */
	"activation_scheme", "activation_scale_ub", "act_per_tensor", "qscheme_act", "kv_cache_*",
	"dequantize", "run_compressed", "use_optimized_inference", "use_cuda_fp16", "*_exllama",
	"exllama_config", "max_input_length", "do_fuse", "fuse_max_seq_len", "modules_to_fuse",
	"packed_modules_mapping",
	/* How the codes were chosen. */
	"damp_*", "static_groups", "true_sequential", "act_group_aware", "mse", "dataset",
	"tokenizer", "pad_token_id", "batch_size", "model_seqlen", "seqlen", "nsamples", "iters",
	"lr", "minmax_lr", "amp", "train_bs", "gradient_accumulate_steps", "enable_*_tuning",
	"enable_quanted_input", "use_quant_input", "low_gpu_mem_usage", "cache_block_outputs",
	"pack_impl", NULL};

static const struct {
	const char *name;
	const char *const *values;
} known_values[] = {
	{"scale_fmt", TFS_ONE_OF("float", "ue8m0")},
	{"pack_dtype", TFS_ONE_OF("int32")},
	{"data_type", TFS_ONE_OF("int", "int_sym")},
	{"qformat_weight", TFS_ONE_OF("fp8_e4m3")},
	{"checkpoint_weight_scale_layout", TFS_ONE_OF("linear")},
	{"quant_algo", TFS_ONE_OF("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8", "NVFP4",
				  "W4A16_NVFP4", "NVFP4_AWQ", "MIXED_PRECISION")},
};

static int refuse(const char *name, struct tfs_json value, struct tfs_ctx *ctx)
{
	return tfs_refuse_setting(tfs_text_of(name), value, ctx);
}

/* From the first object that has it. */
static struct tfs_json get(const struct tfs_settings *settings, const char *name)
{
	struct tfs_json value = {0};

	for (size_t i = 0; i < settings->object_count && !tfs_setting_is_given(value); i++)
		value = tfs_json_get(settings->objects[i], name);
	return value;
}

static struct tfs_json get_either(const struct tfs_settings *settings, const char *name,
				  const char *other)
{
	struct tfs_json value = get(settings, name);

	return tfs_setting_is_given(value) ? value : get(settings, other);
}

static int check_object(struct tfs_json object, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < TFS_COUNT(known_values); i++) {
		struct tfs_json value = tfs_json_get(object, known_values[i].name);

		if (tfs_setting_is_given(value) && !tfs_string_is(value, known_values[i].values))
			return refuse(known_values[i].name, value, ctx);
	}
	return tfs_check_members(object, known_settings, ctx);
}

static bool read_pair(struct tfs_json value, uint64_t pair[2])
{
	size_t count;

	return tfs_json_u64_array(value, pair, 2, &count) && count == 2 && pair[0] && pair[1];
}

/* ModelOpt's FP8 blocks are square. In a mixed model, only the layers' own entries size them. */
static int read_modelopt_block(struct tfs_settings *settings, struct tfs_json algorithm,
			       struct tfs_json group_size, struct tfs_ctx *ctx)
{
	uint64_t size =
		tfs_setting_is_given(group_size) ? tfs_setting_size(group_size) : MODELOPT_BLOCK;

	if (!tfs_json_is(algorithm, "FP8_PB_WO"))
		return 0;
	if (!size ||
	    (settings->block[0] && (settings->block[0] != size || settings->block[1] != size)))
		return refuse("group_size", group_size, ctx);
	settings->block[0] = settings->block[1] = size;
	return 0;
}

static int read_fp8(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	struct tfs_json block = get(settings, "weight_block_size"), name, layer;
	struct tfs_json_walk layers = tfs_json_members(get(settings, "quantized_layers"));
	int rc;

	if (tfs_setting_is_given(block) && !read_pair(block, settings->block))
		return refuse("weight_block_size", block, ctx);
	if (tfs_json_is(tfs_json_get(get(settings, "producer"), "name"), "modelopt"))
		settings->methods |= TFS_METHOD_MODELOPT;
	rc = read_modelopt_block(settings, get(settings, "quant_algo"), get(settings, "group_size"),
				 ctx);
	while (!rc && tfs_json_next_member(&layers, &name, &layer)) {
		/* The parts show whether a layer has either of the last two. */
		rc = tfs_check_members(
			layer,
			TFS_ONE_OF("quant_algo", "group_size", "pre_quant_scale", "has_zero_point"),
			ctx);
		if (!rc)
			rc = read_modelopt_block(settings, tfs_json_get(layer, "quant_algo"),
						 tfs_json_get(layer, "group_size"), ctx);
	}
	return rc;
}

/* Versions 1 and 2 have the same parts, so every place that names one must agree. */
static int read_gptq_version(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	static const char *const keys[] = {"checkpoint_format", "format"};
	bool v1 = false, v2 = false;

	for (size_t i = 0; i < settings->object_count * TFS_COUNT(keys); i++) {
		const char *key = keys[i % TFS_COUNT(keys)];
		struct tfs_json version = tfs_json_get(settings->objects[i / TFS_COUNT(keys)], key);

		if (tfs_setting_is_given(version) &&
		    !tfs_string_is(version, TFS_ONE_OF("gptq", "gptq_v2")))
			return refuse(key, version, ctx);
		v1 |= tfs_json_is(version, "gptq");
		v2 |= tfs_json_is(version, "gptq_v2");
	}
	settings->gptq.v1 = !v2;
	return v1 && v2 ? tfs_refuse(ctx, "the settings name both gptq and gptq_v2") : 0;
}

static int read_gptq(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	static const char packer[] = "\"gptqmodel:";
	struct tfs_json_walk packers =
		tfs_json_items(tfs_json_get(get(settings, "meta"), "quantizer"));
	struct tfs_json item;

	while (tfs_json_next_item(&packers, &item)) {
		const char *digits;
		uint64_t major;

		if (!tfs_text_starts(tfs_json_text(item), packer))
			continue;
		digits = item.text + strlen(packer);
		if (!tfs_text_to_u64((struct tfs_text){digits, strspn(digits, "0123456789")},
				     &major))
			major = 0;
		settings->gptq.gptqmodel = major + 1;
	}
	if (!tfs_setting_is_on(get(settings, "desc_act")) &&
	    !tfs_setting_is_on(get(settings, "dynamic")))
		settings->gptq.group_size = tfs_setting_size(get(settings, "group_size"));
	return read_gptq_version(settings, ctx);
}

static int read_awq(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	struct tfs_json bits = get_either(settings, "bits", "w_bit");
	struct tfs_json backend = get(settings, "backend");

	for (const char *const *key = TFS_ONE_OF("version", "format", "checkpoint_format"); *key;
	     key++) {
		struct tfs_json version = get(settings, *key);

		if (tfs_setting_is_given(version) &&
		    !tfs_string_is(version, TFS_ONE_OF("[Gg][Ee][Mm][Mm]")))
			return refuse(*key, version, ctx);
	}
	if (tfs_setting_size(bits) != 4)
		return refuse("bits", bits, ctx);
	return tfs_json_is(backend, "llm-awq") ? refuse("backend", backend, ctx) : 0;
}

static int check_format(struct tfs_json format, struct tfs_ctx *ctx)
{
	const char *const *known =
		TFS_ONE_OF("float-quantized", "naive-quantized", "int-quantized", "pack-quantized",
			   "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized",
			   "mixed-precision", "dense");

	return tfs_setting_is_given(format) && !tfs_string_is(format, known)
		       ? refuse("format", format, ctx)
		       : 0;
}

static struct tfs_config_group read_config_group(struct tfs_json weights)
{
	struct tfs_json strategy = tfs_json_get(weights, "strategy");
	struct tfs_json order = tfs_json_get(weights, "actorder");
	struct tfs_json symmetric = tfs_json_get(weights, "symmetric");
	uint64_t size[2] = {1, tfs_setting_size(tfs_json_get(weights, "group_size"))};
	bool exact = tfs_json_is(strategy, "group") || (!tfs_setting_is_given(strategy) && size[1]);

	if (tfs_json_is(strategy, "channel"))
		size[1] = TFS_WHOLE_AXIS;
	else if (tfs_json_is(strategy, "tensor") || (!tfs_setting_is_given(strategy) && !exact))
		size[0] = size[1] = TFS_WHOLE_AXIS;
	else if (!exact && !(tfs_json_is(strategy, "block") &&
			     read_pair(tfs_json_get(weights, "block_structure"), size)))
		size[1] = 0;
	return (struct tfs_config_group){
		.bits = tfs_setting_size(tfs_json_get(weights, "num_bits")),
		.rows = size[0],
		.columns = size[1],
		.is_float = tfs_json_is(tfs_json_get(weights, "type"), "float"),
		.symmetric = !tfs_setting_is_given(symmetric) || tfs_json_is_true(symmetric),
		.exact = exact && size[1] != TFS_WHOLE_AXIS,
		.reordered = tfs_json_is_true(order) || tfs_json_is(order, "group") ||
			     tfs_json_is(order, "dynamic"),
	};
}

static int add_config_group(struct tfs_settings *settings, struct tfs_json weights,
			    struct tfs_ctx *ctx)
{
	struct tfs_config_group group = read_config_group(weights);
	int rc = tfs_check_members(weights,
				   TFS_ONE_OF("num_bits", "type", "symmetric", "strategy",
					      "group_size", "block_structure", "actorder",
					      "dynamic", "scale_dtype", "zp_dtype", "observer*"),
				   ctx);

	if (rc)
		return rc;
	for (size_t i = 0; i < settings->group_count; i++) {
		const struct tfs_config_group *known = &settings->groups[i];

		if (known->bits == group.bits && known->rows == group.rows &&
		    known->columns == group.columns && known->is_float == group.is_float &&
		    known->symmetric == group.symmetric && known->exact == group.exact &&
		    known->reordered == group.reordered)
			return 0;
	}
	if (settings->group_count == TFS_MAX_CONFIG_GROUPS)
		return tfs_refuse(ctx, "more config_groups differ than the limit of %d",
				  TFS_MAX_CONFIG_GROUPS);
	settings->groups[settings->group_count++] = group;
	return 0;
}

static int read_compressed_tensors(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	struct tfs_json sparsity = tfs_json_get(get(settings, "sparsity_config"), "format");
	struct tfs_json_walk groups = tfs_json_members(get(settings, "config_groups"));
	struct tfs_json name, group;
	int rc = check_format(get(settings, "format"), ctx);

	if (!rc && tfs_setting_is_given(sparsity) && !tfs_json_is(sparsity, "dense"))
		rc = refuse("sparsity_config.format", sparsity, ctx);
	while (!rc && tfs_json_next_member(&groups, &name, &group)) {
		struct tfs_json weights = tfs_json_get(group, "weights");

		rc = tfs_check_members(
			group, TFS_ONE_OF("targets", "format", "weights", "*_activations"), ctx);
		if (!rc)
			rc = check_format(tfs_json_get(group, "format"), ctx);
		if (!rc && tfs_json_type(weights) == TFS_JSON_OBJECT)
			rc = add_config_group(settings, weights, ctx);
	}
	return rc;
}

/* Any other member is a layer's own settings, which are an object or a boolean. */
static int check_mlx(struct tfs_json object, struct tfs_ctx *ctx)
{
	struct tfs_json_walk members = tfs_json_members(object);
	struct tfs_json key, value;

	while (tfs_json_next_member(&members, &key, &value))
		if (tfs_json_type(value) != TFS_JSON_OBJECT && !tfs_json_is_true(value) &&
		    tfs_setting_is_on(value) &&
		    !tfs_string_is(key, TFS_ONE_OF("bits", "group_size", "mode")))
			return tfs_refuse_setting(tfs_unquoted(key), value, ctx);
	return 0;
}

static const struct {
	const char *name;
	enum tfs_method method;
	int (*read)(struct tfs_settings *settings, struct tfs_ctx *ctx); /* may be NULL */
} methods[] = {
	{"fp8", TFS_METHOD_FP8, read_fp8},
	{"mxfp8", TFS_METHOD_FP8, read_fp8},
	{"fbgemm_fp8", TFS_METHOD_FBGEMM, read_fp8},
	{"modelopt", TFS_METHOD_MODELOPT, read_fp8},
	{"compressed-tensors", TFS_METHOD_COMPRESSED_TENSORS, read_compressed_tensors},
	{"gptq", TFS_METHOD_GPTQ, read_gptq},
	{"awq", TFS_METHOD_AWQ, read_awq},
	{"bitsandbytes", TFS_METHOD_BITSANDBYTES, NULL},
	{"mxfp4", TFS_METHOD_MXFP4, NULL},
};

static const char *method_key(struct tfs_json object)
{
	return tfs_setting_is_given(tfs_json_get(object, "quant_method")) ? "quant_method"
									  : "method";
}

enum tfs_method tfs_method_of(struct tfs_json object, enum tfs_method unnamed)
{
	struct tfs_json name = tfs_json_get(object, method_key(object));

	for (size_t i = 0; i < TFS_COUNT(methods); i++)
		if (tfs_json_is(name, methods[i].name))
			return methods[i].method;
	if (tfs_setting_is_given(name))
		return TFS_METHOD_UNKNOWN;
	if (tfs_json_is(tfs_json_get(tfs_json_get(object, "producer"), "name"), "modelopt"))
		return TFS_METHOD_MODELOPT;
	return tfs_setting_is_given(tfs_json_get(object, "qformat_weight")) ? TFS_METHOD_FP8
									    : unnamed;
}

static int interpret(struct tfs_settings *settings, struct tfs_ctx *ctx)
{
	struct tfs_json first = settings->objects[0];
	int rc = 0;

	if (settings->method == TFS_METHOD_UNKNOWN)
		return refuse(method_key(first), tfs_json_get(first, method_key(first)), ctx);
	if (settings->method == TFS_METHOD_MLX) {
		settings->mlx = tfs_mlx_packing_of(first);
		return check_mlx(first, ctx);
	}
	for (size_t i = 0; !rc && i < settings->object_count; i++)
		rc = check_object(settings->objects[i], ctx);
	for (size_t i = 0; !rc && i < TFS_COUNT(methods); i++)
		if (methods[i].method == settings->method && methods[i].read)
			return methods[i].read(settings, ctx);
	return rc;
}

void tfs_settings_interpret(struct tfs_settings *settings)
{
	struct tfs_ctx ctx = {0};

	if (interpret(settings, &ctx))
		snprintf(settings->refusal, sizeof(settings->refusal), "%.*s",
			 (int)sizeof(settings->refusal) - 1, ctx.error.cause);
}
