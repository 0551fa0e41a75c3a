/*
 * What a read does in each state of its frame. A value waits for the frame's verdict; a header does
 * not. Each operation looks at the map, makes some progress, and looks again.
 */
#include "config.h"

#include "base/crc32c.h"
#include "stream/internal.h"
#include "stream/zstd/peek.h"

#define SKIM_COST_BYTES (128 * TFS_KIB) /* one step of a skim is like decoding this much */

#define CURE_CUT "download it again, or read what is left of it, unverified, with -o verify=end"

/* Whether its bytes may be served with no more ado. */
static bool is_cleared(const struct tfs_map_frame *frame)
{
	return frame->state == TFS_FRAME_SOUND ||
	       (frame->checksum == TFS_CHECKSUM_NONE && !frame->fault);
}

static int fail_frame(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
		      struct tfs_ctx *ctx)
{
	int rc = tfs_fail_with(ctx, frame->fault);

	return frame->state == TFS_FRAME_CUT && !stream->verify_at_end ? tfs_cure(ctx, rc, CURE_CUT)
								       : rc;
}

/* Whether even an unverified read of this byte fails. */
static bool is_lost(const struct tfs_map_frame *frame, uint64_t offset)
{
	return frame->state == TFS_FRAME_BAD ||
	       (frame->state == TFS_FRAME_CUT && offset >= tfs_map_frontier(frame));
}

/* Gets nearer to the frame's verdict, for a reader who will then want the byte at `wanted`. */
static int seek_verdict(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t wanted,
			struct tfs_ctx *ctx)
{
	if (frame->fault)
		return fail_frame(stream, frame, ctx);
	if (frame->checksum == TFS_CHECKSUM_UNKNOWN && frame->frame.size > TFS_NEAR_BYTES)
		return tfs_stream_find_checksum(stream, frame, ctx);
	return tfs_pass_advance(stream, frame,
				(struct tfs_goal){.wanted = wanted, .until = TFS_FRAME_END}, ctx);
}

/* A header says where the values lie, so an earlier frame that was parsed must be sound too. */
static struct tfs_map_frame *unverified_header(struct tfs_stream *stream, size_t before)
{
	for (; stream->first_parsed < before; stream->first_parsed++) {
		struct tfs_map_frame *frame = &stream->map.frames.items[stream->first_parsed];

		if (frame->was_parsed && !is_cleared(frame))
			return frame;
	}
	return NULL;
}

/* The frame whose verdict a read of this range of the stream has to wait for, or NULL. */
static struct tfs_map_frame *awaited_frame(struct tfs_stream *stream, struct tfs_map_frame *frame,
					   uint64_t offset, uint64_t end, const struct tfs_ctx *ctx)
{
	if (ctx->listing)
		return NULL;
	if (!stream->verify_at_end)
		return is_cleared(frame)
			       ? unverified_header(stream, tfs_stream_ref(stream, frame).number)
			       : frame;
	if (is_cleared(frame) || frame->state == TFS_FRAME_CUT)
		return NULL;
	return end - frame->start >= frame->frame.size ||
			       (offset < stream->data_end && stream->data_end <= end)
		       ? frame
		       : NULL;
}

/* Whether this byte is better reached by a lead-in than by a decoder that starts far before it. */
static bool should_peek(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			uint64_t offset)
{
	if (stream->compression != &tfs_zstd || stream->needs_library || frame->needs_library ||
	    frame->defies_peeking)
		return false;
	return offset < tfs_map_frontier(frame)
		       ? !tfs_replay_is_quick(stream, frame, offset)
		       : tfs_min(offset, frame->frame.size) >
				 tfs_pass_reach(stream, frame) + TFS_NEAR_BYTES;
}

/* A reference, or NULL if there is no memory. */
static struct tfs_source *get_peeker(struct tfs_stream *stream, struct tfs_map_frame *frame)
{
	if (!frame->peeker)
		frame->peeker =
			tfs_peeker_new(stream->runtime, stream->source.inner, &frame->frame);
	return frame->peeker ? tfs_source_get(frame->peeker) : NULL;
}

/* Takes the lock again. The peeker judges no file: what it cannot do is left to the pass. */
static int end_peek(struct tfs_stream *stream, struct tfs_frame_ref ref, struct tfs_source *peeker,
		    int rc)
{
	tfs_source_put(peeker);
	pthread_mutex_lock(&stream->lock);
	if (tfs_is_damage(rc) && tfs_stream_frame(stream, ref))
		tfs_stream_frame(stream, ref)->defies_peeking = true;
	return tfs_is_damage(rc) ? 0 : rc;
}

