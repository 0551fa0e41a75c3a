/* Reading a stream. Each operation looks at the map, makes some progress, and looks again. */
#include "config.h"

#include "stream/internal.h"

#define FRAME_END (TFS_MAX_FILE_BYTES - 1)

/* So much input may decode to so much. A slow compression gets room for any AlphaFold 3 model. */
#define SAMPLED_BYTES (4 * TFS_MIB)
#define MAX_INFLATED_BYTES (8 * TFS_GIB)
#define MAX_SLOWLY_INFLATED_BYTES (2 * TFS_GIB)

/* Whether this byte takes little decoding, as at the end of a zip archive in many frames. */
static bool is_near(const struct tfs_map *map, uint64_t offset, uint64_t limit)
{
	const struct tfs_map_frame *last;

	if (tfs_map_is_whole(map))
		return true;
	if (tfs_map_size(map) == TFS_UNKNOWN)
		return false;
	last = &map->frames.items[map->frames.count - 1];
	return offset - last->start < last->frame.size && last->frame.size <= limit;
}

/*
 * A listing may go past the limit of a header only if the file's first blocks do not promise to
 * inflate without end. Tensors may be all zeros, so a user's reads have no such limit.
 */
static int check_listing(struct tfs_stream *stream, uint64_t offset, struct tfs_ctx *ctx)
{
	uint64_t limit = stream->compression->slow ? MAX_SLOWLY_INFLATED_BYTES : MAX_INFLATED_BYTES;
	uint64_t bytes = 0;
	bool near;
	int rc;

	if (!ctx->listing || offset <= TFS_MAX_HEADER_BYTES || stream->may_list_far ||
	    !stream->compression->bound || stream->runtime->config.indexing)
		return 0;
	pthread_mutex_lock(&stream->lock);
	rc = tfs_stream_open_map(stream, ctx);
	near = is_near(&stream->map, offset, limit);
	pthread_mutex_unlock(&stream->lock);
	if (!rc && !near)
		rc = stream->compression->bound(stream->source.inner, SAMPLED_BYTES, &bytes, ctx);
	stream->may_list_far = !rc && bytes <= limit;
	if (rc || bytes <= limit)
		return rc;
	rc = tfs_fail(ctx, TFS_ELIMIT, "it inflates past the limit of %s from its first %s",
		      tfs_size_text(limit).text, tfs_size_text(SAMPLED_BYTES).text);
	return tfs_cure(ctx, rc, "if the file is sound, run tensorfs index on it first");
}

static int check_fault(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx)
{
	if (!frame->fault || (!tfs_map_is_corrupt(frame) && offset < tfs_map_frontier(frame) &&
			      stream->verify == TFS_VERIFY_AT_END))
		return 0;
	return tfs_fail_with(ctx, frame->fault);
}

static int seek_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, waiter->offset);
	uint64_t offset;
	int rc;

	if (!frame && stream->map.ended)
		return tfs_fail_ends_after(ctx, tfs_map_size(&stream->map));
	if (!frame)
		return tfs_stream_discover(stream, ctx);
	offset = waiter->offset - frame->start;
	rc = check_fault(stream, frame, offset, ctx);
	if (rc)
		return rc;
	if (stream->verify == TFS_VERIFY_FIRST && !frame->complete)
		return tfs_stream_advance(stream, frame, FRAME_END, ctx);
	if (offset < tfs_map_frontier(frame)) {
		waiter->chunk_start =
			frame->start + tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
		waiter->chunk = tfs_cache_find(tfs_stream_chunk_key(stream, waiter->chunk_start));
	}
	return waiter->chunk ? 0 : tfs_stream_advance(stream, frame, offset, ctx);
}

/* Pins the piece that holds the waiter's byte. */
static int await_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	tfs_list_append(&stream->waiters, &waiter->link);
	while (!rc && !waiter->chunk)
		rc = seek_piece(stream, waiter, ctx);
	tfs_list_remove(&waiter->link);
	pthread_mutex_unlock(&stream->lock);
	if (rc)
		tfs_chunk_put(waiter->chunk);
	return rc;
}

