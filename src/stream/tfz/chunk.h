/* One chunk, from the original's bytes to its header and body, and back. */
#ifndef TFS_STREAM_TFZ_CHUNK_H
#define TFS_STREAM_TFZ_CHUNK_H

#include <zstd.h>

#include "stream/tfz/layout.h"
#include "stream/tfz/tfz.h"

/* All zeros is ready. One thread uses it at a time, for one chunk after another of one file. */
struct tfs_tfz_encoder {
	uint8_t *stored; /* the last chunk, with its header */
	size_t stored_len;
	uint64_t content_checksum;
	/* The rest is private. */
	ZSTD_CCtx *zstd;
	uint8_t *original, *planes;
};

/* Reads a chunk of the plan's original, and encodes it. */
int tfs_tfz_encode(struct tfs_tfz_encoder *encoder, const struct tfs_tfz_plan *plan,
		   const struct tfs_tfz_file *file, uint32_t index, struct tfs_ctx *ctx);
void tfs_tfz_encoder_free(struct tfs_tfz_encoder *encoder);

/*
 * Fills `out` with this chunk of this file, or fails. `stored` is what lies at the chunk's place,
 * and is longer than a header.
 */
int tfs_tfz_decode(const uint8_t *stored, size_t stored_len, const struct tfs_tfz_file *file,
		   uint64_t index, uint8_t *out, struct tfs_ctx *ctx);

#endif