static uint64_t skimmed_end(const struct tfs_map_frame *frame)
{
	return frame->peeker ? tfs_peeker_known_end(frame->peeker) : 0;
}

/* Skims one stretch on. A frame that is seen to end the file gives the stream its size. */
static int skim(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_source *peeker = get_peeker(stream, frame);
	uint64_t from = skimmed_end(frame);
	bool ends_file = false;
	int rc;

	stream->listing_cost += ctx->listing ? SKIM_COST_BYTES : 0;
	pthread_mutex_unlock(&stream->lock);
	rc = peeker ? tfs_peeker_skim(peeker, from, &ends_file, ctx) : tfs_no_memory(ctx);
	rc = end_peek(stream, ref, peeker, rc);
	frame = tfs_stream_frame(stream, ref);
	if (!frame)
		return rc;
	if (frame->state != TFS_FRAME_SOUND)
		tfs_stream_map_changed(stream);
	if (ends_file && frame->frame.size != TFS_UNKNOWN &&
	    frame->frame.size != skimmed_end(frame)) {
		frame->defies_peeking = true;
	} else if (ends_file) {
		frame->frame.size = skimmed_end(frame);
		frame->frame.in_end = stream->source.inner->size;
		stream->map.ended = true;
		tfs_stream_note_progress(stream);
	}
	return rc;
}

static int compare(struct tfs_chunk *chunk, uint64_t fingerprint, struct tfs_ctx *ctx)
{
	struct tfs_buf room = {0};
	const uint8_t *bytes;
	int rc = tfs_chunk_bytes(chunk, &room, &bytes, ctx);

	if (!rc && tfs_fingerprint(bytes, tfs_chunk_size(chunk)) != fingerprint)
		rc = tfs_fail_changed(ctx);
	tfs_buf_free(&room);
	return rc;
}

/* Gives the waiter a piece that is skimmed. If the pass has made that piece, they must agree. */
static int peek(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_waiter *waiter,
		struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_source *peeker = get_peeker(stream, frame);
	uint64_t offset = waiter->offset - frame->start;
	size_t piece = tfs_map_piece_at(frame, offset);
	bool is_known = piece < frame->pieces.count;
	uint64_t fingerprint = is_known ? frame->pieces.items[piece].fingerprint : 0;
	uint64_t known_start = tfs_map_piece_start(frame, piece);
	struct tfs_chunk_ref found = {0};
	int rc;

	pthread_mutex_unlock(&stream->lock);
	rc = tfs_peeker_pin(peeker, offset, &found, ctx);
	if (!rc && is_known)
		rc = offset - found.offset == known_start ? compare(found.chunk, fingerprint, ctx)
							  : tfs_fail_changed(ctx);
	if (rc) {
		tfs_chunk_put(found.chunk);
		found.chunk = NULL;
	}
	rc = end_peek(stream, ref, peeker, rc);
	stream->listing_cost += ctx->listing ? TFS_PIECE_BYTES : 0;
	if (waiter->chunk || !found.chunk) {
		tfs_chunk_put(found.chunk);
		return rc;
	}
	waiter->chunk = found.chunk;
	waiter->chunk_start = waiter->offset - found.offset;
	waiter->is_peeked = true;
	return 0;
}

/* Gets nearer to the piece with this byte of the frame, and with no waiter only to its place. */
static int approach(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t offset,
		    struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	struct tfs_goal goal = {.wanted = offset, .until = offset};
	uint64_t frontier = tfs_map_frontier(frame);
	bool peeks = should_peek(stream, frame, offset);

	if (tfs_stream_is_listing_in_doubt(stream, frame->start + offset,
					   peeks ? 0 : offset - tfs_min(offset, frontier), ctx))
		return tfs_stream_check_listing(stream, frame->start + offset, ctx);
	if (peeks)
		return waiter && offset < skimmed_end(frame) ? peek(stream, frame, waiter, ctx)
							     : skim(stream, frame, ctx);
	return offset < frontier ? tfs_replay_advance(stream, frame, goal, ctx)
				 : tfs_pass_advance(stream, frame, goal, ctx);
}

static void drop_chunk(struct tfs_waiter *waiter)
{
	tfs_chunk_put(waiter->chunk);
	waiter->chunk = NULL;
	waiter->is_peeked = false;
}

