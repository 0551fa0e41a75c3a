#include "config.h"

#include "view/overview.h"

#include <limits.h>
#include <stdlib.h>

#include "catalog/neighbour.h"
#include "quant/quant.h"
#include "view/export.h"

#define CONFIG_PREFIX "config."
#define TEMPLATE_KEY "tokenizer.chat_template" /* as in GGUF */
#define FILE_TYPE_KEY "general.file_type"

/* llama.cpp's llama_ftype. */
static const char *const file_types[] = {
	[0] = "F32",	  [1] = "F16",	    [2] = "Q4_0",	[3] = "Q4_1",	 [7] = "Q8_0",
	[8] = "Q5_0",	  [9] = "Q5_1",	    [10] = "Q2_K",	[11] = "Q3_K_S", [12] = "Q3_K_M",
	[13] = "Q3_K_L",  [14] = "Q4_K_S",  [15] = "Q4_K_M",	[16] = "Q5_K_S", [17] = "Q5_K_M",
	[18] = "Q6_K",	  [19] = "IQ2_XXS", [20] = "IQ2_XS",	[21] = "Q2_K_S", [22] = "IQ3_XS",
	[23] = "IQ3_XXS", [24] = "IQ1_S",   [25] = "IQ4_NL",	[26] = "IQ3_S",	 [27] = "IQ3_M",
	[28] = "IQ2_S",	  [29] = "IQ2_M",   [30] = "IQ4_XS",	[31] = "IQ1_M",	 [32] = "BF16",
	[36] = "TQ1_0",	  [37] = "TQ2_0",   [38] = "MXFP4_MOE", [39] = "NVFP4",	 [40] = "Q1_0",
	[41] = "Q2_0",
};

const char *tfs_metadata_meaning(const struct tfs_metadata *entry)
{
	uint64_t number;

	if (tfs_text_is(entry->key, FILE_TYPE_KEY) && tfs_json_u64(entry->value, &number) &&
	    number < TFS_COUNT(file_types))
		return file_types[number];
	return NULL;
}

/* These get the text of a file beside the model. */
typedef int settings_fn(struct tfs_model *model, struct tfs_text text, struct tfs_ctx *ctx);

static int add_config(struct tfs_model *model, struct tfs_text text, struct tfs_ctx *ctx)
{
	struct tfs_json root = {0}, key, value;
	struct tfs_buf name = {0}, prefixed = {0};
	int rc = tfs_json_parse_editable(text, &root, ctx);
	struct tfs_json_walk members = tfs_json_members(rc ? (struct tfs_json){0} : root);

	while (!rc && tfs_json_next_member(&members, &key, &value)) {
		rc = tfs_json_string(key, &name, ctx);
		tfs_buf_truncate(&prefixed, 0);
		tfs_buf_puts(&prefixed, CONFIG_PREFIX);
		tfs_buf_add(&prefixed, name.data, name.len);
		if (!rc)
			rc = tfs_buf_check(&prefixed, ctx);
		if (!rc)
			rc = tfs_model_add_metadata(model, tfs_text_in(&prefixed), value, ctx);
	}
	tfs_buf_free(&name);
	tfs_buf_free(&prefixed);
	return rc;
}

static int add_template(struct tfs_model *model, struct tfs_text text, struct tfs_ctx *ctx)
{
	struct tfs_buf json = {0};
	int rc;

	tfs_json_put_text(&(struct tfs_json_writer){.out = &json, .compact = true}, text);
	rc = tfs_buf_check(&json, ctx);
	if (!rc)
		rc = tfs_model_add_metadata(model, tfs_text_of(TEMPLATE_KEY), tfs_json_in(&json),
					    ctx);
	tfs_buf_free(&json);
	return rc;
}

static int add_tokenizer_template(struct tfs_model *model, struct tfs_text text,
				  struct tfs_ctx *ctx)
{
	struct tfs_json root, template;
	int rc = tfs_json_parse_editable(text, &root, ctx);

	if (rc)
		return rc;
	template = tfs_json_get(root, "chat_template");
	if (tfs_json_type(template) <= TFS_JSON_NULL)
		return 0;
	return tfs_model_add_metadata(model, tfs_text_of(TEMPLATE_KEY), template, ctx);
}

