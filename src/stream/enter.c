/*
 * Makes a piece from its entry point: drafts it, and then takes what its matches lack from the
 * pieces before. Those that are not at hand are only drafted, and kept for when they are wanted
 * themselves. A thread waits only for earlier pieces, so threads cannot wait for each other in a
 * circle.
 */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/crc32c.h"
#include "stream/internal.h"
#include "stream/point.h"

/* A lead-in is about as long as such a file, which one decoder makes in less memory. */
#define SMALL_BYTES (4 * TFS_MIB)

/* A lead-in may take this many windows, within these bounds. */
#define LEAD_IN_WINDOWS 8
#define LEAST_LEAD_IN_BYTES (8 * TFS_MIB)
#define MOST_LEAD_IN_BYTES (64 * TFS_MIB)
#define STEP_COST_BYTES 4
#define MATCH_COST_BYTES 128
#define MANY_MATCHES 256 /* enough to be worth pinning a whole window for */

/* Finished pieces are kept for their successors within the window, but only so far back. */
#define MOST_KEPT_BYTES (16 * TFS_MIB)
/* A lead-in that has used a draft needs that piece's window, even after it is finished. */
#define SPARE_KEPT_BYTES (3 * TFS_PIECE_BYTES)

#define HANDED_OVER_PER_THREAD 2 /* such drafts are not in the cache */

/* One piece that is being made. The stream's lock guards `link` and `successor`. */
struct job {
	struct tfs_list link;
	struct job *successor; /* for the next piece, which this job's thread will finish too */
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

/* A draft in the cache is this, then its matches, then its bytes. */
struct packed_draft {
	uint64_t match_count, window_bytes, detail;
};

static uint64_t lead_in_allowance(const struct tfs_map_frame *frame)
{
	return tfs_max(tfs_map_frontier(frame), MOST_LEAD_IN_BYTES);
}

bool tfs_stream_is_entered(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	if (tfs_max(stream->source.inner->size, tfs_map_frontier(frame)) <= SMALL_BYTES)
		return false;
	return !frame->entering || frame->entering->lead_in_bytes <= lead_in_allowance(frame);
}

bool tfs_stream_can_enter(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			  size_t piece)
{
	/* Indexing a frame again has a decoder give points to the pieces that could not be sealed.
	 */
	if (stream->runtime->config.indexing && tfs_map_is_complete(frame))
		return false;
	return stream->compression->entry && piece < frame->pieces.count &&
	       tfs_map_entry_of(frame, piece) && !frame->pieces.items[piece].declined &&
	       tfs_stream_is_entered(stream, frame);
}

static int fail_declined(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, TFS_ELIMIT, "a piece is left to a decoder");
}

static struct tfs_chunk_key key_of(const struct job *job, uint64_t start, bool draft)
{
	return (struct tfs_chunk_key){&job->stream->chunks,
				      (job->frame_start + start) | (draft ? TFS_DRAFT_KEY_BIT : 0),
				      job->ref.generation};
}

static struct tfs_chunk *pack_draft(const struct job *job, const struct tfs_draft *draft,
				    uint64_t start)
{
	struct packed_draft head = {draft->matches.count, draft->window_bytes, draft->detail};
	size_t matches_len = draft->matches.count * sizeof(struct tfs_match),
	       len = sizeof(head) + matches_len + draft->len;
	uint8_t *packed = malloc(len), *at = packed;

	if (!packed)
		return NULL;
	at = mempcpy(at, &head, sizeof(head));
	if (matches_len)
		at = mempcpy(at, draft->matches.items, matches_len);
	memcpy(at, draft->bytes, draft->len);
	return tfs_cache_insert(key_of(job, start, true), (struct tfs_decoded){packed, len, true});
}

/* The draft's matches and *bytes point into the chunk, or into the job's room. */
static int unpack_draft(struct job *job, struct tfs_chunk *chunk, struct tfs_draft *draft,
			const uint8_t **bytes, struct tfs_ctx *ctx)
{
	int rc = tfs_chunk_bytes(chunk, &job->room, bytes, ctx);
	struct packed_draft *head =
		tfs_chunk_data(chunk) ? tfs_chunk_data(chunk) : (void *)job->room.data;

	if (rc)
		return rc;
	*draft = (struct tfs_draft){
		.matches = {(struct tfs_match *)(head + 1), head->match_count, 0},
		.window_bytes = head->window_bytes,
		.detail = head->detail};
	*bytes = (const uint8_t *)(draft->matches.items + head->match_count);
	draft->len = tfs_chunk_size(chunk) - (size_t)(*bytes - (const uint8_t *)head);
	return 0;
}

