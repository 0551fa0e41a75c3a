/* Decodes known pieces again, from a restart point or the frame's start, and compares each. */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "cache/admission.h"
#include "stream/internal.h"

#define ABANDONED_NS TFS_NS_PER_SECOND

/*
 * A decoder that is moved far on is lost to the reader who left it, who must then start again. That
 * is harmless if the spill keeps the pieces that it passes, or if that reader has gone.
 */
static bool may_take(const struct tfs_live *live, uint64_t target)
{
	return target <= tfs_max(live->position, live->goal) + TFS_NEAR_BYTES ||
	       tfs_spill_limit(live->stream->runtime->spill) >= target - live->position ||
	       (!live->busy && tfs_now_ns() - live->idle_since_ns > ABANDONED_NS);
}

/* The decoder that gets to this byte soonest, or NULL if a new one would. */
static struct tfs_live *choose(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			       uint64_t offset)
{
	uint64_t target = tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
	uint64_t soonest = tfs_map_span_at(frame, offset).start;
	struct tfs_live *best = NULL;

	tfs_list_for_each (link, &stream->decoders) {
		struct tfs_live *live = TFS_CONTAINER(link, struct tfs_live, link);

		if (!live->is_pass && tfs_stream_frame(stream, live->ref) == frame &&
		    soonest <= live->position && live->position <= target && target < live->end &&
		    may_take(live, target)) {
			best = live;
			soonest = live->position;
		}
	}
	return best;
}

bool tfs_replay_is_quick(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 uint64_t offset)
{
	const struct tfs_live *live = choose(stream, frame, offset);

	return tfs_map_span_at(frame, offset).point ||
	       offset <= (live ? tfs_max(live->position, live->goal) : 0) + TFS_NEAR_BYTES;
}

/* Runs without the lock. */
static int decode(struct tfs_live *live, struct tfs_chunk_key key, struct tfs_piece piece,
		  bool costly, struct tfs_chunk **chunk)
{
	struct tfs_ctx *ctx = &live->lenient;
	size_t len = piece.end - live->position;
	uint8_t *bytes = malloc(len);
	struct tfs_step step = {0};
	int rc = bytes ? live->decoder->decode(live->decoder, bytes, len, &step, ctx)
		       : tfs_no_memory(ctx);

	live->stream->runtime->bytes_decoded += step.len;
	if (!rc && (step.len != len || tfs_fingerprint(bytes, len) != piece.fingerprint))
		rc = tfs_fail_changed(ctx);
	if (rc) {
		free(bytes);
		return rc;
	}
	*chunk = tfs_cache_insert(key, (struct tfs_decoded){bytes, len, costly});
	return *chunk ? 0 : tfs_no_memory(ctx);
}

/*
 * A piece that was evicted with only a part of it read is being taken in slices, as each rank of a
 * checkpoint is, and would be decoded again for each. So it goes to the spill this time.
 */
static int replay_piece(struct tfs_live *live, struct tfs_map_frame *frame, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = live->stream;
	size_t number = tfs_map_piece_at(frame, live->position);
	struct tfs_piece piece = frame->pieces.items[number];
	struct tfs_chunk_key key = tfs_stream_piece_key(stream, frame, number);
	bool costly = tfs_live_is_costly(live, tfs_min(live->end, tfs_map_frontier(frame))) ||
		      (piece.served_bytes && piece.served_bytes < piece.end - live->position);
	struct tfs_chunk *chunk = NULL;
	int rc;

	frame->pieces.items[number].served_bytes = 0;
	pthread_mutex_unlock(&stream->lock);
	rc = decode(live, key, piece, costly, &chunk);
	tfs_live_reserve(live);
	tfs_work_note_progress();
	pthread_mutex_lock(&stream->lock);
	if (rc)
		return tfs_live_fail(live, ctx);
	stream->listing_cost += ctx->listing ? piece.end - live->position : 0;
	live->position = piece.end;
	if (tfs_stream_frame(stream, live->ref))
		tfs_stream_hand_out(stream, chunk, key.index);
	pthread_mutex_unlock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	tfs_chunk_put(chunk);
	rc = tfs_check_cancel(ctx);
	pthread_mutex_lock(&stream->lock);
	return rc;
}

static int run(struct tfs_live *live, struct tfs_goal goal, struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame;
	int rc = 0;

	while (!rc && (frame = tfs_stream_frame(live->stream, live->ref)) &&
	       live->position < tfs_min(live->end, tfs_map_frontier(frame)) &&
	       live->position <= tfs_live_until(live, goal))
		rc = replay_piece(live, frame, ctx);
	return rc;
}

static int drive(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		 struct tfs_live *live, struct tfs_goal goal, struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	bool has_run;
	int rc = 0;

	if (!live || !tfs_live_resume(live, ctx))
		rc = tfs_live_start(stream, frame, tfs_map_span_at(frame, goal.wanted), false,
				    &live, ctx);
	if (!live)
		return rc;
	live->goal = tfs_max(live->ahead, goal.until);
	if (!rc)
		rc = run(live, goal, ctx);
	has_run = live->decoder != NULL;
	tfs_live_release(live);
	if (!tfs_is_damage(rc) || !tfs_stream_frame(stream, ref))
		return tfs_is_damage(rc) ? 0 : rc;
	if (stream->needs_library)
		return tfs_pass_fail(stream, tfs_stream_frame(stream, ref), TFS_FRAME_BAD, ctx);
	tfs_stream_start_over(stream, has_run && rc != -TFS_ETRUNCATED);
	return 0;
}

/* A decoder from a point holds about a window, and a long span has one that is full. */
static uint64_t memory_for(const struct tfs_map_frame *frame, uint64_t offset)
{
	struct tfs_span span = tfs_map_span_at(frame, offset);

	return 2 * tfs_min(span.end - span.start, 2 * TFS_NEAR_BYTES) + TFS_PIECE_BYTES;
}

int tfs_replay_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       struct tfs_goal goal, struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_span span = tfs_map_span_at(frame, goal.wanted);
	struct tfs_live *live = choose(stream, frame, goal.wanted);
	struct tfs_work work = {.kind = TFS_WORK_CHUNK,
				.memory_bytes = memory_for(frame, goal.wanted),
				.input_bytes = goal.until - span.start};
	int rc;

	if (live && live->busy)
		return tfs_live_join(live, goal, ctx);
	if (live || !span.point || span.point->kind != TFS_POINT_SPAN)
		return drive(stream, frame, live, goal, ctx);
	pthread_mutex_unlock(&stream->lock);
	rc = tfs_work_begin(&stream->runtime->admission, &work, ctx);
	pthread_mutex_lock(&stream->lock);
	if (rc)
		return rc;
	frame = tfs_stream_frame(stream, ref);
	live = frame ? choose(stream, frame, goal.wanted) : NULL;
	if (frame && !(live && live->busy) && !tfs_stream_holds(stream, frame, goal.wanted))
		rc = drive(stream, frame, live, goal, ctx);
	tfs_work_end(&work);
	return rc;
}
