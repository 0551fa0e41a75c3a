/* Decoders of whole buffers. Thread-safe. They verify any checksum that the codec has. */
#ifndef TFS_CODEC_CODEC_H
#define TFS_CODEC_CODEC_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum tfs_codec {
	TFS_CODEC_NONE,
	TFS_CODEC_ZSTD,	   /* one or more frames */
	TFS_CODEC_DEFLATE, /* raw */
	TFS_CODEC_ZLIB,
	TFS_CODEC_GZIP,
	TFS_CODEC_XZ,	 /* an .xz or .lzma container */
	TFS_CODEC_LZMA2, /* raw */
	TFS_CODEC_LZ4,	 /* a little-endian u32 size, then one block */
	TFS_CODEC_BZIP2,
	TFS_CODEC_BLOSC,
};

struct tfs_bytes {
	uint8_t *data; /* from malloc */
	size_t len;
};

/*
 * Decodes all of the input into a new buffer. More than `limit` bytes of output is corruption.
 * Memory is touched only as the output grows. On failure there is nothing to free.
 */
int tfs_codec_decode(enum tfs_codec codec, const void *input, size_t input_len, size_t limit,
		     struct tfs_bytes *out, struct tfs_ctx *ctx);

/*
 * Sizes that a stream states, for those who would rather not decode it. They are only claims.
 * TFS_CODEC_HEAD_BYTES of input are enough for either function.
 */
#define TFS_CODEC_HEAD_BYTES 18

/* The decoded size of the frame that starts here, or TFS_UNKNOWN. */
uint64_t tfs_zstd_stated_size(const void *head, size_t len);

/*
 * Adds the decoded size of the LZMA2 packet that starts here to *total, and returns the packet's
 * own length. Returns 0 at the end marker, or if no packet starts here.
 */
size_t tfs_lzma2_packet(const void *head, size_t len, uint64_t *total);

#endif
