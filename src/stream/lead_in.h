/* What enter.c and lead_in.c share. */
#ifndef TFS_STREAM_LEAD_IN_H
#define TFS_STREAM_LEAD_IN_H

#include "stream/internal.h"

/* Finished pieces are kept for their successors within the window, but only so far back. */
#define TFS_MOST_KEPT_BYTES (16 * TFS_MIB)

/* One piece that is being made. The stream's lock guards `link` and `successor`. */
struct tfs_piece_job {
	struct tfs_list link;
	struct tfs_piece_job *successor; /* for the next piece; this job's thread finishes both */
	struct tfs_stream *stream;
	struct tfs_frame_ref ref;
	uint64_t frame_start;
	size_t piece;
	struct tfs_piece known; /* as it was at the start */
	bool listing;
	struct tfs_restart entry;
	struct tfs_draft draft;
	struct tfs_buf room; /* for a chunk that is in the spill */
	uint64_t lead_in_bytes;
	uint64_t step_bytes; /* what following the matches has cost, as bytes decoded */
};

static inline int tfs_fail_declined(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, TFS_ELIMIT, "a piece is left to a decoder");
}

static inline struct tfs_chunk_key tfs_job_key(const struct tfs_piece_job *job, uint64_t start,
					       bool draft)
{
	return (struct tfs_chunk_key){&job->stream->chunks,
				      (job->frame_start + start) | (draft ? TFS_DRAFT_KEY_BIT : 0),
				      job->ref.generation};
}

/* Marks the piece busy, releases the lock, and drafts it. The caller frees `entry` and `draft`. */
int tfs_job_start_piece(struct tfs_piece_job *job, struct tfs_map_frame *frame, size_t piece,
			struct tfs_restart *entry, struct tfs_draft *draft, struct tfs_ctx *ctx);

/* Takes the lock again, and marks the piece idle. NULL if the map has been thrown away. */
struct tfs_map_frame *tfs_job_end_piece(const struct tfs_piece_job *job, size_t piece);

/* Called without the lock. */
int tfs_job_finish_draft(struct tfs_piece_job *job, struct tfs_ctx *ctx);

#endif
