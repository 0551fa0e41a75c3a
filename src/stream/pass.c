/*
 * The pass decodes a frame from its start and verifies it. It alone gives the map a frame's pieces,
 * points and state. It goes as far as anyone needs, on the thread of one who does, and then rests.
 */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "base/crc32c.h"
#include "cache/admission.h"
#include "stream/internal.h"
#include "stream/point.h"

#define SLACK_FRACTION 16 /* of the cache, for what else is in it */

/* One thread's turn at the pass. */
struct turn {
	struct tfs_sink sink;
	struct tfs_live *live;
	struct tfs_goal goal;
	uint64_t in_start, in_len; /* what it has to verify; no bytes unless it goes to the end */
	uint64_t in_done;
};

/*
 * Whether a piece goes into the cache: all of a frame that fits, and of any other what the reader
 * will want first. More would only evict those again.
 */
static bool is_worth_keeping(const struct turn *turn, const struct tfs_map_frame *frame, size_t len,
			     bool costly)
{
	const struct tfs_live *live = turn->live;
	const struct tfs_stream *stream = live->stream;
	uint64_t cache = stream->runtime->config.cache_bytes;
	uint64_t room = cache - tfs_min(cache / SLACK_FRACTION + live->reserved_bytes, cache / 2) +
			(costly ? tfs_spill_limit(stream->runtime->spill) : 0);
	uint64_t size = frame->frame.size != TFS_UNKNOWN
				? frame->frame.size
				: stream->source.inner->size - frame->frame.in_start;
	uint64_t start = live->position, end = start + len, wanted = turn->goal.wanted;

	if (tfs_stream_is_awaited(stream, frame->start + start, len) ||
	    (size <= room && end <= room))
		return true;
	if (end <= wanted)
		return costly;
	if (turn->goal.until < TFS_FRAME_END || start <= live->ahead)
		return true;
	return end - wanted <= (size / 2 <= room || costly ? room : room / SLACK_FRACTION);
}

static struct tfs_chunk *keep_copy(struct tfs_chunk_key key, const void *bytes, size_t len,
				   bool costly)
{
	void *copy = malloc(len);

	return copy ? tfs_cache_insert(key,
				       (struct tfs_decoded){memcpy(copy, bytes, len), len, costly})
		    : NULL;
}

/* A pass that has lost its decoder goes over the same pieces again. */
static bool agrees_with_map(const struct tfs_map_frame *frame, uint64_t start,
			    const struct tfs_step *step, uint64_t fingerprint)
{
	size_t piece = tfs_map_piece_at(frame, start);

	return piece == frame->pieces.count ||
	       (frame->pieces.items[piece].end == start + step->len &&
		frame->pieces.items[piece].fingerprint == fingerprint);
}

static int add_to_map(struct tfs_live *live, struct tfs_map_frame *frame,
		      const struct tfs_step *step, uint64_t fingerprint,
		      const struct tfs_point *point, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = live->stream;
	int rc = step->len && live->position == tfs_map_frontier(frame)
			 ? tfs_map_add_piece(&stream->map, frame, step->len, fingerprint, ctx)
			 : 0;

	if (!rc && step->finished)
		rc = live->position + step->len == tfs_map_frontier(frame)
			     ? tfs_map_set_state(&stream->map, frame, TFS_FRAME_SOUND, ctx)
			     : tfs_fail_changed(ctx);
	if (rc)
		return rc;
	if (point->holder)
		tfs_map_add_point(frame, point);
	if (step->restart.start)
		live->span_start =
			step->restart.end == TFS_UNKNOWN ? step->restart.start : step->restart.end;
	live->position += step->len;
	if (step->finished) {
		frame->frame.in_end = step->in_end;
		live->end = live->position;
	}
	tfs_stream_map_changed(stream);
	return 0;
}

static void count_progress(struct turn *turn, const struct tfs_step *step)
{
	struct tfs_runtime *runtime = turn->live->stream->runtime;
	uint64_t done = tfs_min(step->in_end - tfs_min(step->in_end, turn->in_start), turn->in_len);

	runtime->bytes_decoded += step->len;
	runtime->verified_bytes += done - turn->in_done;
	turn->in_done = done;
	tfs_work_note_progress();
}

static int fail_outdated(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "the map of the stream was thrown away");
}

/* The sink. Called without the lock. */
static int take_piece(struct tfs_sink *sink, const void *bytes, const struct tfs_step *step,
		      struct tfs_ctx *ctx)
{
	struct turn *turn = (struct turn *)sink;
	struct tfs_live *live = turn->live;
	struct tfs_stream *stream = live->stream;
	struct tfs_ctx request = tfs_ctx_fork(live->request);
	uint64_t fingerprint = tfs_fingerprint(bytes, step->len);
	bool costly = tfs_live_is_costly(live, live->position),
	     cancelled = tfs_check_cancel(&request);
	struct tfs_chunk *chunk = NULL;
	struct tfs_point point = {0};
	struct tfs_map_frame *frame;
	int rc = 0;

