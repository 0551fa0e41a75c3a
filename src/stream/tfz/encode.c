/*
 * A chunk is encoded as planes, each under a Huffman code of its own and with no search for
 * matches, which weights do not have. Where plain zstd might do better it is tried too.
 */
#include "config.h"

#define ZSTD_STATIC_LINKING_ONLY /* for ZSTD_c_literalCompressionMode */

#include <math.h>
#include <stdlib.h>
#include <zstd_errors.h>

#include "base/bytes.h"
#include "stream/tfz/chunk.h"
#include "stream/tfz/planes.h"

#define PLAIN_LEVEL 1
#define LITERALS_ON 1 /* the values of ZSTD_c_literalCompressionMode, whose names have changed */
#define LITERALS_OFF 2

#define MAX_PARTS 128
#define WIDEST_NUMBER_BYTES 8 /* anything wider is a block of scales and codes */
#define ALIKE_SHARE 0.025
#define SHORTEST_FRAME_BYTES 512 /* less would not pay for its code */

/* Some processors copy five times slower between nearly the same places in two pages. */
#define STAGGER_BYTES 1024

#define SAMPLE_SPANS 64
#define SAMPLE_SPAN_BYTES 64
#define SAMPLE_MARGIN 0.98
#define NEGLIGIBLE_SHARE 256 /* matches that save less than 1 in so many bytes */

struct part {
	size_t count;
	struct tfs_tfz_element element;
};

struct parts {
	struct part items[MAX_PARTS];
	size_t count;
	size_t bytes;
};

/* The body being written. `error` is the first failure of libzstd. */
struct body {
	ZSTD_CCtx *zstd;
	uint8_t *bytes;
	size_t len, capacity;
	size_t error;
};

static const struct tfs_tfz_element single_bytes = {.width = 1};

static void add_part(struct parts *parts, size_t count, struct tfs_tfz_element element)
{
	if (!count)
		return;
	parts->items[parts->count++] = (struct part){count, element};
	parts->bytes += count * element.width;
}

/* The position of the last run that starts at or before `offset`, or 0. */
static size_t find_run(const struct tfs_tfz_plan *plan, uint64_t offset)
{
	size_t low = 0, high = plan->run_count;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (plan->runs[middle].offset <= offset)
			low = middle;
		else
			high = middle;
	}
	return low;
}

/* The whole elements of each run make a part. The bytes between them make parts of width 1. */
static void choose_parts(const struct tfs_tfz_plan *plan, uint64_t start, size_t len,
			 struct parts *parts)
{
	parts->count = parts->bytes = 0;
	for (size_t i = find_run(plan, start);
	     i < plan->run_count && plan->runs[i].offset < start + len &&
	     parts->count + 2 <= MAX_PARTS;
	     i++) {
		const struct tfs_tfz_run *run = &plan->runs[i];
		uint64_t width = run->element.width, first = run->offset, end = start + len;

		if (first < start)
			first += tfs_div_up(start - first, width) * width;
		if (i + 1 < plan->run_count)
			end = tfs_min(end, run[1].offset);
		if (first + width > end)
			continue;
		add_part(parts, first - start - parts->bytes, single_bytes);
		add_part(parts, (end - first) / width, run->element);
	}
}

static void put(struct body *body, uint64_t value, size_t width)
{
	tfs_store_le(body->bytes + body->len, value, width);
	body->len += width;
}

static void put_frame(struct body *body, const uint8_t *bytes, size_t len)
{
	size_t result = ZSTD_compress2(body->zstd, body->bytes + body->len,
				       body->capacity - body->len, bytes, len);

	if (ZSTD_isError(result))
		body->error = result;
	else
		body->len += result;
}

/* A libzstd that refuses one of these settings still writes a sound frame. */
static void start_body(struct body *body, int literals)
{
	body->len = 0;
	ZSTD_CCtx_reset(body->zstd, ZSTD_reset_session_and_parameters);
	ZSTD_CCtx_setParameter(body->zstd, ZSTD_c_compressionLevel, PLAIN_LEVEL);
	ZSTD_CCtx_setParameter(body->zstd, ZSTD_c_literalCompressionMode, literals);
}

static void write_plain(struct body *body, const uint8_t *original, size_t len, int literals)
{
	start_body(body, literals);
	put(body, 0, 2);
	put_frame(body, original, len);
}

/* About the fewest bytes to which one code for single bytes can bring these. */
static double entropy_bytes(const uint8_t *bytes, size_t len)
{
	size_t stride = tfs_max(len / SAMPLE_SPANS, SAMPLE_SPAN_BYTES), total = 0;
	unsigned counts[UINT8_MAX + 1] = {0};
	double bits = 0;

	for (size_t at = 0; at + SAMPLE_SPAN_BYTES <= len; at += stride, total += SAMPLE_SPAN_BYTES)
		for (size_t i = 0; i < SAMPLE_SPAN_BYTES; i++)
			counts[bytes[at + i]]++;
	for (size_t i = 0; i <= UINT8_MAX; i++)
		if (counts[i])
			bits -= counts[i] * log2((double)counts[i] / (double)total);
	return total ? bits / 8 * (double)len / (double)total : 0;
}

/* Each plane is a frame, but for short ones, and for neighbours in a wide element that are alike.
 */
