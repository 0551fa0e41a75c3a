/*
 * Any look at a folder can start a listing, so a listing is refused a file that inflates without
 * end. Tensors may be all zeros, so a user's reads have no such limit.
 */
#include "config.h"

#include "stream/internal.h"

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

bool tfs_stream_is_listing_in_doubt(const struct tfs_stream *stream, uint64_t offset,
				    uint64_t further_cost, const struct tfs_ctx *ctx)
{
	return ctx->listing && offset > TFS_MAX_HEADER_BYTES && !stream->may_list_far &&
	       stream->compression->bound && !stream->runtime->config.indexing &&
	       (stream->compression->slow ||
		!tfs_fits(stream->listing_cost, further_cost, TFS_MAX_HEADER_BYTES));
}

int tfs_stream_check_listing(struct tfs_stream *stream, uint64_t offset, struct tfs_ctx *ctx)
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
