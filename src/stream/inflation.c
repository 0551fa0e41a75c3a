/*
 * Tells a small file that inflates without end from a sound one. Tensors may be all zeros, so reads
 * have no such limit: only a listing, which any look at a folder can start.
 */
#include "config.h"

#include "stream/internal.h"

/* So much input may decode to so much. A slow compression gets room for any AlphaFold 3 model. */
#define SAMPLED_BYTES (4 * TFS_MIB)
#define MAX_INFLATED_BYTES (8 * TFS_GIB)
#define MAX_SLOWLY_INFLATED_BYTES (2 * TFS_GIB)

#define FIRST_TRIAL_BYTES (4 * TFS_MIB)

/* Decodes the file as if it were cut off where a header of `len` bytes should still go on. */
static int try_inflating(struct tfs_stream *stream, uint64_t len, bool *bomb, struct tfs_ctx *ctx)
{
	struct tfs_source *start = tfs_slice_new(
		stream->input, 0, tfs_min(stream->input->size, len / TFS_MAX_HEADER_RATIO));
	struct tfs_source *trial =
		start ? tfs_stream_new(stream->runtime, stream->compression, start, NULL) : NULL;
	uint8_t last;
	int rc = trial ? tfs_source_read(trial, &last, 1, len - 1, ctx) : tfs_no_memory(ctx);

	tfs_source_put(trial);
	tfs_source_put(start);
	*bomb = !rc;
	return tfs_is_damage(rc) ? 0 : rc;
}

/* Trials at doubling lengths find a bomb early, even behind a start that looks sane. */
int tfs_stream_is_bomb(struct tfs_source *source, uint64_t len, bool *bomb, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	*bomb = false;
	for (uint64_t next = tfs_max(2 * stream->sane_bytes, FIRST_TRIAL_BYTES); next <= len;
	     next *= 2) {
		int rc = try_inflating(stream, next, bomb, ctx);

		if (rc || *bomb)
			return rc;
		stream->sane_bytes = next;
	}
	return 0;
}

static bool is_within_reach(const struct tfs_map *map, enum tfs_need need, uint64_t limit)
{
	if (tfs_map_is_whole(map))
		return true;
	if (need == TFS_NEED_ALL || tfs_map_size(map) == TFS_UNKNOWN)
		return false;
	return need == TFS_NEED_SIZE ||
	       map->frames.items[map->frames.count - 1].frame.size <= limit;
}

int tfs_stream_afford(struct tfs_source *source, enum tfs_need need, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = tfs_stream_of(source);
	uint64_t limit, bytes = 0;
	bool near;
	int rc = 0;

	if (!stream || !stream->compression->bound || stream->runtime->config.indexing)
		return 0;
	limit = stream->compression->slow ? MAX_SLOWLY_INFLATED_BYTES : MAX_INFLATED_BYTES;
	pthread_mutex_lock(&stream->lock);
	while (!rc && !stream->surveyed)
		rc = tfs_stream_survey(stream, ctx);
	near = is_within_reach(&stream->map, need, limit);
	pthread_mutex_unlock(&stream->lock);
	if (!rc && !near)
		rc = stream->compression->bound(stream->input, SAMPLED_BYTES, &bytes, ctx);
	if (rc || bytes <= limit)
		return rc;
	rc = tfs_fail(ctx, TFS_ELIMIT, "it inflates past the limit of %s from its first %s",
		      tfs_size_text(limit).text, tfs_size_text(SAMPLED_BYTES).text);
	return tfs_cure(ctx, rc, "if the file is sound, run tensorfs index on it first");
}
