/* export/: model.safetensors, a generated header joined to the tensors; and config.json. */
#include "config.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "view/view.h"

#define LENGTH_BYTES 8
#define DATA_ALIGNMENT 64
#define WIDEST_ELEMENT_BYTES 8
#define LARGEST_LOADABLE_HEADER_BYTES 100000000
#define OMITTED_KEY "tensorfs.omitted"

struct joining {
	struct tfs_model *model;
	struct tfs_buf header;
	struct tfs_json_writer out;
	TFS_ARRAY(struct tfs_source *) parts; /* the header, then the tensors */
	uint64_t data_bytes;
};

/* The type that the tensor has in the export, or NULL if the format cannot hold it. */
static const struct tfs_dtype *exported_dtype(const struct tfs_tensor *tensor)
{
	if (tensor->layout_in_doubt || tensor->dtype->id == TFS_C128 ||
	    !tfs_utf8_valid(tensor->name) || tfs_text_is(tensor->name, "__metadata__"))
		return NULL;
	if (tfs_dtype_is_block(tensor->dtype))
		return tfs_tensor_has_f32(tensor) ? &tfs_dtypes[TFS_F32] : NULL;
	if (!tfs_dtype_is_named_by_safetensors(tensor->dtype) ||
	    tfs_tensor_elements(tensor) % tensor->dtype->block_elements)
		return NULL;
	return tensor->dtype;
}

static void list_omitted(const struct tfs_model *model, struct tfs_buf *list)
{
	struct tfs_json_writer out = {.out = list, .compact = true};

	for (size_t i = 0; i < model->tensors.count; i++) {
		if (exported_dtype(&model->tensors.items[i]))
			continue;
		if (!out.depth)
			tfs_json_begin_array(&out);
		tfs_json_put_text(&out, model->tensors.items[i].name);
	}
	if (out.depth)
		tfs_json_end_array(&out);
}

static void write_pair(struct tfs_json_writer *out, struct tfs_text key, struct tfs_text value)
{
	if (out->depth == 1)
		tfs_json_begin_object(tfs_json_key(out, "__metadata__"));
	tfs_json_put_text(tfs_json_key_text(out, key), value);
}

static int write_metadata(struct joining *joining, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = joining->model;
	struct tfs_buf omitted = {0}, value = {0};
	int rc = 0;

	list_omitted(model, &omitted);
	if (omitted.len)
		write_pair(&joining->out, tfs_text_of(OMITTED_KEY), tfs_text_in(&omitted));
	for (size_t i = 0; rc != -ENOMEM && i < model->metadata.count; i++) {
		const struct tfs_metadata *entry = &model->metadata.items[i];

		if (tfs_json_type(entry->value) != TFS_JSON_STRING ||
		    (omitted.len && tfs_text_is(entry->key, OMITTED_KEY)))
			continue;
		/* A string that does not decode would make the reference reader refuse the file. */
		rc = tfs_json_string(entry->value, &value, ctx);
		if (!rc)
			write_pair(&joining->out, entry->key, tfs_text_in(&value));
	}
	if (joining->out.depth > 1)
		tfs_json_end_object(&joining->out);
	if (rc != -ENOMEM)
		rc = tfs_buf_check(&omitted, ctx);
	tfs_buf_free(&omitted);
	tfs_buf_free(&value);
	return rc;
}

static int add_tensor(struct joining *joining, const struct tfs_tensor *tensor,
		      const struct tfs_dtype *dtype, struct tfs_ctx *ctx)
{
	struct tfs_source **part = TFS_PUSH(&joining->parts);
	struct tfs_json_writer *out = &joining->out;
	uint64_t range[2] = {joining->data_bytes};
	const struct tfs_view *view = dtype == tensor->dtype ? &tfs_raw_view : &tfs_f32_view;
	int rc = part ? view->open(joining->model, (size_t)(tensor - joining->model->tensors.items),
				   part, ctx)
		      : tfs_no_memory(ctx);

	if (rc)
		return rc;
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

	for (uint64_t alignment = WIDEST_ELEMENT_BYTES; alignment; alignment /= 2) {
		for (size_t i = 0; !rc && i < model->tensors.count; i++) {
			const struct tfs_tensor *tensor = &model->tensors.items[i];
			const struct tfs_dtype *dtype = alignment_after(tensor) == alignment
								? exported_dtype(tensor)
								: NULL;

			if (dtype)
				rc = add_tensor(joining, tensor, dtype, ctx);
		}
	}
	return rc;
}

