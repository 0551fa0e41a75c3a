/*
 * Any look at a folder can start a listing, so a listing is refused a file that inflates without
 * end. Tensors may be all zeros, so a user's reads have no such limit.
 */
#include "config.h"

#include "stream/internal.h"

#define FIRST_TRIAL_BYTES (4 * TFS_MIB)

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

/* Decodes the file as if it were cut off where a header of `len` bytes should still go on. */
static int try_inflating(struct tfs_stream *stream, uint64_t len, struct tfs_ctx *ctx)
{
	struct tfs_source *start =
		tfs_slice_new(stream->source.inner, 0,
			      tfs_min(stream->source.inner->size, len / TFS_MAX_HEADER_RATIO));
	struct tfs_source *trial =
		start ? tfs_stream_new(stream->runtime, stream->compression, start, NULL) : NULL;
	int rc = trial ? 0 : tfs_no_memory(ctx);
	uint8_t last;

	if (!rc) {
		((struct tfs_stream *)trial)->verify_at_end = true;
		rc = tfs_source_read(trial, &last, 1, len - 1, ctx);
	}
	tfs_source_put(trial);
	tfs_source_put(start);
	if (!rc)
		return tfs_fail_inflation(ctx);
	return tfs_is_damage(rc) ? 0 : rc;
}

/* Trials at doubling lengths find a bomb early, even behind a start that looks sane. */
int tfs_stream_check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	for (uint64_t next = tfs_max(2 * stream->sane_bytes, FIRST_TRIAL_BYTES); next <= len;
	     next *= 2) {
		int rc = try_inflating(stream, next, ctx);

		if (rc)
			return rc;
		stream->sane_bytes = next;
	}
	return 0;
}
