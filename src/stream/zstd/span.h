/* A span is the blocks from one restart point to the next. Its state makes it decodable alone. */
#ifndef TFS_STREAM_ZSTD_SPAN_H
#define TFS_STREAM_ZSTD_SPAN_H

#include "stream/point.h"
#include "stream/zstd/draft.h"
#include "stream/zstd/frames.h"
#include "stream/zstd/scan.h"

/* A span whose excerpts take more memory than this gets no point. */
#define TFS_ZSTD_MAX_EXCERPT_BYTES (32 * TFS_MIB)

/* Only a heap of empty blocks makes a piece's input longer. */
#define TFS_ZSTD_MAX_PIECE_INPUT_BYTES (2 * TFS_PIECE_BYTES)

struct tfs_zstd_span {
	uint64_t in_start; /* the header of its first block */
	uint64_t in_end;
	uint64_t size; /* decoded */
	unsigned window_log;
	struct tfs_zstd_entropy entropy; /* at its start */
	bool goes_on; /* its frame is known to, so no block of it may say that it is the last; not
			 saved */
	unsigned inherited; /* the tables of `entropy` that it uses */
};

/* Bytes of the window that a span copies. They start `distance` bytes before the span. */
struct tfs_zstd_excerpt {
	uint32_t distance;
	uint32_t len;
	uint32_t at; /* in `bytes` */
};

/* Excerpts may overlap. All zeros is none. */
struct tfs_zstd_excerpts {
	struct tfs_buf list; /* of struct tfs_zstd_excerpt */
	struct tfs_buf bytes;
};

void tfs_zstd_add_excerpt(struct tfs_zstd_excerpts *excerpts, uint64_t distance,
			  const uint8_t *bytes, size_t len);

/* `window_bytes` as a span's `window_log`. */
static inline unsigned tfs_zstd_window_log(uint64_t window_bytes)
{
	unsigned log = TFS_ZSTD_BLOCK_LOG;

	while (UINT64_C(1) << log < window_bytes)
		log++;
	return log;
}

/* Appends the state of a restart point. May reorder the excerpts. */
int tfs_zstd_span_save(const struct tfs_zstd_span *span, struct tfs_zstd_excerpts *excerpts,
		       struct tfs_buf *state, struct tfs_ctx *ctx);

/* Of its content only the span's excerpts are set. */
struct tfs_zstd_dictionary {
	uint8_t *bytes;
	size_t len;
	size_t content_len; /* it ends the dictionary */
};

/* Turns a point into its span and, unless that is NULL, a dictionary, whose bytes the caller frees
 * even on failure. */
int tfs_zstd_span_load(const struct tfs_restart *point, struct tfs_zstd_span *span,
		       struct tfs_zstd_dictionary *dictionary, struct tfs_ctx *ctx);

#endif
