/*
 * A live decoder stands at some place in a frame. A thread takes one, decodes pieces into the cache
 * with the lock released, and leaves it in a pool of idle ones for whoever reads on from there.
 */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/heap.h"
#include "cache/decoder_pool.h"
#include "stream/internal.h"
#include "stream/point.h"

#define NEAR_BYTES (8 * TFS_PIECE_BYTES) /* as far as one reader's requests overtake each other */
#define CHEAP_SPAN_BYTES (4 * TFS_PIECE_BYTES)
#define ABANDONED_NS TFS_NS_PER_SECOND
#define GRACE_NS (250 * TFS_NS_PER_MS)
#define MAX_IDLE_DECODERS 64
#define GUESSED_RESTART_BYTES (8 * TFS_MIB) /* until a decoder of the stream has shown its need */

enum mode {
	RECORDING, /* a frame that is not complete or lacks points, from its start or a resumable
		      point */
	REPLAYING, /* from the start of a complete frame */
	RESTARTED, /* from a restart point */
};

/* Offsets count decoded bytes from the start of the frame. */
struct live_decoder {
	struct tfs_list link;
	uint64_t generation;
	size_t frame;
	uint64_t frame_start;
	uint64_t position;
	uint64_t end;		  /* it can go no further */
	uint64_t furthest_wanted; /* the furthest byte that anyone has asked of it */
	uint64_t ahead;		  /* read-ahead wants it to get this far */
	enum mode mode;
	bool from_point;
	uint64_t span_start; /* of the span that it is recording */
	bool busy;
	struct tfs_decoder *decoder;   /* while it is busy */
	uint64_t reserved_bytes;       /* of the cache, likewise */
	struct tfs_permit permit;      /* likewise, if it has bytes */
	struct tfs_decoder_pool *pool; /* while it is idle */
	uint64_t id;
	uint64_t idle_since_ns;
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

static void end_decoder(struct live_decoder *live)
{
	tfs_list_remove(&live->link);
	destroy_decoder(live->busy ? live->decoder
				   : tfs_decoder_pool_take(live->pool, live->id, false));
	free(live);
}

/* Ends all idle decoders but the latest `kept`. A busy one ends when its thread next looks. */
static void end_idle_decoders(struct tfs_stream *stream, size_t kept)
{
	for (struct tfs_list *link = stream->decoders.previous, *older; link != &stream->decoders;
	     link = older) {
		struct live_decoder *live = TFS_CONTAINER(link, struct live_decoder, link);

		older = link->previous;
		if (!live->busy && kept)
			kept--;
		else if (!live->busy)
			end_decoder(live);
	}
}

void tfs_stream_end_decoders(struct tfs_stream *stream)
{
	end_idle_decoders(stream, 0);
}

/*
 * A decoder that is moved far on is lost to the reader who left it, who must then start again. That
 * is harmless if the spill keeps the pieces that it passes, or if that reader has gone.
 */
static bool may_take(const struct tfs_stream *stream, const struct live_decoder *live,
		     uint64_t target)
{
	return target <= tfs_max(live->position, live->furthest_wanted) + NEAR_BYTES ||
	       tfs_spill_limit(stream->runtime->spill) >= target - live->position ||
	       (!live->busy && tfs_now_ns() - live->idle_since_ns > ABANDONED_NS);
}

/* The decoder that gets to this byte soonest, or NULL if a new one would. */
static struct live_decoder *choose(struct tfs_stream *stream, const struct tfs_map_frame *frame,
				   uint64_t offset)
{
	uint64_t target = tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
	uint64_t soonest = tfs_map_span_at(frame, offset).start;
	bool unknown = offset >= tfs_map_frontier(frame);
	struct live_decoder *best = NULL;

	tfs_list_for_each (link, &stream->decoders) {
		struct live_decoder *live = TFS_CONTAINER(link, struct live_decoder, link);

		if (live->generation != stream->generation ||
		    &stream->map.frames.items[live->frame] != frame || live->position < soonest ||
		    live->position > target)
			continue;
		if ((unknown ? live->mode == RECORDING : target < live->end) &&
		    may_take(stream, live, target)) {
			best = live;
			soonest = live->position;
		}
	}
	return best;
}

/* A span of several pieces needs a window or a buffer besides what a decoder starts with. */
static uint64_t permit_bytes(const struct tfs_stream *stream, const struct live_decoder *live)
{
	uint64_t bytes = stream->restart_bytes ? stream->restart_bytes : GUESSED_RESTART_BYTES;

	if (live->mode != RESTARTED || !stream->compression->entry)
		return 0;
	return live->end - live->span_start > TFS_PIECE_BYTES ? 2 * bytes : bytes;
}

static int start_decoder(struct tfs_stream *stream, struct live_decoder *live,
			 const struct tfs_point *from, struct tfs_ctx *ctx)
{
	struct tfs_decoder_start start = {
		.input = live->mode == RECORDING ? stream->input_ahead : stream->source.inner,
		.frame = stream->map.frames.items[live->frame].frame,
		.recording = live->mode == RECORDING,
	};
	struct tfs_point point = from ? *from : (struct tfs_point){0};
	struct tfs_restart restart = {0};
	uint64_t bytes = permit_bytes(stream, live);
	int rc = 0;

	if (from)
		tfs_source_get(point.holder);
	pthread_mutex_unlock(&stream->lock);
	if (bytes)
		rc = tfs_throttle_enter(&stream->runtime->restarts, bytes, &live->permit, ctx);
	if (!rc && from) {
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
	if (!rc && bytes)
		stream->restart_bytes = tfs_max(stream->restart_bytes, live->decoder->memory_bytes);
	return rc;
}

struct grace {
	const struct tfs_ctx *request;
	uint64_t until_ns;
};

/* A decoder that is cancelled inside a piece is lost, so it gets time to finish that piece. */
static bool is_cancelled_after_grace(void *arg)
{
	const struct grace *grace = arg;
	const struct tfs_ctx *request = grace->request;

	return tfs_now_ns() > grace->until_ns && request->cancelled &&
	       request->cancelled(request->cancel_arg);
}

static int call_decoder(struct tfs_decoder *decoder, void *bytes, size_t capacity,
			struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct grace grace = {ctx, tfs_now_ns() + GRACE_NS};
	struct tfs_ctx lenient = {.cancelled = is_cancelled_after_grace, .cancel_arg = &grace};
	int rc = decoder->decode(decoder, bytes, capacity, step, &lenient);

	return rc ? tfs_fail_with(ctx, &lenient.error) : 0;
}

static int fail_changed(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "it no longer decodes to what it did");
}

/* Runs without the lock. */
static int decode(struct tfs_stream *stream, const struct live_decoder *live, struct output *out,
		  struct tfs_ctx *ctx)
{
	size_t capacity = live->mode == RECORDING || !out->known
				  ? TFS_PIECE_BYTES
				  : out->expected.end - live->position;
	uint8_t *bytes = malloc(capacity);
	int rc = bytes ? call_decoder(live->decoder, bytes, capacity, &out->step, ctx)
		       : tfs_no_memory(ctx);
	size_t len = out->step.len;

