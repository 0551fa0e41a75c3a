/*
 * ONNX: one protobuf message, a ModelProto, with no magic number, no table of contents and no
 * checksum. It starts with its IR version, and holds a graph (graph.c) among its other fields.
 */
#include "config.h"

#include <stdlib.h>

#include "format/format.h"
#include "format/onnx/reader.h"

#define MAX_IR_VERSION 63
#define FIRST_IR_WITH_OPSETS 3
#define MAX_PROBED_FIELDS 4096

enum {
	IR_VERSION = TFS_TAG(1, VARINT),
	MODEL_VERSION = TFS_TAG(5, VARINT),
	GRAPH = TFS_TAG(7, BYTES),
	OPSET_IMPORT = TFS_TAG(8, BYTES),
	METADATA_PROPS = TFS_TAG(14, BYTES),
	OPSET_DOMAIN = TFS_TAG(1, BYTES),
	OPSET_VERSION = TFS_TAG(2, VARINT),
};

/* The fields that are metadata under their own names. */
static const struct {
	uint32_t tag;
	const char *name;
} plain_fields[] = {
	{IR_VERSION, "ir_version"},
	{TFS_TAG(2, BYTES), "producer_name"},
	{TFS_TAG(3, BYTES), "producer_version"},
	{TFS_TAG(4, BYTES), "domain"},
	{MODEL_VERSION, "model_version"},
	{TFS_TAG(6, BYTES), "doc_string"},
};

struct outline {
	struct tfs_field plain[TFS_COUNT(plain_fields)];
	struct tfs_buf opsets; /* a JSON array without its end */
	bool has_graph;
};

/* The end of the file is left open, so that a field which goes past it reads as cut off. */
static const struct tfs_span whole_file = {0, TFS_MAX_FILE_BYTES};

static bool has_right_wire_type(uint32_t tag)
{
	uint32_t number = tag >> 3;

	if (number <= TFS_COUNT(plain_fields))
		return tag == plain_fields[number - 1].tag;
	return number > OPSET_IMPORT >> 3 || tag == GRAPH || tag == OPSET_IMPORT;
}

/* Under its name the start is enough. Any other file must be such fields to its very end. */
static int probe_fields(struct tfs_source *file, bool named, struct tfs_ctx *ctx)
{
	struct tfs_input input = {.source = file};
	struct tfs_span rest = whole_file;
	bool sound = true, has_graph = false;
	int rc = 0;

	for (size_t i = 0; !rc && sound && !(named && has_graph) && rest.at < file->size; i++) {
		struct tfs_field field;

		rc = tfs_protobuf_field(&input, &rest, &field, ctx);
		sound = rc ? named && rc == -TFS_ETRUNCATED
			   : i < MAX_PROBED_FIELDS && has_right_wire_type(field.tag);
		has_graph |= field.tag == GRAPH;
	}
	tfs_input_free(&input);
	if (rc && !tfs_is_damage(rc))
		return rc;
	return sound && (named || (has_graph && rest.at == file->size)) ? TFS_BID_LIKELY
									: TFS_BID_NONE;
}

static int probe_onnx(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	bool named = tfs_has_extension(probe->name, ".onnx");
	struct tfs_buf bytes = {0};
	struct tfs_source *head;
	int bid;

	if (probe->head_len < 2 || probe->head[0] != IR_VERSION || !probe->head[1] ||
	    probe->head[1] > MAX_IR_VERSION)
		return TFS_BID_NONE;
	if (!named)
		return probe->source ? probe_fields(probe->source, false, ctx) : TFS_BID_NONE;
	tfs_buf_add(&bytes, probe->head, probe->head_len);
	head = tfs_memory_new(&bytes);
	bid = head ? probe_fields(head, true, ctx) : tfs_no_memory(ctx);
	tfs_source_put(head);
	return bid;
}

/* The value is that of the field, which is a number or a string. */
static int add_metadata(struct tfs_onnx_reader *reader, struct tfs_text key, struct tfs_field field,
			struct tfs_ctx *ctx)
{
	struct tfs_buf json = {0};
	struct tfs_json_writer out = {.out = &json, .compact = true};
	int rc = tfs_onnx_string(reader, field.bytes, &reader->text, ctx);

	if (field.tag == IR_VERSION || field.tag == MODEL_VERSION)
		tfs_json_put_i64(&out, (int64_t)field.number);
	else
		tfs_json_put_text(&out, tfs_text_in(&reader->text));
	if (!rc)
		rc = tfs_buf_check(&json, ctx);
	if (!rc)
		rc = tfs_model_add_metadata(reader->model, key, tfs_json_in(&json), ctx);
	tfs_buf_free(&json);
	return rc;
}

static int add_property(struct tfs_onnx_reader *reader, struct tfs_span pair, struct tfs_ctx *ctx)
{
	struct tfs_field value = {0};
	struct tfs_span key;
	int rc = tfs_onnx_split_pair(reader, pair, &key, &value.bytes, ctx);

	if (!rc)
		rc = tfs_onnx_string(reader, key, &reader->name, ctx);
	return rc ? rc : add_metadata(reader, tfs_text_in(&reader->name), value, ctx);
}

static int add_opset(struct tfs_onnx_reader *reader, struct tfs_span opset, struct tfs_buf *list,
		     struct tfs_ctx *ctx)
{
	struct tfs_json_writer out = {.out = list, .compact = true};
	struct tfs_span domain = {0};
	struct tfs_field field;
	uint64_t version = 0;
	int rc = 0;

