/* export/: model.safetensors, a generated header joined to the tensors; and config.json. */
#include "config.h"

#include "view/export.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "view/excerpt.h"
#include "view/origin.h"

#define LENGTH_BYTES 8
#define DATA_ALIGNMENT 64
#define WIDEST_ELEMENT_BYTES 8
#define LARGEST_LOADABLE_HEADER_BYTES 100000000

struct joining {
	struct tfs_model *model;
	struct tfs_buf header;
	struct tfs_json_writer out;
	TFS_ARRAY(struct tfs_source *) parts; /* the header, then the tensors */
	uint64_t data_bytes;
};

static const struct tfs_dtype *exported_dtype(const struct tfs_tensor *tensor)
{
	return tfs_dtype_is_block(tensor->dtype) ? tfs_tensor_element_type(tensor) : tensor->dtype;
}

/* What safetensors cannot hold of the tensor, or NULL. */
static const char *obstacle(const struct tfs_tensor *tensor)
{
	const struct tfs_dtype *dtype = exported_dtype(tensor);

	if (!tfs_utf8_valid(tensor->name) || tfs_text_is(tensor->name, "__metadata__"))
		return "name";
	if (dtype->id == TFS_C128 || !tfs_dtype_is_named_by_safetensors(dtype))
		return "type";
	if (tensor->layout_in_doubt || tfs_tensor_elements(tensor) % dtype->block_elements)
		return "layout";
	return NULL;
}

/* Blocks become F32, and a loader would not know to apply a scale that stays beside them. */
static bool has_scaled_blocks(const struct tfs_model *model)
{
	return strcmp(model->format, "gguf") == 0 && tfs_quantization_of(model) == TFS_QUANTIZED;
}

static int fail_to_hold(const struct tfs_tensor *tensor, const char *what, const char *cure,
			struct tfs_ctx *ctx)
{
	return tfs_cure(ctx,
			tfs_fail(ctx, TFS_EUNSUPPORTED,
				 "safetensors cannot hold the %s of tensor %.*s, which is %s", what,
				 TFS_QUOTE(tensor->name), tensor->dtype->name),
			cure);
}

int tfs_export_check(const struct tfs_model *model, struct tfs_ctx *ctx)
{
	bool blocks_are_scaled = has_scaled_blocks(model);

	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (tfs_is_torch_quantized(model, tensor) ||
		    (blocks_are_scaled && tensor->dtype->id == TFS_NVFP4))
			return fail_to_hold(tensor, "scale", "add --dequantize", ctx);
		if (obstacle(tensor))
			return fail_to_hold(tensor, obstacle(tensor),
					    "give a GLOB that leaves it out", ctx);
	}
	return 0;
}

bool tfs_export_shows_config(const struct tfs_model *model)
{
	return tfs_export_takes_config(model) && !model->skipped_count &&
	       !tfs_export_check(model, &(struct tfs_ctx){0});
}

static void write_pair(struct tfs_json_writer *out, struct tfs_text key, struct tfs_text value)
{
	if (out->depth == 1)
		tfs_json_begin_object(tfs_json_key(out, "__metadata__"));
	tfs_json_put_text(tfs_json_key_text(out, key), value);
}

static void list_omitted(const struct tfs_model *model, struct tfs_json_writer *out)
{
	for (size_t i = 0; i < model->tensors.count; i++) {
		if (!obstacle(&model->tensors.items[i]))
			continue;
		if (!out->depth)
			tfs_json_begin_array(out);
		tfs_json_put_text(out, model->tensors.items[i].name);
	}
	if (out->depth)
		tfs_json_end_array(out);
}

static void count_skipped(const struct tfs_model *model, struct tfs_json_writer *out)
{
	if (model->skipped_count)
		tfs_json_put_u64(out, model->skipped_count);
}

static void list_scales(const struct tfs_model *model, struct tfs_json_writer *out)
{
	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!tfs_is_torch_quantized(model, tensor))
			continue;
		if (!out->depth)
			tfs_json_begin_object(out);
		tfs_json_put_value(
			tfs_json_key_text(out, tensor->name),
			(struct tfs_json){tensor->attributes, strlen(tensor->attributes)});
	}
	if (out->depth)
		tfs_json_end_object(out);
}

/* The metadata that tells what the tensors alone lack. Each writes JSON, or nothing. */
static const struct {
	const char *key;
	void (*write)(const struct tfs_model *model, struct tfs_json_writer *out);
} losses[] = {
	{"tensorfs.omitted", list_omitted},
	{"tensorfs.skipped_count", count_skipped},
	{"tensorfs.scales", list_scales},
};

/* Sets *told if there is any. */
static int write_losses(struct joining *joining, bool *told, struct tfs_ctx *ctx)
{
	struct tfs_buf value = {0};
	int rc;

	for (size_t i = 0; i < TFS_COUNT(losses); i++) {
		tfs_buf_truncate(&value, 0);
		losses[i].write(joining->model,
				&(struct tfs_json_writer){.out = &value, .compact = true});
		if (value.len)
			write_pair(&joining->out, tfs_text_of(losses[i].key), tfs_text_in(&value));
		*told |= value.len > 0;
	}
	rc = tfs_buf_check(&value, ctx);
	tfs_buf_free(&value);
	return rc;
}

