/* Reading a stream. Each operation looks at the map, makes some progress, and looks again. */
#include "config.h"

#include "stream/internal.h"

#define FRAME_END (TFS_MAX_FILE_BYTES - 1)
#define MOST_TRAILING_BYTES TFS_MAX_HEADER_BYTES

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
 * Called before a listing has more decoded or skimmed, toward byte `offset` of the stream. Once
 * that has cost as much as the largest header, it may go on only if the file's first blocks do not
 * promise to inflate without end. Tensors may be all zeros, so a user's reads have no such limit.
 */
static bool needs_listing_check(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
				uint64_t offset, const struct tfs_ctx *ctx)
{
	size_t piece;

	if (!ctx->listing || offset <= TFS_MAX_HEADER_BYTES || stream->may_list_far ||
	    !stream->compression->bound || stream->runtime->config.indexing)
		return false;
	if (!frame || stream->listing_cost > TFS_MAX_HEADER_BYTES ||
	    tfs_stream_must_catch_up(stream, frame, offset - frame->start))
		return true;
	offset -= frame->start;
	piece = tfs_map_piece_at(frame, offset);
	/* A piece of zstd that is near a point or the frame's start is cheap, and is counted
	 * instead. */
	return !stream->compression->entry ||
	       !(offset < TFS_FIRST_SKIMMED_BYTES || tfs_map_span_at(frame, offset).point ||
		 (piece < frame->pieces.count ? tfs_stream_can_enter(stream, frame, piece)
					      : tfs_stream_can_skim(stream, frame, offset)));
}

static int check_listing(struct tfs_stream *stream, uint64_t offset, struct tfs_ctx *ctx)
{
	uint64_t limit = stream->compression->slow ? MAX_SLOWLY_INFLATED_BYTES : MAX_INFLATED_BYTES;
	uint64_t bytes = 0;
	int rc = tfs_stream_open_map(stream, ctx);

	if (!rc && !is_near(&stream->map, offset, limit)) {
		pthread_mutex_unlock(&stream->lock);
		rc = stream->compression->bound(stream->source.inner, SAMPLED_BYTES, &bytes, ctx);
		pthread_mutex_lock(&stream->lock);
	}
	stream->may_list_far = !rc && bytes <= limit;
	if (rc || bytes <= limit)
		return rc;
	stream->refused_listing = true;
	rc = tfs_fail(ctx, TFS_ELIMIT, "it inflates past the limit of %s from its first %s",
		      tfs_size_text(limit).text, tfs_size_text(SAMPLED_BYTES).text);
	return tfs_cure(ctx, rc, "if the file is sound, run tensorfs index on it first");
}

static int verify_whole_frame(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      struct tfs_ctx *ctx)
{
	if (needs_listing_check(stream, NULL, FRAME_END, ctx))
		return check_listing(stream, FRAME_END, ctx);
	return tfs_stream_verify_frame(stream, tfs_stream_ref(stream, frame), false, ctx);
}

int tfs_stream_find_frames(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	const struct tfs_map *map = &stream->map;
	const struct tfs_map_frame *last =
		map->frames.count ? &map->frames.items[map->frames.count - 1] : NULL;

	if (last && last->progress == TFS_FRAME_SKIMMED &&
	    last->frame.in_end < stream->source.inner->size &&
	    (last->size_unproven || stream->origin == TFS_MAP_FROM_INDEX))
		return verify_whole_frame(stream, last, ctx);
	return tfs_stream_discover(stream, ctx);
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
	struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, waiter->offset);
	int rc;

	if (!frame && stream->map.ended)
		return tfs_fail_ends_after(ctx, tfs_map_size(&stream->map));
	if (!frame)
		return tfs_stream_find_frames(stream, ctx);
	rc = check_fault(stream, frame, waiter->offset - frame->start, ctx);
	if (rc)
		return rc;
	if (stream->verify == TFS_VERIFY_FIRST && !tfs_map_is_complete(frame))
		return verify_whole_frame(stream, frame, ctx);
	if (needs_listing_check(stream, frame, waiter->offset, ctx))
		return check_listing(stream, waiter->offset, ctx);
	if (tfs_stream_must_catch_up(stream, frame, waiter->offset - frame->start) &&
	    !tfs_stream_find_piece(stream, frame, waiter))
		return tfs_stream_catch_up(stream, tfs_stream_ref(stream, frame),
					   waiter->offset - frame->start, ctx);
	return tfs_stream_approach(stream, frame, waiter, ctx);
}

