#include "config.h"

#include "format/zarr/chain.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/limits.h"
#include "source/source.h"

#define MAX_STEPS 16
#define CRC_BYTES 4
#define FRAMING_BYTES (4 * TFS_KIB) /* room for any compressor's header and trailer */
#define MAX_STORED_BYTES (2 * TFS_MAX_CHUNK_BYTES - 1)
#define NUMCODECS_PREFIX "numcodecs."
#define DEFAULT_SHUFFLE_BYTES 4

/* The numbers of Python's lzma module. */
#define LZMA_FORMAT_RAW 3
#define LZMA_FILTER_LZMA2 0x21

enum step_kind {
	STEP_SWAP,
	STEP_DELTA,
	STEP_SHUFFLE,
	STEP_CRC32C,
	STEP_COMPRESS,
};

struct tfs_zarr_step {
	struct tfs_zarr_step *previous;
	enum step_kind kind;
	union {
		size_t width; /* of a swap or a shuffle */
		struct tfs_zarr_delta delta;
		enum tfs_codec codec;
	};
};

static int append(struct tfs_zarr_chain *chain, struct tfs_zarr_step step, struct tfs_ctx *ctx)
{
	struct tfs_zarr_step *added;

	if (chain->count == MAX_STEPS)
		return tfs_fail_too_many(ctx, "codecs", MAX_STEPS);
	added = malloc(sizeof(*added));
	if (!added)
		return tfs_no_memory(ctx);
	*added = step;
	added->previous = chain->last;
	chain->last = added;
	chain->count++;
	return 0;
}

void tfs_zarr_chain_free(struct tfs_zarr_chain *chain)
{
	for (struct tfs_zarr_step *step = chain->last, *previous; step; step = previous) {
		previous = step->previous;
		free(step);
	}
	*chain = (struct tfs_zarr_chain){0};
}

int tfs_zarr_chain_add_swap(struct tfs_zarr_chain *chain, struct tfs_zarr_type type,
			    struct tfs_ctx *ctx)
{
	struct tfs_zarr_step step = {.kind = STEP_SWAP, .width = tfs_dtype_word_bytes(type.dtype)};

	return type.big_endian && step.width > 1 ? append(chain, step, ctx) : 0;
}

static int add_delta(struct tfs_zarr_chain *chain, struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json astype = tfs_json_get(config, "astype");
	struct tfs_zarr_step step = {.kind = STEP_DELTA};
	int rc = tfs_zarr_parse_type(tfs_json_get(config, "dtype"), &step.delta.sum, ctx);

	step.delta.difference = step.delta.sum;
	if (!rc && tfs_json_type(astype) > TFS_JSON_NULL)
		rc = tfs_zarr_parse_type(astype, &step.delta.difference, ctx);
	if (rc)
		return rc;
	if (!tfs_zarr_can_sum(&step.delta))
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"the delta filter from %s to %s is not supported",
				step.delta.sum.dtype->name, step.delta.difference.dtype->name);
	rc = tfs_zarr_chain_add_swap(chain, step.delta.sum, ctx);
	if (!rc)
		rc = append(chain, step, ctx);
	return rc ? rc : tfs_zarr_chain_add_swap(chain, step.delta.difference, ctx);
}

static int add_shuffle(struct tfs_zarr_chain *chain, struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json size = tfs_json_get(config, "elementsize");
	uint64_t width = DEFAULT_SHUFFLE_BYTES;

	if (size.len && (!tfs_json_u64(size, &width) || width > TFS_MAX_CHUNK_BYTES))
		return tfs_corrupt(ctx, "the shuffle filter's element size is not a size");
	if (width <= 1)
		return 0;
	return append(chain, (struct tfs_zarr_step){.kind = STEP_SHUFFLE, .width = (size_t)width},
		      ctx);
}

