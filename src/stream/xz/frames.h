/* Finds the blocks of an xz file. A frame's `detail` is the kind of check that its stream uses. */
#ifndef TFS_STREAM_XZ_FRAMES_H
#define TFS_STREAM_XZ_FRAMES_H

#include <lzma.h>

#include "stream/compression.h"
#include "stream/decoder.h"

struct tfs_xz_header {
	lzma_block block;
	lzma_filter filters[LZMA_FILTERS_MAX + 1];
};

/* Takes a block's header from the input. `header` starts zeroed, and is freed even on failure. */
int tfs_xz_header_read(struct tfs_input *in, uint64_t check, struct tfs_xz_header *header,
		       struct tfs_ctx *ctx);
void tfs_xz_header_free(struct tfs_xz_header *header);

/* Turns liblzma's verdict on a part of the file, such as "a block", into ours. */
int tfs_xz_result(const struct tfs_input *in, lzma_ret status, const char *part,
		  struct tfs_ctx *ctx);

/* See struct tfs_compression. */
bool tfs_xz_recognise(const uint8_t *head, size_t len);
int tfs_xz_list_frames(struct tfs_source *input, tfs_frame_fn *add, void *arg, struct tfs_ctx *ctx);
int tfs_xz_next_frame(struct tfs_source *input, const struct tfs_frame *previous,
		      struct tfs_frame *next, struct tfs_ctx *ctx);
int tfs_xz_bound(struct tfs_source *input, uint64_t in_len, uint64_t *bytes, struct tfs_ctx *ctx);

#endif
