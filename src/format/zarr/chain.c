#include "config.h"

#include "format/zarr/chain.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "source/source.h"

#define MAX_STEPS 16
#define CHECKSUM_BYTES 4
#define FRAMING_BYTES (4 * TFS_KIB) /* room for any compressor's header and trailer */
#define MAX_STORED_BYTES (2 * TFS_MAX_CHUNK_BYTES - 1)

int tfs_zarr_chain_add(struct tfs_zarr_chain *chain, struct tfs_zarr_step step, struct tfs_ctx *ctx)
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

/* The most bytes that come out of a step, when `bytes` go into the first. */
static uint64_t bound_after(const struct tfs_zarr_step *step, uint64_t bytes)
{
	if (!step)
		return tfs_min(bytes, MAX_STORED_BYTES);
	bytes = bound_after(step->previous, bytes);
	if (step->kind == TFS_ZARR_FILTER)
		bytes = bytes / step->filter.decoded->block_bytes *
			step->filter.stored->block_bytes;
	else if (step->kind == TFS_ZARR_PACK_BITS)
		bytes = 1 + tfs_div_up(bytes, 8);
	else if (step->kind == TFS_ZARR_CHECKSUM)
		bytes += CHECKSUM_BYTES;
	else if (step->kind == TFS_ZARR_COMPRESS)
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

	while (step && step->kind != TFS_ZARR_COMPRESS)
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

static int allocate(struct tfs_bytes *bytes, uint64_t len, uint64_t limit, struct tfs_ctx *ctx)
{
	if (len > limit)
		return tfs_corrupt(ctx, "it decodes to more than a chunk");
	*bytes = (struct tfs_bytes){malloc((size_t)len), (size_t)len};
	return bytes->data ? 0 : tfs_no_memory(ctx);
}

static int undo_filter(const struct tfs_zarr_filter *filter, struct tfs_bytes *bytes,
		       uint64_t limit, struct tfs_ctx *ctx)
{
	struct tfs_bytes decoded;
	size_t count;
	int rc = count_elements(bytes, filter->stored->block_bytes, &count, ctx);

	if (!rc)
		rc = allocate(&decoded, (uint64_t)count * filter->decoded->block_bytes, limit, ctx);
	if (rc)
		return rc;
	if (!tfs_zarr_filter_decode(filter, bytes->data, decoded.data, count))
		rc = tfs_fail(ctx, TFS_EUNSUPPORTED, "a filter gives a value that %s cannot hold",
			      filter->decoded->name);
	replace(bytes, decoded);
	return rc;
}

/* The first byte says how many bits of the last are padding. */
static int undo_pack_bits(struct tfs_bytes *bytes, uint64_t limit, struct tfs_ctx *ctx)
{
	struct tfs_bytes decoded;
	int rc;

	if (bytes->len < 2 || bytes->data[0] >= 8)
		return tfs_corrupt(ctx, "the chunk does not hold packed bits");
	rc = allocate(&decoded, (uint64_t)(bytes->len - 1) * 8 - bytes->data[0], limit, ctx);
	if (rc)
		return rc;
	tfs_zarr_unpack_bits(bytes->data + 1, decoded.data, decoded.len);
	replace(bytes, decoded);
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

static int undo_checksum(const struct tfs_zarr_step *step, struct tfs_bytes *bytes,
			 struct tfs_ctx *ctx)
{
	const char *name = tfs_zarr_checksum_name(step->checksum.kind);
	uint32_t stored;

	if (bytes->len < CHECKSUM_BYTES)
		return tfs_fail(ctx, TFS_ETRUNCATED, "truncated before its %s checksum", name);
	bytes->len -= CHECKSUM_BYTES;
	stored = tfs_le32(bytes->data + (step->checksum.at_start ? 0 : bytes->len));
	if (step->checksum.at_start)
		memmove(bytes->data, bytes->data + CHECKSUM_BYTES, bytes->len);
	if (tfs_zarr_checksum(step->checksum.kind, step->checksum.seed, bytes->data, bytes->len) !=
	    stored)
		return tfs_corrupt(ctx, "the %s checksum does not match", name);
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
	case TFS_ZARR_SWAP:
		return undo_swap(step->width, bytes, ctx);
	case TFS_ZARR_FILTER:
		return undo_filter(&step->filter, bytes, limit, ctx);
	case TFS_ZARR_PACK_BITS:
		return undo_pack_bits(bytes, limit, ctx);
	case TFS_ZARR_SHUFFLE:
		return undo_shuffle(step->width, bytes, ctx);
	case TFS_ZARR_CHECKSUM:
		return undo_checksum(step, bytes, ctx);
	default:
		return decompress(step->codec, bytes, limit, ctx);
	}
}

int tfs_zarr_chain_decode(const struct tfs_zarr_chain *chain, struct tfs_bytes *bytes,
			  uint64_t limit, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (const struct tfs_zarr_step *step = chain->last; !rc && step; step = step->previous) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = undo(step, bytes, bound_after(step->previous, limit), ctx);
	}
	return rc;
}