static void note_served(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t offset,
			size_t len, const struct tfs_ctx *ctx)
{
	size_t piece = tfs_map_piece_at(frame, offset);

	if (ctx->listing && frame->state != TFS_FRAME_SOUND) {
		frame->was_parsed = true;
		stream->first_parsed =
			tfs_min(stream->first_parsed, tfs_stream_ref(stream, frame).number);
	}
	if (!ctx->listing && piece < frame->pieces.count)
		frame->pieces.items[piece].served_bytes = (uint32_t)tfs_min(
			frame->pieces.items[piece].served_bytes + len, TFS_PIECE_BYTES);
}

/* One look. Sets *done once the waiter has its piece, and may serve `len` bytes from it. */
static int seek_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, size_t len, bool *done,
		      struct tfs_ctx *ctx)
{
	struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, waiter->offset), *awaited;
	uint64_t offset = frame ? waiter->offset - frame->start : 0;

	if (!frame)
		return stream->map.ended ? tfs_fail_ends_after(ctx, tfs_map_size(&stream->map))
					 : tfs_stream_discover(stream, ctx);
	if (is_lost(frame, offset))
		return fail_frame(stream, frame, ctx);
	awaited = awaited_frame(stream, frame, waiter->offset, waiter->offset + len, ctx);
	if (awaited && waiter->is_peeked)
		drop_chunk(waiter);
	if (awaited)
		return seek_verdict(stream, awaited, awaited == frame ? offset : TFS_FRAME_END,
				    ctx);
	if (!waiter->chunk && offset < tfs_map_frontier(frame)) {
		struct tfs_chunk_key key =
			tfs_stream_piece_key(stream, frame, tfs_map_piece_at(frame, offset));

		waiter->chunk = tfs_cache_find(key);
		waiter->chunk_start = key.index;
	}
	if (!waiter->chunk)
		return approach(stream, frame, offset, waiter, ctx);
	note_served(
		stream, frame, offset,
		tfs_min(len, waiter->chunk_start + tfs_chunk_size(waiter->chunk) - waiter->offset),
		ctx);
	*done = true;
	return 0;
}

int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_waiter waiter = {.offset = offset};
	bool done = false;
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	tfs_list_append(&stream->waiters, &waiter.link);
	while (!rc && !done) {
		uint64_t generation = stream->generation;

		rc = seek_piece(stream, &waiter, len, &done, ctx);
		if (rc || generation != stream->generation)
			drop_chunk(&waiter);
	}
	tfs_list_remove(&waiter.link);
	pthread_mutex_unlock(&stream->lock);
	if (rc)
		return rc;
	ref->chunk = waiter.chunk;
	ref->offset = offset - waiter.chunk_start;
	ref->len = tfs_min(len, tfs_chunk_size(ref->chunk) - ref->offset);
	/* A peeked piece is the lead-in of those after it. */
	if (!waiter.is_peeked &&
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
	uint64_t last = tfs_min(wanted - 1, TFS_FRAME_END - 1);
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc && *have < wanted) {
		struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, last);

		*have = frame ? frame->start + tfs_map_frontier(frame)
			      : tfs_map_known_end(&stream->map);
		if (!frame && stream->map.ended)
			break;
		if (!frame)
			rc = tfs_stream_discover(stream, ctx);
		else if (is_lost(frame, last - frame->start))
			rc = fail_frame(stream, frame, ctx);
		else if (last < *have || frame->frame.size != TFS_UNKNOWN ||
			 last - frame->start < skimmed_end(frame))
			*have = wanted;
		else
			rc = approach(stream, frame, last - frame->start, NULL, ctx);
	}
	pthread_mutex_unlock(&stream->lock);
	*have = tfs_min(*have, wanted);
	return rc;
}

/* Decodes what is missing of a range of one span, or has the pass go there if it is on its way. */
static void decode_ahead(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t from,
			 uint64_t to, struct tfs_ctx *ctx)
{
	uint64_t frontier = tfs_map_frontier(frame);
	struct tfs_goal goal = {.until = to - 1, .is_ahead = true};

	while (from < tfs_min(to, frontier) && tfs_stream_holds(stream, frame, from))
		from = frame->pieces.items[tfs_map_piece_at(frame, from)].end;
	goal.wanted = from;
	if (from >= to)
		return;
	if (from < frontier && tfs_replay_is_quick(stream, frame, from))
		tfs_replay_advance(stream, frame, goal, ctx);
	else if (from >= frontier && !frame->fault &&
		 from <= tfs_pass_reach(stream, frame) + TFS_NEAR_BYTES)
		tfs_pass_advance(stream, frame, goal, ctx);
}