static int finish_header(struct joining *joining, struct tfs_ctx *ctx)
{
	struct tfs_buf *header = &joining->header;

	tfs_json_end_object(&joining->out);
	tfs_buf_repeat(header, ' ', -header->len % DATA_ALIGNMENT);
	if (!header->failed)
		tfs_store_le(header->data, header->len - LENGTH_BYTES, LENGTH_BYTES);
	return tfs_view_give(tfs_memory_new(header), &joining->parts.items[0], ctx);
}

static int open_tensors(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct joining joining = {.model = model, .out = {.out = &joining.header, .compact = true}};
	int rc;

	tfs_buf_le(&joining.header, 0, LENGTH_BYTES);
	tfs_json_begin_object(&joining.out);
	rc = TFS_PUSH(&joining.parts) ? write_metadata(&joining, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = add_tensors(&joining, ctx);
	if (!rc)
		rc = finish_header(&joining, ctx);
	if (!rc && !(*source = tfs_join_new(joining.parts.items, joining.parts.count)))
		rc = tfs_no_memory(ctx);
	for (size_t i = 0; i < joining.parts.count; i++)
		tfs_source_put(joining.parts.items[i]);
	free(joining.parts.items);
	tfs_buf_free(&joining.header);
	return rc;
}

static int open_export(struct tfs_model *model, size_t item, struct tfs_source **source,
		       struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc;

	if (item == TFS_EXPORT_TENSORS)
		return open_tensors(model, source, ctx);
	if (model->config_error)
		return tfs_fail_with(ctx, model->config_error);
	ctx->listing = true; /* no config.json is worth an endless decode */
	rc = tfs_source_size(model->config, &size, ctx);
	ctx->listing = false;
	if (rc) {
		tfs_error_set_file(ctx, TFS_CONFIG_NAME);
		return rc;
	}
	return tfs_view_give(tfs_named_slice_new(model->config, 0, size, TFS_CONFIG_NAME), source,
			     ctx);
}

static bool exists(const struct tfs_model *model)
{
	return !model->opened_with_faults && !model->refused_count;
}

static bool shows(const struct tfs_model *model, size_t item)
{
	return item == TFS_EXPORT_TENSORS || model->config || model->config_error;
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

/* No less than the header takes, and much quicker to find. */
static uint64_t header_bound(const struct tfs_model *model)
{
	enum {
		ESCAPE_BYTES = 7,
		NUMBER_BYTES = 21,
		ENTRY_BYTES = 64 + 2 * NUMBER_BYTES
	};
	uint64_t bytes = TFS_KIB;

	for (size_t i = 0; i < model->metadata.count; i++)
		bytes += ESCAPE_BYTES * (model->metadata.items[i].key.len +
					 model->metadata.items[i].value.len + 1);
	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		bytes += ENTRY_BYTES + NUMBER_BYTES * (uint64_t)tensor->rank;
		for (size_t at = 0; at < tensor->name.len; at++) {
			uint8_t byte = (uint8_t)tensor->name.data[at];

			bytes += byte > '"' && byte <= '~' && byte != '\\' ? 1 : ESCAPE_BYTES;
		}
	}
	return bytes;
}

int tfs_export_check_size(struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_source *export = NULL;
	uint8_t length[LENGTH_BYTES];
	int rc;

	if (!exists(model) || header_bound(model) <= LARGEST_LOADABLE_HEADER_BYTES)
		return 0;
	rc = open_tensors(model, &export, ctx);
	if (!rc)
		rc = tfs_source_read(export, length, sizeof(length), 0, ctx);
	tfs_source_put(export);
	if (rc || tfs_le64(length) <= LARGEST_LOADABLE_HEADER_BYTES)
		return tfs_ends_request(rc) ? rc : 0;
	return tfs_model_warn(
		model, ctx,
		"the header of export/model.safetensors is over %d bytes, which the safetensors library refuses",
		LARGEST_LOADABLE_HEADER_BYTES);
}
