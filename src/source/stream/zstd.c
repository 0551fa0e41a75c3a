/*
 * Decodes zstd in three ways. A frame's first decode goes block by block, for the recorder to see
 * each. Later ones stream, from the frame's start or from a restart point. And a short span is
 * decoded in one call, which needs no window. docs/zstd-restart.md explains the method.
 */
#include "config.h"

#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "source/stream/pump.h"
#include "source/stream/zstd_recorder.h"
#include "source/stream/zstd_span.h"

#define FIXED_MEMORY_BYTES (4 * TFS_ZSTD_BLOCK_BYTES)
#define SPAN_HEADER_BYTES 6
#define SMALLEST_WINDOW_LOG 10
#define EMPTY_LAST_BLOCK 1 /* as a block header */

/* Streaming copies the dictionary, which goes about this much faster than decoding. */
#define COPY_SPEEDUP 4

struct zstd_decoder {
	struct tfs_pump pump;
	ZSTD_DCtx *context;
	size_t wanted; /* the input that libzstd asks for next */
	struct tfs_zstd_header header;

	/* For the first decode. */
	struct tfs_zstd_recorder *recorder;
	bool cut; /* the input has run out, perhaps inside a block */

	/* For a restart. */
	struct tfs_zstd_span span;
	bool span_is_last;
	struct tfs_zstd_dictionary dictionary;
	struct tfs_buf span_bytes;
};

static struct zstd_decoder *zstd_of(struct tfs_decoder *decoder)
{
	return TFS_CONTAINER(decoder, struct zstd_decoder, pump.decoder);
}

static int check(const struct zstd_decoder *zstd, size_t result, struct tfs_ctx *ctx)
{
	switch (ZSTD_getErrorCode(result)) {
	case ZSTD_error_no_error:
		return 0;
	case ZSTD_error_memory_allocation:
		return tfs_no_memory(ctx);
	case ZSTD_error_checksum_wrong:
		return tfs_feed_corrupt(&zstd->pump.feed, "checksum mismatch", ctx);
	case ZSTD_error_dictionary_corrupted:
		return tfs_fail_state(ctx);
	default:
		return tfs_feed_corrupt(&zstd->pump.feed, "a block is damaged", ctx);
	}
}

/* Gives libzstd up to `len` bytes of the feed. */
static int run(struct zstd_decoder *zstd, size_t len, struct tfs_room *room, struct tfs_ctx *ctx)
{
	struct tfs_pump *pump = &zstd->pump;
	ZSTD_inBuffer in = {pump->feed.at, tfs_min(len, pump->feed.left), 0};
	ZSTD_outBuffer out = {room->at, room->left, 0};

	zstd->wanted = ZSTD_decompressStream(zstd->context, &out, &in);
	tfs_pump_advance(pump, in.pos, room, out.pos);
	pump->ended = zstd->wanted == 0;
	pump->decoder.memory_bytes = FIXED_MEMORY_BYTES + zstd->dictionary.len +
				     tfs_min(zstd->header.window_bytes, pump->position);
	return check(zstd, zstd->wanted, ctx);
}

/* Given just what it asks for, libzstd neither copies its input nor decodes a block too many. */
static int turn(struct tfs_pump *pump, struct tfs_room *room, struct tfs_ctx *ctx)
{
	struct zstd_decoder *zstd = zstd_of(&pump->decoder);
	uint64_t position = pump->position;
	int rc = tfs_feed_want(&pump->feed, zstd->wanted, ctx);
	bool has_input = pump->feed.left > 0;

	if (!rc)
		rc = run(zstd, zstd->wanted, room, ctx);
	if (!rc && !has_input && !pump->ended && pump->position == position)
		return tfs_feed_starved(&pump->feed, ctx);
	return rc;
}

/* The first decode. */

/* The feed holds the whole block, unless the input is cut off. */
static bool is_empty(const struct tfs_zstd_block *block, const struct tfs_feed *feed)
{
	struct tfs_cursor body = {.at = feed->at + TFS_ZSTD_BLOCK_HEADER_BYTES,
				  .left = block->size};

	return !block->size || (block->type == TFS_ZSTD_COMPRESSED &&
				feed->left - TFS_ZSTD_BLOCK_HEADER_BYTES >= body.left &&
				tfs_zstd_body_is_empty(body));
}

static int read_checksum(struct zstd_decoder *zstd, struct tfs_room *room, struct tfs_ctx *ctx)
{
	size_t len = zstd->header.checksum_len;
	int rc = tfs_feed_need(&zstd->pump.feed, len, ctx);

	if (!rc && len)
		rc = run(zstd, len, room, ctx);
	if (!rc && !zstd->pump.ended)
		rc = tfs_feed_corrupt(&zstd->pump.feed, "a block is damaged", ctx);
	return rc;
}

