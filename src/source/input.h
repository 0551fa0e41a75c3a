/*
 * Reads a source forward through a buffer, for parsers and decoders. Start one as
 * `{.source = source, .offset = offset}`. Moving `offset` skips or seeks.
 */
#ifndef TFS_SOURCE_INPUT_H
#define TFS_SOURCE_INPUT_H

#include "source/source.h"

struct tfs_input {
	struct tfs_source *source; /* borrowed */
	uint64_t offset;	   /* of the next byte */
	uint64_t end;		   /* if not 0, nothing is read from here on */
	const char *format;	   /* of compressed data, for messages */
	/* The rest is private. */
	struct tfs_buf buffer;
	uint64_t buffer_offset;
	uint64_t taken;
	size_t batch_bytes;  /* the least that a read takes, once storage has proved slow */
	uint64_t prefetched; /* up to here */
};

/* How many bytes are in the buffer from `offset` on, and where. */
static inline size_t tfs_input_left(const struct tfs_input *input)
{
	uint64_t used = input->offset - input->buffer_offset;

	return used < input->buffer.len ? input->buffer.len - used : 0;
}

static inline const uint8_t *tfs_input_at(const struct tfs_input *input)
{
	return (const uint8_t *)tfs_buf_text(&input->buffer) +
	       (input->buffer.len - tfs_input_left(input));
}

/* Has at least `len` bytes in the buffer, or else all that there are. Reads little more. */
int tfs_input_want(struct tfs_input *input, size_t len, struct tfs_ctx *ctx);

/* For tfs_input_take(). */
int tfs_input_refill(struct tfs_input *input, uint64_t len, struct tfs_ctx *ctx);

/* The next `len` bytes, valid until the next call. At most TFS_MAX_HEADER_BYTES at a time. */
static inline int tfs_input_take(struct tfs_input *input, uint64_t len, const uint8_t **bytes,
				 struct tfs_ctx *ctx)
{
	int rc = len > tfs_input_left(input) ? tfs_input_refill(input, len, ctx) : 0;

	if (rc)
		return rc;
	*bytes = tfs_input_at(input);
	input->offset += len;
	input->taken += len;
	return 0;
}

static inline void tfs_input_free(struct tfs_input *input)
{
	tfs_buf_free(&input->buffer);
}

#endif
