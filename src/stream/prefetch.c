/* Read-ahead in a stream is one job for each span or entered piece, so that those are decoded side
 * by side. */
#include "config.h"

#include "base/clock.h"
#include "stream/internal.h"

/* What a job has yet to queue. */
struct range {
	struct tfs_list link;
	uint64_t from;
};

/* The first byte from `from` on that is not in the cache, or `to` or more if all are. */
static uint64_t skip_cached(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			    uint64_t from, uint64_t to)
{
	for (size_t piece = tfs_map_piece_at(frame, from); from < to && piece < frame->pieces.count;
	     piece++) {
		if (!tfs_cache_holds(tfs_stream_piece_key(stream, frame, piece)))
			break;
		from = frame->pieces.items[piece].end;
	}
	return from;
}

/* The frame that holds this byte, with its pieces skimmed toward `to`; NULL if read-ahead should
 * stop. */
static struct tfs_map_frame *find_ahead(struct tfs_stream *stream, uint64_t from, uint64_t to,
					struct tfs_ctx *ctx)
{
	for (int rc = 0; !rc;) {
		struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, from);

		if (frame ? frame->fault != NULL : stream->map.ended)
			break;
		if (!frame)
			rc = tfs_stream_find_frames(stream, ctx);
		else if (from - frame->start >= tfs_map_frontier(frame) &&
			 tfs_stream_can_skim(stream, frame, from - frame->start))
			rc = tfs_stream_skim(stream, frame, to - 1 - frame->start, ctx);
		else
			return frame;
	}
	return NULL;
}

static void enter_piece(struct tfs_source *source, uint64_t offset, uint64_t len,
			struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_map_frame *frame;

	(void)len;
	if (tfs_check_cancel(ctx))
		return;
	pthread_mutex_lock(&stream->lock);
	frame = tfs_map_frame_at(&stream->map, offset);
	if (frame && !frame->fault) {
		struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
		size_t piece = tfs_map_piece_at(frame, offset - frame->start);

		if (tfs_stream_can_enter(stream, frame, piece) &&
		    !frame->pieces.items[piece].busy &&
		    !tfs_cache_holds(tfs_stream_piece_key(stream, frame, piece)) &&
		    !tfs_stream_is_too_early(stream, frame, piece)) {
			tfs_stream_enter(stream, frame, piece, true, ctx);
			tfs_stream_hash_cached(stream, ref, ctx);
		}
	}
	pthread_mutex_unlock(&stream->lock);
}

static bool follows_another(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			    const struct range *range)
{
	tfs_list_for_each (link, &stream->ranges) {
		uint64_t from = TFS_CONTAINER(link, struct range, link)->from;

		if (frame->start <= from && from < range->from)
			return true;
	}
	return false;
}

/*
 * Queues a job for each piece from `from` on that can be entered, and returns where it stopped.
 * Jobs that wait for one skim go on in order, or later pieces would have earlier ones drafted as
 * lead-in.
 */
static uint64_t queue_pieces(struct tfs_stream *stream, uint64_t from, uint64_t to,
			     struct tfs_ctx *ctx)
{
	struct range range = {.from = from};
	struct tfs_map_frame *frame;
	int rc = 0;

	tfs_list_append(&stream->ranges, &range.link);
	while (!rc && range.from < to) {
		size_t piece;

		frame = find_ahead(stream, range.from, to, ctx);
		piece = frame ? tfs_map_piece_at(frame, range.from - frame->start) : 0;
		if (!frame) {
			range.from = to;
		} else if (!tfs_stream_can_enter(stream, frame, piece)) {
			break;
		} else if (follows_another(stream, frame, &range)) {
			rc = tfs_wait(&stream->changed, &stream->lock, ctx);
		} else {
			tfs_source_defer(&stream->source, stream->runtime->pool, enter_piece,
					 range.from, 1);
			stream->span_bytes = TFS_PIECE_BYTES;
			range.from = frame->start + frame->pieces.items[piece].end;
		}
	}
	tfs_list_remove(&range.link);
	if (!tfs_list_empty(&stream->ranges))
		pthread_cond_broadcast(&stream->changed);
	return rc ? to : range.from;
}

/* Leaves the rest to another job. */
static void decode_first_span(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      uint64_t from, uint64_t to, struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_span span = tfs_map_span_at(frame, from);

	if (!span.point && from < TFS_FIRST_SKIMMED_BYTES &&
	    tfs_stream_can_skim(stream, frame, TFS_UNKNOWN))
		span.end = TFS_FIRST_SKIMMED_BYTES;
	stream->span_bytes = span.end - span.start;
	if (span.end < to) {
		tfs_source_prefetch(&stream->source, frame->start + span.end, to - span.end);
		to = span.end;
	}
	from = skip_cached(stream, frame, from, to);
	if (from < to) {
		tfs_stream_advance_ahead(stream, frame, from, to, ctx);
		tfs_stream_hash_cached(stream, ref, ctx);
	}
}

static void read_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	uint64_t from, to = offset + len;

	if (tfs_check_cancel(ctx))
		return;
	pthread_mutex_lock(&stream->lock);
	from = queue_pieces(stream, offset, to, ctx);
	if (from < to) {
		const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, from);

		decode_first_span(stream, frame, from - frame->start, to - frame->start, ctx);
	}
	pthread_mutex_unlock(&stream->lock);
}

uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	tfs_source_defer(source, stream->runtime->pool, read_ahead, offset, len);
	return stream->compression->slow
		       ? TFS_COARSE
		       : tfs_max(tfs_min(stream->span_bytes, TFS_COARSE - 1), TFS_PIECE_BYTES);
}
