/*
 * gzip (RFC 1952) and raw deflate (RFC 1951).
 *
 * A gzip file is a row of members, each a header that starts 1f 8b 08, deflate data, and the CRC-32
 * and length of its content. Nothing says where a member ends but decoding it.
 *
 * zlib makes the first decode, because it can stop between blocks. See restart.h for the rest.
 */
#include "config.h"

#define ZLIB_CONST
#include <isa-l/crc.h>
#include <zlib.h>

#include "stream/gzip/restart.h"
#include "stream/point.h"

#define READ_BYTES (32 * TFS_KIB)
#define MEMORY_BYTES (TFS_DEFLATE_WINDOW_BYTES + READ_BYTES + 16 * TFS_KIB)
#define TRAILER_BYTES 8

/* A little under two pieces, so that the second one usually has a block boundary to end at. */
#define SPAN_BYTES (2 * TFS_PIECE_BYTES - 128 * TFS_KIB)

/* For inflateInit2(). */
#define RAW_DEFLATE (-MAX_WBITS)
#define GZIP_MEMBER (MAX_WBITS + 16)

/* In z_stream.data_type. */
#define UNUSED_BITS 7
#define IN_LAST_BLOCK 64
#define BETWEEN_BLOCKS 128

#define RESERVED_FLAGS 0xe0

static const uint8_t magic[] = {0x1f, 0x8b, Z_DEFLATED};

struct inflater {
	struct tfs_library_decoder common;
	z_stream zlib;
	bool in_zip;
	bool raw; /* zlib sees no gzip header, so the CRC is left to us */
	uint32_t crc;
	uint64_t index_bytes;
	uint64_t last_try;	  /* the position at which a point was last considered */
	struct tfs_restart point; /* at the start of the next piece, and given with it */
};

static int fail_zlib(struct inflater *inflater, int status, struct tfs_ctx *ctx)
{
	const char *reason = inflater->zlib.msg ? inflater->zlib.msg : zError(status);

	if (status == Z_MEM_ERROR)
		return tfs_no_memory(ctx);
	if (strcmp(reason, "incorrect data check") == 0)
		reason = "checksum mismatch";
	return tfs_input_corrupt(&inflater->common.in, reason, ctx);
}

static int save_state(struct inflater *inflater, struct tfs_buf *state, struct tfs_ctx *ctx)
{
	uint8_t window[TFS_DEFLATE_WINDOW_BYTES];
	struct tfs_deflate_state saved = {
		.offset = inflater->common.in.offset,
		.bits = (unsigned)inflater->zlib.data_type & UNUSED_BITS,
		.window = window,
		.crc = inflater->raw ? inflater->crc : (uint32_t)inflater->zlib.adler,
		.index_bytes = inflater->index_bytes,
	};
	uInt window_len = 0;

	inflateGetDictionary(&inflater->zlib, window, &window_len);
	saved.window_len = window_len;
	return tfs_deflate_state_save(&saved, state, ctx);
}

/* Ends the piece at this block boundary, if the index can afford a point. */
static int try_point(struct inflater *inflater, struct tfs_output *output, struct tfs_ctx *ctx)
{
	const struct tfs_library_decoder *common = &inflater->common;
	struct tfs_restart point = {
		.start = common->position, .end = TFS_UNKNOWN, .kind = TFS_POINT_RESUMABLE};
	int rc = save_state(inflater, &point.state, ctx);
	uint64_t cost = tfs_deflate_point_cost(&point);

	inflater->last_try = common->position;
	if (rc || inflater->index_bytes + cost >
			  tfs_index_allowance(common->in.offset - common->frame.in_start,
					      common->position)) {
		tfs_buf_free(&point.state);
		return rc;
	}
	inflater->index_bytes += cost;
	inflater->point = point;
	output->closed = true;
	return 0;
}

static int check_trailer(struct inflater *inflater, struct tfs_ctx *ctx)
{
	struct tfs_input *in = &inflater->common.in;
	int rc = tfs_input_need(in, TRAILER_BYTES, ctx);

	if (rc)
		return rc;
	if (tfs_le32(tfs_input_at(in)) != inflater->crc)
		return tfs_input_corrupt(in, "checksum mismatch", ctx);
	if (tfs_le32(tfs_input_at(in) + 4) != (uint32_t)inflater->common.position)
		return tfs_input_corrupt(in, "incorrect length check", ctx);
	in->offset += TRAILER_BYTES;
	return 0;
}

