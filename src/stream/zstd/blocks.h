/* Our own decoder of zstd blocks. It is quick where they are nearly all literals, as in weights. */
#ifndef TFS_STREAM_ZSTD_BLOCKS_H
#define TFS_STREAM_ZSTD_BLOCKS_H

#include "stream/zstd/span.h"

/* Reads a piece that a skim has found, into a draft whose `bytes` are set. */
int tfs_zstd_draft_piece(struct tfs_source *input, const struct tfs_zstd_span *piece,
			 struct tfs_draft *draft, struct tfs_ctx *ctx);

/* Drafts a span, and finishes it from the dictionary. False leaves it to libzstd. */
bool tfs_zstd_decode_blocks(const struct tfs_zstd_span *span,
			    const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			    uint8_t *out);

#endif