	count_progress(turn, step);
	pthread_mutex_lock(&stream->lock);
	frame = tfs_stream_frame(stream, live->ref);
	if (frame && !agrees_with_map(frame, live->position, step, fingerprint)) {
		live->is_suspect = true;
		rc = tfs_fail_changed(ctx);
	}
	if (frame && !rc) {
		struct tfs_chunk_key key = {&stream->chunks, frame->start + live->position,
					    stream->generation};
		bool keeps = step->len && is_worth_keeping(turn, frame, step->len, costly);
		bool has_point = step->restart.start && !stream->needs_library;

		pthread_mutex_unlock(&stream->lock);
		if (keeps && !(chunk = keep_copy(key, bytes, step->len, costly)))
			rc = tfs_no_memory(ctx);
		if (has_point)
			tfs_point_make(stream->runtime, &live->shelf, &step->restart, &point);
		pthread_mutex_lock(&stream->lock);
		frame = tfs_stream_frame(stream, live->ref);
		if (frame && !rc)
			rc = add_to_map(live, frame, step, fingerprint, &point, ctx);
		if (frame && !rc && chunk)
			tfs_stream_hand_out(stream, chunk, key.index);
	}
	stream->listing_cost += request.listing ? step->len : 0;
	sink->until = cancelled ? 0 : tfs_live_until(live, turn->goal);
	pthread_mutex_unlock(&stream->lock);
	if (chunk)
		pthread_cond_broadcast(&stream->changed);
	tfs_chunk_put(chunk);
	tfs_source_put(point.holder);
	return frame ? rc : fail_outdated(ctx);
}

static int run(struct tfs_live *live, struct tfs_frame frame, struct tfs_goal goal,
	       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = live->stream;
	struct turn turn = {.sink.take = take_piece, .live = live, .goal = goal};
	int rc = 0;

	if (goal.until == TFS_FRAME_END) {
		turn.in_start = frame.in_start;
		turn.in_len = tfs_min(frame.in_end, stream->source.inner->size) - frame.in_start;
	}
	stream->runtime->verifying_bytes += turn.in_len;
	while (!rc && live->position < live->end && live->position <= tfs_live_until(live, goal)) {
		turn.sink.until = tfs_live_until(live, goal);
		pthread_mutex_unlock(&stream->lock);
		tfs_live_reserve(live);
		if (live->decoder->record(live->decoder, &turn.sink, &live->lenient))
			rc = tfs_live_fail(live, ctx);
		else if (live->position < live->end)
			rc = tfs_check_cancel(ctx);
		if (live->position == live->end)
			tfs_shelf_close(&live->shelf);
		pthread_mutex_lock(&stream->lock);
	}
	stream->runtime->verified_bytes -= turn.in_done;
	stream->runtime->verifying_bytes -= turn.in_len;
	return rc;
}

int tfs_pass_fail(struct tfs_stream *stream, struct tfs_map_frame *frame,
		  enum tfs_frame_state state, struct tfs_ctx *ctx)
{
	int rc = tfs_map_set_state(&stream->map, frame, state, ctx);

	tfs_stream_map_changed(stream);
	if (!rc && ctx->error.code == TFS_ECORRUPT)
		tfs_stream_save(stream, &(struct tfs_ctx){0});
	return rc;
}

/* Ends a decoder that has met damage. That is the file's only if nothing of ours can be the cause.
 */
static int judge(struct tfs_live *live, int rc, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = live->stream;
	struct tfs_map_frame *frame = tfs_stream_frame(stream, live->ref);
	bool has_run = live->decoder != NULL, is_ours = has_run && live->decoder->is_ours;
	bool is_cut = rc == -TFS_ETRUNCATED, is_suspect = live->is_suspect && !(is_cut && has_run);

	tfs_live_release(live);
	if (frame && is_ours)
		frame->needs_library = true;
	else if (frame && is_suspect && !stream->needs_library)
		tfs_stream_start_over(stream, has_run);
	else if (frame)
		return tfs_pass_fail(stream, frame, is_cut ? TFS_FRAME_CUT : TFS_FRAME_BAD, ctx);
	return 0;
}

static struct tfs_live *find_pass(struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	tfs_list_for_each (link, &stream->decoders) {
		struct tfs_live *live = TFS_CONTAINER(link, struct tfs_live, link);

		if (live->is_pass && tfs_stream_frame(stream, live->ref) == frame)
			return live;
	}
	return NULL;
}

/* Where a new decoder would begin. */
static struct tfs_span last_resumable(const struct tfs_map_frame *frame)
{
	const struct tfs_point *last =
		frame->points.count ? &frame->points.items[frame->points.count - 1] : NULL;

	if (last && last->kind == TFS_POINT_RESUMABLE)
		return (struct tfs_span){last->start, TFS_UNKNOWN, last};
	return (struct tfs_span){0, TFS_UNKNOWN, NULL};
}

uint64_t tfs_pass_reach(struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	const struct tfs_live *live = find_pass(stream, frame);

	return live ? tfs_max(live->position, live->ahead) : last_resumable(frame).start;
}

int tfs_pass_advance(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_goal goal,
		     struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_live *live = find_pass(stream, frame);
	struct tfs_frame extent = frame->frame;
	int rc = tfs_map_set_state(&stream->map, frame, TFS_FRAME_PASSING, ctx);

	if (live && live->busy)
		return tfs_live_join(live, goal, ctx);
	if (!live || !tfs_live_resume(live, ctx))
		rc = tfs_live_start(stream, frame, last_resumable(frame), true, &live, ctx);
	if (!live)
		return rc;
	if (goal.is_ahead)
		live->ahead = tfs_max(live->ahead, goal.until);
	if (!rc)
		rc = run(live, extent, goal, ctx);
	if (tfs_is_damage(rc))
		return judge(live, rc, ctx);
	tfs_live_release(live);
	frame = tfs_stream_frame(stream, ref);
	if (frame && frame->state == TFS_FRAME_SOUND)
		tfs_stream_note_progress(stream);
	return rc;
}
