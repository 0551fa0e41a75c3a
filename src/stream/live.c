/*
 * A live decoder stands at some place in a frame. A thread takes one, decodes pieces with the lock
 * released, and leaves it in the pool of idle ones for whoever reads on from there.
 */
#include "config.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cache/decoder_pool.h"
#include "stream/internal.h"
#include "stream/point.h"

#define CHEAP_SPAN_BYTES (4 * TFS_PIECE_BYTES)
#define GRACE_NS (250 * TFS_NS_PER_MS)
#define MAX_IDLE_DECODERS 64

static void destroy_decoder(void *object)
{
	struct tfs_decoder *decoder = object;

	if (decoder)
		decoder->destroy(decoder);
}

static void end_live(struct tfs_live *live)
{
	tfs_list_remove(&live->link);
	destroy_decoder(live->busy ? live->decoder
				   : tfs_decoder_pool_take(live->stream->runtime->decoders,
							   live->pool_id, false));
	tfs_source_put(live->shelf);
	free(live);
}

/* Ends all idle decoders but the latest `kept`. */
static void end_idle(struct tfs_stream *stream, size_t kept)
{
	for (struct tfs_list *link = stream->decoders.previous, *older; link != &stream->decoders;
	     link = older) {
		struct tfs_live *live = TFS_CONTAINER(link, struct tfs_live, link);

		older = link->previous;
		if (!live->busy && kept)
			kept--;
		else if (!live->busy)
			end_live(live);
	}
}

void tfs_live_end_idle(struct tfs_stream *stream)
{
	end_idle(stream, 0);
}

static bool is_cancelled_after_grace(void *arg)
{
	struct tfs_live *live = arg;

	if (!live->request->cancelled || !live->request->cancelled(live->request->cancel_arg))
		return false;
	atomic_compare_exchange_strong(&live->cancelled_ns, &(uint64_t){0}, tfs_now_ns());
	return tfs_now_ns() - live->cancelled_ns > GRACE_NS;
}

/* The input is read as a user would read it, so a checksum over it passes first. */
static void make_busy(struct tfs_live *live, const struct tfs_ctx *ctx)
{
	live->busy = true;
	live->request = ctx;
	live->cancelled_ns = 0;
	live->lenient = (struct tfs_ctx){.cancelled = is_cancelled_after_grace, .cancel_arg = live};
}

static int start_decoder(struct tfs_live *live, struct tfs_decoder_start start,
			 const struct tfs_point *point)
{
	struct tfs_restart restart = {0};
	int rc = point->holder ? tfs_point_load(point, &restart, &live->lenient) : 0;

	start.restart = point->holder ? &restart : NULL;
	if (!rc)
		rc = live->stream->compression->start(&start, &live->decoder, &live->lenient);
	tfs_buf_free(&restart.state);
	return rc;
}

int tfs_live_start(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		   struct tfs_span span, bool is_pass, struct tfs_live **out, struct tfs_ctx *ctx)
{
	struct tfs_live *live = *out = calloc(1, sizeof(*live));
	struct tfs_decoder_start start = {
		.input = stream->source.inner,
		.frame = frame->frame,
		.recording = is_pass,
		.parallel = frame->needs_library || stream->needs_library ? NULL : stream->runtime,
	};
	struct tfs_point point = span.point ? *span.point : (struct tfs_point){0};
	int rc;

	if (!live)
		return tfs_no_memory(ctx);
	live->stream = stream;
	live->ref = tfs_stream_ref(stream, frame);
	live->is_pass = is_pass;
	live->position = live->span_start = span.start;
	live->end = span.end;
	live->is_suspect = span.point != NULL;
	make_busy(live, ctx);
	tfs_list_append(&stream->decoders, &live->link);
	if (point.holder)
		tfs_source_get(point.holder);
	pthread_mutex_unlock(&stream->lock);
	rc = start_decoder(live, start, &point);
	tfs_source_put(point.holder);
	pthread_mutex_lock(&stream->lock);
	return rc ? tfs_live_fail(live, ctx) : 0;
}

