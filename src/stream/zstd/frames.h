/* The outside of zstd data: where frames and blocks start and end. */
#ifndef TFS_STREAM_ZSTD_FRAMES_H
#define TFS_STREAM_ZSTD_FRAMES_H

#include "stream/compression.h"
#include "stream/decoder.h"

#define TFS_ZSTD_BLOCK_LOG 17
#define TFS_ZSTD_BLOCK_BYTES (1U << TFS_ZSTD_BLOCK_LOG) /* the most, compressed or decoded */
#define TFS_ZSTD_BLOCK_HEADER_BYTES 3
#define TFS_ZSTD_MAX_WINDOW_LOG 31

/* A frame's `detail` is 0, or this bit and the checksum that a seek table has for it. */
#define TFS_ZSTD_LISTED_CHECKSUM (UINT64_C(1) << 32)

struct tfs_zstd_header {
	size_t len;
	size_t checksum_len;
	uint64_t window_bytes;
	uint64_t content_bytes; /* or TFS_UNKNOWN */
};

enum tfs_zstd_block_type {
	TFS_ZSTD_RAW,
	TFS_ZSTD_RLE,
	TFS_ZSTD_COMPRESSED,
};

struct tfs_zstd_block {
	enum tfs_zstd_block_type type;
	bool last;
	size_t size;	 /* as stated: the decoded size, unless the block is compressed */
	size_t body_len; /* in the input, after the header */
};

bool tfs_zstd_is_skippable(uint32_t magic);

/* False if the header is not valid. */
bool tfs_zstd_parse_block(uint64_t header, struct tfs_zstd_block *block);

/* These two leave the header in the input. */
int tfs_zstd_peek_header(struct tfs_input *in, struct tfs_zstd_header *header, struct tfs_ctx *ctx);
int tfs_zstd_peek_block(struct tfs_input *in, struct tfs_zstd_block *block, struct tfs_ctx *ctx);

/* See struct tfs_compression. */
bool tfs_zstd_recognise(const uint8_t *head, size_t len);
int tfs_zstd_list_frames(struct tfs_source *input, tfs_frame_fn *add, void *arg,
			 struct tfs_ctx *ctx);
int tfs_zstd_next_frame(struct tfs_source *input, const struct tfs_frame *previous,
			struct tfs_frame *next, struct tfs_ctx *ctx);
int tfs_zstd_find_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			   enum tfs_checksum *checksum, struct tfs_ctx *ctx);
int tfs_zstd_bound(struct tfs_source *input, uint64_t in_len, uint64_t *bytes, struct tfs_ctx *ctx);

#endif