	if (!rc) {
		stream->runtime->bytes_decoded += len;
		out->fingerprint = tfs_fingerprint(bytes, len);
		if (out->known && (live->position + len != out->expected.end ||
				   (out->expected.state != TFS_PIECE_SKIMMED &&
				    out->fingerprint != out->expected.fingerprint)))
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
		tfs_point_make(stream->runtime, &out->step.restart,
			       out->step.restart.kind == TFS_POINT_RESUMABLE, &out->point);
	return out->chunk ? 0 : tfs_no_memory(ctx);
}

void tfs_stream_add_waiter(struct tfs_stream *stream, struct tfs_waiter *waiter)
{
	tfs_list_append(&stream->waiters, &waiter->link);
}

bool tfs_stream_find_piece(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			   struct tfs_waiter *waiter)
{
	size_t piece = tfs_map_piece_at(frame, waiter->offset - frame->start);

	if (!waiter->chunk && piece < frame->pieces.count) {
		waiter->chunk_start = frame->start + tfs_map_piece_start(frame, piece);
		waiter->chunk = tfs_cache_find(tfs_stream_chunk_key(stream, waiter->chunk_start));
	}
	return waiter->chunk != NULL;
}

void tfs_stream_hand_out(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 struct tfs_chunk *chunk, uint64_t start)
{
	bool trusted = !tfs_map_is_corrupt(frame) &&
		       (tfs_map_is_complete(frame) || stream->verify == TFS_VERIFY_AT_END);

	tfs_list_for_each (link, &stream->waiters) {
		struct tfs_waiter *waiter = TFS_CONTAINER(link, struct tfs_waiter, link);

		if (!waiter->chunk && waiter->offset - start < tfs_chunk_size(chunk) &&
		    (trusted || waiter->internal)) {
			waiter->chunk = tfs_chunk_get(chunk);
			waiter->chunk_start = start;
		}
	}
}

/* Enters the piece in the map, and hands it to those who wait for it. */
static int publish(struct tfs_stream *stream, struct live_decoder *live, const struct output *out,
		   struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];
	bool finished = live->mode == RECORDING && out->step.finished;
	size_t piece = tfs_map_piece_at(frame, live->position);
	uint64_t end = live->position + out->step.len;
	int rc = out->chunk && piece == frame->pieces.count
			 ? tfs_map_add_piece(&stream->map, frame, out->step.len, ctx)
			 : 0;

