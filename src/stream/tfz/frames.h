#ifndef TFS_STREAM_TFZ_FRAMES_H
#define TFS_STREAM_TFZ_FRAMES_H

#include "base/bytes.h"
#include "base/error.h"

/* Decodes zstd frames that must fill `out` exactly. */
int tfs_tfz_decode_frames(struct tfs_cursor frames, uint8_t *out, size_t len, struct tfs_ctx *ctx);

#endif