bool tfs_live_resume(struct tfs_live *live, const struct tfs_ctx *ctx)
{
	bool is_dear = live->position - live->span_start > TFS_NEAR_BYTES ||
		       (live->is_pass && live->position > TFS_NEAR_BYTES);

	assert(!live->busy);
	make_busy(live, ctx);
	live->decoder =
		tfs_decoder_pool_take(live->stream->runtime->decoders, live->pool_id, is_dear);
	if (live->decoder)
		return true;
	end_live(live);
	return false;
}

int tfs_live_join(struct tfs_live *live, struct tfs_goal goal, struct tfs_ctx *ctx)
{
	if (!goal.is_ahead)
		return tfs_wait(&live->stream->changed, &live->stream->lock, ctx);
	live->ahead = tfs_max(live->ahead, goal.until);
	live->goal = tfs_max(live->goal, goal.until);
	return 0;
}

static uint64_t memory_of(const struct tfs_decoder *decoder)
{
	return decoder->memory_bytes + decoder->in->buffer.capacity;
}

static void reserve(struct tfs_live *live, uint64_t bytes)
{
	tfs_cache_reserve(live->stream->runtime->cache, (int64_t)(bytes - live->reserved_bytes));
	live->reserved_bytes = bytes;
}

void tfs_live_reserve(struct tfs_live *live)
{
	reserve(live, memory_of(live->decoder));
}

/* A reader that goes over one range several times would leave a decoder at its end each time. */
static void end_idle_twin(const struct tfs_live *live)
{
	tfs_list_for_each (link, &live->stream->decoders) {
		struct tfs_live *other = TFS_CONTAINER(link, struct tfs_live, link);

		if (!other->busy && other->ref.number == live->ref.number &&
		    other->position == live->position && other->end == live->end &&
		    other->is_pass == live->is_pass) {
			end_live(other);
			return;
		}
	}
}

int tfs_live_fail(struct tfs_live *live, struct tfs_ctx *ctx)
{
	live->failed = true;
	return tfs_fail_with(ctx, &live->lenient.error);
}

void tfs_live_release(struct tfs_live *live)
{
	struct tfs_stream *stream = live->stream;
	const struct tfs_map_frame *frame = tfs_stream_frame(stream, live->ref);

	assert(live->busy);
	reserve(live, 0);
	pthread_cond_broadcast(&stream->changed);
	if (frame && !live->failed && live->ahead > live->position)
		tfs_source_prefetch(&stream->source, frame->start + live->position,
				    live->ahead + 1 - live->position);
	if (!frame || live->failed || live->position >= live->end) {
		end_live(live);
		return;
	}
	end_idle_twin(live);
	live->pool_id = tfs_decoder_pool_put(stream->runtime->decoders, live->decoder,
					     memory_of(live->decoder), destroy_decoder);
	live->idle_since_ns = tfs_now_ns();
	live->busy = false;
	live->ahead = 0;
	tfs_list_remove(&live->link);
	tfs_list_append(&stream->decoders, &live->link);
	end_idle(stream, MAX_IDLE_DECODERS);
}

bool tfs_live_is_costly(const struct tfs_live *live, uint64_t span_end)
{
	return live->stream->compression->slow || span_end - live->span_start > CHEAP_SPAN_BYTES;
}

bool tfs_stream_is_awaited(const struct tfs_stream *stream, uint64_t start, size_t len)
{
	tfs_list_for_each (link, &stream->waiters)
		if (TFS_CONTAINER(link, struct tfs_waiter, link)->offset - start < len)
			return true;
	return false;
}

void tfs_stream_hand_out(struct tfs_stream *stream, struct tfs_chunk *chunk, uint64_t start)
{
	tfs_list_for_each (link, &stream->waiters) {
		struct tfs_waiter *waiter = TFS_CONTAINER(link, struct tfs_waiter, link);

		if (!waiter->chunk && waiter->offset - start < tfs_chunk_size(chunk)) {
			waiter->chunk = tfs_chunk_get(chunk);
			waiter->chunk_start = start;
		}
	}
}
