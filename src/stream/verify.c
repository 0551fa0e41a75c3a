/*
 * A decoder verifies a frame as it passes its end. Pieces that are entered come in any order, so
 * here they are hashed in turn: for nothing while they come nearly in order, and else by a pass of
 * its own.
 */
#include "config.h"

#include "base/clock.h"
#include "stream/internal.h"

/* So many pieces are made only to hash them, such as a header that has left the cache. */
#define MOST_PIECES_FETCHED 4

/* Pins a known piece, unless the frame fails or the map is thrown away first. */
static int get_piece(struct tfs_stream *stream, struct tfs_frame_ref ref, size_t piece,
		     struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = tfs_stream_frame(stream, ref);
	struct tfs_waiter waiter = {.offset = frame->start + tfs_map_piece_start(frame, piece),
				    .internal = true};
	int rc = 0;

	tfs_stream_add_waiter(stream, &waiter);
	while (!rc && !waiter.chunk && (frame = tfs_stream_frame(stream, ref)) &&
	       !tfs_map_is_corrupt(frame))
		rc = tfs_stream_approach(stream, frame, &waiter, ctx);
	tfs_list_remove(&waiter.link);
	*chunk = waiter.chunk;
	return rc;
}

/* A mismatch may be our own decoder's, so the frame is then decoded from its start, to find out. */
static int compare_checksum(struct tfs_stream *stream, struct tfs_frame_ref ref,
			    struct tfs_ctx *ctx)
{
	const struct tfs_entry_ops *ops = stream->compression->entry;
	struct tfs_map_frame *frame = tfs_stream_frame(stream, ref);
	uint64_t found = ops->hash_value(frame->entering->hash), stated;
	struct tfs_frame extent = frame->frame;
	int rc;

	frame->entering->hashing = true;
	pthread_mutex_unlock(&stream->lock);
	rc = ops->stated_checksum(stream->source.inner, &extent, &stated, ctx);
	pthread_mutex_lock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	frame = tfs_stream_frame(stream, ref);
	if (!frame)
		return 0;
	frame->entering->hashing = false;
	if (rc && !tfs_is_damage(rc))
		return rc;
	if (rc || (stated != TFS_UNKNOWN && stated != found)) {
		stream->verify = TFS_VERIFY_FIRST;
		tfs_stream_start_over(stream);
		return 0;
	}
	rc = tfs_map_end_frame(&stream->map, frame, extent.in_end, TFS_FRAME_COMPLETE, ctx);
	tfs_stream_map_changed(stream);
	tfs_stream_note_progress(stream);
	return rc;
}

/* Hashes the next piece, which `chunk` is, and puts it. No other thread is hashing. */
static int hash_piece(struct tfs_stream *stream, struct tfs_frame_ref ref, struct tfs_chunk *chunk,
		      struct tfs_ctx *ctx)
{
	const struct tfs_entry_ops *ops = stream->compression->entry;
	struct tfs_map_frame *frame = tfs_stream_frame(stream, ref);
	void *hash = frame->entering->hash;
	struct tfs_buf room = {0};
	const uint8_t *bytes;
	int rc;

	frame->entering->hashing = true;
	frame->entering->hash = NULL;
	pthread_mutex_unlock(&stream->lock);
	hash = hash ? hash : ops->hash_new();
	rc = hash ? tfs_chunk_bytes(chunk, &room, &bytes, ctx) : tfs_no_memory(ctx);
	if (!rc)
		ops->hash_add(hash, bytes, tfs_chunk_size(chunk));
	tfs_buf_free(&room);
	tfs_chunk_put(chunk);
	pthread_mutex_lock(&stream->lock);
	pthread_cond_broadcast(&stream->changed);
	frame = tfs_stream_frame(stream, ref);
	if (!frame) {
		ops->hash_free(hash);
		return rc;
	}
	frame->entering->hash = hash;
	frame->entering->hash_free = ops->hash_free;
	frame->entering->hashing = false;
	frame->entering->hashed += !rc;
	return rc;
}

static bool is_turn_of(const struct tfs_stream *stream, struct tfs_frame_ref ref, size_t piece)
{
	const struct tfs_map_frame *frame = tfs_stream_frame(stream, ref);

	return tfs_stream_is_hashed(stream, frame) && !frame->entering->hashing &&
	       frame->entering->hashed == piece;
}

/* The frame, if it is hashed here and has all that this takes. */
static struct tfs_map_frame *hashed_frame(struct tfs_stream *stream, struct tfs_frame_ref ref)
{
	struct tfs_map_frame *frame = tfs_stream_frame(stream, ref);

	return tfs_stream_is_hashed(stream, frame) && tfs_map_entering(frame) ? frame : NULL;
}

