/*
 * safetensors: a little-endian u64 N, then N bytes of JSON, then the data. The JSON maps each name
 * to {"dtype", "shape", "data_offsets": [begin, end]}, with offsets counted from the end of the
 * JSON; "__metadata__" maps strings to strings. There is no magic number and no checksum.
 */
#include "config.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "format/format.h"

#define LENGTH_BYTES 8

struct reader {
	struct tfs_model *model;
	uint64_t data_start;
	uint64_t data_bytes; /* by the offsets of all tensors; TFS_UNKNOWN if one has none */
	struct tfs_buf name;
	struct tfs_buf dtype;
};

struct entry {
	struct tfs_json dtype, shape, offsets;
};

static size_t skip_space(const struct tfs_probe *probe, size_t at)
{
	while (at < probe->head_len && probe->head[at] && strchr(" \t\r\n", probe->head[at]))
		at++;
	return at;
}

static int probe_safetensors(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	size_t brace = skip_space(probe, LENGTH_BYTES), first = skip_space(probe, brace + 1);
	uint64_t length;

	(void)ctx;
	if (brace >= probe->head_len || probe->head[brace] != '{')
		return TFS_BID_NONE;
	if (first < probe->head_len && probe->head[first] != '"' && probe->head[first] != '}')
		return TFS_BID_NONE;
	length = tfs_le64(probe->head);
	if (tfs_has_extension(probe->name, ".safetensors"))
		return TFS_BID_LIKELY;
	/* Other formats start with a length and JSON too. This one soon names one of its keys. */
	if (length < 2 || length > TFS_MAX_HEADER_BYTES)
		return TFS_BID_NONE;
	if (length > probe->head_len - LENGTH_BYTES ||
	    (first < probe->head_len && probe->head[first] == '}') ||
	    memmem(probe->head, probe->head_len, "data_offsets", 12) ||
	    memmem(probe->head, probe->head_len, "__metadata__", 12))
		return TFS_BID_LIKELY;
	return TFS_BID_NONE;
}

static struct entry split_entry(struct tfs_json value)
{
	struct tfs_json_walk walk = tfs_json_items(value);
	struct entry entry = {0};
	struct tfs_json key, field;

	/* The reference reader also takes the three fields as an array. */
	if (tfs_json_next_item(&walk, &entry.dtype) && tfs_json_next_item(&walk, &entry.shape))
		tfs_json_next_item(&walk, &entry.offsets);
	for (walk = tfs_json_members(value); tfs_json_next_member(&walk, &key, &field);) {
		if (tfs_json_is(key, "dtype"))
			entry.dtype = field;
		else if (tfs_json_is(key, "shape"))
			entry.shape = field;
		else if (tfs_json_is(key, "data_offsets"))
			entry.offsets = field;
	}
	return entry;
}

static int read_dtype(struct reader *reader, struct tfs_json name, struct tfs_tensor *tensor,
		      struct tfs_ctx *ctx)
{
	uint64_t expected;
	int rc = name.len ? tfs_json_string(name, &reader->dtype, ctx)
			  : tfs_corrupt(ctx, "it has no dtype");

	if (rc)
		return rc;
	tensor->dtype = tfs_dtype_named(tfs_text_in(&reader->dtype));
	if (!tensor->dtype || !tfs_dtype_is_named_by_safetensors(tensor->dtype))
		return tfs_model_serve_raw(reader->model, tensor, tfs_text_in(&reader->dtype), ctx);
	rc = tfs_shape_bytes(tensor->dtype, tensor->shape, tensor->rank, &expected, ctx);
	if (!rc && expected != tensor->nbytes)
		return tfs_corrupt(
			ctx, "its shape takes %" PRIu64 " bytes but its offsets span %" PRIu64,
			expected, tensor->nbytes);
	return rc;
}

