/*
 * Tells a small file that inflates without end from a sound one. Tensors may be all zeros, so reads
 * have no such limit: only a listing, which any look at a folder can start.
 */
#include "config.h"

#include "source/stream/internal.h"

/* This much of the input may decode to that much. Any AlphaFold 3 model fits, even as zeros. */
#define SAMPLED_BYTES (4 * TFS_MIB)
#define MAX_INFLATED_BYTES (8 * TFS_GIB)

/* Decodes the file as if it were cut off where a header of the usual kind would still go on. */
int tfs_stream_is_bomb(struct tfs_source *source, bool *bomb, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_source *start, *trial;
	uint8_t last;
	int rc;

	*bomb = false;
	if (stream->is_no_bomb)
		return 0;
	start = tfs_slice_new(
		stream->input, 0,
		tfs_min(stream->input->size, TFS_SMALL_HEADER_BYTES / TFS_MAX_HEADER_RATIO));
	trial = start ? tfs_stream_new(stream->runtime, stream->compression, start, 0) : NULL;
	rc = trial ? tfs_source_read(trial, &last, 1, TFS_SMALL_HEADER_BYTES - 1, ctx)
		   : tfs_no_memory(ctx);
	tfs_source_put(trial);
	tfs_source_put(start);
	*bomb = !rc;
	stream->is_no_bomb = tfs_is_damage(rc);
	return tfs_is_damage(rc) ? 0 : rc;
}

static int find_if_whole(struct tfs_stream *stream, bool *whole, struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc && !stream->surveyed)
		rc = tfs_stream_survey(stream, ctx);
	*whole = tfs_map_is_whole(&stream->map);
	pthread_mutex_unlock(&stream->lock);
	return rc;
}

int tfs_stream_check_end(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = tfs_stream_of(source);
	uint64_t bytes = 0;
	bool whole;
	int rc;

	if (!stream || !stream->compression->bound)
		return 0;
	rc = find_if_whole(stream, &whole, ctx);
	if (!rc && !whole)
		rc = stream->compression->bound(stream->input, SAMPLED_BYTES, &bytes, ctx);
	if (rc || bytes <= MAX_INFLATED_BYTES)
		return rc;
	rc = tfs_fail(ctx, TFS_ELIMIT, "it inflates past the limit of %s from its first %s",
		      tfs_size_text(MAX_INFLATED_BYTES).text, tfs_size_text(SAMPLED_BYTES).text);
	return tfs_cure(ctx, rc, TFS_BOMB_CURE);
}
