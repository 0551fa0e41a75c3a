/*
 * Decodes from a restart point. libzstd is given the span's blocks as a frame of their own, and its
 * state as a dictionary. A short span is decoded in one call, which needs no window.
 */
#include "config.h"

#include <stdlib.h>
#include <zstd_errors.h>

#include "stream/zstd/blocks.h"
#include "stream/zstd/decoder.h"

#define SPAN_HEADER_BYTES 6
#define SMALLEST_WINDOW_LOG 10
#define EMPTY_LAST_BLOCK 1 /* as a block header */

/* Streaming copies the dictionary to fresh memory, about this much faster than decoding. */
#define COPY_SPEEDUP 2

/* A larger dictionary is a mapping of its own, where only the pages of its excerpts are touched. */
#define MOST_RESIDENT_DICTIONARY_BYTES (16 * TFS_MIB)

static uint64_t resident_dictionary_bytes(const struct tfs_zstd_decoder *zstd)
{
	return tfs_min(zstd->dictionary.len, MOST_RESIDENT_DICTIONARY_BYTES);
}

/* It states a window, and no size, checksum or dictionary. */
static void put_span_header(const struct tfs_zstd_decoder *zstd, uint8_t *header)
{
	tfs_store_le(header, ZSTD_MAGICNUMBER, 4);
	header[4] = 0;
	header[5] = (uint8_t)((zstd->span.window_log - SMALLEST_WINDOW_LOG) << 3);
}

/* `frame` has room for a header before its `in_len` bytes of blocks, and an empty block after. */
static int decode_as_frame(struct tfs_zstd_decoder *zstd, uint8_t *frame, size_t in_len, void *buf,
			   size_t size, struct tfs_ctx *ctx)
{
	size_t frame_len = SPAN_HEADER_BYTES + in_len, len;
	int rc = tfs_zstd_open_context(zstd, ctx);

	if (rc)
		return rc;
	put_span_header(zstd, frame);
	if (zstd->span.goes_on || !in_len) {
		tfs_store_le(frame + frame_len, EMPTY_LAST_BLOCK, TFS_ZSTD_BLOCK_HEADER_BYTES);
		frame_len += TFS_ZSTD_BLOCK_HEADER_BYTES;
	}
	len = ZSTD_decompress_usingDict(zstd->context, buf, size, frame, frame_len,
					zstd->dictionary.bytes, zstd->dictionary.len);
	rc = tfs_zstd_check(zstd, len, ctx);
	return rc || len == size ? rc : tfs_fail_state(ctx);
}

static int decode_at_once(struct tfs_zstd_decoder *zstd, void *buf, struct tfs_ctx *ctx)
{
	const struct tfs_zstd_span *span = &zstd->span;
	size_t in_len = (size_t)(span->in_end - span->in_start);
	bool mostly_literals =
		in_len > span->size / 2; /* many matches would have packed it tighter */
	uint8_t *frame = malloc(SPAN_HEADER_BYTES + in_len + TFS_ZSTD_BLOCK_HEADER_BYTES), *blocks;
	int rc;

	if (!frame)
		return tfs_no_memory(ctx);
	blocks = frame + SPAN_HEADER_BYTES;
	rc = tfs_source_read(zstd->common.in.source, blocks, in_len, span->in_start, ctx);
	if (!rc &&
	    !(mostly_literals &&
	      tfs_zstd_decode_blocks(span, &zstd->dictionary,
				     (struct tfs_cursor){.at = blocks, .left = in_len}, buf)))
		rc = decode_as_frame(zstd, frame, in_len, buf, (size_t)span->size, ctx);
	free(frame);
	return rc;
}

