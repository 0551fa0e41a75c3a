/*
 * How many voxels each chunk has. The header gives only the total, and a wrong count would shift
 * the rows of every later chunk. So all chunks are counted before any row is served, and the sum
 * must be num_voxel.
 *
 * Unless the codec is deflate, streams state their sizes, and where two of a chunk's agree nothing
 * is decoded. Otherwise the octree decides. If its count contradicts the streams, the sum shows
 * whether it is right. Two such counts could cancel out, and are refused.
 */
#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "format/vxz/file.h"

struct tfs_vxz_census {
	struct tfs_error fault; /* its code is 0 if the rows can be trusted */
	uint64_t first_rows[];
};

static int zstd_size(struct tfs_source *source, struct tfs_vxz_range stream, uint64_t *size,
		     struct tfs_ctx *ctx)
{
	uint8_t head[TFS_CODEC_HEAD_BYTES];
	size_t len = (size_t)tfs_min(stream.len, sizeof(head));
	int rc = tfs_source_read(source, head, len, stream.offset, ctx);

	if (!rc)
		*size = tfs_zstd_stated_size(head, len);
	return rc;
}

static int lzma2_size(struct tfs_source *source, struct tfs_vxz_range stream, uint64_t *size,
		      struct tfs_ctx *ctx)
{
	uint64_t at = 0, total = 0;

	/* The last byte is the end marker. */
	for (size_t packet = 1; packet && at + 1 < stream.len; at += packet) {
		uint8_t head[TFS_CODEC_HEAD_BYTES];
		size_t len = (size_t)tfs_min(stream.len - at, sizeof(head));
		int rc = tfs_check_cancel(ctx);

		if (!rc)
			rc = tfs_source_read(source, head, len, stream.offset + at, ctx);
		if (rc)
			return rc;
		packet = tfs_lzma2_packet(head, len, &total);
	}
	if (at + 1 == stream.len)
		*size = total;
	return 0;
}

/* What a stream's stated size implies, or 0. Damage is left for the stream's own reader to find. */
static int ask_stream(struct tfs_vxz_file *file, size_t chunk, size_t stream, uint64_t *voxels,
		      struct tfs_ctx *ctx)
{
	const struct tfs_vxz_range range = tfs_vxz_stream(&file->layout, chunk, stream);
	const size_t width = tfs_vxz_stream_width(&file->layout, stream);
	uint64_t size = TFS_UNKNOWN;
	int rc = 0;

	if (file->layout.codec == TFS_CODEC_NONE)
		size = range.len;
	else if (file->layout.codec == TFS_CODEC_ZSTD)
		rc = zstd_size(file->source, range, &size, ctx);
	else if (file->layout.codec == TFS_CODEC_LZMA2)
		rc = lzma2_size(file->source, range, &size, ctx);
	*voxels = size != TFS_UNKNOWN && width && size % width == 0 ? size / width : 0;
	return tfs_is_damage(rc) ? 0 : rc;
}

static int count_chunk(struct tfs_vxz_file *file, size_t chunk, uint64_t *voxels, size_t *disputes,
		       struct tfs_ctx *ctx)
{
	const size_t streams = file->layout.streams_per_chunk;
	uint64_t first = 0, last = 0;
	int rc = tfs_check_cancel(ctx);

	if (!rc && streams > 0)
		rc = ask_stream(file, chunk, 0, &first, ctx);
	if (!rc && streams > 1)
		rc = ask_stream(file, chunk, streams - 1, &last, ctx);
	*voxels = first;
	if (rc || (first && first == last))
		return rc;
	rc = tfs_vxz_count_octree(file, chunk, voxels, ctx);
	if (!rc && (first || last) && *voxels != first && *voxels != last && ++*disputes > 1)
		return tfs_corrupt(ctx, "octrees and streams disagree on the voxels of two chunks");
	return rc;
}

static int count_chunks(struct tfs_vxz_file *file, uint64_t *first_rows, struct tfs_ctx *ctx)
{
	const uint64_t expected = file->layout.voxels;
	uint64_t total = 0, voxels;
	size_t disputes = 0;

	for (size_t chunk = 0; chunk < file->layout.chunks.count; chunk++) {
		int rc = count_chunk(file, chunk, &voxels, &disputes, ctx);

		if (rc)
			return rc;
		if (voxels > expected - total)
			return tfs_corrupt(ctx, "num_voxel is %" PRIu64 " but the chunks hold more",
					   expected);
		total += voxels;
		first_rows[chunk + 1] = total;
	}
	if (total != expected)
		return tfs_corrupt(ctx, "num_voxel is %" PRIu64 " but the chunks hold %" PRIu64,
				   expected, total);
	return 0;
}

/* Readers that race each count for themselves, so that none has to wait, and one result is kept. */
static int take_census(struct tfs_vxz_file *file, struct tfs_ctx *ctx)
{
	const size_t rows_bytes = (file->layout.chunks.count + 1) * sizeof(uint64_t);
	struct tfs_vxz_census *census = calloc(1, sizeof(*census) + rows_bytes), *none = NULL;
	int rc = census ? count_chunks(file, census->first_rows, ctx) : tfs_no_memory(ctx);

	if (census && tfs_is_damage(rc)) {
		census->fault = ctx->error;
		rc = 0;
	}
	if (rc || !atomic_compare_exchange_strong(&file->census, &none, census))
		free(census);
	return rc;
}

int tfs_vxz_first_rows(struct tfs_vxz_file *file, const uint64_t **first_rows, struct tfs_ctx *ctx)
{
	int rc = file->census ? 0 : take_census(file, ctx);
	const struct tfs_vxz_census *census = file->census;

	if (rc)
		return rc;
	*first_rows = census->first_rows;
	return census->fault.code ? tfs_fail_with(ctx, &census->fault) : 0;
}