	/* Another thread may have added the piece meanwhile. */
	if (!rc && (out->chunk ? frame->pieces.items[piece].end != end : !finished))
		rc = fail_changed(ctx);
	if (!rc && finished)
		rc = end == tfs_map_frontier(frame)
			     ? tfs_map_end_frame(&stream->map, frame, out->step.in_end,
						 TFS_FRAME_COMPLETE, ctx)
			     : fail_changed(ctx);
	if (rc)
		return rc;
	if (live->mode == RECORDING)
		tfs_stream_map_changed(stream);
	if (out->point.holder && stream->recovery == TFS_RECOVERY_NONE)
		tfs_map_add_point(frame, &out->point);
	if (out->step.restart.start)
		live->span_start = out->step.restart.end == TFS_UNKNOWN ? out->step.restart.start
									: out->step.restart.end;
	if (out->chunk) {
		tfs_map_see_piece(&stream->map, &frame->pieces.items[piece], out->fingerprint);
		tfs_stream_hand_out(stream, frame, out->chunk, frame->start + live->position);
		if (frame->entering)
			tfs_cache_remove(
				tfs_stream_chunk_key(stream, out->key.index | TFS_DRAFT_KEY_BIT));
	}
	live->position = end;
	if (finished)
		live->end = end;
	return 0;
}

static void reserve(struct tfs_stream *stream, struct live_decoder *live, uint64_t bytes)
{
	tfs_cache_reserve(stream->runtime->cache, (int64_t)(bytes - live->reserved_bytes));
	live->reserved_bytes = bytes;
}

static int step(struct tfs_stream *stream, struct live_decoder *live, bool *cancelled,
		struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];
	size_t piece = tfs_map_piece_at(frame, live->position);
	struct tfs_span span = tfs_map_span_at(frame, live->position);
	struct output out = {.key = tfs_stream_chunk_key(stream, frame->start + live->position)};
	int rc;

	out.known = piece < frame->pieces.count;
	if (out.known)
		out.expected = frame->pieces.items[piece];
	if (live->mode == RECORDING && !(out.known && span.point))
		span = (struct tfs_span){.start = live->span_start, .end = live->position};
	out.costly = stream->compression->slow || span.end - span.start > CHEAP_SPAN_BYTES;

