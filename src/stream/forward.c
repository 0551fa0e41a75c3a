/*
 * A live is a live decoder at some place in a frame. A thread takes one, decodes pieces into the
 * cache with the lock released, and parks it for whoever reads on from there.
 */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/heap.h"
#include "cache/decoder_pool.h"
#include "stream/internal.h"
#include "stream/state.h"

#define NEAR_BYTES (8 * TFS_PIECE_BYTES) /* as far as one reader's requests overtake each other */
#define CHEAP_SPAN_BYTES (4 * TFS_PIECE_BYTES)
#define ABANDONED_NS TFS_NS_PER_SECOND
#define PATIENCE_NS (250 * TFS_NS_PER_MS)
#define MAX_IDLE_RUNNERS 64

/* Offsets count decoded bytes from the start of the frame. */
struct live_decoder {
	struct tfs_list link;
	uint64_t generation;
	size_t frame;
	uint64_t frame_start;
	uint64_t position;
	uint64_t end;	  /* it can go no further */
	uint64_t heading; /* the furthest byte that anyone has asked of it */
	uint64_t ahead;	  /* read-ahead wants it to get this far */
	bool restarted;
	bool recording;
	bool busy;
	struct tfs_decoder *decoder;	  /* while it is busy */
	struct tfs_decoder_pool *parking; /* while it is idle */
	uint64_t ticket;
	uint64_t parked_ns;
};

/* One piece on its way from a decoder to the cache. */
struct output {
	struct tfs_chunk_key key;
	bool known;
	struct tfs_piece expected; /* if known */
	bool costly;
	struct tfs_step step;
	uint64_t fingerprint;
	struct tfs_chunk *chunk;
	struct tfs_point point;
};

static void destroy_decoder(void *object)
{
	struct tfs_decoder *decoder = object;

	if (decoder)
		decoder->destroy(decoder);
}

static void end_runner(struct live_decoder *live)
{
	tfs_list_remove(&live->link);
	destroy_decoder(live->busy ? live->decoder
				   : tfs_decoder_pool_take(live->parking, live->ticket));
	free(live);
}

/* Ends all idle runners but the latest `kept`. A busy one ends when its thread next looks. */
static void end_idle_runners(struct tfs_stream *stream, size_t kept)
{
	for (struct tfs_list *link = stream->runners.previous, *older; link != &stream->runners;
	     link = older) {
		struct live_decoder *live = TFS_CONTAINER(link, struct live_decoder, link);

		older = link->previous;
		if (!live->busy && kept)
			kept--;
		else if (!live->busy)
			end_runner(live);
	}
}

void tfs_stream_end_runners(struct tfs_stream *stream)
{
	end_idle_runners(stream, 0);
}

/* Moving a live far on would rob the reader behind it, unless the spill keeps what it passes. */
static bool may_take(const struct tfs_stream *stream, const struct live_decoder *live,
		     uint64_t target)
{
	return target <= tfs_max(live->position, live->heading) + NEAR_BYTES ||
	       tfs_spill_limit(stream->runtime->spill) >= target - live->position ||
	       (!live->busy && tfs_now_ns() - live->parked_ns > ABANDONED_NS);
}

/* The live that gets to this byte soonest, or NULL if a new one would. */
static struct live_decoder *choose(struct tfs_stream *stream, const struct tfs_map_frame *frame,
				   uint64_t offset)
{
	uint64_t target = tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
	uint64_t soonest = tfs_map_span_at(frame, offset).start;
	bool unknown = offset >= tfs_map_frontier(frame);
	struct live_decoder *best = NULL;

	tfs_list_for_each (link, &stream->runners) {
		struct live_decoder *live = TFS_CONTAINER(link, struct live_decoder, link);

		if (live->generation != stream->generation ||
		    &stream->map.frames.items[live->frame] != frame || live->position < soonest ||
		    live->position > target)
			continue;
		if ((unknown ? live->recording : target < live->end) &&
		    may_take(stream, live, target)) {
			best = live;
			soonest = live->position;
		}
	}
	return best;
}

static int start_decoder(struct tfs_stream *stream, struct live_decoder *live,
			 const struct tfs_point *from, struct tfs_ctx *ctx)
{
	struct tfs_decoder_start start = {
		.input = live->recording ? stream->supply : stream->input,
		.frame = stream->map.frames.items[live->frame].frame,
		.recording = live->recording,
	};
	struct tfs_point point = from ? *from : (struct tfs_point){0};
	struct tfs_restart restart = {0};
	int rc = 0;

	if (from)
		tfs_source_get(point.holder);
	pthread_mutex_unlock(&stream->lock);
	if (from) {
		rc = tfs_point_load(&point, &restart, ctx);
		start.restart = &restart;
	}
	if (!rc)
		rc = stream->compression->start(&start, &live->decoder, ctx);
	if (rc)
		live->decoder = NULL;
	tfs_buf_free(&restart.state);
	tfs_source_put(point.holder);
	pthread_mutex_lock(&stream->lock);
	return rc;
}