static int copy_draft(struct job *job, struct tfs_chunk *chunk, struct tfs_draft *draft,
		      struct tfs_ctx *ctx)
{
	struct tfs_draft cached;
	const uint8_t *bytes;
	size_t matches_len;
	int rc = unpack_draft(job, chunk, &cached, &bytes, ctx);

	if (rc)
		return rc;
	matches_len = cached.matches.count * sizeof(struct tfs_match);
	cached.bytes = memcpy(draft->bytes, bytes, draft->len);
	*draft = cached;
	draft->matches.items = malloc(matches_len + 1);
	if (!draft->matches.items)
		return tfs_no_memory(ctx);
	memcpy(draft->matches.items, cached.matches.items, matches_len);
	return 0;
}

/* Until its own turn comes. Each later lead-in that crosses a draft goes through its matches. */
static uint64_t cost_of_draft(const struct tfs_chunk *chunk, size_t len)
{
	return len + (tfs_chunk_size(chunk) - len) / sizeof(struct tfs_match) * MATCH_COST_BYTES;
}

/* Once a decoder has to take over, skimming further would only add to its time. */
static void charge_lead_in(struct tfs_map_frame *frame, uint64_t bytes)
{
	frame->entering->lead_in_bytes += bytes;
	if (frame->entering->lead_in_bytes > lead_in_allowance(frame))
		frame->entering->skim_ended = true;
}

