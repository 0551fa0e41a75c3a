/*
 * Finishes a draft with what its matches lack from the pieces before. Those that are not at hand
 * are only drafted, and kept for when they are wanted themselves. A thread waits only for earlier
 * pieces, so threads cannot wait for each other in a circle.
 */
#include "config.h"

#include "stream/lead_in.h"

#include <stdlib.h>

#include "base/clock.h"
#include "stream/point.h"

/* A lead-in may take this many windows, from this up to TFS_MOST_LEAD_IN_BYTES. */
#define LEAD_IN_WINDOWS 8
#define LEAST_LEAD_IN_BYTES (8 * TFS_MIB)
#define MANY_MATCHES 256 /* enough to be worth pinning a whole window for */

/* Costs are counted in the bytes that a decoder would make in that time. */
#define STEP_COST_BYTES 4
#define VISIT_COST_BYTES 32
#define MATCH_COST_BYTES 128

/* A draft in the cache is this, then its matches, then its bytes. */
struct packed_draft {
	uint64_t match_count, window_bytes, detail;
};

static struct tfs_chunk *pack_draft(const struct tfs_piece_job *job, const struct tfs_draft *draft,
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
	return tfs_cache_insert(tfs_job_key(job, start, true),
				(struct tfs_decoded){packed, len, true});
}

