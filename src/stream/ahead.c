/* Read-ahead in a stream: one job for each span, so that spans decode side by side. */
#include "config.h"

#include "stream/internal.h"

/* The first byte from `from` on that is not in the cache, or `to` or more if all are. */
static uint64_t skip_cached(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			    uint64_t from, uint64_t to)
{
	for (size_t piece = tfs_map_piece_at(frame, from); from < to && piece < frame->pieces.count;
	     piece++) {
		if (!tfs_cache_holds(tfs_stream_chunk_key(
			    stream, frame->start + tfs_map_piece_start(frame, piece))))
			break;
		from = frame->pieces.items[piece].end;
	}
	return from;
}

static void decode_first_span(struct tfs_stream *stream, uint64_t from, uint64_t to,
			      struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame;
	uint64_t span_end;

	while (!(frame = tfs_map_frame_at(&stream->map, from)))
		if (stream->map.ended || tfs_stream_survey(stream, ctx))
			return;
	if (frame->fault)
		return;
	from -= frame->start;
	to -= frame->start;
	span_end = tfs_map_span_at(frame, from).end;
	stream->grain = span_end - tfs_map_span_at(frame, from).start;
	if (span_end < to) {
		tfs_stream_queue(&stream->source, frame->start + span_end, to - span_end);
		to = span_end;
	}
	from = skip_cached(stream, frame, from, to);
	if (from < to)
		tfs_stream_run_ahead(stream, frame, from, to, ctx);
}

static void read_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	pthread_mutex_lock(&stream->lock);
	if (!tfs_check_cancel(ctx))
		decode_first_span(stream, offset, offset + len, ctx);
	pthread_mutex_unlock(&stream->lock);
}

void tfs_stream_queue(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	tfs_source_defer(source, stream->runtime->pool, read_ahead, offset, len);
}

uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	stream->ahead_end = offset + len;
	tfs_stream_queue(source, offset, len);
	return stream->compression->slow
		       ? TFS_COARSE
		       : tfs_max(tfs_min(stream->grain, TFS_COARSE - 1), TFS_PIECE_BYTES);
}
