/* Finds a frame's pieces without decoding them. */
#ifndef TFS_STREAM_ZSTD_SKIM_H
#define TFS_STREAM_ZSTD_SKIM_H

#include "stream/zstd/span.h"

/* The caller sets `in` to the frame's input, and `size` as in struct tfs_frame. */
struct tfs_zstd_skimmer {
	struct tfs_input *in;
	uint64_t size;
	struct tfs_zstd_header header;
	struct tfs_zstd_scanner scanner;
	uint64_t position;	    /* of the next piece */
	struct tfs_zstd_span piece; /* as much of it as has been seen */
	bool has_last_block;
};

/* Starts at the frame's first piece, or else at a `piece` that an earlier skim had at `position`.
 */
int tfs_zstd_skim_start(struct tfs_zstd_skimmer *skimmer, const struct tfs_zstd_span *piece,
			uint64_t position, struct tfs_ctx *ctx);

/*
 * Gives the next piece, cut just as the libzstd decoder cuts it. Unless that `goes_on`, the frame
 * has ended at its stated size, and `in` stands at its checksum.
 */
int tfs_zstd_skim(struct tfs_zstd_skimmer *skimmer, struct tfs_zstd_span *piece,
		  struct tfs_ctx *ctx);

#endif
