/* A shortcut past libzstd for spans like those of weights, which are nearly all literals. */
#ifndef TFS_STREAM_ZSTD_BLOCKS_H
#define TFS_STREAM_ZSTD_BLOCKS_H

#include "stream/zstd/span.h"

/*
 * Fills `out` with the span's `size` bytes. False leaves the span to libzstd: it is damaged, has a
 * rare kind of literals, or there is no memory.
 */
bool tfs_zstd_decode_blocks(const struct tfs_zstd_span *span,
			    const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			    uint8_t *out);

#endif