/* Takes the reference to `chunk`, which may be NULL. */
static int hash_in_turn(struct tfs_stream *stream, struct tfs_frame_ref ref, size_t piece,
			struct tfs_chunk *chunk, struct tfs_ctx *ctx)
{
	if (chunk && is_turn_of(stream, ref, piece))
		return hash_piece(stream, ref, chunk, ctx);
	pthread_mutex_unlock(&stream->lock);
	tfs_chunk_put(chunk);
	pthread_mutex_lock(&stream->lock);
	return 0;
}

/*
 * A loader that maps a file passes over most of a large tensor, and reads it later. Such a gap
 * holds up the checksum, which would then run alone at the frame's end. So it is read ahead, once
 * the reader has had twice as much and while all of that is in the cache.
 */
static void prefetch_gap(struct tfs_stream *stream, struct tfs_map_frame *frame, size_t first)
{
	size_t room = stream->runtime->config.cache_bytes / TFS_PIECE_BYTES;
	size_t made = stream->map.decoded_pieces, end = first;
	uint64_t from = tfs_map_piece_start(frame, first), to;

	if (from < frame->entering->gap_end || made > room)
		return;
	while (end < frame->pieces.count && end - first < tfs_min(made / 2, room - made) &&
	       frame->pieces.items[end].state == TFS_PIECE_SKIMMED)
		end++;
	to = tfs_map_piece_start(frame, end);
	if (end > first && tfs_cache_holds(tfs_stream_piece_key(stream, frame, end))) {
		/* Until its own read-ahead began, the reader left small gaps after this one. */
		to = tfs_min(to + tfs_min(to - from, tfs_stream_pass_window(stream)),
			     tfs_map_frontier(frame));
		frame->entering->gap_end = to;
		tfs_source_prefetch(&stream->source, frame->start + from, to - from);
	}
}

/* Makes these pieces the newest in the cache, and the first of them the newest of all. */
static void evict_last_first(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			     size_t first, size_t end)
{
	while (end-- > first)
		tfs_cache_touch(tfs_stream_piece_key(stream, frame, end));
}

/*
 * The reader who left a gap will come back to the first pieces, which are the oldest. So before the
 * cache fills, the order of eviction becomes: the hashed pieces from last to first, and only then
 * those that the hash still needs.
 */
static void keep_first_pieces(struct tfs_stream *stream, struct tfs_map_frame *frame)
{
	struct tfs_entering *entering = frame->entering;
	uint64_t made_bytes = stream->map.decoded_pieces * TFS_PIECE_BYTES;

	if (!entering->gap_end || entering->reordered ||
	    made_bytes + tfs_stream_pass_window(stream) < stream->runtime->config.cache_bytes)
		return;
	entering->reordered = true;
	evict_last_first(stream, frame, 0, entering->hashed);
	evict_last_first(stream, frame, entering->hashed, frame->pieces.count);
}

void tfs_stream_hash_cached(struct tfs_stream *stream, struct tfs_frame_ref ref,
			    struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame;

	while ((frame = hashed_frame(stream, ref)) && !frame->entering->hashing) {
		size_t next = frame->entering->hashed;
		struct tfs_waiter waiter = {.offset = frame->start +
						      tfs_map_piece_start(frame, next)};

		keep_first_pieces(stream, frame);
		if (next == frame->pieces.count && frame->progress == TFS_FRAME_SKIMMED) {
			compare_checksum(stream, ref, ctx);
			return;
		}
		if (!tfs_stream_find_piece(stream, frame, &waiter)) {
			prefetch_gap(stream, frame, next);
			return;
		}
		if (hash_in_turn(stream, ref, next, waiter.chunk, ctx))
			return;
	}
}

void tfs_stream_hash_through(struct tfs_stream *stream, struct tfs_frame_ref ref, size_t piece,
			     struct tfs_ctx *ctx)
{
	struct tfs_ctx own = {.cancelled = ctx->cancelled, .cancel_arg = ctx->cancel_arg};
	struct tfs_map_frame *frame;

	for (int rc = 0; !rc && (frame = hashed_frame(stream, ref));) {
		size_t next = frame->entering->hashed;
		struct tfs_chunk *chunk;

		if (piece >= frame->pieces.count || next > piece ||
		    piece - next > MOST_PIECES_FETCHED ||
		    (frame->pieces.items[next].state == TFS_PIECE_SKIMMED &&
		     !frame->pieces.items[next].busy))
			return;
		if (frame->entering->hashing) {
			rc = tfs_wait(&stream->changed, &stream->lock, &own);
			continue;
		}
		rc = get_piece(stream, ref, next, &chunk, &own);
		if (chunk)
			rc = hash_in_turn(stream, ref, next, chunk, &own);
	}
}

/* One call of tfs_stream_verify_frame(). */
struct pass {
	struct tfs_frame_ref ref;
	bool again;
	uint64_t prefetched; /* up to this byte of the frame */
	size_t consumed;     /* up to this piece */
};

/*
 * A reader who has caused the pass will want the first pieces next, so those that fit stay. The
 * room that is left for the pass goes to the pieces of its last window.
 */