static int add_crc32c(struct tfs_zarr_chain *chain, struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json location = tfs_json_get(config, "location");

	if (location.len && !tfs_json_is(location, "end"))
		return tfs_zarr_unsupported(ctx, "checksum location", location);
	return append(chain, (struct tfs_zarr_step){.kind = STEP_CRC32C}, ctx);
}

static int add_compressor(struct tfs_zarr_chain *chain, enum tfs_codec codec, struct tfs_ctx *ctx)
{
	return append(chain, (struct tfs_zarr_step){.kind = STEP_COMPRESS, .codec = codec}, ctx);
}

/* A container names its own filters. A raw stream leaves that to the metadata. */
static int add_lzma(struct tfs_zarr_chain *chain, struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json_walk filters = tfs_json_items(tfs_json_get(config, "filters"));
	struct tfs_json first;
	uint64_t format, id;

	if (!tfs_json_u64(tfs_json_get(config, "format"), &format) || format != LZMA_FORMAT_RAW)
		return add_compressor(chain, TFS_CODEC_XZ, ctx);
	/* LZMA2 can only come last, so if it comes first it is alone. */
	if (tfs_json_next_item(&filters, &first) && tfs_json_u64(tfs_json_get(first, "id"), &id) &&
	    id == LZMA_FILTER_LZMA2)
		return add_compressor(chain, TFS_CODEC_LZMA2, ctx);
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "raw lzma other than plain LZMA2 is not supported");
}

static const struct known_codec {
	const char *name; /* with the prefix */
	enum tfs_codec compressor;
	int (*add)(struct tfs_zarr_chain *chain, struct tfs_json config, struct tfs_ctx *ctx);
} known_codecs[] = {
	{NUMCODECS_PREFIX "blosc", .compressor = TFS_CODEC_BLOSC},
	{NUMCODECS_PREFIX "zstd", .compressor = TFS_CODEC_ZSTD},
	{NUMCODECS_PREFIX "zlib", .compressor = TFS_CODEC_ZLIB},
	{NUMCODECS_PREFIX "gzip", .compressor = TFS_CODEC_GZIP},
	{NUMCODECS_PREFIX "lz4", .compressor = TFS_CODEC_LZ4},
	{NUMCODECS_PREFIX "bz2", .compressor = TFS_CODEC_BZIP2},
	{NUMCODECS_PREFIX "lzma", .add = add_lzma},
	{NUMCODECS_PREFIX "delta", .add = add_delta},
	{NUMCODECS_PREFIX "shuffle", .add = add_shuffle},
	{NUMCODECS_PREFIX "crc32c", .add = add_crc32c},
};

int tfs_zarr_chain_add(struct tfs_zarr_chain *chain, struct tfs_json name, struct tfs_json config,
		       struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < TFS_COUNT(known_codecs); i++) {
		const struct known_codec *known = &known_codecs[i];

		if (tfs_json_is(name, known->name) ||
		    tfs_json_is(name, known->name + strlen(NUMCODECS_PREFIX)))
			return known->add ? known->add(chain, config, ctx)
					  : add_compressor(chain, known->compressor, ctx);
	}
	return tfs_zarr_unsupported(ctx, "codec", name);
}

/* The most bytes that come out of a step, when `bytes` go into the first. */
static uint64_t bound_after(const struct tfs_zarr_step *step, uint64_t bytes)
{
	if (!step)
		return tfs_min(bytes, MAX_STORED_BYTES);
	bytes = bound_after(step->previous, bytes);
	if (step->kind == STEP_DELTA)
		bytes = bytes / step->delta.sum.dtype->block_bytes *
			step->delta.difference.dtype->block_bytes;
	else if (step->kind == STEP_CRC32C)
		bytes += CRC_BYTES;
	else if (step->kind == STEP_COMPRESS)
		bytes += bytes / 4 + FRAMING_BYTES;
	return tfs_min(bytes, MAX_STORED_BYTES);
}