	pthread_mutex_unlock(&stream->lock);
	reserve(stream, live, live->decoder->memory_bytes);
	rc = decode(stream, live, &out, ctx);
	pthread_mutex_lock(&stream->lock);
	stream->listing_cost += ctx->listing ? out.step.len : 0;
	if (!rc && live->generation == stream->generation)
		rc = publish(stream, live, &out, ctx);

	pthread_mutex_unlock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	tfs_chunk_put(out.chunk);
	tfs_source_put(out.point.holder);
	tfs_buf_free(&out.step.restart.state);
	*cancelled = !rc && tfs_check_cancel(ctx);
	pthread_mutex_lock(&stream->lock);
	return rc;
}

static void delete_index(struct tfs_stream *stream)
{
	struct tfs_index_key key = stream->index.key;

	if (!stream->index.runtime)
		return;
	pthread_mutex_unlock(&stream->lock);
	tfs_index_delete(stream->runtime, &key);
	pthread_mutex_lock(&stream->lock);
}

void tfs_stream_start_over(struct tfs_stream *stream)
{
	stream->generation++;
	tfs_stream_end_decoders(stream);
	tfs_cache_forget(&stream->chunks);
	if (stream->origin == TFS_MAP_FROM_INDEX) {
		tfs_map_free(&stream->map);
		stream->origin = TFS_MAP_EMPTY;
	} else {
		tfs_map_rewind(&stream->map);
		stream->recovery = TFS_RECOVERY_NO_POINTS;
	}
	pthread_cond_broadcast(&stream->changed);
	delete_index(stream);
}

static int record_fault(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_ctx *ctx)
{
	stream->index_state = TFS_INDEX_OFF;
	if (tfs_map_is_corrupt(frame))
		return 0;
	if (!frame->fault)
		frame->fault = malloc(sizeof(*frame->fault));
	if (!frame->fault)
		return tfs_no_memory(ctx);
	*frame->fault = ctx->error;
	delete_index(stream);
	return 0;
}

/* Damage is the file's only if no index, restart point or skim can be the cause. */
static int handle_damage(struct tfs_stream *stream, const struct live_decoder *live, int rc,
			 struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = &stream->map.frames.items[live->frame];
	bool is_cut_off = rc == -TFS_ETRUNCATED && live->mode == RECORDING && live->decoder;

	if (stream->origin != TFS_MAP_FROM_INDEX &&
	    (is_cut_off ||
	     !(live->from_point || (frame->entering && stream->recovery == TFS_RECOVERY_NONE))))
		return record_fault(stream, frame, ctx);
	if (live->decoder && rc != -TFS_ETRUNCATED)
		stream->verify = TFS_VERIFY_FIRST;
	tfs_stream_start_over(stream);
	return 0;
}

/* A reader that makes several passes over one range would leave a decoder at its end each time. */
static void end_idle_twin(struct tfs_stream *stream, const struct live_decoder *live)
{
	tfs_list_for_each (link, &stream->decoders) {
		struct live_decoder *other = TFS_CONTAINER(link, struct live_decoder, link);

		if (!other->busy && other->frame == live->frame && other->mode == live->mode &&
		    other->position == live->position && other->end == live->end) {
			end_decoder(other);
			return;
		}
	}
}

static void make_idle(struct tfs_stream *stream, struct live_decoder *live)
{
	bool old = live->mode != RESTARTED && live->position > NEAR_BYTES;

	end_idle_twin(stream, live);
	live->pool = old ? stream->runtime->old_decoders : stream->runtime->young_decoders;
	live->id = tfs_decoder_pool_put(live->pool, live->decoder, live->decoder->memory_bytes,
					destroy_decoder);
	live->idle_since_ns = tfs_now_ns();
	live->busy = false;
	live->ahead = 0;
	tfs_list_remove(&live->link);
	tfs_list_append(&stream->decoders, &live->link);
	end_idle_decoders(stream, MAX_IDLE_DECODERS);
}

static int release(struct tfs_stream *stream, struct live_decoder *live, int rc,
		   struct tfs_ctx *ctx)
{
	bool current = live->generation == stream->generation;
	bool finished = live->mode == RECORDING && live->position == live->end;

