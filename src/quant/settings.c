#include "config.h"

#include "quant/settings.h"

#include <stdio.h>
#include <strings.h>

#include "catalog/neighbour.h"
#include "quant/quant.h"

#define TEXT_CONFIG "text_config"

const char *const tfs_settings_files[] = {TFS_CONFIG_NAME, "quantize_config.json",
					  "hf_quant_config.json", NULL};

/* The method of each of those files, where it names none. */
static const enum tfs_method default_methods[] = {TFS_METHOD_UNNAMED, TFS_METHOD_GPTQ,
						  TFS_METHOD_MODELOPT};

static bool is_set(struct tfs_json value)
{
	return tfs_json_type(value) > TFS_JSON_NULL;
}

static bool is_object(struct tfs_json value)
{
	return tfs_json_type(value) == TFS_JSON_OBJECT;
}

static bool is_empty(struct tfs_json value)
{
	struct tfs_json_walk members = tfs_json_members(value);
	struct tfs_json key, member;

	return !is_set(value) ||
	       (is_object(value) && !tfs_json_next_member(&members, &key, &member));
}

static struct tfs_json get_either(struct tfs_json object, const char *name, const char *other)
{
	struct tfs_json value = tfs_json_get(object, name);

	return is_set(value) ? value : tfs_json_get(object, other);
}

/* A size: 0 unless it is a positive integer, or -1 for a whole axis. */
static uint64_t size_of(struct tfs_json value)
{
	int64_t size;

	return tfs_json_i64(value, &size) && size >= -1 ? (uint64_t)size : 0;
}

static bool read_pair(struct tfs_json value, uint64_t pair[2])
{
	size_t count;

	return tfs_json_u64_array(value, pair, 2, &count) && count == 2 && pair[0] && pair[1];
}

static void refuse(struct tfs_settings *settings, const char *name, struct tfs_json value)
{
	if (!is_set(value))
		value = (struct tfs_json){"null", strlen("null")};
	snprintf(settings->refusal, sizeof(settings->refusal),
		 "the setting %s: %.*s is not supported", name, TFS_QUOTE(tfs_json_text(value)));
}

static void refuse_if_set(struct tfs_settings *settings, const char *name)
{
	struct tfs_json value = tfs_json_get(settings->object, name);

	if (!is_empty(value) && !tfs_text_is(tfs_json_text(value), "false"))
		refuse(settings, name, value);
}

static void read_fp8(struct tfs_settings *settings)
{
	struct tfs_json block = tfs_json_get(settings->object, "weight_block_size");

	if (is_set(block) && !read_pair(block, settings->block))
		refuse(settings, "weight_block_size", block);
}

static void read_gptq(struct tfs_settings *settings)
{
	static const char packer[] = "\"gptqmodel:";
	struct tfs_json object = settings->object, item;
	struct tfs_json version = get_either(object, "checkpoint_format", "format");
	struct tfs_json_walk packers =
		tfs_json_items(tfs_json_get(tfs_json_get(object, "meta"), "quantizer"));

	settings->gptq.v1 = !is_set(version) || tfs_json_is(version, "gptq");
	if (!settings->gptq.v1 && !tfs_json_is(version, "gptq_v2"))
		refuse(settings, "checkpoint_format", version);
	refuse_if_set(settings, "is_marlin_format");
	refuse_if_set(settings, "rotation");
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
	if (!tfs_json_is_true(tfs_json_get(object, "desc_act")) &&
	    is_empty(tfs_json_get(object, "dynamic")))
		settings->gptq.group_size = size_of(tfs_json_get(object, "group_size"));
}

static void read_awq(struct tfs_settings *settings)
{
	static const char gemm[] = "\"gemm\"";
	struct tfs_json version = get_either(settings->object, "version", "format");
	struct tfs_json bits = get_either(settings->object, "bits", "w_bit");
	struct tfs_json backend = tfs_json_get(settings->object, "backend");

	if (is_set(version) &&
	    (version.len != strlen(gemm) || strncasecmp(version.text, gemm, version.len) != 0))
		refuse(settings, "version", version);
	if (size_of(bits) != 4)
		refuse(settings, "bits", bits);
	if (tfs_json_is(backend, "llm-awq"))
		refuse(settings, "backend", backend);
}

static void check_format(struct tfs_settings *settings, struct tfs_json object)
{
	static const char *const formats[] = {
		"float-quantized",	"naive-quantized",	"int-quantized",   "pack-quantized",
		"nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision", "dense",
	};
	struct tfs_json format = tfs_json_get(object, "format");

	for (size_t i = 0; i < TFS_COUNT(formats); i++)
		if (tfs_json_is(format, formats[i]))
			return;
	if (is_set(format))
		refuse(settings, "format", format);
}