static int write_metadata(struct joining *joining, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = joining->model;
	struct tfs_buf value = {0};
	bool has_losses = false;
	int rc = write_losses(joining, &has_losses, ctx);

	for (size_t i = 0; rc != -ENOMEM && i < model->metadata.count; i++) {
		const struct tfs_metadata *entry = &model->metadata.items[i];

		if (tfs_json_type(entry->value) != TFS_JSON_STRING ||
		    (has_losses && tfs_text_starts(entry->key, "tensorfs.")))
			continue;
		/* A string that does not decode would make the reference reader refuse the file. */
		rc = tfs_json_string(entry->value, &value, ctx);
		if (!rc)
			write_pair(&joining->out, entry->key, tfs_text_in(&value));
	}
	if (joining->out.depth > 1)
		tfs_json_end_object(&joining->out);
	tfs_buf_free(&value);
	return rc == -ENOMEM ? rc : 0;
}

static int add_tensor(struct joining *joining, const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_dtype *dtype = exported_dtype(tensor);
	struct tfs_source **part = TFS_PUSH(&joining->parts);
	struct tfs_json_writer *out = &joining->out;
	uint64_t range[2] = {joining->data_bytes};

	if (!part || !(*part = tfs_tensor_open_as(joining->model, tensor, dtype)))
		return tfs_no_memory(ctx);
	if (!tfs_fits(range[0], (*part)->size, TFS_MAX_FILE_BYTES / 2))
		return tfs_fail(ctx, TFS_ELIMIT,
				"the export would be over the limit of a file's size");
	range[1] = joining->data_bytes += (*part)->size;
	tfs_json_begin_object(tfs_json_key_text(out, tensor->name));
	tfs_json_put_string(tfs_json_key(out, "dtype"), dtype->name);
	tfs_json_put_u64_array(tfs_json_key(out, "shape"), tensor->shape, tensor->rank);
	tfs_json_put_u64_array(tfs_json_key(out, "data_offsets"), range, 2);
	tfs_json_end_object(out);
	return 0;
}

/*
 * The format allows no gaps, so alignment comes from order alone. Nearly all tensors are a multiple
 * of 8 bytes long and keep their storage order; the rest follow, by the alignment that they leave.
 */
static uint64_t alignment_after(const struct tfs_tensor *tensor)
{
	uint64_t bytes = tfs_dtype_is_block(tensor->dtype) ? 0 : tensor->nbytes;

	bytes |= WIDEST_ELEMENT_BYTES;
	return bytes & -bytes;
}

static int add_tensors(struct joining *joining, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = joining->model;
	int rc = 0;

	for (uint64_t alignment = WIDEST_ELEMENT_BYTES; alignment; alignment /= 2)
		for (size_t i = 0; !rc && i < model->tensors.count; i++)
			if (alignment_after(&model->tensors.items[i]) == alignment &&
			    !obstacle(&model->tensors.items[i]))
				rc = add_tensor(joining, &model->tensors.items[i], ctx);
	return rc;
}

static int finish_header(struct joining *joining, struct tfs_ctx *ctx)
{
	struct tfs_buf *header = &joining->header;

	tfs_json_end_object(&joining->out);
	tfs_buf_repeat(header, ' ', -header->len % DATA_ALIGNMENT);
	if (header->len - LENGTH_BYTES > LARGEST_LOADABLE_HEADER_BYTES)
		return tfs_cure(
			ctx,
			tfs_fail(
				ctx, TFS_ELIMIT,
				"the export's header would be over the safetensors library's limit of %d bytes",
				LARGEST_LOADABLE_HEADER_BYTES),
			NULL);
	if (!header->failed)
		tfs_store_le(header->data, header->len - LENGTH_BYTES, LENGTH_BYTES);
	return tfs_view_give(tfs_memory_new(header), &joining->parts.items[0], ctx);
}

static int open_tensors(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct joining joining = {.model = model, .out = {.out = &joining.header, .compact = true}};
	struct tfs_source *joined = NULL;
	int rc;

	tfs_buf_le(&joining.header, 0, LENGTH_BYTES);
	tfs_json_begin_object(&joining.out);
	rc = TFS_PUSH(&joining.parts) ? write_metadata(&joining, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = add_tensors(&joining, ctx);
	if (!rc)
		rc = finish_header(&joining, ctx);
	if (!rc)
		rc = tfs_view_give(tfs_join_new(joining.parts.items, joining.parts.count), &joined,
				   ctx);
	if (!rc)
		rc = tfs_view_give(tfs_origin_guard(joined, joining.parts.items[0]->size, model),
				   source, ctx);
	tfs_source_put(joined);
	for (size_t i = 0; i < joining.parts.count; i++)
		tfs_source_put(joining.parts.items[i]);
	free(joining.parts.items);
	tfs_buf_free(&joining.header);
	return rc;
}

static int open_export(struct tfs_model *model, size_t item, struct tfs_source **source,
		       struct tfs_ctx *ctx)
{
	if (item == TFS_EXPORT_TENSORS)
		return open_tensors(model, source, ctx);
	if (model->config_error)
		return tfs_fail_with(ctx, model->config_error);
	return tfs_export_open_settings(model->config, TFS_CONFIG_NAME, source, ctx);
}

static bool exists(const struct tfs_model *model)
{
	return !model->opened_with_faults && !model->refused_count && !has_scaled_blocks(model);
}

/* A model with no parent is given a `config` only if it takes one. */
static bool shows(const struct tfs_model *model, size_t item)
{
	return item == TFS_EXPORT_TENSORS || ((model->config || model->config_error) &&
					      (!model->parent || tfs_export_shows_config(model)));
}

const struct tfs_view tfs_export_view = {
	.name = "export",
	.items = TFS_ITEMS_EXPORT,
	.suffix = "",
	.optional = true,
	.slow_size = true,
	.exists = exists,
	.shows = shows,
	.open = open_export,
};
