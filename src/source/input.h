/*
 * Reads a source forward in small takes, for parsers of headers with no stated length. Start one
 * as `{.source = source, .offset = offset}`. Moving `offset` skips or seeks.
 */
#ifndef TFS_SOURCE_INPUT_H
#define TFS_SOURCE_INPUT_H

#include "source/source.h"

struct tfs_input {
	struct tfs_source *source; /* borrowed */
	uint64_t offset;	   /* of the next take */
	/* The rest is private. */
	struct tfs_buf window;
	uint64_t window_offset;
};

/* For tfs_input_take(). */
int tfs_input_refill(struct tfs_input *input, uint64_t len, struct tfs_ctx *ctx);

/* The next `len` bytes, valid until the next take. At most TFS_MAX_HEADER_BYTES at a time. */
static inline int tfs_input_take(struct tfs_input *input, uint64_t len, const uint8_t **bytes,
				 struct tfs_ctx *ctx)
{
	if (!input->window.data || input->offset < input->window_offset ||
	    !tfs_fits(input->offset - input->window_offset, len, input->window.len)) {
		int rc = tfs_input_refill(input, len, ctx);

		if (rc)
			return rc;
	}
	*bytes = (const uint8_t *)input->window.data + (input->offset - input->window_offset);
	input->offset += len;
	return 0;
}

void tfs_input_free(struct tfs_input *input);

#endif