	reserve(stream, live, 0);
	if (live->permit.bytes)
		tfs_throttle_leave(&stream->runtime->restarts, live->permit);
	if (!rc && live->ahead > live->position)
		tfs_source_prefetch(&stream->source, live->frame_start + live->position,
				    live->ahead - live->position);
	if (current && !rc && live->position < live->end) {
		make_idle(stream, live);
	} else {
		if (tfs_is_damage(rc))
			rc = current ? handle_damage(stream, live, rc, ctx) : 0;
		end_decoder(live);
	}
	pthread_cond_broadcast(&stream->changed);
	if (finished)
		tfs_stream_note_progress(stream);
	return rc;
}

static struct live_decoder *add_decoder(struct tfs_stream *stream,
					const struct tfs_map_frame *frame, struct tfs_span span,
					uint64_t offset)
{
	struct live_decoder *live = calloc(1, sizeof(*live));

	if (!live)
		return NULL;
	live->generation = stream->generation;
	live->frame = (size_t)(frame - stream->map.frames.items);
	live->frame_start = frame->start;
	live->position = span.start;
	live->mode = tfs_map_is_complete(frame) &&
				     !tfs_map_entry_of(frame, tfs_map_piece_at(frame, offset))
			     ? REPLAYING
			     : RECORDING;
	if (span.point && offset < tfs_map_frontier(frame))
		live->mode = RESTARTED;
	live->from_point = span.point != NULL;
	live->span_start = span.start;
	live->end = live->mode == RECORDING ? TFS_UNKNOWN : span.end;
	tfs_list_append(&stream->decoders, &live->link);
	return live;
}

/* Takes the idle decoder, or a new one, past `offset`, and with `ahead` set as far as is wanted. */
static int drive(struct tfs_stream *stream, struct live_decoder *idle,
		 const struct tfs_map_frame *frame, uint64_t offset, uint64_t ahead,
		 struct tfs_ctx *ctx)
{
	struct tfs_span span = tfs_map_span_at(frame, offset);
	struct live_decoder *live = idle ? idle : add_decoder(stream, frame, span, offset);
	bool cancelled = false;
	int rc = 0;

	if (!live)
		return tfs_no_memory(ctx);
	live->busy = true;
	live->furthest_wanted = tfs_max(offset, ahead);
	live->ahead = ahead;
	if (!idle) {
		rc = start_decoder(stream, live, span.point, ctx);
	} else if (!(live->decoder = tfs_decoder_pool_take(
			     live->pool, live->id, live->pool == stream->runtime->old_decoders))) {
		end_decoder(live);
		return 0;
	} else if (live->permit.bytes) {
		live->permit =
			tfs_throttle_enter_now(&stream->runtime->restarts, live->permit.bytes);
	}
	/* A cancelled request leaves the decoder idle, so its work is not lost. */
	while (!rc && live->generation == stream->generation && live->position < live->end &&
	       (live->position <= offset || (ahead && live->position < live->ahead)) && !cancelled)
		rc = step(stream, live, &cancelled, ctx);
	rc = release(stream, live, rc, ctx);
	return rc || !cancelled ? rc : tfs_fail(ctx, EINTR, "interrupted");
}

int tfs_stream_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx)
{
	struct live_decoder *live = choose(stream, frame, offset);

	if (!live || !live->busy)
		return drive(stream, live, frame, offset, 0, ctx);
	return tfs_wait(&stream->changed, &stream->lock, ctx);
}

void tfs_stream_advance_ahead(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      uint64_t from, uint64_t to, struct tfs_ctx *ctx)
{
	struct live_decoder *live = choose(stream, frame, from);

	if (live && live->busy) {
		live->ahead = tfs_max(live->ahead, to);
		live->furthest_wanted = tfs_max(live->furthest_wanted, to);
	} else if (live || from - tfs_map_span_at(frame, from).start <= NEAR_BYTES) {
		drive(stream, live, frame, from, to, ctx);
	}
}