static bool stays_cached(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 size_t piece, bool again)
{
	const struct tfs_runtime_config *config = &stream->runtime->config;
	uint64_t size = tfs_min(frame->frame.size, 2 * stream->source.inner->size);
	uint64_t window = tfs_stream_pass_window(stream);

	if (again)
		return size <= config->cache_bytes / 8;
	return size <= 2 * config->cache_bytes &&
	       (frame->pieces.items[piece].end + window <= config->cache_bytes ||
		tfs_map_piece_start(frame, piece) + window >= frame->frame.size);
}

bool tfs_stream_awaits_hash(const struct tfs_stream *stream, uint64_t offset)
{
	const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, offset);
	size_t piece;

	if (!tfs_stream_is_hashed(stream, frame) || !frame->entering)
		return false;
	piece = tfs_map_piece_at(frame, offset - frame->start);
	return frame->entering->hashed <= piece && piece < frame->pieces.count &&
	       stays_cached(stream, frame, piece, false);
}

/* Workers hash and see pieces too, so the pass may have gone by several since its last step. */
static void consume_before(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			   struct pass *pass, size_t next)
{
	for (size_t piece = pass->consumed; piece < next; piece++)
		if (!stays_cached(stream, frame, piece, pass->again))
			tfs_cache_consume(tfs_stream_piece_key(stream, frame, piece));
	pass->consumed = next;
}

/* Makes one piece of a pass, with the pieces after it under way on other cores. */
static int pass_piece(struct tfs_stream *stream, struct pass *pass, size_t piece,
		      struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame = tfs_stream_frame(stream, pass->ref);
	uint64_t end = frame->pieces.items[piece].end, from = tfs_max(pass->prefetched, end);
	uint64_t window = tfs_stream_pass_window(stream);
	uint64_t to = tfs_min(end + window, frame->frame.size);
	struct tfs_chunk *chunk;
	int rc;

	if (to > from && (to - from > window / 4 || to == frame->frame.size)) {
		tfs_source_prefetch(&stream->source, frame->start + from, to - from);
		pass->prefetched = to;
	}
	rc = get_piece(stream, pass->ref, piece, &chunk, ctx);
	return chunk ? hash_in_turn(stream, pass->ref, piece, chunk, ctx) : rc;
}

int tfs_stream_catch_up(struct tfs_stream *stream, struct tfs_frame_ref ref, uint64_t offset,
			struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame;
	struct pass pass = {.ref = ref};
	int rc = 0;

	while (!rc && (frame = tfs_stream_frame(stream, ref)) &&
	       tfs_stream_must_catch_up(stream, frame, offset))
		rc = frame->entering->hashing
			     ? tfs_wait(&stream->changed, &stream->lock, ctx)
			     : pass_piece(stream, &pass, frame->entering->hashed, ctx);
	return rc;
}

int tfs_stream_verify_frame(struct tfs_stream *stream, struct tfs_frame_ref ref, bool again,
			    struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame;
	struct pass pass = {.ref = ref, .again = again, .consumed = SIZE_MAX};
	size_t unseen = 0;
	int rc = 0;

	/* The pass would otherwise evict each piece just before it gets there. */
	if (!again && (frame = tfs_stream_frame(stream, ref)))
		evict_last_first(stream, frame, 0,
				 tfs_map_piece_at(frame, 2 * stream->runtime->config.cache_bytes));
	while (!rc && (frame = tfs_stream_frame(stream, ref))) {
		bool complete = tfs_map_is_complete(frame),
		     hashed_here = tfs_stream_is_hashed(stream, frame);
		size_t next;

		while (unseen < frame->pieces.count &&
		       (!again || frame->pieces.items[unseen].state == TFS_PIECE_SEEN))
			unseen++;
		if (frame->fault)
			return tfs_fail_with(ctx, frame->fault);
		if (hashed_here && !tfs_map_entering(frame))
			return tfs_no_memory(ctx);
		if (hashed_here && !again)
			frame->entering->verifying = true;
		next = hashed_here ? frame->entering->hashed : unseen;
		consume_before(stream, frame, &pass, next);
		if (tfs_stream_is_skim_due(stream, frame, next))
			rc = tfs_stream_skim(stream, frame, tfs_map_frontier(frame), ctx);
		else if (hashed_here && frame->entering->hashing)
			rc = tfs_wait(&stream->changed, &stream->lock, ctx);
		else if (next < frame->pieces.count &&
			 (complete || hashed_here || !frame->entering))
			rc = pass_piece(stream, &pass, next, ctx);
		else if (hashed_here && frame->progress == TFS_FRAME_SKIMMED)
			rc = compare_checksum(stream, ref, ctx);
		else if (!complete)
			rc = tfs_stream_advance(stream, frame, tfs_map_frontier(frame), ctx);
		else
			break;
	}
	return rc;
}
