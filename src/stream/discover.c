/* Fills a stream's map with frames, from its index, its own table or its headers; and saves it. */
#include "config.h"

#include "base/clock.h"
#include "stream/internal.h"

static int add_listed_frame(void *map, const struct tfs_frame *frame, struct tfs_ctx *ctx)
{
	return tfs_map_add_frame(map, frame, ctx);
}

static struct tfs_index index_of(const struct tfs_stream *stream)
{
	return (struct tfs_index){stream->runtime, stream->input, stream->key,
				  stream->version.ctime_ns};
}

/* The index is tried only once: a read-only one is still there after it has proved stale. */
static int survey_all(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	bool try_index = stream->version.mtime_ns && !stream->has_key, loaded = false;
	struct tfs_index index = index_of(stream);
	struct tfs_map map = {0};
	int rc = 0;

	pthread_mutex_unlock(&stream->lock);
	if (try_index) {
		rc = tfs_index_key_of(stream->input, stream->version.mtime_ns, &index.key, ctx);
		loaded = !rc && tfs_index_load(&index, &map, ctx);
		if (!rc && !loaded)
			rc = tfs_check_cancel(ctx);
	}
	if (!rc && !loaded && stream->compression->list_frames) {
		rc = stream->compression->list_frames(stream->input, add_listed_frame, &map, ctx);
		map.ended = map.frames.count > 0;
	}
	pthread_mutex_lock(&stream->lock);
	if (rc) {
		tfs_map_free(&map);
		return rc;
	}
	stream->map = map;
	stream->key = index.key;
	stream->has_key = stream->version.mtime_ns != 0;
	stream->from_index = loaded;
	stream->surveyed = true;
	return 0;
}

static int survey_next(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	size_t count = stream->map.frames.count;
	struct tfs_frame previous =
		count ? stream->map.frames.items[count - 1].frame : (struct tfs_frame){0};
	uint64_t generation = stream->generation;
	struct tfs_frame next = {0};
	int rc;

	pthread_mutex_unlock(&stream->lock);
	rc = stream->compression->next_frame(stream->input, count ? &previous : NULL, &next, ctx);
	pthread_mutex_lock(&stream->lock);
	if (rc || generation != stream->generation)
		return rc;
	if (next.in_start != TFS_UNKNOWN)
		return tfs_map_add_frame(&stream->map, &next, ctx);
	stream->map.ended = true;
	stream->unsaved = true;
	return 0;
}

int tfs_stream_survey(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	int rc;

	if (stream->surveying)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	stream->surveying = true;
	rc = stream->surveyed ? survey_next(stream, ctx) : survey_all(stream, ctx);
	stream->surveying = false;
	pthread_cond_broadcast(&stream->changed);
	if (!rc)
		tfs_stream_note_progress(stream);
	return rc ? rc : tfs_check_cancel(ctx);
}

/* Another process, such as `tensorfs index`, may have got further since we looked. */
static bool has_fuller_index(const struct tfs_index *index, size_t piece_count, struct tfs_ctx *ctx)
{
	struct tfs_map stored = {0};
	bool fuller = tfs_index_load(index, &stored, ctx) && stored.piece_count > piece_count;

	tfs_map_free(&stored);
	return fuller;
}

int tfs_stream_save(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	struct tfs_index_draft draft = {0};
	struct tfs_index index = index_of(stream);
	size_t piece_count = stream->map.piece_count;
	bool whole = tfs_map_is_whole(&stream->map);
	int rc = 0;

	if (!stream->has_key || !stream->unsaved || stream->damaged)
		return 0;
	stream->unsaved = false;
	tfs_index_draft(&draft, &index.key, &stream->map);
	pthread_mutex_unlock(&stream->lock);
	if (whole || !has_fuller_index(&index, piece_count, ctx))
		rc = tfs_index_save(&index, &draft, ctx);
	tfs_index_draft_free(&draft);
	pthread_mutex_lock(&stream->lock);
	stream->unsaved |= rc != 0;
	return rc;
}

void tfs_stream_note_progress(struct tfs_stream *stream)
{
	struct tfs_map *map = &stream->map;
	size_t count = map->frames.count;
	bool complete = count && map->complete_frames == count;

	/* Nobody reads past the last byte, so nobody would ask whether another frame follows. */
	if (complete && !stream->surveying &&
	    map->frames.items[count - 1].frame.in_end == stream->input->size)
		map->ended = true;
	if (!map->ended)
		return;
	stream->source.size = tfs_map_size(map);
	if (complete && (map->piece_count > 1 || map->note.len))
		tfs_stream_save(stream, &(struct tfs_ctx){0});
}

void tfs_stream_start_over(struct tfs_stream *stream)
{
	stream->generation++;
	tfs_stream_end_runners(stream);
	tfs_cache_forget(&stream->chunks);
	if (stream->has_key)
		tfs_index_delete(stream->runtime, &stream->key);
	if (stream->from_index) {
		tfs_map_free(&stream->map);
		stream->surveyed = stream->from_index = false;
	} else {
		tfs_map_rewind(&stream->map);
		stream->without_points = true;
	}
}