static void put_planes(struct body *body, const struct parts *parts, const uint8_t *planes,
		       size_t len)
{
	size_t done = 0, framed = 0;

	for (const struct part *part = parts->items; part < parts->items + parts->count; part++) {
		bool is_wide = part->element.width > WIDEST_NUMBER_BYTES;
		double previous = 0;

		for (size_t k = 0; k < part->element.width; k++, done += part->count) {
			double entropy = is_wide ? entropy_bytes(planes + done, part->count) : 0;
			bool is_alike =
				is_wide && k &&
				fabs(entropy - previous) < ALIKE_SHARE * (double)part->count;

			if (!is_alike &&
			    tfs_min(done - framed, len - done) >= SHORTEST_FRAME_BYTES) {
				put_frame(body, planes + framed, done - framed);
				framed = done;
			}
			previous = entropy;
		}
	}
	put_frame(body, planes + framed, len - framed);
}

static void write_planes(struct body *body, const struct parts *parts, const uint8_t *original,
			 uint8_t *planes, size_t len)
{
	size_t done = 0;

	start_body(body, LITERALS_ON);
	/* The longest step and the smallest table all but end the search for matches. */
	ZSTD_CCtx_setParameter(body->zstd, ZSTD_c_targetLength, ZSTD_BLOCKSIZE_MAX);
	ZSTD_CCtx_setParameter(body->zstd, ZSTD_c_hashLog, ZSTD_HASHLOG_MIN);
	ZSTD_CCtx_setParameter(body->zstd, ZSTD_c_minMatch, ZSTD_MINMATCH_MAX);
	put(body, parts->count, 2);
	for (const struct part *part = parts->items; part < parts->items + parts->count; part++) {
		put(body, part->count, 4);
		put(body, part->element.width, 2);
		put(body, part->element.rotated ? TFS_TFZ_ROTATED_PLANES : TFS_TFZ_PLANES, 2);
		tfs_fastest_plane_kernels()->split(original + done, planes + done, part->count,
						   part->element);
		done += part->count * part->element.width;
	}
	memcpy(planes + done, original + done, len - done);

	put_planes(body, parts, planes, len);
}

/*
 * Plain zstd gains from matches, and from a Huffman code for each block. The first gain is quick to
 * measure and the second to bound, which for weights saves running it.
 */
static bool plain_may_beat(size_t planes_len, struct body *trial, const uint8_t *original,
			   size_t len)
{
	double bound = 0;

	for (size_t at = 0; at < len; at += ZSTD_BLOCKSIZE_MAX)
		bound += entropy_bytes(original + at, tfs_min(len - at, ZSTD_BLOCKSIZE_MAX));
	if ((double)planes_len > bound * SAMPLE_MARGIN)
		return true;
	write_plain(trial, original, len, LITERALS_OFF);
	return trial->len < len - len / NEGLIGIBLE_SHARE;
}

static int write_body(struct tfs_tfz_encoder *encoder, const struct parts *parts, size_t len,
		      struct body *body, struct tfs_ctx *ctx)
{
	struct body trial = *body;

	write_planes(body, parts, encoder->original, encoder->planes, len);
	trial.bytes = encoder->planes;
	if (plain_may_beat(body->len, &trial, encoder->original, len)) {
		write_plain(&trial, encoder->original, len, LITERALS_ON);
		if (trial.len < body->len) {
			memcpy(body->bytes, trial.bytes, trial.len);
			body->len = trial.len;
		}
	}
	if (!body->error)
		body->error = trial.error;
	if (ZSTD_getErrorCode(body->error) == ZSTD_error_memory_allocation)
		return tfs_no_memory(ctx);
	if (body->error)
		return tfs_fail(ctx, EIO, "libzstd failed: %s", ZSTD_getErrorName(body->error));
	return 0;
}

static bool allocate(struct tfs_tfz_encoder *encoder, const struct tfs_tfz_file *file)
{
	size_t room = tfs_tfz_max_stored(file) + STAGGER_BYTES;

	if (!encoder->zstd)
		encoder->zstd = ZSTD_createCCtx();
	if (!encoder->original)
		encoder->original = malloc(3 * room);
	if (!encoder->zstd || !encoder->original)
		return false;
	encoder->planes = encoder->original + room;
	encoder->stored = encoder->planes + room;
	return true;
}

int tfs_tfz_encode(struct tfs_tfz_encoder *encoder, const struct tfs_tfz_plan *plan,
		   const struct tfs_tfz_file *file, uint32_t index, struct tfs_ctx *ctx)
{
	uint64_t start = (uint64_t)index << file->chunk_shift;
	size_t len = tfs_tfz_chunk_len(file, index);
	struct parts parts;
	struct body body;
	int rc;

	if (!allocate(encoder, file))
		return tfs_no_memory(ctx);
	rc = tfs_source_read(plan->original, encoder->original, len, start, ctx);
	if (rc)
		return rc;
	encoder->content_checksum = tfs_tfz_checksum(encoder->original, len, index);
	choose_parts(plan, start, len, &parts);
	body = (struct body){.zstd = encoder->zstd,
			     .bytes = encoder->stored + TFS_TFZ_CHUNK_HEADER_BYTES,
			     .capacity = tfs_tfz_max_stored(file) - TFS_TFZ_CHUNK_HEADER_BYTES};
	rc = write_body(encoder, &parts, len, &body, ctx);
	if (rc)
		return rc;
	tfs_tfz_format_chunk_header(
		encoder->stored,
		&(struct tfs_tfz_chunk_header){*file, index, (uint32_t)body.len,
					       encoder->content_checksum,
					       tfs_tfz_checksum(body.bytes, body.len, 0)});
	encoder->stored_len = TFS_TFZ_CHUNK_HEADER_BYTES + body.len;
	return 0;
}

void tfs_tfz_encoder_free(struct tfs_tfz_encoder *encoder)
{
	ZSTD_freeCCtx(encoder->zstd);
	free(encoder->original);
}
