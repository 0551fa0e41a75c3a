/*
 * A runner is a live decoder at some place in a frame. A thread takes one, decodes pieces into the
 * cache with the lock released, and parks it for whoever reads on from there.
 */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/heap.h"
#include "cache/parking.h"
#include "source/stream/internal.h"
#include "source/stream/state.h"

#define NEAR_BYTES (8 * TFS_PIECE_BYTES) /* as far as one reader's requests overtake each other */
#define CHEAP_SPAN_BYTES (4 * TFS_PIECE_BYTES)
#define ABANDONED_NS TFS_NS_PER_SECOND
#define PATIENCE_NS (250 * TFS_NS_PER_MS)
#define MAX_IDLE_RUNNERS 64

/* Offsets count decoded bytes from the start of the frame. */
struct runner {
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
	struct tfs_decoder *decoder; /* while it is busy */
	struct tfs_parking *parking; /* while it is idle */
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

static void end_runner(struct runner *runner)
{
	tfs_list_remove(&runner->link);
	destroy_decoder(runner->busy ? runner->decoder
				     : tfs_unpark(runner->parking, runner->ticket));
	free(runner);
}

/* Ends all idle runners but the latest `kept`. A busy one ends when its thread next looks. */
static void end_idle_runners(struct tfs_stream *stream, size_t kept)
{
	for (struct tfs_list *link = stream->runners.previous, *older; link != &stream->runners;
	     link = older) {
		struct runner *runner = TFS_CONTAINER(link, struct runner, link);

		older = link->previous;
		if (!runner->busy && kept)
			kept--;
		else if (!runner->busy)
			end_runner(runner);
	}
}

void tfs_stream_end_runners(struct tfs_stream *stream)
{
	end_idle_runners(stream, 0);
}

/* Moving a runner far on would rob the reader behind it, unless the spill keeps what it passes. */
static bool may_take(const struct tfs_stream *stream, const struct runner *runner, uint64_t target)
{
	return target <= tfs_max(runner->position, runner->heading) + NEAR_BYTES ||
	       tfs_spill_limit(stream->runtime->spill) >= target - runner->position ||
	       (!runner->busy && tfs_now_ns() - runner->parked_ns > ABANDONED_NS);
}

/* The runner that gets to this byte soonest, or NULL if a new one would. */
static struct runner *choose(struct tfs_stream *stream, const struct tfs_mapped_frame *frame,
			     uint64_t offset)
{
	uint64_t target = tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
	uint64_t soonest = tfs_map_span_at(frame, offset).start;
	bool unknown = offset >= tfs_map_frontier(frame);
	struct runner *best = NULL;

	tfs_list_for_each (link, &stream->runners) {
		struct runner *runner = TFS_CONTAINER(link, struct runner, link);

		if (runner->generation != stream->generation ||
		    &stream->map.frames.items[runner->frame] != frame ||
		    runner->position < soonest || runner->position > target)
			continue;
		if ((unknown ? runner->recording : target < runner->end) &&
		    may_take(stream, runner, target)) {
			best = runner;
			soonest = runner->position;
		}
	}
	return best;
}

static int start_decoder(struct tfs_stream *stream, struct runner *runner,
			 const struct tfs_point *from, struct tfs_ctx *ctx)
{
	struct tfs_decoder_start start = {
		.input = runner->recording ? stream->supply : stream->input,
		.frame = stream->map.frames.items[runner->frame].frame,
		.recording = runner->recording,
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
		rc = stream->compression->start(&start, &runner->decoder, ctx);
	if (rc)
		runner->decoder = NULL;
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
static int decode(struct tfs_stream *stream, const struct runner *runner, struct output *out,
		  struct tfs_ctx *ctx)
{
	size_t capacity =
		runner->recording ? TFS_PIECE_BYTES : out->expected.end - runner->position;
	uint8_t *bytes = malloc(capacity);
	int rc = bytes ? call_decoder(runner->decoder, bytes, capacity, &out->step, ctx)
		       : tfs_no_memory(ctx);
	size_t len = out->step.len;

	if (!rc) {
		stream->runtime->bytes_decoded += len;
		out->fingerprint = tfs_fingerprint(bytes, len);
		if (out->known && (runner->position + len != out->expected.end ||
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
static int publish(struct tfs_stream *stream, struct runner *runner, const struct output *out,
		   struct tfs_ctx *ctx)
{
	struct tfs_mapped_frame *frame = &stream->map.frames.items[runner->frame];
	bool finished = runner->recording && out->step.finished;
	uint64_t start = frame->start + runner->position;
	bool trusted = !tfs_map_is_condemned(frame) && (frame->complete || !stream->verify_first);

	if (runner->recording && !frame->complete && runner->position == tfs_map_frontier(frame)) {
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
		frame->pieces.items[tfs_map_piece_at(frame, runner->position)].seen = true;
	runner->position += out->step.len;
	if (finished)
		runner->end = runner->position;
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

static int step(struct tfs_stream *stream, struct runner *runner, struct tfs_ctx *ctx)
{
	const struct tfs_mapped_frame *frame = &stream->map.frames.items[runner->frame];
	size_t piece = tfs_map_piece_at(frame, runner->position);
	struct tfs_span span = tfs_map_span_at(frame, runner->position);
	struct output out = {.key = tfs_stream_chunk_key(stream, frame->start + runner->position)};
	int rc;

	out.known = piece < frame->pieces.count;
	if (out.known)
		out.expected = frame->pieces.items[piece];
	else if (frame->points.count)
		span.start = open_span_start(&frame->points.items[frame->points.count - 1]);
	out.costly = stream->compression->slow ||
		     (out.known ? span.end : runner->position) - span.start > CHEAP_SPAN_BYTES;

	pthread_mutex_unlock(&stream->lock);
	rc = decode(stream, runner, &out, ctx);
	pthread_mutex_lock(&stream->lock);
	if (!rc && runner->generation == stream->generation)
		rc = publish(stream, runner, &out, ctx);

	pthread_mutex_unlock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	tfs_chunk_put(out.chunk);
	tfs_source_put(out.point.holder);
	tfs_buf_free(&out.step.restart.state);
	pthread_mutex_lock(&stream->lock);
	return rc;
}

/* Damage is the file's only if neither an index nor a restart point can be to blame. */
static int handle_damage(struct tfs_stream *stream, const struct runner *runner, int rc,
			 struct tfs_ctx *ctx)
{
	struct tfs_mapped_frame *frame = &stream->map.frames.items[runner->frame];

	if (runner->restarted || stream->from_index) {
		stream->verify_first |= runner->decoder && rc != -TFS_ETRUNCATED;
		tfs_stream_start_over(stream);
		return 0;
	}
	if (tfs_map_is_condemned(frame))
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

static void park(struct tfs_stream *stream, struct runner *runner)
{
	bool old = !runner->restarted && runner->position > NEAR_BYTES;

	runner->parking = old ? stream->runtime->old_decoders : stream->runtime->young_decoders;
	runner->ticket = tfs_park(runner->parking, runner->decoder, runner->decoder->memory_bytes,
				  destroy_decoder);
	runner->parked_ns = tfs_now_ns();
	runner->busy = false;
	runner->ahead = 0;
	tfs_list_remove(&runner->link);
	tfs_list_append(&stream->runners, &runner->link);
	end_idle_runners(stream, MAX_IDLE_RUNNERS);
}

static int release(struct tfs_stream *stream, struct runner *runner, int rc, struct tfs_ctx *ctx)
{
	bool current = runner->generation == stream->generation;
	bool finished = runner->recording && runner->position == runner->end;

	if (!rc && runner->ahead > runner->position)
		tfs_stream_queue(&stream->source, runner->frame_start + runner->position,
				 runner->ahead - runner->position);
	if (current && !rc && runner->position < runner->end) {
		park(stream, runner);
	} else {
		if (tfs_is_damage(rc))
			rc = current ? handle_damage(stream, runner, rc, ctx) : 0;
		end_runner(runner);
	}
	pthread_cond_broadcast(&stream->changed);
	if (finished)
		tfs_stream_note_progress(stream);
	return rc;
}

static struct runner *add_runner(struct tfs_stream *stream, const struct tfs_mapped_frame *frame,
				 struct tfs_span span)
{
	struct runner *runner = calloc(1, sizeof(*runner));

	if (!runner)
		return NULL;
	runner->generation = stream->generation;
	runner->frame = (size_t)(frame - stream->map.frames.items);
	runner->frame_start = frame->start;
	runner->position = span.start;
	runner->restarted = span.point != NULL;
	runner->recording = !span.point && !frame->complete;
	runner->end = runner->recording ? TFS_UNKNOWN : span.end;
	tfs_list_append(&stream->runners, &runner->link);
	return runner;
}

/* Takes the idle runner, or a new one, past `offset`, and with `ahead` set as far as is wanted. */
static int drive(struct tfs_stream *stream, struct runner *idle,
		 const struct tfs_mapped_frame *frame, uint64_t offset, uint64_t ahead,
		 struct tfs_ctx *ctx)
{
	struct tfs_span span = tfs_map_span_at(frame, offset);
	struct runner *runner = idle ? idle : add_runner(stream, frame, span);
	int rc = 0;

	if (!runner)
		return tfs_no_memory(ctx);
	runner->busy = true;
	runner->heading = tfs_max(offset, ahead);
	runner->ahead = ahead;
	if (!idle) {
		rc = start_decoder(stream, runner, span.point, ctx);
	} else if (!(runner->decoder = tfs_unpark(runner->parking, runner->ticket))) {
		end_runner(runner);
		return 0;
	}
	/* A cancelled request leaves the decoder parked, so its work is not lost. */
	while (!rc && runner->generation == stream->generation && runner->position < runner->end &&
	       (runner->position <= offset || (ahead && runner->position < runner->ahead)) &&
	       !tfs_check_cancel(ctx))
		rc = step(stream, runner, ctx);
	rc = release(stream, runner, rc, ctx);
	return rc ? rc : tfs_check_cancel(ctx);
}

int tfs_stream_advance(struct tfs_stream *stream, const struct tfs_mapped_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx)
{
	struct runner *runner = choose(stream, frame, offset);

	if (!runner || !runner->busy)
		return drive(stream, runner, frame, offset, 0, ctx);
	return tfs_wait(&stream->changed, &stream->lock, ctx);
}

void tfs_stream_run_ahead(struct tfs_stream *stream, const struct tfs_mapped_frame *frame,
			  uint64_t from, uint64_t to, struct tfs_ctx *ctx)
{
	struct runner *runner = choose(stream, frame, from);

	if (runner && runner->busy) {
		runner->ahead = tfs_max(runner->ahead, to);
		runner->heading = tfs_max(runner->heading, to);
	} else if (runner || from - tfs_map_span_at(frame, from).start <= NEAR_BYTES) {
		drive(stream, runner, frame, from, to, ctx);
	}
}
