/* Finds a frame's pieces without decoding them. */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "stream/internal.h"
#include "stream/point.h"

#define LEAST_BATCH_BYTES TFS_PIECE_BYTES
#define PIECE_COST_BYTES (4 * TFS_KIB) /* skimming a piece is like decoding this much */
#define MOST_BATCH_BYTES (16 * TFS_MIB)

static int fail_differs(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "a skim differs from the map");
}

/* A decoder may have got to the piece first. */
static int add_piece(struct tfs_stream *stream, struct tfs_map_frame *frame,
		     struct tfs_restart *entry, struct tfs_ctx *ctx)
{
	size_t piece = tfs_map_piece_at(frame, entry->start);
	int rc = piece == frame->pieces.count
			 ? tfs_map_add_piece(&stream->map, frame, entry->end - entry->start, ctx)
			 : 0;
	struct tfs_point point;

	if (!rc && frame->pieces.items[piece].end != entry->end)
		rc = fail_differs(ctx);
	if (!rc && entry->start && tfs_point_make(stream->runtime, entry, false, &point)) {
		tfs_map_add_point(frame, &point);
		tfs_source_put(point.holder);
	}
	return rc;
}

/* `rc` is the skim's. Only a decoder's failure counts as damage, so here it just ends the skim. */
static int merge(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_skim *skim,
		 int rc, struct tfs_ctx *ctx)
{
	struct tfs_entering *entering = frame->entering;
	int added = 0;
	bool ended = !rc && skim->in_end &&
		     (frame->frame.in_end == TFS_UNKNOWN || frame->frame.in_end == skim->in_end);

	/* The last byte must not be served from a frame that is not known to end there. */
	for (size_t i = 0; !added && i < skim->pieces.count; i++)
		added = skim->pieces.items[i].end < frame->frame.size ||
					(ended && i + 1 == skim->pieces.count)
				? add_piece(stream, frame, &skim->pieces.items[i], ctx)
				: fail_differs(ctx);
	if (!rc && !added && skim->in_end && !ended)
		added = fail_differs(ctx);
	if (!rc && !added && skim->in_end)
		added = tfs_map_end_frame(&stream->map, frame, skim->in_end, TFS_FRAME_SKIMMED,
					  ctx);
	if (!added && !skim->in_end && !skim->resume.failed && rc != -ENOMEM) {
		tfs_buf_free(&entering->resume);
		entering->resume = skim->resume;
		entering->skimmed = skim->position;
		skim->resume = (struct tfs_buf){0};
	}
	rc = added ? added : rc;
	entering->skimming = false;
	entering->sequences += skim->sequences;
	entering->skim_ended |= tfs_is_damage(rc) || tfs_stream_is_skim_too_slow(stream, frame);
	tfs_stream_map_changed(stream);
	return tfs_is_damage(rc) ? 0 : rc;
}

int tfs_stream_skim(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t offset,
		    struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_entering *entering = tfs_map_entering(frame);
	struct tfs_frame extent = frame->frame;
	struct tfs_ctx own = tfs_ctx_fork(ctx);
	struct tfs_skim skim = {.pool = stream->runtime->pool};
	uint64_t until;
	int rc;

	if (!entering)
		return tfs_no_memory(ctx);
	if (entering->skimming)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	entering->skimming = true;
	skim.position = entering->skimmed;
	tfs_buf_add(&skim.resume, entering->resume.data, entering->resume.len);
	/* Batches start small, so that slow storage and dense data show early. */
	until = skim.position +
		tfs_min(tfs_max(skim.position / 2, LEAST_BATCH_BYTES), MOST_BATCH_BYTES) - 1;
	until = tfs_min(until, tfs_max(offset, skim.position + (until - skim.position) / 4));
	pthread_mutex_unlock(&stream->lock);
	own.listing = own.sequential = false;
	rc = tfs_buf_check(&skim.resume, &own);
	if (!rc)
		rc = stream->compression->entry->skim(stream->source.inner, &extent, until, &skim,
						      &own);
	pthread_mutex_lock(&stream->lock);
	frame = tfs_stream_frame(stream, ref);
	if (frame)
		frame->entering->waited_ns += own.waited_ns;
	rc = frame ? merge(stream, frame, &skim, rc, &own) : 0;
	stream->listing_cost += ctx->listing ? skim.pieces.count * PIECE_COST_BYTES : 0;
	pthread_cond_broadcast(&stream->changed);
	for (size_t i = 0; i < skim.pieces.count; i++)
		tfs_buf_free(&skim.pieces.items[i].state);
	free(skim.pieces.items);
	tfs_buf_free(&skim.resume);
	if (frame && frame->progress == TFS_FRAME_SKIMMED)
		tfs_stream_note_progress(stream);
	return rc ? tfs_fail_with(ctx, &own.error) : 0;
}