struct patience {
	const struct tfs_ctx *request;
	uint64_t until_ns;
};

/* A decoder that is cancelled inside a piece is lost, so it gets time to finish that piece. */
static bool is_out_of_patience(void *arg)
{
	const struct patience *patience = arg;
	const struct tfs_ctx *request = patience->request;

	return tfs_now_ns() > patience->until_ns && request->cancelled &&
	       request->cancelled(request->cancel_arg);
}

static int call_decoder(struct tfs_decoder *decoder, void *bytes, size_t capacity,
			struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct patience patience = {ctx, tfs_now_ns() + PATIENCE_NS};
	struct tfs_ctx patient = {.cancelled = is_out_of_patience, .cancel_arg = &patience};
	int rc = decoder->decode(decoder, bytes, capacity, step, &patient);

	return rc ? tfs_fail_with(ctx, &patient.error) : 0;
}

static int fail_changed(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "it no longer decodes to what it did");
}

/* Runs without the lock. */
static int decode(struct tfs_stream *stream, const struct live_decoder *live, struct output *out,
		  struct tfs_ctx *ctx)
{
	size_t capacity = live->recording ? TFS_PIECE_BYTES : out->expected.end - live->position;
	uint8_t *bytes = malloc(capacity);
	int rc = bytes ? call_decoder(live->decoder, bytes, capacity, &out->step, ctx)
		       : tfs_no_memory(ctx);
	size_t len = out->step.len;

	if (!rc) {
		stream->runtime->bytes_decoded += len;
		out->fingerprint = tfs_fingerprint(bytes, len);
		if (out->known && (live->position + len != out->expected.end ||
				   out->fingerprint != out->expected.fingerprint))
			rc = fail_changed(ctx);
	}
	if (rc || !len) {
		free(bytes);
		return rc;
	}
	if (len < capacity)
		bytes = tfs_heap_shrink(bytes, len);
	out->chunk = tfs_cache_insert(out->key, (struct tfs_decoded){bytes, len, out->costly});
	if (out->step.restart.start)
		tfs_point_make(stream->runtime, &out->step.restart, &out->point);
	return out->chunk ? 0 : tfs_no_memory(ctx);
}

/* Enters the piece in the map, and hands it to those who wait for it. */
static int publish(struct tfs_stream *stream, struct live_decoder *live, const struct output *out,
		   struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];
	bool finished = live->recording && out->step.finished;
	uint64_t start = frame->start + live->position;
	bool trusted = !tfs_map_is_corrupt(frame) && (frame->complete || !stream->verify_first);

	if (live->recording && !frame->complete && live->position == tfs_map_frontier(frame)) {
		int rc = tfs_map_add_piece(&stream->map, frame, out->step.len, out->fingerprint,
					   finished, ctx);

		if (rc)
			return rc;
		if (finished)
			frame->frame.in_end = out->step.in_end;
		stream->unsaved = true;
	}
	/* An index may list the last piece of a frame that it calls unfinished. */
	if (finished && !frame->complete)
		return fail_changed(ctx);
	if (out->point.holder && !stream->without_points)
		tfs_map_add_point(frame, &out->point);
	if (out->chunk)
		frame->pieces.items[tfs_map_piece_at(frame, live->position)].seen = true;
	live->position += out->step.len;
	if (finished)
		live->end = live->position;
	tfs_list_for_each (link, &stream->waiters) {
		struct tfs_waiter *waiter = TFS_CONTAINER(link, struct tfs_waiter, link);

		if (!waiter->chunk && waiter->offset >= start &&
		    waiter->offset - start < out->step.len && trusted) {
			waiter->chunk = tfs_chunk_get(out->chunk);
			waiter->chunk_start = start;
		}
	}
	return 0;
}

/* The span that is being recorded starts where the last point's ends, if that has an end. */
static uint64_t open_span_start(const struct tfs_point *last)
{
	return last->end == TFS_UNKNOWN ? last->start : last->end;
}

static int step(struct tfs_stream *stream, struct live_decoder *live, struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];
	size_t piece = tfs_map_piece_at(frame, live->position);
	struct tfs_span span = tfs_map_span_at(frame, live->position);
	struct output out = {.key = tfs_stream_chunk_key(stream, frame->start + live->position)};
	int rc;

	out.known = piece < frame->pieces.count;
	if (out.known)
		out.expected = frame->pieces.items[piece];
	else if (frame->points.count)
		span.start = open_span_start(&frame->points.items[frame->points.count - 1]);
	out.costly = stream->compression->slow ||
		     (out.known ? span.end : live->position) - span.start > CHEAP_SPAN_BYTES;

	pthread_mutex_unlock(&stream->lock);
	rc = decode(stream, live, &out, ctx);
	pthread_mutex_lock(&stream->lock);
	if (!rc && live->generation == stream->generation)
		rc = publish(stream, live, &out, ctx);

	pthread_mutex_unlock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	tfs_chunk_put(out.chunk);
	tfs_source_put(out.point.holder);
	tfs_buf_free(&out.step.restart.state);
	pthread_mutex_lock(&stream->lock);
	return rc;
}