static struct tfs_config_group read_config_group(struct tfs_json weights)
{
	struct tfs_json strategy = tfs_json_get(weights, "strategy");
	struct tfs_json order = tfs_json_get(weights, "actorder");
	struct tfs_json symmetric = tfs_json_get(weights, "symmetric");
	uint64_t size[2] = {1, size_of(tfs_json_get(weights, "group_size"))};
	bool exact = tfs_json_is(strategy, "group") || (!is_set(strategy) && size[1]);

	if (tfs_json_is(strategy, "channel"))
		size[1] = TFS_WHOLE_AXIS;
	else if (tfs_json_is(strategy, "tensor") || (!is_set(strategy) && !exact))
		size[0] = size[1] = TFS_WHOLE_AXIS;
	else if (!exact && !(tfs_json_is(strategy, "block") &&
			     read_pair(tfs_json_get(weights, "block_structure"), size)))
		size[1] = 0;
	return (struct tfs_config_group){
		.bits = size_of(tfs_json_get(weights, "num_bits")),
		.rows = size[0],
		.columns = size[1],
		.is_float = tfs_json_is(tfs_json_get(weights, "type"), "float"),
		.symmetric = !is_set(symmetric) || tfs_json_is_true(symmetric),
		.exact = exact && size[1] != TFS_WHOLE_AXIS,
		.reordered = tfs_json_is_true(order) || tfs_json_is(order, "group") ||
			     tfs_json_is(order, "dynamic"),
	};
}

static void add_config_group(struct tfs_settings *settings, struct tfs_config_group group)
{
	for (size_t i = 0; i < settings->group_count; i++) {
		const struct tfs_config_group *known = &settings->groups[i];

		if (known->bits == group.bits && known->rows == group.rows &&
		    known->columns == group.columns && known->is_float == group.is_float &&
		    known->symmetric == group.symmetric && known->exact == group.exact &&
		    known->reordered == group.reordered)
			return;
	}
	if (settings->group_count < TFS_MAX_CONFIG_GROUPS)
		settings->groups[settings->group_count++] = group;
	else
		snprintf(settings->refusal, sizeof(settings->refusal),
			 "more config_groups differ than the limit of %d", TFS_MAX_CONFIG_GROUPS);
}

static void read_compressed_tensors(struct tfs_settings *settings)
{
	struct tfs_json object = settings->object, name, group;
	struct tfs_json sparsity = tfs_json_get(tfs_json_get(object, "sparsity_config"), "format");
	struct tfs_json_walk groups = tfs_json_members(tfs_json_get(object, "config_groups"));

	check_format(settings, object);
	refuse_if_set(settings, "transform_config");
	if (is_set(sparsity) && !tfs_json_is(sparsity, "dense"))
		refuse(settings, "sparsity_config.format", sparsity);
	while (tfs_json_next_member(&groups, &name, &group)) {
		struct tfs_json weights = tfs_json_get(group, "weights");

		check_format(settings, group);
		if (is_object(weights))
			add_config_group(settings, read_config_group(weights));
	}
}

struct tfs_mlx_settings tfs_mlx_settings_of(struct tfs_json object,
					    struct tfs_mlx_settings defaults)
{
	struct tfs_json bits = tfs_json_get(object, "bits"), mode = tfs_json_get(object, "mode"),
			group_size = tfs_json_get(object, "group_size");

	if (!is_object(object) || (is_set(mode) && !tfs_json_is(mode, "affine")))
		return (struct tfs_mlx_settings){0};
	return (struct tfs_mlx_settings){is_set(bits) ? size_of(bits) : defaults.bits,
					 is_set(group_size) ? size_of(group_size)
							    : defaults.group_size};
}

static const struct {
	const char *name;
	enum tfs_method method;
	void (*read)(struct tfs_settings *settings); /* may be NULL */
} methods[] = {
	{"fp8", TFS_METHOD_FP8, read_fp8},
	{"fbgemm_fp8", TFS_METHOD_FBGEMM, read_fp8},
	{"modelopt", TFS_METHOD_MODELOPT, read_fp8},
	{"compressed-tensors", TFS_METHOD_COMPRESSED_TENSORS, read_compressed_tensors},
	{"gptq", TFS_METHOD_GPTQ, read_gptq},
	{"awq", TFS_METHOD_AWQ, read_awq},
	{"bitsandbytes", TFS_METHOD_BITSANDBYTES, NULL},
	{"mxfp4", TFS_METHOD_MXFP4, NULL},
};