static int read_tensor(struct reader *reader, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct entry entry = split_entry(value);
	uint64_t shape[TFS_MAX_RANK], range[2];
	struct tfs_tensor tensor = {.name = tfs_text_in(&reader->name), .shape = shape};
	size_t count;
	int rc;

	if (!tfs_json_u64_array(entry.offsets, range, 2, &count) || count != 2 ||
	    range[0] > range[1]) {
		reader->data_bytes = TFS_UNKNOWN;
		return tfs_corrupt(ctx, "its data_offsets are not a range");
	}
	if (!tfs_add(reader->data_start, range[0], &tensor.offset))
		return tfs_corrupt(ctx, "its offset overflows");
	tensor.nbytes = range[1] - range[0];
	reader->data_bytes = tfs_max(reader->data_bytes, range[1]);
	rc = tfs_shape_from_json(entry.shape, shape, &count, ctx);
	tensor.rank = (uint8_t)count;
	if (!rc)
		rc = read_dtype(reader, entry.dtype, &tensor, ctx);
	return rc ? rc : tfs_model_add_tensor(reader->model, &tensor, ctx);
}

static int read_member(struct reader *reader, struct tfs_json key, struct tfs_json value,
		       struct tfs_ctx *ctx)
{
	int rc = tfs_check_cancel(ctx);

	if (rc)
		return rc;
	if (tfs_json_is(key, "__metadata__"))
		return tfs_model_add_members(reader->model, value, NULL, ctx);
	rc = tfs_json_string(key, &reader->name, ctx);
	if (rc)
		return rc;
	rc = read_tensor(reader, value, ctx);
	if (rc)
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(tfs_text_in(&reader->name)));
	if (rc != -TFS_ECORRUPT)
		return rc;
	reader->model->skipped_count++;
	tfs_model_fault(reader->model, &ctx->error);
	return 0;
}

/* Tensors tile the data. Of two that overlap, at least one would be served another's bytes. */
static int check_tiling(struct tfs_model *model, uint64_t position, struct tfs_ctx *ctx)
{
	uint64_t unused = 0;
	int rc = tfs_model_sort(model, ctx);

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!tensor->nbytes)
			continue;
		if (tensor->offset < position) {
			rc = tfs_corrupt(ctx, "tensor %.*s overlaps the one before it",
					 TFS_QUOTE(tensor->name));
			tfs_model_clear_tensors(model);
			return rc;
		}
		unused += tensor->offset - position;
		position = tensor->offset + tensor->nbytes;
	}
	if (rc || model->fault_count || !unused)
		return rc;
	return tfs_model_warn(model, ctx, "%s: %s between tensors", model->files.items[0].name,
			      tfs_size_text(unused).text);
}

static int load_header(struct tfs_source *file, struct tfs_buf *header, struct tfs_ctx *ctx)
{
	uint8_t bytes[LENGTH_BYTES];
	int rc = tfs_source_read(file, bytes, sizeof(bytes), 0, ctx);

	return rc ? rc : tfs_source_load_header(file, LENGTH_BYTES, tfs_le64(bytes), header, ctx);
}

static int read_safetensors(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct reader reader = {.model = model};
	struct tfs_json root = {0}, key, value;
	struct tfs_buf header = {0};
	struct tfs_json_walk walk;
	int rc = load_header(file, &header, ctx);

	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&header), &root, ctx);
	if (!rc && tfs_json_type(root) != TFS_JSON_OBJECT)
		rc = tfs_corrupt(ctx, "the header is not a JSON object");
	reader.data_start = LENGTH_BYTES + header.len;
	for (walk = tfs_json_members(root); !rc && tfs_json_next_member(&walk, &key, &value);)
		rc = read_member(&reader, key, value, ctx);
	if (rc)
		tfs_model_clear_tensors(model);
	else
		rc = check_tiling(model, reader.data_start, ctx);
	if (!rc && tfs_fits(reader.data_start, reader.data_bytes, TFS_MAX_FILE_BYTES))
		rc = tfs_model_expect_end(model, reader.data_start + reader.data_bytes, ctx);
	tfs_buf_free(&header);
	tfs_buf_free(&reader.name);
	tfs_buf_free(&reader.dtype);
	return rc;
}

const struct tfs_format tfs_safetensors = {
	.name = "safetensors",
	.extensions = (const char *const[]){".safetensors", NULL},
	.probe = probe_safetensors,
	.read = read_safetensors,
};