/* One job for each span, so that spans and frames are decoded side by side. */
static void read_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_map_frame *frame = NULL;
	int rc = tfs_check_cancel(ctx);

	pthread_mutex_lock(&stream->lock);
	while (!rc && !(frame = tfs_map_frame_at(&stream->map, offset)) && !stream->map.ended)
		rc = tfs_stream_discover(stream, ctx);
	if (frame && !is_lost(frame, offset - frame->start)) {
		uint64_t from = offset - frame->start, frontier = tfs_map_frontier(frame);
		struct tfs_span span = from < frontier
					       ? tfs_map_span_at(frame, from)
					       : (struct tfs_span){0, frame->frame.size, NULL};
		uint64_t to = tfs_min(from + len,
				      from < frontier ? tfs_min(span.end, frontier) : span.end);

		if (to - from < len)
			tfs_source_prefetch(source, frame->start + to, len - (to - from));
		if (should_peek(stream, frame, from) && frame->peeker) {
			stream->span_bytes = TFS_PIECE_BYTES;
			tfs_source_prefetch(frame->peeker, from, to - from);
		} else {
			stream->span_bytes = span.end - span.start;
			decode_ahead(stream, frame, from, to, ctx);
		}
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

/* Some frames, or the spans of one. */
struct verification {
	struct tfs_stream *stream;
	struct tfs_frame_ref first;
};

/* Reading a piece compares it with its fingerprint. */
static int read_span(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct verification *spans = arg;
	struct tfs_stream *stream = spans->stream;
	const struct tfs_map_frame *frame;
	uint64_t at = 0, end = 0;
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	frame = tfs_stream_frame(stream, spans->first);
	if (frame) {
		at = frame->start + (index ? frame->points.items[index - 1].start : 0);
		end = frame->start + (index < frame->points.count ? frame->points.items[index].start
								  : frame->frame.size);
	}
	pthread_mutex_unlock(&stream->lock);
	while (!rc && at < end) {
		struct tfs_ctx scanning = tfs_ctx_fork(ctx);
		struct tfs_chunk_ref ref = {0};

		scanning.sequential = true;
		if (tfs_stream_pin(&stream->source, at, tfs_min(end - at, TFS_PIECE_BYTES), &ref,
				   &scanning))
			rc = tfs_fail_with(ctx, &scanning.error);
		tfs_chunk_put(ref.chunk);
		at += ref.len;
	}
	return rc;
}

/* What only the index vouches for is decoded again: the file may have decayed since. */
static int verify_frame(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct verification spans = *(const struct verification *)arg;
	struct tfs_stream *stream = spans.stream;
	struct tfs_map_frame *frame;
	size_t count;
	int rc = 0;

	spans.first.number += index;
	pthread_mutex_lock(&stream->lock);
	while (!rc && (frame = tfs_stream_frame(stream, spans.first)) &&
	       frame->state != TFS_FRAME_SOUND)
		rc = seek_verdict(stream, frame, 0, ctx);
	count = !rc && frame && frame->is_remembered ? frame->points.count + 1 : 0;
	pthread_mutex_unlock(&stream->lock);
	return count ? tfs_pool_for_each(stream->runtime->pool, count, read_span, &spans, ctx) : rc;
}

int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct verification frames = {.stream = stream};
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	if (tfs_stream_is_listing_in_doubt(stream, TFS_FRAME_END, TFS_FRAME_END, ctx))
		rc = tfs_stream_check_listing(stream, TFS_FRAME_END, ctx);
	while (!rc) {
		size_t count = stream->map.frames.count;

		if (frames.first.generation != stream->generation)
			frames.first = (struct tfs_frame_ref){stream->generation, 0};
		if (frames.first.number < count) {
			pthread_mutex_unlock(&stream->lock);
			rc = tfs_pool_for_each(stream->runtime->pool, count - frames.first.number,
					       verify_frame, &frames, ctx);
			pthread_mutex_lock(&stream->lock);
			frames.first.number = count;
		} else if (stream->map.ended) {
			break;
		} else {
			rc = tfs_stream_discover(stream, ctx);
		}
	}
	pthread_mutex_unlock(&stream->lock);
	return rc ? rc : tfs_source_verify(stream->source.inner, ctx);
}