static void read_method(struct tfs_settings *settings, enum tfs_method unnamed)
{
	struct tfs_json name = tfs_json_get(settings->object, "quant_method");
	struct tfs_json producer = tfs_json_get(tfs_json_get(settings->object, "producer"), "name");

	if (tfs_json_is(producer, "modelopt"))
		unnamed = TFS_METHOD_MODELOPT;
	settings->method = TFS_METHOD_UNNAMED;
	/* GPTQModel writes FP8 under the usual names with this setting, and divides. */
	refuse_if_set(settings, "weight_scale_semantics");
	for (size_t i = 0; i < TFS_COUNT(methods); i++) {
		if (is_set(name) ? !tfs_json_is(name, methods[i].name)
				 : methods[i].method != unnamed)
			continue;
		settings->method = methods[i].method;
		if (methods[i].read)
			methods[i].read(settings);
		return;
	}
	if (is_set(name))
		refuse(settings, "quant_method", name);
}

static void read_config(struct tfs_settings *settings, struct tfs_json config)
{
	const struct tfs_json places[] = {
		tfs_json_get(config, "quantization"),
		tfs_json_get(config, "quantization_config"),
		tfs_json_get(tfs_json_get(config, TEXT_CONFIG), "quantization_config"),
		tfs_json_get(config, "compression_config"),
	};

	for (size_t i = 0; i < TFS_COUNT(places) && !settings->object.text; i++)
		if (is_object(places[i]))
			settings->object = places[i];
	if (is_object(places[0])) {
		settings->method = TFS_METHOD_MLX;
		settings->mlx = tfs_mlx_settings_of(places[0], (struct tfs_mlx_settings){0});
	} else if (settings->object.text) {
		read_method(settings, TFS_METHOD_UNNAMED);
	}
}

/* The members that stay are copied as they are written, since Python's Infinity must stay too. */
static void write_without_settings(struct tfs_buf *out, struct tfs_json object, size_t depth)
{
	struct tfs_json_walk members = tfs_json_members(object);
	const char *separator = "\n";
	struct tfs_json key, value;

	tfs_buf_putc(out, '{');
	while (tfs_json_next_member(&members, &key, &value)) {
		if (tfs_json_is(key, "quantization_config") ||
		    tfs_json_is(key, "compression_config") ||
		    (tfs_json_is(key, "quantization") && is_object(value)))
			continue;
		tfs_buf_puts(out, separator);
		separator = ",\n";
		tfs_buf_repeat(out, ' ', 2 * (depth + 1));
		tfs_buf_add(out, key.text, key.len);
		tfs_buf_puts(out, ": ");
		if (!depth && tfs_json_is(key, TEXT_CONFIG) && is_object(value))
			write_without_settings(out, value, 1);
		else
			tfs_buf_add(out, value.text, value.len);
	}
	tfs_buf_puts(out, depth ? "\n  }" : "\n}\n");
}

/* Leaves *root absent if there is no such file. */
static int load_document(struct tfs_model *model, const char *name, struct tfs_buf *document,
			 struct tfs_json *root, struct tfs_ctx *ctx)
{
	struct tfs_source *source;
	int rc = tfs_neighbour_open(model, name, model, &source, ctx);

	if (!source)
		return rc;
	tfs_buf_truncate(document, 0);
	ctx->listing = true;
	rc = tfs_source_load_all(source, document, ctx);
	ctx->listing = false;
	tfs_source_put(source);
	if (!rc)
		rc = tfs_json_parse_editable(tfs_text_in(document), root, ctx);
	if (!rc && !is_object(*root))
		rc = tfs_cure(ctx, tfs_corrupt(ctx, "not a JSON object"), TFS_CURE_JSON);
	if (rc)
		tfs_error_set_file(ctx, name);
	return rc;
}

int tfs_settings_read(struct tfs_settings *settings, struct tfs_model *model, struct tfs_ctx *ctx)
{
	*settings = (struct tfs_settings){.method = TFS_NO_SETTINGS};
	for (size_t i = 0; i < TFS_COUNT(default_methods) && settings->method == TFS_NO_SETTINGS;
	     i++) {
		struct tfs_json root = {0};
		struct tfs_buf config = {0};
		int rc = load_document(model, tfs_settings_files[i], &settings->document, &root,
				       ctx);

		if (rc) {
			settings->method = TFS_METHOD_UNNAMED;
			snprintf(settings->refusal, sizeof(settings->refusal), "%s cannot be read",
				 tfs_settings_files[i]);
			return tfs_model_absorb(model, rc, ctx);
		}
		if (root.text && i) {
			settings->object = root;
			read_method(settings, default_methods[i]);
		} else if (root.text) {
			read_config(settings, root);
			write_without_settings(&config, root, 0);
			if (!(model->config = tfs_memory_new(&config)))
				return tfs_no_memory(ctx);
		}
	}
	return 0;
}
