#include "config.h"

#include "format/onnx/protobuf.h"

#include "base/bytes.h"

#define WIRE_TYPE_MASK 7U
#define MAX_VARINT_BITS 70

static int damaged(struct tfs_ctx *ctx, const char *how)
{
	return tfs_corrupt(ctx, "the protobuf is damaged: %s", how);
}

static inline int take(struct tfs_input *input, struct tfs_span *span, size_t len,
		       const uint8_t **bytes, struct tfs_ctx *ctx)
{
	if (len > span->end - span->at)
		return damaged(ctx, "a number goes past the end of its message");
	input->offset = span->at;
	span->at += len;
	return tfs_input_take(input, len, bytes, ctx);
}

static int take_varint(struct tfs_input *input, struct tfs_span *span, uint64_t *value,
		       struct tfs_ctx *ctx)
{
	*value = 0;
	for (unsigned shift = 0; shift < MAX_VARINT_BITS; shift += 7) {
		const uint8_t *byte;
		int rc = take(input, span, 1, &byte, ctx);

		if (rc)
			return rc;
		*value |= (uint64_t)(*byte & 0x7f) << shift;
		if (*byte < 0x80)
			return 0;
	}
	return damaged(ctx, "a number has no end");
}

/* For bytes, the number is their length. */
static int take_number(struct tfs_input *input, struct tfs_span *span, uint32_t tag,
		       uint64_t *value, struct tfs_ctx *ctx)
{
	enum tfs_wire_type type = tag & WIRE_TYPE_MASK;
	size_t width = type == TFS_WIRE_FIXED64 ? 8 : 4;
	const uint8_t *bytes;
	int rc;

	if (type == TFS_WIRE_VARINT || type == TFS_WIRE_BYTES)
		return take_varint(input, span, value, ctx);
	if (type != TFS_WIRE_FIXED32 && type != TFS_WIRE_FIXED64)
		return damaged(ctx, "a field has an unknown wire type");
	rc = take(input, span, width, &bytes, ctx);
	if (!rc)
		*value = tfs_load_uint(bytes, width, false);
	return rc;
}

int tfs_protobuf_field(struct tfs_input *input, struct tfs_span *message, struct tfs_field *field,
		       struct tfs_ctx *ctx)
{
	uint64_t tag;
	int rc = take_varint(input, message, &tag, ctx);

	*field = (struct tfs_field){0};
	if (rc)
		return rc;
	if (tag <= WIRE_TYPE_MASK || tag > UINT32_MAX)
		return damaged(ctx, "a field has no valid number");
	rc = take_number(input, message, (uint32_t)tag, &field->number, ctx);
	if (rc)
		return rc;
	if ((tag & WIRE_TYPE_MASK) == TFS_WIRE_BYTES) {
		if (field->number > message->end - message->at)
			return damaged(ctx, "a field goes past the end of its message");
		field->bytes = (struct tfs_span){message->at, message->at + field->number};
		message->at = field->bytes.end;
	}
	field->tag = (uint32_t)tag;
	return 0;
}

int tfs_protobuf_string(struct tfs_input *input, struct tfs_span bytes, struct tfs_buf *out,
			struct tfs_ctx *ctx)
{
	const uint8_t *text;
	int rc;

	tfs_buf_truncate(out, 0);
	input->offset = bytes.at;
	rc = tfs_input_take(input, bytes.end - bytes.at, &text, ctx);
	if (rc)
		return rc;
	tfs_buf_add(out, text, bytes.end - bytes.at);
	return tfs_buf_check(out, ctx);
}

int tfs_protobuf_next(struct tfs_input *input, struct tfs_repeated *repeated, uint64_t *value,
		      struct tfs_ctx *ctx)
{
	struct tfs_field field;
	int rc;

	while (repeated->packed.at == repeated->packed.end) {
		if (repeated->message.at == repeated->message.end)
			return 0;
		rc = tfs_protobuf_field(input, &repeated->message, &field, ctx);
		if (rc)
			return rc;
		*value = field.number;
		if (field.tag == repeated->tag)
			return 1;
		if (field.tag == ((repeated->tag & ~WIRE_TYPE_MASK) | TFS_WIRE_BYTES))
			repeated->packed = field.bytes;
	}
	rc = take_number(input, &repeated->packed, repeated->tag, value, ctx);
	return rc ? rc : 1;
}
