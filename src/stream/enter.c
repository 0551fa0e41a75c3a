/*
 * Makes a piece from its entry point: drafts it, finishes it through its lead-in, and gives it to
 * the cache and to those who wait for it.
 */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "stream/lead_in.h"
#include "stream/point.h"

/* A lead-in that has used a draft needs that piece's window, even after it is finished. */
#define SPARE_KEPT_BYTES (3 * TFS_PIECE_BYTES)

#define HANDED_OVER_PER_THREAD 2 /* such drafts are not in the cache */

/*
 * Releases the pieces up to `finished` that are in no other's window any more. Threads finish out
 * of order, so a piece that still needs its window may come before that one. An unsealed piece
 * that is made only in passing stays costly.
 */
static void release_unneeded(const struct tfs_piece_job *job, const struct tfs_map_frame *frame,
			     size_t finished)
{
	uint64_t window =
		tfs_min(frame->entering->window_bytes, TFS_MOST_KEPT_BYTES) + SPARE_KEPT_BYTES;
	uint64_t start = tfs_map_piece_start(frame, finished);
	size_t first = tfs_map_piece_at(frame, start - tfs_min(start, window));
	size_t end =
		tfs_min(tfs_map_piece_at(frame, frame->pieces.items[finished].end + window) + 1,
			frame->pieces.count);
	bool keeps_unsealed = frame->entering->in_order || frame->entering->verifying;
	/* Where the nearest piece starts that is yet to be made. It may not be skimmed yet. */
	uint64_t unmade = frame->progress == TFS_FRAME_OPEN ? tfs_map_frontier(frame) : TFS_UNKNOWN;

	for (size_t piece = end; piece-- > first;) {
		const struct tfs_piece *item = &frame->pieces.items[piece];
		bool unsealed = tfs_map_entry_of(frame, piece);

		start = tfs_map_piece_start(frame, piece);
		if (piece <= finished && unmade >= item->end + window &&
		    !(keeps_unsealed && unsealed))
			tfs_cache_release(tfs_job_key(job, start, false));
		if (unsealed &&
		    (piece > finished || item->busy || item->state == TFS_PIECE_SKIMMED))
			unmade = start;
	}
}

/* What finishing a piece has made. */
struct result {
	struct tfs_chunk *chunk;
	uint64_t fingerprint;
	struct tfs_point point; /* one that needs no lead-in, if it has a holder */
};

/* Gives the draft's bytes to the cache, as costly for now. */
static int keep_piece(struct tfs_piece_job *job, struct result *result, struct tfs_ctx *ctx)
{
	const struct tfs_restart *entry = &job->entry;
	struct tfs_draft *draft = &job->draft;
	struct tfs_restart sealed = {0};
	int rc = job->stream->compression->entry->seal(entry, draft, &sealed, ctx);

	if (!rc && sealed.start)
		tfs_point_make(job->stream->runtime, &sealed, true, &result->point);
	tfs_buf_free(&sealed.state);
	if (rc)
		return rc;
	result->chunk = tfs_cache_insert(tfs_job_key(job, entry->start, false),
					 (struct tfs_decoded){draft->bytes, draft->len, true});
	draft->bytes = NULL;
	tfs_cache_remove(tfs_job_key(job, entry->start, true));
	return result->chunk ? 0 : tfs_no_memory(ctx);
}

static void publish(const struct tfs_piece_job *job, struct tfs_map_frame *frame, size_t piece,
		    struct result *result)
{
	struct tfs_stream *stream = job->stream;
	uint64_t start = tfs_map_piece_start(frame, piece);

	if (frame->pieces.items[piece].state == TFS_PIECE_SKIMMED || result->point.holder)
		tfs_stream_map_changed(stream);
	tfs_map_see_piece(&stream->map, &frame->pieces.items[piece], result->fingerprint);
	/* As in any span that ends a frame. */
	if (frame->progress != TFS_FRAME_OPEN && piece + 1 == frame->pieces.count)
		result->point.end = TFS_UNKNOWN;
	if (result->point.holder && tfs_map_entry_of(frame, piece))
		tfs_map_add_point(frame, &result->point);
	tfs_stream_hand_out(stream, frame, result->chunk, frame->start + start);
	release_unneeded(job, frame, piece);
}

/* Called without the lock. `rc` is the outcome of drafting. */
static int finish_job(struct tfs_piece_job *job, int rc, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_draft *draft = &job->draft;
	struct result result = {0};
	struct tfs_map_frame *frame;

	if (!rc)
		rc = tfs_job_finish_draft(job, ctx);
	result.fingerprint = rc ? 0 : tfs_fingerprint(draft->bytes, draft->len);
	if (!rc && job->known.state != TFS_PIECE_SKIMMED &&
	    job->known.fingerprint != result.fingerprint)
		rc = tfs_fail_declined(ctx);
	if (!rc)
		rc = keep_piece(job, &result, ctx);
	frame = tfs_job_end_piece(job, job->piece);
	tfs_list_remove(&job->link);
	if (frame)
		tfs_stream_charge_lead_in(job->stream, frame, job->piece, job->step_bytes);
	if (frame && !rc) {
		frame->entering->window_bytes = draft->window_bytes;
		publish(job, frame, job->piece, &result);
	} else if (frame && tfs_is_damage(rc)) {
		tfs_stream_decline(stream, frame, job->piece);
	}
	stream->listing_cost +=
		job->listing ? draft->len + job->lead_in_bytes + job->step_bytes : 0;
	pthread_mutex_unlock(&stream->lock);
	tfs_chunk_put(result.chunk);
	tfs_source_put(result.point.holder);
	tfs_buf_free(&job->entry.state);
	tfs_buf_free(&job->room);
	free(draft->matches.items);
	free(draft->bytes);
	return rc;
}