/* Whether a user's read that ends here must not return before its frame is verified. */
static bool ends_frame(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, uint64_t end)
{
	uint64_t frame_end = frame->start + frame->frame.size;

	return frame->progress == TFS_FRAME_SKIMMED && stream->compression->entry &&
	       (end == frame_end || (offset < stream->data_end && stream->data_end <= end &&
				     frame_end - stream->data_end <= MOST_TRAILING_BYTES));
}

/* A frame with no checksum has nothing more to show. */
static int verify_if_checksummed(struct tfs_stream *stream, const struct tfs_map_frame *frame,
				 struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_frame extent = frame->frame;
	uint64_t checksum;
	int rc;

	pthread_mutex_unlock(&stream->lock);
	rc = stream->compression->entry->stated_checksum(stream->source.inner, &extent, &checksum,
							 ctx);
	pthread_mutex_lock(&stream->lock);
	return rc || checksum == TFS_UNKNOWN ? rc
					     : tfs_stream_verify_frame(stream, ref, false, ctx);
}

/* Pins the piece with the waiter's byte, for a read of `len` bytes. It may be of an old map. */
static int await_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, size_t len,
		       struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame;
	struct tfs_frame_ref ref;
	uint64_t end;
	int rc = 0;

	tfs_stream_add_waiter(stream, waiter);
	while (!rc && !waiter->chunk)
		rc = seek_piece(stream, waiter, ctx);
	tfs_list_remove(&waiter->link);
	frame = tfs_map_frame_at(&stream->map, waiter->offset);
	if (rc || !frame || ctx->listing || tfs_map_is_complete(frame))
		return rc;
	ref = tfs_stream_ref(stream, frame);
	end = tfs_min(waiter->offset + len, waiter->chunk_start + tfs_chunk_size(waiter->chunk));
	tfs_stream_hash_through(stream, ref, tfs_map_piece_at(frame, waiter->offset - frame->start),
				ctx);
	frame = tfs_stream_frame(stream, ref);
	return frame && ends_frame(stream, frame, waiter->offset, end)
		       ? verify_if_checksummed(stream, frame, ctx)
		       : 0;
}

int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_waiter waiter = {0};
	bool current, awaits_hash;
	int rc;

	/* Verifying may have shown the piece to be wrong, and thrown the map away. */
	do {
		uint64_t generation;

		tfs_chunk_put(waiter.chunk);
		waiter = (struct tfs_waiter){.offset = offset};
		pthread_mutex_lock(&stream->lock);
		generation = stream->generation;
		rc = await_piece(stream, &waiter, len, ctx);
		current = generation == stream->generation;
		awaits_hash = tfs_stream_awaits_hash(stream, offset);
		pthread_mutex_unlock(&stream->lock);
	} while (!rc && !current);
	if (rc) {
		tfs_chunk_put(waiter.chunk);
		return rc;
	}
	ref->chunk = waiter.chunk;
	ref->offset = offset - waiter.chunk_start;
	ref->len = tfs_min(len, tfs_chunk_size(ref->chunk) - ref->offset);
	if (!awaits_hash &&
	    tfs_is_long_scan(stream->runtime,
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
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc) {
		struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, last);

		if (!frame) {
			*have = tfs_map_known_end(&stream->map);
			if (stream->map.ended)
				break;
			rc = tfs_stream_find_frames(stream, ctx);
			continue;
		}
		*have = frame->start + tfs_map_frontier(frame);
		rc = check_fault(stream, frame, last - frame->start, ctx);
		if (!rc && (last < *have || frame->frame.size != TFS_UNKNOWN)) {
			*have = wanted;
			break;
		}
		if (rc)
			break;
		if (needs_listing_check(stream, frame, last, ctx))
			rc = check_listing(stream, last, ctx);
		else if (tfs_stream_can_skim(stream, frame, last - frame->start))
			rc = tfs_stream_skim(stream, frame, last - frame->start, ctx);
		else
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

static int verify_frame(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct verification *pass = arg;
	int rc;

	pthread_mutex_lock(&pass->stream->lock);
	rc = tfs_stream_verify_frame(
		pass->stream, (struct tfs_frame_ref){pass->generation, pass->first_frame + index},
		true, ctx);
	pthread_mutex_unlock(&pass->stream->lock);
	return rc;
}

int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct verification pass = {.stream = stream};
	int rc;

	pthread_mutex_lock(&stream->lock);
	rc = needs_listing_check(stream, NULL, FRAME_END, ctx)
		     ? check_listing(stream, FRAME_END, ctx)
		     : 0;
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
			rc = tfs_stream_find_frames(stream, ctx);
		}
	}
	pthread_mutex_unlock(&stream->lock);
	return rc ? rc : tfs_source_verify(stream->source.inner, ctx);
}