static int decode_block(struct zstd_decoder *zstd, const struct tfs_zstd_block *block,
			struct tfs_room *room, struct tfs_ctx *ctx)
{
	struct tfs_feed *feed = &zstd->pump.feed;
	size_t len = TFS_ZSTD_BLOCK_HEADER_BYTES + block->body_len;
	const uint8_t *body = feed->at + TFS_ZSTD_BLOCK_HEADER_BYTES, *decoded = room->at;
	bool whole = feed->left >= len;
	int rc = run(zstd, len, room, ctx); /* even a part of a raw block gives its bytes */

	if (rc || !whole)
		return rc ? rc : tfs_feed_starved(feed, ctx);
	tfs_zstd_record_block(zstd->recorder, block, body, decoded, (size_t)(room->at - decoded));
	return block->last ? read_checksum(zstd, room, ctx) : 0;
}

/* A piece takes blocks while any block would fit, and then the empty ones that follow. */
static int decode_blocks(struct zstd_decoder *zstd, struct tfs_room *room, struct tfs_ctx *ctx)
{
	struct tfs_pump *pump = &zstd->pump;
	int rc = 0;

	while (!rc && !pump->ended) {
		struct tfs_zstd_block block;

		rc = tfs_zstd_peek_block(&pump->feed, &block, ctx);
		if (!rc)
			rc = tfs_feed_want(&pump->feed,
					   TFS_ZSTD_BLOCK_HEADER_BYTES + block.body_len, ctx);
		if (rc)
			break;
		if (!is_empty(&block, &pump->feed)) {
			if (pump->position >= pump->frame.size &&
			    pump->feed.left >= TFS_ZSTD_BLOCK_HEADER_BYTES + block.body_len)
				return tfs_pump_wrong_size(pump, ctx);
			if (room->left < TFS_ZSTD_BLOCK_BYTES)
				break;
		}
		rc = decode_block(zstd, &block, room, ctx);
	}
	return rc;
}

static int record_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
			struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct zstd_decoder *zstd = zstd_of(decoder);
	struct tfs_room room = {.at = buf, .left = capacity};
	int result, rc;

	if (zstd->cut)
		return tfs_feed_starved(&zstd->pump.feed, ctx);
	result = decode_blocks(zstd, &room, ctx);
	zstd->cut = result == -TFS_ETRUNCATED;
	step->len = capacity - room.left;
	rc = tfs_pump_conclude(&zstd->pump, result, step, ctx);
	if (!rc && !zstd->cut)
		rc = tfs_zstd_record_piece(zstd->recorder, step->finished, &step->restart, ctx);
	decoder->memory_bytes += tfs_zstd_recorder_memory(zstd->recorder);
	return rc;
}

static int start_frame(struct zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	struct tfs_pump *pump = &zstd->pump;
	uint8_t nothing;
	int rc = tfs_zstd_peek_header(&pump->feed, &zstd->header, ctx);

	if (!rc)
		rc = run(zstd, zstd->header.len, &(struct tfs_room){.at = &nothing}, ctx);
	if (rc || !pump->recording)
		return rc;
	pump->frame.size = tfs_min(pump->frame.size, zstd->header.content_bytes);
	pump->decoder.decode = record_piece;
	zstd->recorder = tfs_zstd_recorder_new(pump->feed.offset, zstd->header.window_bytes);
	return zstd->recorder ? 0 : tfs_no_memory(ctx);
}

/* Restarts: libzstd is given the span's blocks as a frame of their own. */

/* It states a window, and no size, checksum or dictionary. */
static void put_span_header(const struct zstd_decoder *zstd, uint8_t *header)
{
	tfs_store_le(header, ZSTD_MAGICNUMBER, 4);
	header[4] = 0;
	header[5] = (uint8_t)((zstd->span.window_log - SMALLEST_WINDOW_LOG) << 3);
}

/* Decodes the first `in_len` bytes of the span, which are all of it or none, in one call. */
static int decode_at_once(struct zstd_decoder *zstd, size_t in_len, void *buf, size_t size,
			  struct tfs_ctx *ctx)
{
	size_t frame_len = SPAN_HEADER_BYTES + in_len, len = 0;
	uint8_t *frame = malloc(frame_len + TFS_ZSTD_BLOCK_HEADER_BYTES);
	int rc;

	if (!frame)
		return tfs_no_memory(ctx);
	put_span_header(zstd, frame);
	if (!zstd->span_is_last || !in_len) {
		tfs_store_le(frame + frame_len, EMPTY_LAST_BLOCK, TFS_ZSTD_BLOCK_HEADER_BYTES);
		frame_len += TFS_ZSTD_BLOCK_HEADER_BYTES;
	}
	rc = tfs_source_read(zstd->pump.feed.source, frame + SPAN_HEADER_BYTES, in_len,
			     zstd->span.in_start, ctx);
	if (!rc) {
		len = ZSTD_decompress_usingDict(zstd->context, buf, size, frame, frame_len,
						zstd->dictionary.bytes, zstd->dictionary.len);
		rc = check(zstd, len, ctx);
	}
	free(frame);
	return rc || len == size ? rc : tfs_fail_state(ctx);
}