static int check_zip_member(struct inflater *inflater, struct tfs_ctx *ctx)
{
	struct tfs_library_decoder *common = &inflater->common;

	if (common->frame.detail != TFS_UNKNOWN && common->frame.detail != inflater->crc)
		return tfs_input_corrupt(&common->in, "checksum mismatch", ctx);
	/* Like other readers of zip files, allow slack after a member's data. */
	if (common->frame.in_end != TFS_UNKNOWN)
		common->in.offset = common->frame.in_end;
	return 0;
}

static int end_frame(struct inflater *inflater, struct tfs_ctx *ctx)
{
	int rc = 0;

	if (inflater->raw && inflater->common.recording)
		rc = inflater->in_zip ? check_zip_member(inflater, ctx)
				      : check_trailer(inflater, ctx);
	inflater->common.ended = !rc;
	return rc;
}

static int run_zlib(struct inflater *inflater, struct tfs_output *output)
{
	struct tfs_library_decoder *common = &inflater->common;
	z_stream *zlib = &inflater->zlib;
	size_t given;
	int status;

	zlib->next_in = tfs_input_at(&common->in);
	zlib->avail_in = (uInt)tfs_input_left(&common->in);
	zlib->next_out = output->at;
	zlib->avail_out = (uInt)output->left;
	status = inflate(zlib, output->may_close ? Z_BLOCK : Z_NO_FLUSH);
	given = output->left - zlib->avail_out;
	if (inflater->raw && common->recording)
		inflater->crc = crc32_gzip_refl(inflater->crc, output->at, given);
	tfs_decoder_advance(common, tfs_input_left(&common->in) - zlib->avail_in, output, given);
	return status;
}

static int call_library(struct tfs_library_decoder *common, struct tfs_output *output,
			struct tfs_ctx *ctx)
{
	struct inflater *inflater = TFS_CONTAINER(common, struct inflater, common);
	int rc = tfs_input_left(&common->in) ? 0 : tfs_input_want(&common->in, READ_BYTES, ctx);
	int status, place;

	if (rc)
		return rc;
	status = run_zlib(inflater, output);
	place = inflater->zlib.data_type & (BETWEEN_BLOCKS | IN_LAST_BLOCK);
	if (status == Z_STREAM_END)
		return end_frame(inflater, ctx);
	if (status != Z_OK && status != Z_BUF_ERROR)
		return fail_zlib(inflater, status, ctx);
	/* Stopping at a boundary may take and give no whole byte, and is progress all the same. */
	if (status == Z_BUF_ERROR && !(place & BETWEEN_BLOCKS))
		return tfs_input_starved(&common->in, ctx);
	if (output->may_close && place == BETWEEN_BLOCKS &&
	    common->position - inflater->last_try >= SPAN_BYTES)
		return try_point(inflater, output, ctx);
	return 0;
}

static int decode(struct tfs_decoder *decoder, void *buf, size_t capacity, struct tfs_step *step,
		  struct tfs_ctx *ctx)
{
	struct inflater *inflater = TFS_CONTAINER(decoder, struct inflater, common.decoder);
	struct tfs_restart point = inflater->point;
	int rc;

	inflater->point = (struct tfs_restart){0};
	inflater->index_bytes += TFS_INDEX_PIECE_BYTES;
	rc = tfs_decoder_decode(decoder, buf, capacity, step, ctx);
	if (rc)
		tfs_buf_free(&point.state);
	else
		step->restart = point;
	return rc;
}

static void destroy(struct tfs_decoder *decoder)
{
	struct inflater *inflater = TFS_CONTAINER(decoder, struct inflater, common.decoder);

	inflateEnd(&inflater->zlib);
	tfs_buf_free(&inflater->point.state);
	tfs_decoder_free(&inflater->common);
}

