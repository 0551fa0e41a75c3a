/*
 * The external_data of a tensor is pairs of strings: a "location" relative to the model's folder,
 * and in decimal an "offset" and a "length", both optional.
 */
#include "config.h"

#include "format/onnx/reader.h"

enum {
	TENSOR_EXTERNAL_DATA = TFS_TAG(13, BYTES),
	PAIR_KEY = TFS_TAG(1, BYTES),
	PAIR_VALUE = TFS_TAG(2, BYTES),
};

int tfs_onnx_split_pair(struct tfs_onnx_reader *reader, struct tfs_span pair, struct tfs_span *key,
			struct tfs_span *value, struct tfs_ctx *ctx)
{
	struct tfs_field field;
	int rc = 0;

	*key = *value = (struct tfs_span){0};
	while (!rc && pair.at < pair.end) {
		rc = tfs_protobuf_field(&reader->input, &pair, &field, ctx);
		if (field.tag == PAIR_KEY)
			*key = field.bytes;
		else if (field.tag == PAIR_VALUE)
			*value = field.bytes;
	}
	return rc;
}

/* Drops "./" and doubled slashes, so that one file has one name, which suits files/ too. */
static void normalise(struct tfs_buf *path)
{
	size_t kept = 0;

	for (size_t at = 0; at < path->len; at++) {
		bool starts_component = !kept || path->data[kept - 1] == '/';

		if (starts_component && path->data[at] == '.' && path->data[at + 1] == '/')
			at++;
		else if (!starts_component || path->data[at] != '/' || !at)
			path->data[kept++] = path->data[at];
	}
	tfs_buf_truncate(path, kept);
}

static int open_location(struct tfs_model *model, struct tfs_onnx_location *location,
			 struct tfs_ctx *ctx)
{
	int rc;

	if (strcmp(location->name.data, model->files.items[0].shown_name) == 0)
		return 0;
	rc = model->add_neighbour(model, location->name.data, ctx);
	if (!rc)
		location->file = (uint32_t)model->files.count - 1;
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_model_fault(model, &ctx->error);
	location->failure = tfs_failed_new(&ctx->error);
	return location->failure ? 0 : tfs_no_memory(ctx);
}

static int find_location(struct tfs_onnx_reader *reader, struct tfs_text name,
			 const struct tfs_onnx_location **found, struct tfs_ctx *ctx)
{
	struct tfs_onnx_location *location;

	if (!name.len || memchr(name.data, '\0', name.len))
		return tfs_corrupt(ctx, "its external data has no valid location");
	*found = TFS_FIND(&reader->location_names, &reader->locations, name, name);
	if (*found)
		return 0;
	if (reader->locations.count == TFS_MAX_SHARDS)
		return tfs_fail_too_many(ctx, "files of external data", TFS_MAX_SHARDS);
	name.data = tfs_arena_text(&reader->model->arena, name.data, name.len);
	*found = location =
		name.data ? TFS_PUSH_KEYED(&reader->location_names, &reader->locations, name)
			  : NULL;
	if (!location)
		return tfs_no_memory(ctx);
	location->name = name;
	return open_location(reader->model, location, ctx);
}

static int read_pair(struct tfs_onnx_reader *reader, struct tfs_span pair,
		     struct tfs_span *location, struct tfs_onnx_external *external,
		     struct tfs_ctx *ctx)
{
	struct tfs_span key, value;
	uint64_t *number;
	int rc = tfs_onnx_split_pair(reader, pair, &key, &value, ctx);

	if (!rc)
		rc = tfs_protobuf_string(&reader->input, key, &reader->text, ctx);
	if (rc)
		return rc;
	if (tfs_text_is(tfs_text_in(&reader->text), "location"))
		*location = value;
	if (tfs_text_is(tfs_text_in(&reader->text), "offset"))
		number = &external->offset;
	else if (tfs_text_is(tfs_text_in(&reader->text), "length"))
		number = &external->len;
	else
		return 0;
	rc = tfs_protobuf_string(&reader->input, value, &reader->text, ctx);
	if (!rc &&
	    (!tfs_text_to_u64(tfs_text_in(&reader->text), number) || *number > TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "the offset or length of its external data is no number");
	return rc;
}

int tfs_onnx_find_external(struct tfs_onnx_reader *reader, struct tfs_span message,
			   struct tfs_onnx_external *external, struct tfs_ctx *ctx)
{
	struct tfs_span location = {0};
	struct tfs_field field;
	int rc = 0;

	*external = (struct tfs_onnx_external){.len = TFS_UNKNOWN};
	while (!rc && message.at < message.end) {
		rc = tfs_protobuf_field(&reader->input, &message, &field, ctx);
		if (field.tag == TENSOR_EXTERNAL_DATA)
			rc = read_pair(reader, field.bytes, &location, external, ctx);
	}
	if (!rc)
		rc = tfs_onnx_string(reader, location, &reader->text, ctx);
	if (rc)
		return rc;
	normalise(&reader->text);
	return find_location(reader, tfs_text_in(&reader->text), &external->location, ctx);
}