/* A file that is there and cannot be read is a fault. */
static int add_settings(struct tfs_model *model, const char *name, settings_fn *add,
			struct tfs_ctx *ctx)
{
	struct tfs_source *file;
	struct tfs_buf text = {0};
	int rc = tfs_neighbour_open(model, name, NULL, &file, ctx);

	if (!rc && file)
		rc = tfs_source_load_all(file, &text, ctx);
	if (!rc && file)
		rc = add(model, tfs_text_in(&text), ctx);
	if (rc)
		tfs_error_set_file(ctx, name);
	tfs_source_put(file);
	tfs_buf_free(&text);
	return tfs_model_absorb(model, rc, ctx);
}

int tfs_overview_begin(struct tfs_overview *overview, struct tfs_model *model, struct tfs_ctx *ctx)
{
	/* The first value of a key wins, as the template's own file does for a loader. */
	static const struct {
		const char *name;
		settings_fn *add;
	} files[] = {{TFS_CONFIG_NAME, add_config},
		     {"chat_template.jinja", add_template},
		     {"tokenizer_config.json", add_tokenizer_template}};
	bool has_settings = model->store && tfs_export_takes_config(model);
	int rc;

	*overview = (struct tfs_overview){0};
	rc = tfs_model_derive(model, model->store, true, &overview->described, ctx);
	for (size_t i = 0; !rc && i < model->summary_fields.count; i++)
		rc = tfs_model_add_metadata(overview->described,
					    tfs_text_of(model->summary_fields.items[i].key),
					    model->summary_fields.items[i].value, ctx);
	for (size_t i = 0; !rc && has_settings && i < TFS_COUNT(files); i++)
		rc = add_settings(overview->described, files[i].name, files[i].add, ctx);
	return rc;
}

/* Leaves `name` as it is unless it is empty, and the value is a string or an array that starts with
 * one. */
static int offer_name(struct tfs_buf *name, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct tfs_json_walk items = tfs_json_items(value);
	struct tfs_json first;

	if (tfs_json_next_item(&items, &first))
		value = first;
	return name->len || tfs_json_type(value) != TFS_JSON_STRING
		       ? 0
		       : tfs_json_string(value, name, ctx);
}

static struct tfs_json value_of(const struct tfs_overview *overview, const char *key)
{
	const struct tfs_metadata *entry =
		tfs_model_find_metadata(overview->described, tfs_text_of(key));

	return entry ? entry->value : (struct tfs_json){0};
}

static int find_names(struct tfs_overview *overview, struct tfs_ctx *ctx)
{
	/* Of GGUF, Stability's ModelSpec, transformers, diffusers and timm. */
	static const char *const keys[] = {"general.architecture", "modelspec.architecture",
					   "config.architectures", "config.model_type",
					   "config._class_name",   "config.architecture"};
	const struct tfs_metadata *file_type =
		tfs_model_find_metadata(overview->described, tfs_text_of(FILE_TYPE_KEY));
	struct tfs_json settings = value_of(overview, "config.quantization_config");
	int rc;

	if (file_type && tfs_metadata_meaning(file_type))
		tfs_buf_puts(&overview->quantization, tfs_metadata_meaning(file_type));
	rc = offer_name(&overview->quantization, tfs_json_get(settings, "quant_method"), ctx);
	for (size_t i = 0; !rc && i < TFS_COUNT(keys); i++)
		rc = offer_name(&overview->architecture, value_of(overview, keys[i]), ctx);
	return rc ? rc : tfs_buf_check(&overview->quantization, ctx);
}

static int count_weights(struct tfs_overview *overview, struct tfs_model *model,
			 struct tfs_ctx *ctx)
{
	struct tfs_totals stored = tfs_model_totals(model);
	struct tfs_model *weights;
	int rc = tfs_dequantize(model, model->store, &weights, ctx);

	if (rc)
		return rc;
	overview->bytes = stored.bytes;
	overview->has_unknown_layers = weights->refused_count > 0;
	overview->parameters = weights->layer_count && !weights->refused_count
				       ? tfs_model_totals(weights).parameters
				       : stored.parameters;
	for (size_t i = 0; !rc && !overview->quantization.len && i < weights->tensors.count; i++) {
		const char *json = weights->tensors.items[i].quantization;

		if (json)
			rc = offer_name(
				&overview->quantization,
				tfs_json_get((struct tfs_json){json, strlen(json)}, "scheme"), ctx);
	}
	tfs_model_free(weights);
	return rc;
}