static int begin_streaming(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	uint8_t frame[SPAN_HEADER_BYTES + TFS_ZSTD_BLOCK_HEADER_BYTES], nothing;
	ZSTD_inBuffer in = {frame, SPAN_HEADER_BYTES, 0};
	/* Loading a damaged dictionary would pass for a lack of memory, so it is tried first. */
	int rc = decode_as_frame(zstd, frame, 0, &nothing, 0, ctx);

	if (!rc)
		rc = tfs_zstd_check(zstd, ZSTD_DCtx_reset(zstd->context, ZSTD_reset_session_only),
				    ctx);
	if (!rc)
		rc = tfs_zstd_check(zstd,
				    ZSTD_DCtx_loadDictionary(zstd->context, zstd->dictionary.bytes,
							     zstd->dictionary.len),
				    ctx);
	if (rc)
		return rc;
	free(zstd->dictionary.bytes);
	zstd->dictionary.bytes = NULL;
	zstd->wanted = ZSTD_decompressStream(zstd->context, &(ZSTD_outBuffer){&nothing, 0, 0}, &in);
	return tfs_zstd_check(zstd, zstd->wanted, ctx);
}

static int copy_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
		      struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct tfs_zstd_decoder *zstd = tfs_zstd_of(decoder);

	if (!tfs_fits(zstd->common.position, capacity, zstd->span_bytes.len))
		return tfs_fail_state(ctx);
	memcpy(buf, zstd->span_bytes.data + zstd->common.position, capacity);
	zstd->common.position += step->len = capacity;
	return 0;
}

static int buffer_span(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	const struct tfs_zstd_span *span = &zstd->span;
	char *room = tfs_buf_extend(&zstd->span_bytes, (size_t)span->size);
	int rc = room ? decode_at_once(zstd, room, ctx) : tfs_no_memory(ctx);

	zstd->common.decoder.memory_bytes += span->size - resident_dictionary_bytes(zstd);
	free(zstd->dictionary.bytes);
	zstd->dictionary.bytes = NULL;
	return rc;
}

/* The first piece's length shows whether the span has others, and so how to decode it. */
static int restart_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
			 struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct tfs_zstd_decoder *zstd = tfs_zstd_of(decoder);
	uint64_t size = zstd->span.size, in_len = zstd->span.in_end - zstd->span.in_start;
	bool compact = in_len / 2 <= tfs_max(size, TFS_PIECE_BYTES); /* not mostly block headers */
	int rc;

	decoder->decode = copy_piece;
	if (compact && size == capacity) {
		step->len = capacity;
		return decode_at_once(zstd, buf, ctx);
	}
	if (compact && size <= zstd->dictionary.len / COPY_SPEEDUP) {
		rc = buffer_span(zstd, ctx);
	} else {
		decoder->decode = tfs_decoder_decode;
		rc = begin_streaming(zstd, ctx);
	}
	return rc ? rc : decoder->decode(decoder, buf, capacity, step, ctx);
}

int tfs_zstd_start_span(struct tfs_zstd_decoder *zstd, const struct tfs_restart *point,
			struct tfs_ctx *ctx)
{
	int rc = tfs_zstd_span_load(point, &zstd->span, &zstd->dictionary, ctx);

	zstd->span.goes_on = point->end != TFS_UNKNOWN;
	zstd->header.window_bytes = rc ? 0 : UINT64_C(1) << zstd->span.window_log;
	zstd->common.in.offset = zstd->span.in_start;
	zstd->common.in.end = zstd->span.in_end;
	zstd->common.decoder.decode = restart_piece;
	zstd->common.decoder.memory_bytes += resident_dictionary_bytes(zstd);
	return rc;
}

int tfs_zstd_check(const struct tfs_zstd_decoder *zstd, size_t result, struct tfs_ctx *ctx)
{
	switch (ZSTD_getErrorCode(result)) {
	case ZSTD_error_no_error:
		return 0;
	case ZSTD_error_memory_allocation:
		return tfs_no_memory(ctx);
	case ZSTD_error_checksum_wrong:
		return tfs_input_corrupt(&zstd->common.in, "checksum mismatch", ctx);
	case ZSTD_error_dictionary_corrupted:
		return tfs_fail_state(ctx);
	default:
		return tfs_input_corrupt(&zstd->common.in, "a block is damaged", ctx);
	}
}

int tfs_zstd_open_context(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	zstd->context = ZSTD_createDCtx();
	if (!zstd->context)
		return tfs_no_memory(ctx);
	/* The limit on windows is ours to apply. */
	ZSTD_DCtx_setParameter(zstd->context, ZSTD_d_windowLogMax,
			       ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
	return 0;
}