static int resume(struct inflater *inflater, const struct tfs_restart *point, struct tfs_ctx *ctx)
{
	struct tfs_buf storage = {0};
	struct tfs_deflate_state state;
	int rc = tfs_deflate_state_load(point, &inflater->common.in, &storage, &state, ctx);
	int status;

	if (!rc) {
		status = inflatePrime(&inflater->zlib, (int)state.bits, state.first_bits);
		if (status == Z_OK)
			status = inflateSetDictionary(&inflater->zlib, state.window,
						      (uInt)state.window_len);
		rc = status == Z_OK ? 0 : fail_zlib(inflater, status, ctx);
		inflater->crc = state.crc;
		inflater->index_bytes = state.index_bytes + tfs_deflate_point_cost(point);
		inflater->last_try = inflater->common.position = point->start;
	}
	tfs_buf_free(&storage);
	return rc;
}

static int start_inflater(const char *format, bool in_zip, const struct tfs_decoder_start *start,
			  struct tfs_decoder **decoder, struct tfs_ctx *ctx)
{
	struct inflater *inflater;
	int rc, status;

	if (start->restart && !start->recording)
		return tfs_deflate_restart(format, start, decoder, ctx);
	inflater = tfs_decoder_alloc(sizeof(*inflater), format, start);
	if (!inflater)
		return tfs_no_memory(ctx);
	inflater->common.call_library = call_library;
	inflater->common.decoder.decode = decode;
	inflater->common.decoder.destroy = destroy;
	inflater->common.decoder.memory_bytes = MEMORY_BYTES;
	inflater->in_zip = in_zip;
	inflater->raw = in_zip || start->restart;
	status = inflateInit2(&inflater->zlib, inflater->raw ? RAW_DEFLATE : GZIP_MEMBER);
	rc = status == Z_OK ? 0 : fail_zlib(inflater, status, ctx);
	if (!rc && start->restart)
		rc = resume(inflater, start->restart, ctx);
	if (rc)
		destroy(&inflater->common.decoder);
	else
		*decoder = &inflater->common.decoder;
	return rc;
}

static int start_gzip(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
		      struct tfs_ctx *ctx)
{
	return start_inflater("gzip", false, start, decoder, ctx);
}

static int start_deflate(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			 struct tfs_ctx *ctx)
{
	return start_inflater("deflate", true, start, decoder, ctx);
}

static bool recognise(const uint8_t *head, size_t len)
{
	if (len < sizeof(magic) || memcmp(head, magic, sizeof(magic)) != 0)
		return false;
	if (len <= 8)
		return true;
	/* A safetensors header's length can spell the magic. Then JSON is where XFL would be. */
	return !(head[3] & RESERVED_FLAGS) && (tfs_le32(head + 4) != 0 || head[8] < '\t');
}

static int next_frame(struct tfs_source *input, const struct tfs_frame *previous,
		      struct tfs_frame *next, struct tfs_ctx *ctx)
{
	/* A member's size is learnt only by decoding it, so its end is known too. */
	struct tfs_input in =
		tfs_compressed_input("gzip", input, previous ? previous->in_end : 0, TFS_UNKNOWN);
	bool found;
	int rc = tfs_input_magic(&in, magic, sizeof(magic), &found, ctx);

	if (!rc && !found && !previous)
		rc = tfs_input_corrupt(&in, "it has no header", ctx);
	*next = (struct tfs_frame){found ? in.offset : TFS_UNKNOWN, TFS_UNKNOWN, TFS_UNKNOWN, 0};
	tfs_input_free(&in);
	return rc;
}

const struct tfs_compression tfs_gzip = {
	.name = "gzip",
	.suffix = ".gz",
	.recognise = recognise,
	.next_frame = next_frame,
	.start = start_gzip,
};

static int find_zip_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			     enum tfs_checksum *checksum, struct tfs_ctx *ctx)
{
	(void)input;
	(void)ctx;
	*checksum = frame->detail == TFS_UNKNOWN ? TFS_CHECKSUM_NONE : TFS_CHECKSUM_IN_TABLE;
	return 0;
}

const struct tfs_compression tfs_deflate = {
	.name = "deflate",
	.find_checksum = find_zip_checksum,
	.start = start_deflate,
};