	while (!rc && opset.at < opset.end) {
		rc = tfs_protobuf_field(&reader->input, &opset, &field, ctx);
		if (field.tag == OPSET_DOMAIN)
			domain = field.bytes;
		else if (field.tag == OPSET_VERSION)
			version = field.number;
	}
	if (!rc)
		rc = tfs_onnx_string(reader, domain, &reader->text, ctx);
	if (rc)
		return rc;
	if (list->len > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "its opsets are over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	tfs_buf_putc(list, list->len ? ',' : '[');
	tfs_json_begin_object(&out);
	tfs_json_put_text(tfs_json_key(&out, "domain"), tfs_text_in(&reader->text));
	tfs_json_put_i64(tfs_json_key(&out, "version"), (int64_t)version);
	tfs_json_end_object(&out);
	return 0;
}

/* Goes over the top level alone, and so learns where the file should end. */
static int read_outline(struct tfs_onnx_reader *reader, struct outline *outline,
			struct tfs_ctx *ctx)
{
	struct tfs_span rest = whole_file;
	struct tfs_field field;
	int rc = 0;

	while (!rc && rest.at < reader->size) {
		rc = tfs_protobuf_field(&reader->input, &rest, &field, ctx);
		outline->has_graph |= field.tag == GRAPH;
		if (rc || rest.at > reader->size)
			break;
		if (field.tag == OPSET_IMPORT)
			rc = add_opset(reader, field.bytes, &outline->opsets, ctx);
		for (size_t i = 0; i < TFS_COUNT(plain_fields); i++)
			if (field.tag == plain_fields[i].tag)
				outline->plain[i] = field;
	}
	if (!rc && rest.at > reader->size)
		return tfs_fail_truncated(ctx, rest.at - reader->size);
	return rc || outline->has_graph ? rc : tfs_fail_ends_after(ctx, reader->size);
}

static int add_outline(struct tfs_onnx_reader *reader, struct outline *outline, struct tfs_ctx *ctx)
{
	struct tfs_model *model = reader->model;
	int rc = 0;

	for (size_t i = 0; !rc && i < TFS_COUNT(plain_fields); i++)
		if (outline->plain[i].tag)
			rc = add_metadata(reader, tfs_text_of(plain_fields[i].name),
					  outline->plain[i], ctx);
	if (!rc)
		rc = tfs_buf_check(&outline->opsets, ctx);
	if (!rc && outline->opsets.len) {
		tfs_buf_putc(&outline->opsets, ']');
		rc = tfs_buf_check(&outline->opsets, ctx);
		return rc ? rc
			  : tfs_model_add_metadata(model, tfs_text_of("opset_import"),
						   tfs_json_in(&outline->opsets), ctx);
	}
	if (rc || model->fault_count || outline->plain[0].number < FIRST_IR_WITH_OPSETS)
		return rc;
	return tfs_model_warn(
		model, ctx,
		"%s: it has no opset_import, so it may be cut off right after its graph",
		model->files.items[0].name);
}

static int read_contents(struct tfs_onnx_reader *reader, struct tfs_ctx *ctx)
{
	struct tfs_span rest = whole_file;
	struct tfs_field field;
	int rc = 0;

	while (!rc && rest.at < reader->size) {
		rc = tfs_protobuf_field(&reader->input, &rest, &field, ctx);
		if (field.tag == GRAPH)
			rc = tfs_onnx_read_graph(reader, field.bytes, 0, ctx);
		else if (field.tag == METADATA_PROPS)
			rc = add_property(reader, field.bytes, ctx);
	}
	return rc;
}

/* However many reads meet the cut, the first gives its only line in errors.txt. */
static int absorb(struct tfs_onnx_reader *reader, int rc, struct tfs_ctx *ctx)
{
	if (rc == -TFS_ETRUNCATED && reader->cut_reported)
		return 0;
	if (rc == -TFS_ETRUNCATED) {
		reader->cut = ctx->error;
		reader->cut_reported = true;
	}
	return tfs_model_absorb(reader->model, rc, ctx);
}

static int read_onnx(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct tfs_onnx_reader reader = {.model = model, .input = {.source = file}};
	struct outline outline = {0};
	struct tfs_ctx past_end = {0};
	int rc = tfs_source_size(file, &reader.size, ctx);

	tfs_fail_ends_after(&past_end, reader.size);
	reader.cut = past_end.error;
	if (!rc || rc == -TFS_ETRUNCATED)
		rc = absorb(&reader, rc, ctx);
	if (!rc)
		rc = absorb(&reader, read_outline(&reader, &outline, ctx), ctx);
	if (!rc)
		rc = absorb(&reader, add_outline(&reader, &outline, ctx), ctx);
	if (!rc)
		rc = absorb(&reader, read_contents(&reader, ctx), ctx);
	if (!rc && reader.locations.count && (rc = tfs_source_confirm(file, ctx)))
		tfs_model_clear_tensors(model);
	for (size_t i = 0; i < reader.locations.count; i++)
		tfs_source_put(reader.locations.items[i].failure);
	free(reader.locations.items);
	free(reader.repeats.items);
	tfs_hash_free(&reader.location_names);
	tfs_buf_free(&reader.name);
	tfs_buf_free(&reader.text);
	tfs_buf_free(&outline.opsets);
	tfs_input_free(&reader.input);
	return rc;
}

const struct tfs_format tfs_onnx = {
	.name = "onnx",
	.probe = probe_onnx,
	.read = read_onnx,
	.shown_beside = true,
};