/* Marks the piece busy, releases the lock, and drafts it. The caller frees `entry` and `draft`. */
static int start_piece(struct job *job, struct tfs_map_frame *frame, size_t piece,
		       struct tfs_restart *entry, struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_point point = *tfs_map_entry_of(frame, piece);
	struct tfs_chunk *cached = tfs_cache_find(key_of(job, point.start, true));
	int rc;

	draft->len = frame->pieces.items[piece].end - point.start;
	frame->pieces.items[piece].busy = true;
	if (cached)
		frame->entering->lead_in_bytes -=
			tfs_min(cost_of_draft(cached, draft->len), frame->entering->lead_in_bytes);
	tfs_source_get(point.holder);
	pthread_mutex_unlock(&stream->lock);
	draft->bytes = malloc(draft->len);
	rc = draft->bytes ? tfs_point_load(&point, entry, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = cached ? copy_draft(job, cached, draft, ctx)
			    : stream->compression->entry->draft(stream->source.inner, entry, draft,
								ctx);
	if (!rc && !cached)
		stream->runtime->bytes_decoded += draft->len;
	tfs_chunk_put(cached);
	tfs_source_put(point.holder);
	return rc;
}

/* Takes the lock again, and ends what start_piece() began. NULL if the map has been thrown away. */
static struct tfs_map_frame *end_piece(const struct job *job, size_t piece)
{
	struct tfs_map_frame *frame;

	pthread_mutex_lock(&job->stream->lock);
	frame = tfs_stream_frame(job->stream, job->ref);
	if (frame)
		frame->pieces.items[piece].busy = false;
	pthread_cond_broadcast(&job->stream->changed);
	return frame;
}

static int draft_for_lead_in(struct job *job, struct tfs_map_frame *frame, size_t piece,
			     struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	struct tfs_restart entry = {0};
	struct tfs_draft draft = {0};
	int rc = start_piece(job, frame, piece, &entry, &draft, ctx);

	if (!rc && !(*chunk = pack_draft(job, &draft, entry.start)))
		rc = tfs_no_memory(ctx);
	tfs_buf_free(&entry.state);
	free(draft.matches.items);
	free(draft.bytes);
	frame = end_piece(job, piece);
	if (frame && !rc)
		charge_lead_in(frame, cost_of_draft(*chunk, draft.len));
	return rc;
}

/* With the lock held: one step toward the waiter's piece, finished or else as a `draft`. */
static int approach_earlier(struct job *job, struct tfs_waiter *waiter, struct tfs_chunk **draft,
			    struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_map_frame *frame = tfs_stream_frame(stream, job->ref);
	uint64_t offset = waiter->offset - job->frame_start;
	size_t piece;

	if (!frame || tfs_map_is_corrupt(frame))
		return fail_declined(ctx);
	if (tfs_stream_find_piece(stream, frame, waiter))
		return 0;
	piece = tfs_map_piece_at(frame, offset);
	if (frame->pieces.items[piece].busy)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	if (!tfs_map_entry_of(frame, piece)) {
		/* Only from the frame's start could a decoder get to a later piece that has no
		 * point. */
		if (piece && !tfs_map_span_at(frame, offset).point)
			return fail_declined(ctx);
		job->lead_in_bytes += TFS_PIECE_BYTES;
		charge_lead_in(frame, TFS_PIECE_BYTES);
		return tfs_stream_advance(stream, frame, offset, ctx);
	}
	job->lead_in_bytes += TFS_PIECE_BYTES;
	waiter->chunk_start = job->frame_start + tfs_map_piece_start(frame, piece);
	*draft = tfs_cache_find(key_of(job, waiter->chunk_start - job->frame_start, true));
	return *draft ? 0 : draft_for_lead_in(job, frame, piece, draft, ctx);
}

/* Has the lead-in take what it can from the last piece that it needs. */
static int take_from_earlier(struct job *job, struct tfs_lead_in *lead_in, struct tfs_ctx *ctx)
{
	struct tfs_waiter waiter = {.offset = job->frame_start + lead_in->end - 1,
				    .internal = true};
	struct tfs_chunk *draft = NULL;
	struct tfs_draft piece = {0};
	const uint8_t *bytes;
	int rc = tfs_check_cancel(ctx);

	pthread_mutex_lock(&job->stream->lock);
	tfs_stream_add_waiter(job->stream, &waiter);
	while (!rc && !waiter.chunk && !draft)
		rc = approach_earlier(job, &waiter, &draft, ctx);
	tfs_list_remove(&waiter.link);
	if (!rc && !tfs_stream_frame(job->stream, job->ref))
		rc = fail_declined(ctx);
	pthread_mutex_unlock(&job->stream->lock);
	if (!rc && draft) {
		rc = unpack_draft(job, draft, &piece, &bytes, ctx);
	} else if (!rc) {
		piece.len = tfs_chunk_size(waiter.chunk);
		rc = tfs_chunk_bytes(waiter.chunk, &job->room, &bytes, ctx);
	}
	if (!rc)
		tfs_lead_in_take(lead_in, &piece, bytes, waiter.chunk_start - job->frame_start);
	tfs_chunk_put(draft);
	tfs_chunk_put(waiter.chunk);
	return rc;
}

/* Each piece that is missing from the window costs a pass over the matches, so one is the most. */
static const struct tfs_map_frame *await_window(const struct job *job, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	const struct tfs_map_frame *frame;

	for (int rc = 0; (frame = tfs_stream_frame(stream, job->ref)) && !rc && job->piece >= 2 &&
			 frame->pieces.items[job->piece - 2].busy;)
		rc = tfs_wait(&stream->changed, &stream->lock, ctx);
	return frame;
}

/* Starts the lead-in with the finished pieces of its window that are in memory. */
static void begin_lead_in(const struct job *job, struct tfs_lead_in *lead_in,
			  struct tfs_draft *draft, uint64_t start, struct tfs_ctx *ctx)
{
	struct tfs_earlier earlier[MOST_KEPT_BYTES / TFS_PIECE_BYTES];
	struct tfs_chunk *chunks[TFS_COUNT(earlier)];
	const struct tfs_map_frame *frame;
	size_t count = 0;

	pthread_mutex_lock(&job->stream->lock);
	frame = draft->matches.count >= MANY_MATCHES ? await_window(job, ctx) : NULL;
	if (frame) {
		size_t end = tfs_map_piece_at(frame, start),
		       first = tfs_map_piece_at(frame, start - tfs_min(start, draft->window_bytes));

		for (size_t piece = tfs_max(first, end - tfs_min(end, TFS_COUNT(earlier)));
		     piece < end; piece++, count++) {
			earlier[count] = (struct tfs_earlier){tfs_map_piece_start(frame, piece),
							      frame->pieces.items[piece].end, NULL};
			chunks[count] = tfs_cache_find(key_of(job, earlier[count].start, false));
			earlier[count].bytes = chunks[count] ? tfs_chunk_data(chunks[count]) : NULL;
		}
	}
	pthread_mutex_unlock(&job->stream->lock);
	tfs_lead_in_init(lead_in, draft, start, earlier, count);
	while (count)
		tfs_chunk_put(chunks[--count]);
}

static int finish_draft(struct job *job, struct tfs_draft *draft, uint64_t start,
			struct tfs_ctx *ctx)
{
	uint64_t limit =
		tfs_min(tfs_max(LEAD_IN_WINDOWS * draft->window_bytes, LEAST_LEAD_IN_BYTES),
			MOST_LEAD_IN_BYTES);
	struct tfs_lead_in lead_in;
	int rc = 0;

	begin_lead_in(job, &lead_in, draft, start, ctx);
	while (!rc && (lead_in.end || lead_in.failed))
		rc = lead_in.failed || job->lead_in_bytes > limit
			     ? fail_declined(ctx)
			     : take_from_earlier(job, &lead_in, ctx);
	job->step_bytes = lead_in.steps * STEP_COST_BYTES;
	tfs_lead_in_end(&lead_in);
	return rc;
}

/*
 * Releases the pieces up to `finished` that are in no other's window any more. Threads finish out
 * of order, so a piece that still needs its window may come before that one.
 */
static void release_unneeded(const struct job *job, const struct tfs_map_frame *frame,
			     size_t finished)
{
	uint64_t window =
		tfs_min(frame->entering->window_bytes, MOST_KEPT_BYTES) + SPARE_KEPT_BYTES;
	uint64_t start = tfs_map_piece_start(frame, finished);
	size_t first = tfs_map_piece_at(frame, start - tfs_min(start, window));
	size_t end =
		tfs_min(tfs_map_piece_at(frame, frame->pieces.items[finished].end + window) + 1,
			frame->pieces.count);
	/* Where the nearest piece starts that is yet to be made. It may not be skimmed yet. */
	uint64_t unmade = frame->progress == TFS_FRAME_OPEN ? tfs_map_frontier(frame) : TFS_UNKNOWN;

	for (size_t piece = end; piece-- > first;) {
		const struct tfs_piece *item = &frame->pieces.items[piece];

		start = tfs_map_piece_start(frame, piece);
		if (piece <= finished && unmade >= item->end + window)
			tfs_cache_release(key_of(job, start, false));
		if (tfs_map_entry_of(frame, piece) &&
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
static int keep_piece(struct job *job, const struct tfs_restart *entry, struct tfs_draft *draft,
		      struct result *result, struct tfs_ctx *ctx)
{
	struct tfs_restart sealed = {0};
	int rc = job->stream->compression->entry->seal(entry, draft, &sealed, ctx);

	if (!rc && sealed.start)
		tfs_point_make(job->stream->runtime, &sealed, true, &result->point);
	tfs_buf_free(&sealed.state);
	if (rc)
		return rc;
	result->chunk = tfs_cache_insert(key_of(job, entry->start, false),
					 (struct tfs_decoded){draft->bytes, draft->len, true});
	draft->bytes = NULL;
	tfs_cache_remove(key_of(job, entry->start, true));
	return result->chunk ? 0 : tfs_no_memory(ctx);
}

static void publish(const struct job *job, struct tfs_map_frame *frame, size_t piece,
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
static int finish_job(struct job *job, int rc, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_draft *draft = &job->draft;
	struct result result = {0};
	struct tfs_map_frame *frame;

	if (!rc)
		rc = finish_draft(job, draft, job->entry.start, ctx);
	result.fingerprint = rc ? 0 : tfs_fingerprint(draft->bytes, draft->len);
	if (!rc && job->known.state != TFS_PIECE_SKIMMED &&
	    job->known.fingerprint != result.fingerprint)
		rc = fail_declined(ctx);
	if (!rc)
		rc = keep_piece(job, &job->entry, draft, &result, ctx);
	frame = end_piece(job, job->piece);
	tfs_list_remove(&job->link);
	if (frame)
		charge_lead_in(frame, job->step_bytes);
	if (frame && !rc) {
		frame->entering->window_bytes = draft->window_bytes;
		publish(job, frame, job->piece, &result);
	} else if (frame && tfs_is_damage(rc)) {
		frame->pieces.items[job->piece].declined = true;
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
static bool hand_over(struct job *job)
{
	struct tfs_stream *stream = job->stream;
	struct job *before = NULL;
	size_t waiting = 0;

	pthread_mutex_lock(&stream->lock);
	tfs_list_for_each (link, &stream->jobs) {
		struct job *other = TFS_CONTAINER(link, struct job, link);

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
static int finish_jobs(struct job *job, int rc, struct tfs_ctx *ctx)
{
	struct tfs_ctx unreported = tfs_ctx_fork(ctx);

	rc = finish_job(job, rc, ctx);
	while (job) {
		struct job *successor = job->successor;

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
	struct job *job;
	int rc;

	if (frame->pieces.items[piece].busy)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	job = tfs_map_entering(frame) ? malloc(sizeof(*job)) : NULL;
	if (!job)
		return tfs_no_memory(ctx);
	*job = (struct job){.stream = stream,
			    .ref = tfs_stream_ref(stream, frame),
			    .frame_start = frame->start,
			    .piece = piece,
			    .known = frame->pieces.items[piece],
			    .listing = ctx->listing};
	tfs_list_append(&stream->jobs, &job->link);
	rc = start_piece(job, frame, piece, &job->entry, &job->draft, &own);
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
	    (stream->compression->entry && span.point && span.end - span.start <= SMALL_BYTES))
		return make_in_turn(stream, frame, offset, ctx);
	return tfs_stream_advance(stream, frame, offset, ctx);
}