uint64_t tfs_zarr_chain_bound(const struct tfs_zarr_chain *chain, uint64_t decoded_bytes)
{
	return bound_after(chain->last, decoded_bytes);
}

bool tfs_zarr_chain_compresses(const struct tfs_zarr_chain *chain)
{
	const struct tfs_zarr_step *step = chain->last;

	while (step && step->kind != STEP_COMPRESS)
		step = step->previous;
	return step != NULL;
}

static void replace(struct tfs_bytes *bytes, struct tfs_bytes with)
{
	free(bytes->data);
	*bytes = with;
}

static int count_elements(const struct tfs_bytes *bytes, size_t width, size_t *count,
			  struct tfs_ctx *ctx)
{
	*count = bytes->len / width;
	if (!*count || bytes->len % width)
		return tfs_corrupt(ctx, "the chunk does not hold whole elements");
	return 0;
}

static int undo_swap(size_t width, struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	size_t count;
	int rc = count_elements(bytes, width, &count, ctx);

	if (!rc)
		tfs_swap_bytes(bytes->data, bytes->data, count, width);
	return rc;
}

static int undo_delta(const struct tfs_zarr_delta *delta, struct tfs_bytes *bytes,
		      struct tfs_ctx *ctx)
{
	size_t width = delta->sum.dtype->block_bytes, count;
	int rc = count_elements(bytes, delta->difference.dtype->block_bytes, &count, ctx);
	uint8_t *sums;

	if (rc)
		return rc;
	sums = reallocarray(NULL, count, width);
	if (!sums)
		return tfs_no_memory(ctx);
	tfs_zarr_sum(delta, bytes->data, sums, count);
	replace(bytes, (struct tfs_bytes){sums, count * width});
	return 0;
}

static int undo_shuffle(size_t width, struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	size_t count;
	int rc = count_elements(bytes, width, &count, ctx);
	uint8_t *elements;

	if (rc)
		return rc;
	elements = malloc(bytes->len);
	if (!elements)
		return tfs_no_memory(ctx);
	tfs_zarr_unshuffle(bytes->data, elements, count, width);
	replace(bytes, (struct tfs_bytes){elements, bytes->len});
	return 0;
}

static int undo_crc32c(struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	if (bytes->len < CRC_BYTES)
		return tfs_fail(ctx, TFS_ETRUNCATED, "truncated before its CRC-32C checksum");
	bytes->len -= CRC_BYTES;
	if (tfs_crc32c(bytes->data, bytes->len) != tfs_le32(bytes->data + bytes->len))
		return tfs_corrupt(ctx, "the CRC-32C checksum does not match");
	return 0;
}

static int decompress(enum tfs_codec codec, struct tfs_bytes *bytes, uint64_t limit,
		      struct tfs_ctx *ctx)
{
	struct tfs_bytes decoded;
	int rc = tfs_codec_decode(codec, bytes->data, bytes->len, (size_t)limit, &decoded, ctx);

	if (!rc)
		replace(bytes, decoded);
	return rc;
}

static int undo(const struct tfs_zarr_step *step, struct tfs_bytes *bytes, uint64_t limit,
		struct tfs_ctx *ctx)
{
	switch (step->kind) {
	case STEP_SWAP:
		return undo_swap(step->width, bytes, ctx);
	case STEP_DELTA:
		return undo_delta(&step->delta, bytes, ctx);
	case STEP_SHUFFLE:
		return undo_shuffle(step->width, bytes, ctx);
	case STEP_CRC32C:
		return undo_crc32c(bytes, ctx);
	default:
		return decompress(step->codec, bytes, bound_after(step->previous, limit), ctx);
	}
}

int tfs_zarr_chain_decode(const struct tfs_zarr_chain *chain, struct tfs_bytes *bytes,
			  uint64_t limit, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (const struct tfs_zarr_step *step = chain->last; !rc && step; step = step->previous) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = undo(step, bytes, limit, ctx);
	}
	return rc;
}
