/* Finds the objects that hold a model's settings. What they mean is in methods.c. */
#include "config.h"

#include "quant/settings.h"

#include <stdio.h>

#include "catalog/neighbour.h"
#include "quant/quant.h"

#define TEXT_CONFIG "text_config"

enum {
	CONFIG,
	PARAMS, /* Mistral's */
	GPTQ_FILE,
	MODELOPT_FILE
};

const char *const tfs_settings_files[TFS_SETTINGS_FILES + 1] = {
	[CONFIG] = TFS_CONFIG_NAME,
	[PARAMS] = "params.json",
	[GPTQ_FILE] = "quantize_config.json",
	[MODELOPT_FILE] = "hf_quant_config.json",
};

static bool is_object(struct tfs_json value)
{
	return tfs_json_type(value) == TFS_JSON_OBJECT;
}

/* The first object gives the method. A later one counts if it adds to that method's settings. */
static bool add_object(struct tfs_settings *settings, struct tfs_json object,
		       enum tfs_method unnamed)
{
	enum tfs_method method = tfs_method_of(object, unnamed);

	if (!is_object(object) || !tfs_setting_is_on(object))
		return false;
	if (!settings->object_count)
		settings->method = method;
	else if (method != settings->method &&
		 !(method == TFS_METHOD_MODELOPT && settings->method == TFS_METHOD_FP8))
		return false;
	settings->objects[settings->object_count++] = object;
	return true;
}

static void add_config(struct tfs_settings *settings, struct tfs_json config)
{
	struct tfs_json text_config = tfs_json_get(config, TEXT_CONFIG);
	const struct tfs_json places[] = {
		tfs_json_get(config, "quantization"),
		tfs_json_get(config, "quantization_config"),
		tfs_json_get(text_config, "quantization_config"),
		tfs_json_get(config, "compression_config"),
	};
	struct tfs_json_walk parts = tfs_json_members(config);

	for (size_t i = 0; i < TFS_COUNT(places) && !settings->object_count; i++)
		add_object(settings, places[i], i ? TFS_METHOD_UNNAMED : TFS_METHOD_MLX);
	for (struct tfs_json key, part;
	     !settings->object_count && tfs_json_next_member(&parts, &key, &part);)
		add_object(settings, tfs_json_get(part, TFS_SETTINGS_KEY), TFS_METHOD_UNNAMED);
	if (!tfs_json_u64(tfs_json_get(text_config, "vocab_size"), &settings->vocab_size))
		tfs_json_u64(tfs_json_get(config, "vocab_size"), &settings->vocab_size);
}

static void add_file(struct tfs_settings *settings, size_t file, struct tfs_json root)
{
	if (file == CONFIG) {
		settings->config = root;
		settings->model_type = tfs_json_get(root, "model_type");
	}
	if (file == CONFIG || file == PARAMS)
		add_config(settings, root);
	else if (file == GPTQ_FILE)
		add_object(settings, root,
			   settings->method == TFS_METHOD_AWQ ? TFS_METHOD_AWQ : TFS_METHOD_GPTQ);
	else if (add_object(settings, root, TFS_METHOD_MODELOPT))
		add_object(settings, tfs_json_get(root, "quantization"), TFS_METHOD_MODELOPT);
	settings->in_config |= file == CONFIG && settings->object_count;
}

static bool may_add_to(const struct tfs_settings *settings, size_t file)
{
	static const unsigned methods[TFS_SETTINGS_FILES] = {
		[GPTQ_FILE] = TFS_METHOD_GPTQ | TFS_METHOD_AWQ,
		[MODELOPT_FILE] = TFS_METHOD_MODELOPT | TFS_METHOD_FP8,
	};

	return !settings->unreadable && settings->method & (TFS_NO_SETTINGS | methods[file]);
}

static int parse_object(struct tfs_buf *document, struct tfs_json *root, struct tfs_ctx *ctx)
{
	int rc = tfs_json_parse_editable(tfs_text_in(document), root, ctx);

	if (!rc && !is_object(*root))
		rc = tfs_cure(ctx, tfs_corrupt(ctx, "not a JSON object"), TFS_CURE_JSON);
	return rc;
}