static int begin_streaming(struct zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	uint8_t header[SPAN_HEADER_BYTES], nothing;
	ZSTD_inBuffer in = {header, sizeof(header), 0};
	/* Loading a damaged dictionary would pass for a lack of memory, so it is tried first. */
	int rc = decode_at_once(zstd, 0, &nothing, 0, ctx);

	if (!rc)
		rc = check(zstd, ZSTD_DCtx_reset(zstd->context, ZSTD_reset_session_only), ctx);
	if (!rc)
		rc = check(zstd,
			   ZSTD_DCtx_loadDictionary(zstd->context, zstd->dictionary.bytes,
						    zstd->dictionary.len),
			   ctx);
	if (rc)
		return rc;
	free(zstd->dictionary.bytes);
	zstd->dictionary.bytes = NULL;
	put_span_header(zstd, header);
	zstd->wanted = ZSTD_decompressStream(zstd->context, &(ZSTD_outBuffer){&nothing, 0, 0}, &in);
	return check(zstd, zstd->wanted, ctx);
}

static int copy_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
		      struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct zstd_decoder *zstd = zstd_of(decoder);

	if (!tfs_fits(zstd->pump.position, capacity, zstd->span_bytes.len))
		return tfs_fail_state(ctx);
	memcpy(buf, zstd->span_bytes.data + zstd->pump.position, capacity);
	zstd->pump.position += step->len = capacity;
	return 0;
}

static int buffer_span(struct zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	const struct tfs_zstd_span *span = &zstd->span;
	char *room = tfs_buf_extend(&zstd->span_bytes, (size_t)span->size);

	zstd->pump.decoder.memory_bytes += span->size;
	if (!room)
		return tfs_no_memory(ctx);
	return decode_at_once(zstd, (size_t)(span->in_end - span->in_start), room,
			      (size_t)span->size, ctx);
}

/* The first piece's length shows whether the span has others, and so how to decode it. */
static int restart_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
			 struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct zstd_decoder *zstd = zstd_of(decoder);
	uint64_t size = zstd->span.size, in_len = zstd->span.in_end - zstd->span.in_start;
	bool compact = in_len / 2 <= tfs_max(size, TFS_PIECE_BYTES); /* not mostly block headers */
	int rc;

	decoder->decode = copy_piece;
	if (compact && size == capacity) {
		step->len = capacity;
		return decode_at_once(zstd, (size_t)in_len, buf, capacity, ctx);
	}
	if (compact && size <= zstd->dictionary.len / COPY_SPEEDUP) {
		rc = buffer_span(zstd, ctx);
	} else {
		decoder->decode = tfs_pump_decode;
		rc = begin_streaming(zstd, ctx);
	}
	return rc ? rc : decoder->decode(decoder, buf, capacity, step, ctx);
}

static int start_span(struct zstd_decoder *zstd, const struct tfs_restart *point,
		      struct tfs_ctx *ctx)
{
	int rc = tfs_zstd_span_load(point, &zstd->span, &zstd->dictionary, ctx);

	zstd->span_is_last = point->end == TFS_UNKNOWN;
	zstd->header.window_bytes = rc ? 0 : UINT64_C(1) << zstd->span.window_log;
	zstd->pump.feed.offset = zstd->span.in_start;
	zstd->pump.feed.end = zstd->span.in_end;
	zstd->pump.decoder.decode = restart_piece;
	return rc;
}

static void destroy(struct tfs_decoder *decoder)
{
	struct zstd_decoder *zstd = zstd_of(decoder);

	ZSTD_freeDCtx(zstd->context);
	tfs_zstd_recorder_free(zstd->recorder);
	free(zstd->dictionary.bytes);
	tfs_buf_free(&zstd->span_bytes);
	tfs_pump_free(&zstd->pump);
}

static int start_decoder(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			 struct tfs_ctx *ctx)
{
	struct zstd_decoder *zstd = tfs_pump_alloc(sizeof(*zstd), "zstd", start);
	int rc;

	if (!zstd)
		return tfs_no_memory(ctx);
	zstd->pump.turn = turn;
	zstd->pump.decoder.destroy = destroy;
	zstd->pump.decoder.memory_bytes = FIXED_MEMORY_BYTES;
	zstd->context = ZSTD_createDCtx();
	if (zstd->context) {
		/* The limit on windows is ours to apply. */
		ZSTD_DCtx_setParameter(zstd->context, ZSTD_d_windowLogMax,
				       ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
		rc = start->restart ? start_span(zstd, start->restart, ctx)
				    : start_frame(zstd, ctx);
	} else {
		rc = tfs_no_memory(ctx);
	}
	if (rc)
		destroy(&zstd->pump.decoder);
	else
		*decoder = &zstd->pump.decoder;
	return rc;
}

const struct tfs_compression tfs_zstd = {
	.name = "zstd",
	.suffix = ".zst",
	.recognise = tfs_zstd_recognise,
	.list_frames = tfs_zstd_list_frames,
	.next_frame = tfs_zstd_next_frame,
	.start = start_decoder,
};