int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_waiter waiter = {.offset = offset};
	int rc = check_listing(stream, offset, ctx);

	if (!rc)
		rc = await_piece(stream, &waiter, ctx);
	if (rc)
		return rc;
	ref->chunk = waiter.chunk;
	ref->offset = offset - waiter.chunk_start;
	ref->len = tfs_min(len, tfs_chunk_size(ref->chunk) - ref->offset);
	if (tfs_is_long_scan(stream->runtime,
			     source->size != TFS_UNKNOWN ? source->size : source->inner->size, ctx))
		tfs_chunk_consume(ref->chunk, ref->len);
	return 0;
}

/* A frame's stated size is believed until decoding shows otherwise. */
int tfs_stream_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	uint64_t last = tfs_min(wanted - 1, FRAME_END);
	int rc = check_listing(stream, last, ctx);

	pthread_mutex_lock(&stream->lock);
	while (!rc) {
		const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, last);

		if (!frame) {
			*have = tfs_map_known_end(&stream->map);
			if (stream->map.ended)
				break;
			rc = tfs_stream_discover(stream, ctx);
			continue;
		}
		*have = frame->start + tfs_map_frontier(frame);
		rc = check_fault(stream, frame, last - frame->start, ctx);
		if (!rc && (last < *have || frame->frame.size != TFS_UNKNOWN)) {
			*have = wanted;
			break;
		}
		if (!rc)
			rc = tfs_stream_advance(stream, frame, last - frame->start, ctx);
	}
	pthread_mutex_unlock(&stream->lock);
	*have = tfs_min(*have, wanted);
	return rc;
}

struct verification {
	struct tfs_stream *stream;
	uint64_t generation;
	size_t first_frame;
};

/* Decodes whatever of one frame this process has not. */
static int verify_frame(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct verification *pass = arg;
	struct tfs_stream *stream = pass->stream;
	size_t piece = 0;
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc && stream->generation == pass->generation) {
		const struct tfs_map_frame *frame =
			&stream->map.frames.items[pass->first_frame + index];

		while (piece < frame->pieces.count && frame->pieces.items[piece].seen)
			piece++;
		if (frame->fault)
			rc = tfs_fail_with(ctx, frame->fault);
		else if (piece < frame->pieces.count || !frame->complete)
			rc = tfs_stream_advance(stream, frame, tfs_map_piece_start(frame, piece),
						ctx);
		else
			break;
	}
	pthread_mutex_unlock(&stream->lock);
	return rc;
}

int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct verification pass = {.stream = stream};
	int rc = check_listing(stream, FRAME_END, ctx);

	pthread_mutex_lock(&stream->lock);
	while (!rc) {
		size_t count = stream->map.frames.count;

		if (pass.generation != stream->generation)
			pass = (struct verification){stream, stream->generation, 0};
		if (pass.first_frame < count) {
			pthread_mutex_unlock(&stream->lock);
			rc = tfs_pool_for_each(stream->runtime->pool, count - pass.first_frame,
					       verify_frame, &pass, ctx);
			pthread_mutex_lock(&stream->lock);
			pass.first_frame = count;
		} else if (stream->map.ended) {
			break;
		} else {
			rc = tfs_stream_discover(stream, ctx);
		}
	}
	pthread_mutex_unlock(&stream->lock);
	return rc ? rc : tfs_source_verify(stream->source.inner, ctx);
}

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

/* Read-ahead is one job for each span, so that spans decode side by side. */
static void decode_first_span(struct tfs_stream *stream, uint64_t from, uint64_t to,
			      struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame;
	uint64_t span_end;

	while (!(frame = tfs_map_frame_at(&stream->map, from)))
		if (stream->map.ended || tfs_stream_discover(stream, ctx))
			return;
	if (frame->fault)
		return;
	from -= frame->start;
	to -= frame->start;
	span_end = tfs_map_span_at(frame, from).end;
	stream->span_bytes = span_end - tfs_map_span_at(frame, from).start;
	if (span_end < to) {
		tfs_source_prefetch(&stream->source, frame->start + span_end, to - span_end);
		to = span_end;
	}
	from = skip_cached(stream, frame, from, to);
	if (from < to)
		tfs_stream_advance_ahead(stream, frame, from, to, ctx);
}

static void read_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	if (tfs_check_cancel(ctx))
		return;
	pthread_mutex_lock(&stream->lock);
	decode_first_span(stream, offset, offset + len, ctx);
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