static int note_unreadable(struct tfs_settings *settings, const char *name, int rc)
{
	if (!settings->object_count)
		settings->method = TFS_METHOD_UNNAMED;
	settings->unreadable = true;
	snprintf(settings->refusal, sizeof(settings->refusal), "%s cannot be read", name);
	return tfs_ends_request(rc) ? rc : 0;
}

static int read_file(struct tfs_settings *settings, size_t file, const struct tfs_model *stored,
		     struct tfs_model *derived, struct tfs_ctx *ctx)
{
	const char *name = tfs_settings_files[file];
	struct tfs_source *source;
	struct tfs_json root;
	int rc = tfs_neighbour_open(derived ? derived : stored, name, derived, &source, ctx);

	if (source) {
		rc = tfs_source_load_all(source, &settings->documents[file], ctx);
		tfs_source_put(source);
		if (!rc)
			rc = parse_object(&settings->documents[file], &root, ctx);
		if (!rc)
			add_file(settings, file, root);
	}
	if (!rc)
		return 0;
	tfs_error_set_file(ctx, name);
	return note_unreadable(settings, name, derived ? tfs_model_absorb(derived, rc, ctx) : rc);
}

/* A safetensors header holds only strings, so an object is written into one. */
static int read_metadata(struct tfs_settings *settings, const struct tfs_model *stored,
			 const char *key, struct tfs_buf *document, struct tfs_json *root,
			 struct tfs_ctx *ctx)
{
	const struct tfs_metadata *entry = tfs_model_find_metadata(stored, tfs_text_of(key));
	int rc;

	*root = (struct tfs_json){0};
	if (!entry || tfs_json_type(entry->value) != TFS_JSON_STRING)
		return 0;
	rc = tfs_json_string(entry->value, document, ctx);
	if (!rc)
		rc = parse_object(document, root, ctx);
	if (!rc)
		return 0;
	*root = (struct tfs_json){0};
	return note_unreadable(settings, key, rc);
}

static int read_header(struct tfs_settings *settings, const struct tfs_model *stored,
		       struct tfs_ctx *ctx)
{
	struct tfs_json root;
	int rc = read_metadata(settings, stored, TFS_SETTINGS_KEY, &settings->header, &root, ctx);

	settings->in_header = root.text != NULL;
	if (!settings->object_count)
		add_object(settings, root, TFS_METHOD_UNNAMED);
	if (!rc)
		rc = read_metadata(settings, stored, TFS_COMFY_KEY, &settings->comfy, &root, ctx);
	settings->per_layer = settings->method == TFS_METHOD_MLX ? settings->objects[0]
								 : tfs_json_get(root, "layers");
	return rc;
}

int tfs_settings_read(struct tfs_settings *settings, const struct tfs_model *stored,
		      struct tfs_model *derived, struct tfs_ctx *ctx)
{
	bool has_folder = (derived ? derived : stored)->store != NULL;
	int rc = 0;

	*settings = (struct tfs_settings){.method = TFS_NO_SETTINGS, .methods = TFS_NO_SETTINGS};
	if (tfs_is_gguf(stored))
		return 0;
	for (size_t file = 0; !rc && has_folder && file < TFS_SETTINGS_FILES; file++)
		if (may_add_to(settings, file))
			rc = read_file(settings, file, stored, derived, ctx);
	if (!rc)
		rc = read_header(settings, stored, ctx);
	settings->methods = settings->method;
	if (!rc && !settings->unreadable)
		tfs_settings_interpret(settings);
	return rc;
}

void tfs_settings_free(struct tfs_settings *settings)
{
	for (size_t file = 0; file < TFS_SETTINGS_FILES; file++)
		tfs_buf_free(&settings->documents[file]);
	tfs_buf_free(&settings->header);
	tfs_buf_free(&settings->comfy);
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
		if (!depth && is_object(value) &&
		    (tfs_json_is(key, TEXT_CONFIG) || tfs_json_get(value, TFS_SETTINGS_KEY).len))
			write_without_settings(out, value, 1);
		else
			tfs_buf_add(out, value.text, value.len);
	}
	tfs_buf_puts(out, depth ? "\n  }" : "\n}\n");
}

void tfs_settings_write_config(const struct tfs_settings *settings, struct tfs_buf *out)
{
	write_without_settings(out, settings->config, 0);
}
