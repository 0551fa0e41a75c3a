/*
 * A protobuf message is a run of fields. Each starts with a varint tag, its number times 8 plus its
 * wire type. A varint has 7 bits in each byte, the lowest first, and the top bit says that more
 * follow.
 */
#ifndef TFS_FORMAT_ONNX_PROTOBUF_H
#define TFS_FORMAT_ONNX_PROTOBUF_H

#include "source/input.h"

enum tfs_wire_type {
	TFS_WIRE_VARINT = 0,
	TFS_WIRE_FIXED64 = 1,
	TFS_WIRE_BYTES = 2, /* a length, and then a string, a message or packed numbers */
	TFS_WIRE_FIXED32 = 5,
};

#define TFS_TAG(number, wire_type) ((number) << 3 | TFS_WIRE_##wire_type)

/* A range of the file. For a message that is being read, what is left of it. */
struct tfs_span {
	uint64_t at, end;
};

struct tfs_field {
	uint32_t tag;
	uint64_t number; /* the value, for all wire types but bytes */
	struct tfs_span
		bytes; /* for that one; these are skipped, and may lie past the end of the file */
};

/* Takes the next field from the message, which is not empty. */
int tfs_protobuf_field(struct tfs_input *input, struct tfs_span *message, struct tfs_field *field,
		       struct tfs_ctx *ctx);

/* Replaces the content of `out`. */
int tfs_protobuf_string(struct tfs_input *input, struct tfs_span bytes, struct tfs_buf *out,
			struct tfs_ctx *ctx);

/*
 * A place among the values of a repeated field, which may be packed, unpacked or both by turns.
 * Start one as `{.tag = the tag of one unpacked value, .message = message}`.
 */
struct tfs_repeated {
	uint32_t tag;
	struct tfs_span message, packed;
};

/* Returns 1 with the next value, or 0 after the last. */
int tfs_protobuf_next(struct tfs_input *input, struct tfs_repeated *repeated, uint64_t *value,
		      struct tfs_ctx *ctx);

#endif