/*
 * Leaves a drafted job to the thread that is making the piece before, if there is one. A worker
 * that waited for that piece would often wake on a busy core, while its own stayed idle.
 */
static bool hand_over(struct tfs_piece_job *job)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_piece_job *before = NULL;
	size_t waiting = 0;

	pthread_mutex_lock(&stream->lock);
	tfs_list_for_each (link, &stream->jobs) {
		struct tfs_piece_job *other = TFS_CONTAINER(link, struct tfs_piece_job, link);

		waiting += other->successor != NULL;
		if (other->piece + 1 == job->piece && other->ref.number == job->ref.number &&
		    other->ref.generation == job->ref.generation && !other->successor)
			before = other;
	}
	if (waiting >= HANDED_OVER_PER_THREAD * stream->runtime->config.threads)
		before = NULL;
	if (before)
		before->successor = job;
	pthread_mutex_unlock(&stream->lock);
	return before != NULL;
}

/* Returns the first job's outcome. The others are read-ahead, whose failures are dropped. */
static int finish_jobs(struct tfs_piece_job *job, int rc, struct tfs_ctx *ctx)
{
	struct tfs_ctx unreported = tfs_ctx_fork(ctx);

	rc = finish_job(job, rc, ctx);
	while (job) {
		struct tfs_piece_job *successor = job->successor;

		free(job);
		job = successor;
		if (job)
			finish_job(job, 0, &unreported);
	}
	return rc;
}

int tfs_stream_enter(struct tfs_stream *stream, struct tfs_map_frame *frame, size_t piece,
		     bool ahead, struct tfs_ctx *ctx)
{
	struct tfs_ctx own = {.cancelled = ctx->cancelled, .cancel_arg = ctx->cancel_arg};
	struct tfs_piece_job *job;
	int rc;

	if (frame->pieces.items[piece].busy)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	job = tfs_map_entering(frame) ? malloc(sizeof(*job)) : NULL;
	if (!job)
		return tfs_no_memory(ctx);
	*job = (struct tfs_piece_job){.stream = stream,
				      .ref = tfs_stream_ref(stream, frame),
				      .frame_start = frame->start,
				      .piece = piece,
				      .known = frame->pieces.items[piece],
				      .listing = ctx->listing};
	tfs_list_append(&stream->jobs, &job->link);
	rc = tfs_job_start_piece(job, frame, piece, &job->entry, &job->draft, &own);
	if (rc || !ahead || !hand_over(job))
		rc = finish_jobs(job, rc, &own);
	pthread_mutex_lock(&stream->lock);
	return rc && !tfs_is_damage(rc) ? tfs_fail_with(ctx, &own.error) : 0;
}

/* Each reader who makes a piece holds about 3 MiB, so few more are let in than there are cores. */
static int make_in_turn(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t offset,
			struct tfs_ctx *ctx)
{
	struct tfs_runtime *runtime = stream->runtime;
	size_t piece = tfs_map_piece_at(frame, offset);
	int rc;

	if (stream->makers > 2 * runtime->config.threads && !tfs_pool_is_wide(runtime->pool))
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	stream->makers++;
	rc = tfs_stream_can_enter(stream, frame, piece)
		     ? tfs_stream_enter(stream, frame, piece, false, ctx)
		     : tfs_stream_advance(stream, frame, offset, ctx);
	if (stream->makers-- > 2 * runtime->config.threads)
		pthread_cond_broadcast(&stream->changed);
	return rc;
}

int tfs_stream_approach(struct tfs_stream *stream, struct tfs_map_frame *frame,
			struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	uint64_t offset = waiter->offset - frame->start;
	size_t piece = tfs_map_piece_at(frame, offset);
	struct tfs_span span;

	if (tfs_stream_find_piece(stream, frame, waiter))
		return 0;
	if (piece == frame->pieces.count && tfs_stream_can_skim(stream, frame, offset))
		return tfs_stream_skim(stream, frame, offset, ctx);
	span = tfs_map_span_at(frame, offset);
	if (tfs_stream_can_enter(stream, frame, piece) ||
	    (stream->compression->entry && span.point &&
	     span.end - span.start <= TFS_SMALL_SPAN_BYTES))
		return make_in_turn(stream, frame, offset, ctx);
	return tfs_stream_advance(stream, frame, offset, ctx);
}