static int by_size(const void *left, const void *right)
{
	const struct tfs_dtype_share *a = left, *b = right;

	return a->bytes == b->bytes ? strcmp(a->name, b->name) : tfs_compare(b->bytes, a->bytes);
}

static void count_dtypes(struct tfs_overview *overview, const struct tfs_model *model)
{
	struct tfs_dtype_share *shares = overview->shares;

	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];
		struct tfs_dtype_share *share = &shares[tensor->dtype->id];

		share->name = tensor->dtype->id == TFS_FOREIGN ? "unknown" : tensor->dtype->name;
		share->tensors++;
		if (!tfs_add(share->bytes, tensor->nbytes, &share->bytes))
			share->bytes = UINT64_MAX;
	}
	for (size_t id = 0; id < TFS_COUNT(overview->shares); id++)
		if (shares[id].tensors)
			shares[overview->share_count++] = shares[id];
	qsort(shares, overview->share_count, sizeof(*shares), by_size);
}

int tfs_overview_complete(struct tfs_overview *overview, struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	int rc = find_names(overview, ctx);

	count_dtypes(overview, model);
	return rc ? rc : count_weights(overview, model, ctx);
}

void tfs_overview_free(struct tfs_overview *overview)
{
	tfs_model_free(overview->described);
	tfs_buf_free(&overview->architecture);
	tfs_buf_free(&overview->quantization);
}

double tfs_bits_per_weight(const struct tfs_overview *overview)
{
	if (overview->has_unknown_layers || !overview->parameters)
		return 0;
	return CHAR_BIT * (double)overview->bytes / (double)overview->parameters;
}

static void put_name(struct tfs_json_writer *out, const struct tfs_buf *name)
{
	if (name->len)
		tfs_json_put_text(out, tfs_text_in(name));
	else
		tfs_json_put_value(out, (struct tfs_json){0});
}

static int write_metadata(struct tfs_json_writer *out, const struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	int rc = 0;

	tfs_json_begin_object(out);
	for (size_t i = 0; !rc && i < model->metadata.count; i++) {
		const struct tfs_metadata *entry = &model->metadata.items[i];

		if (entry->long_count) {
			tfs_json_begin_object(tfs_json_key_text(out, entry->key));
			tfs_json_put_u64(tfs_json_key(out, "count"), entry->long_count);
			tfs_json_end_object(out);
		} else if (entry->write) {
			rc = entry->write(entry->arg, out, ctx);
		} else {
			tfs_json_put_value(tfs_json_key_text(out, entry->key), entry->value);
		}
	}
	tfs_json_end_object(out);
	return rc;
}

int tfs_write_overview(struct tfs_json_writer *out, const struct tfs_overview *overview,
		       struct tfs_ctx *ctx)
{
	const struct tfs_model *model = overview->described->parent;
	int rc;

	tfs_json_begin_object(out);
	tfs_write_totals(out, model);
	put_name(tfs_json_key(out, "architecture"), &overview->architecture);
	put_name(tfs_json_key(out, "quantization"), &overview->quantization);
	if (tfs_bits_per_weight(overview) > 0) {
		tfs_json_put_u64(tfs_json_key(out, "weight_count"), overview->parameters);
		tfs_json_put_double(tfs_json_key(out, "bits_per_weight"),
				    tfs_bits_per_weight(overview));
	}
	tfs_json_begin_object(tfs_json_key(out, "dtypes"));
	for (size_t i = 0; i < overview->share_count; i++) {
		tfs_json_begin_object(tfs_json_key(out, overview->shares[i].name));
		tfs_json_put_u64(tfs_json_key(out, "tensor_count"), overview->shares[i].tensors);
		tfs_json_put_u64(tfs_json_key(out, "nbytes"), overview->shares[i].bytes);
		tfs_json_end_object(out);
	}
	tfs_json_end_object(out);
	rc = write_metadata(tfs_json_key(out, "metadata"), overview->described, ctx);
	tfs_write_warnings(out, model);
	tfs_json_end_object(out);
	return rc;
}
