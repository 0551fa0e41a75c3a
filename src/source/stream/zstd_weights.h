/* A shortcut past libzstd for spans like those of weights, which are nearly all literals. */
#ifndef TFS_SOURCE_STREAM_ZSTD_WEIGHTS_H
#define TFS_SOURCE_STREAM_ZSTD_WEIGHTS_H

#include "source/stream/zstd_span.h"

/*
 * Fills `out` with the span's `size` bytes. False leaves the span to libzstd: it is damaged, has a
 * rare kind of literals, or there is no memory.
 */
bool tfs_zstd_decode_weights(const struct tfs_zstd_span *span,
			     const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			     uint8_t *out);

#endif