/* Damage is the file's only if neither an index nor a restart point can be to blame. */
static int handle_damage(struct tfs_stream *stream, const struct live_decoder *live, int rc,
			 struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];

	if (live->restarted || stream->from_index) {
		stream->verify_first |= live->decoder && rc != -TFS_ETRUNCATED;
		tfs_stream_start_over(stream);
		return 0;
	}
	if (tfs_map_is_corrupt(frame))
		return 0;
	if (!frame->fault)
		frame->fault = malloc(sizeof(*frame->fault));
	if (!frame->fault)
		return tfs_no_memory(ctx);
	*frame->fault = ctx->error;
	stream->damaged = true;
	if (stream->has_key)
		tfs_index_delete(stream->runtime, &stream->key);
	return 0;
}

static void park(struct tfs_stream *stream, struct live_decoder *live)
{
	bool old = !live->restarted && live->position > NEAR_BYTES;

	live->parking = old ? stream->runtime->old_decoders : stream->runtime->young_decoders;
	live->ticket = tfs_decoder_pool_put(live->parking, live->decoder,
					    live->decoder->memory_bytes, destroy_decoder);
	live->parked_ns = tfs_now_ns();
	live->busy = false;
	live->ahead = 0;
	tfs_list_remove(&live->link);
	tfs_list_append(&stream->runners, &live->link);
	end_idle_runners(stream, MAX_IDLE_RUNNERS);
}

static int release(struct tfs_stream *stream, struct live_decoder *live, int rc,
		   struct tfs_ctx *ctx)
{
	bool current = live->generation == stream->generation;
	bool finished = live->recording && live->position == live->end;

	if (!rc && live->ahead > live->position)
		tfs_stream_queue(&stream->source, live->frame_start + live->position,
				 live->ahead - live->position);
	if (current && !rc && live->position < live->end) {
		park(stream, live);
	} else {
		if (tfs_is_damage(rc))
			rc = current ? handle_damage(stream, live, rc, ctx) : 0;
		end_runner(live);
	}
	pthread_cond_broadcast(&stream->changed);
	if (finished)
		tfs_stream_note_progress(stream);
	return rc;
}

static struct live_decoder *add_runner(struct tfs_stream *stream, const struct tfs_map_frame *frame,
				       struct tfs_span span)
{
	struct live_decoder *live = calloc(1, sizeof(*live));

	if (!live)
		return NULL;
	live->generation = stream->generation;
	live->frame = (size_t)(frame - stream->map.frames.items);
	live->frame_start = frame->start;
	live->position = span.start;
	live->restarted = span.point != NULL;
	live->recording = !span.point && !frame->complete;
	live->end = live->recording ? TFS_UNKNOWN : span.end;
	tfs_list_append(&stream->runners, &live->link);
	return live;
}

/* Takes the idle live, or a new one, past `offset`, and with `ahead` set as far as is wanted. */
static int drive(struct tfs_stream *stream, struct live_decoder *idle,
		 const struct tfs_map_frame *frame, uint64_t offset, uint64_t ahead,
		 struct tfs_ctx *ctx)
{
	struct tfs_span span = tfs_map_span_at(frame, offset);
	struct live_decoder *live = idle ? idle : add_runner(stream, frame, span);
	int rc = 0;

	if (!live)
		return tfs_no_memory(ctx);
	live->busy = true;
	live->heading = tfs_max(offset, ahead);
	live->ahead = ahead;
	if (!idle) {
		rc = start_decoder(stream, live, span.point, ctx);
	} else if (!(live->decoder = tfs_decoder_pool_take(live->parking, live->ticket))) {
		end_runner(live);
		return 0;
	}
	/* A cancelled request leaves the decoder parked, so its work is not lost. */
	while (!rc && live->generation == stream->generation && live->position < live->end &&
	       (live->position <= offset || (ahead && live->position < live->ahead)) &&
	       !tfs_check_cancel(ctx))
		rc = step(stream, live, ctx);
	rc = release(stream, live, rc, ctx);
	return rc ? rc : tfs_check_cancel(ctx);
}

int tfs_stream_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx)
{
	struct live_decoder *live = choose(stream, frame, offset);

	if (!live || !live->busy)
		return drive(stream, live, frame, offset, 0, ctx);
	return tfs_wait(&stream->changed, &stream->lock, ctx);
}

void tfs_stream_run_ahead(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			  uint64_t from, uint64_t to, struct tfs_ctx *ctx)
{
	struct live_decoder *live = choose(stream, frame, from);

	if (live && live->busy) {
		live->ahead = tfs_max(live->ahead, to);
		live->heading = tfs_max(live->heading, to);
	} else if (live || from - tfs_map_span_at(frame, from).start <= NEAR_BYTES) {
		drive(stream, live, frame, from, to, ctx);
	}
}
