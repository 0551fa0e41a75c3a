/*
 * Deflate data is a row of blocks that start at any bit and reach back at most 32 KiB. So the state
 * of a restart point is the block's offset in the input (8 bytes), how many bits of the byte before
 * that belong to the block (1 byte), and the window; all packed. A resumable point goes on with the
 * CRC-32 so far (4 bytes) and what the index has spent on the frame (8 bytes).
 */
#ifndef TFS_STREAM_GZIP_RESTART_H
#define TFS_STREAM_GZIP_RESTART_H

#include "stream/decoder.h"

#define TFS_DEFLATE_WINDOW_BYTES (32 * TFS_KIB)

struct tfs_deflate_state {
	uint64_t offset;
	unsigned bits;
	uint8_t first_bits; /* their value; only loaded */
	const uint8_t *window;
	size_t window_len;
	uint32_t crc;
	uint64_t index_bytes;
};

int tfs_deflate_state_save(const struct tfs_deflate_state *state, struct tfs_buf *saved,
			   struct tfs_ctx *ctx);

/* Moves `in` to the point. The window lies in it, or in `storage`, which the caller frees. */
int tfs_deflate_state_load(const struct tfs_restart *point, struct tfs_input *in,
			   struct tfs_buf *storage, struct tfs_deflate_state *state,
			   struct tfs_ctx *ctx);

/* What a resumable point counts for in the index's allowance. */
uint64_t tfs_deflate_point_cost(const struct tfs_restart *point);

/* Starts a decoder that does not record. It is ISA-L's, which is twice as quick as zlib. */
int tfs_deflate_restart(const char *format, const struct tfs_decoder_start *start,
			struct tfs_decoder **decoder, struct tfs_ctx *ctx);

#endif