/* The draft's matches and *bytes point into the chunk, or into the job's room. */
static int unpack_draft(struct tfs_piece_job *job, struct tfs_chunk *chunk, struct tfs_draft *draft,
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

static int copy_draft(struct tfs_piece_job *job, struct tfs_chunk *chunk, struct tfs_draft *draft,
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

int tfs_job_start_piece(struct tfs_piece_job *job, struct tfs_map_frame *frame, size_t piece,
			struct tfs_restart *entry, struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_point point = *tfs_map_entry_of(frame, piece);
	struct tfs_chunk *cached = tfs_cache_find(tfs_job_key(job, point.start, true));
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

struct tfs_map_frame *tfs_job_end_piece(const struct tfs_piece_job *job, size_t piece)
{
	struct tfs_map_frame *frame;

	pthread_mutex_lock(&job->stream->lock);
	frame = tfs_stream_frame(job->stream, job->ref);
	if (frame)
		frame->pieces.items[piece].busy = false;
	pthread_cond_broadcast(&job->stream->changed);
	return frame;
}

static int draft_for_lead_in(struct tfs_piece_job *job, struct tfs_map_frame *frame, size_t piece,
			     struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	struct tfs_restart entry = {0};
	struct tfs_draft draft = {0};
	int rc = tfs_job_start_piece(job, frame, piece, &entry, &draft, ctx);

	if (!rc && !(*chunk = pack_draft(job, &draft, entry.start)))
		rc = tfs_no_memory(ctx);
	tfs_buf_free(&entry.state);
	free(draft.matches.items);
	free(draft.bytes);
	frame = tfs_job_end_piece(job, piece);
	if (frame && !rc)
		tfs_stream_charge_lead_in(job->stream, frame, job->piece,
					  cost_of_draft(*chunk, draft.len));
	return rc;
}

/* With the lock held: one step toward the waiter's piece, finished or else as a `draft`. */
static int approach_earlier(struct tfs_piece_job *job, struct tfs_waiter *waiter,
			    struct tfs_chunk **draft, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	struct tfs_map_frame *frame = tfs_stream_frame(stream, job->ref);
	uint64_t offset = waiter->offset - job->frame_start;
	size_t piece;

	if (!frame || tfs_map_is_corrupt(frame) ||
	    tfs_stream_is_too_early(stream, frame, job->piece))
		return tfs_fail_declined(ctx);
	if (tfs_stream_find_piece(stream, frame, waiter))
		return 0;
	piece = tfs_map_piece_at(frame, offset);
	if (frame->pieces.items[piece].busy)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	if (!tfs_map_entry_of(frame, piece)) {
		/* Only from the frame's start could a decoder get to a later piece that has no
		 * point. */
		if (piece && !tfs_map_span_at(frame, offset).point)
			return tfs_fail_declined(ctx);
		job->lead_in_bytes += TFS_PIECE_BYTES;
		tfs_stream_charge_lead_in(job->stream, frame, job->piece, TFS_PIECE_BYTES);
		return tfs_stream_advance(stream, frame, offset, ctx);
	}
	job->lead_in_bytes += TFS_PIECE_BYTES;
	waiter->chunk_start = job->frame_start + tfs_map_piece_start(frame, piece);
	*draft = tfs_cache_find(tfs_job_key(job, waiter->chunk_start - job->frame_start, true));
	return *draft ? 0 : draft_for_lead_in(job, frame, piece, draft, ctx);
}

/* Has the lead-in take what it can from the last piece that it needs. */
static int take_from_earlier(struct tfs_piece_job *job, struct tfs_lead_in *lead_in,
			     struct tfs_ctx *ctx)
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
		rc = tfs_fail_declined(ctx);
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
static const struct tfs_map_frame *await_window(const struct tfs_piece_job *job,
						struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = job->stream;
	const struct tfs_map_frame *frame;

	for (int rc = 0; (frame = tfs_stream_frame(stream, job->ref)) && !rc && job->piece >= 2 &&
			 frame->pieces.items[job->piece - 2].busy;)
		rc = tfs_wait(&stream->changed, &stream->lock, ctx);
	return frame;
}

/* Starts the lead-in with the finished pieces of its window that are in memory. */
static void begin_lead_in(struct tfs_piece_job *job, struct tfs_lead_in *lead_in,
			  struct tfs_ctx *ctx)
{
	struct tfs_draft *draft = &job->draft;
	uint64_t start = job->entry.start;
	struct tfs_earlier earlier[TFS_MOST_KEPT_BYTES / TFS_PIECE_BYTES];
	struct tfs_chunk *chunks[TFS_COUNT(earlier)];
	const struct tfs_map_frame *frame;
	size_t count = 0;

	pthread_mutex_lock(&job->stream->lock);
	frame = draft->matches.count >= MANY_MATCHES ? await_window(job, ctx) : NULL;
	if (frame) {
		size_t end = job->piece,
		       first = tfs_map_piece_at(frame, start - tfs_min(start, draft->window_bytes));

		for (size_t piece = tfs_max(first, end - tfs_min(end, TFS_COUNT(earlier)));
		     piece < end; piece++, count++) {
			earlier[count] = (struct tfs_earlier){tfs_map_piece_start(frame, piece),
							      frame->pieces.items[piece].end, NULL};
			chunks[count] =
				tfs_cache_find(tfs_job_key(job, earlier[count].start, false));
			earlier[count].bytes = chunks[count] ? tfs_chunk_data(chunks[count]) : NULL;
		}
	}
	pthread_mutex_unlock(&job->stream->lock);
	tfs_lead_in_init(lead_in, draft, start, earlier, count);
	while (count)
		tfs_chunk_put(chunks[--count]);
}

int tfs_job_finish_draft(struct tfs_piece_job *job, struct tfs_ctx *ctx)
{
	uint64_t limit =
		tfs_min(tfs_max(LEAD_IN_WINDOWS * job->draft.window_bytes, LEAST_LEAD_IN_BYTES),
			TFS_MOST_LEAD_IN_BYTES);
	struct tfs_lead_in lead_in;
	int rc = 0;

	begin_lead_in(job, &lead_in, ctx);
	while (!rc && (lead_in.end || lead_in.failed))
		rc = lead_in.failed || job->lead_in_bytes > limit
			     ? tfs_fail_declined(ctx)
			     : take_from_earlier(job, &lead_in, ctx);
	job->step_bytes = lead_in.steps * STEP_COST_BYTES + lead_in.visits * VISIT_COST_BYTES;
	tfs_lead_in_end(&lead_in);
	return rc;
}
