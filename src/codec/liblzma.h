/* What the decoders that use liblzma share. */
#ifndef TFS_CODEC_LIBLZMA_H
#define TFS_CODEC_LIBLZMA_H

#include <lzma.h>

#include "codec/decoding.h"

/* 0, or the error that a result of liblzma stands for. */
int tfs_lzma_explain(lzma_ret result, struct tfs_decoding *job);

/* Runs a decoder to its end, if `started` says that it was set up. */
int tfs_lzma_run(struct tfs_decoding *job, lzma_stream *stream, lzma_ret started);

/* No match reaches back past the start, so no dictionary need be larger than the output can be. */
uint32_t tfs_lzma_dictionary(const struct tfs_decoding *job, uint64_t declared);

#endif
