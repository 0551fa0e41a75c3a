/* Fills a stream's map with frames, from its index, its own table or its headers; and saves it. */
#include "config.h"

#include "base/clock.h"
#include "stream/internal.h"

static int add_listed_frame(void *map, const struct tfs_frame *frame, struct tfs_ctx *ctx)
{
	return tfs_map_add_frame(map, frame, ctx);
}

static int list_frames(const struct tfs_stream *stream, struct tfs_map *map, struct tfs_ctx *ctx)
{
	const struct tfs_compression *compression = stream->compression;

	if (!compression->next_frame)
		return tfs_map_add_frame(map, &stream->only_frame, ctx);
	return compression->list_frames
		       ? compression->list_frames(stream->source.inner, add_listed_frame, map, ctx)
		       : 0;
}

/* The index is tried only once: a read-only one is still there after it has proved stale. */
static int load_map(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	bool try_index = stream->index_state == TFS_INDEX_UNTRIED, loaded = false;
	struct tfs_index index = stream->index;
	struct tfs_map map = {0};
	int rc = 0;

	pthread_mutex_unlock(&stream->lock);
	if (try_index) {
		rc = tfs_index_key_of(stream->source.inner, index.key.mtime_ns, &index.key, ctx);
		index.first_bytes = rc ? 0 : tfs_index_size(index.runtime, &index.key);
		loaded = !rc && tfs_index_load(&index, &map, ctx);
		if (!rc && !loaded)
			rc = tfs_check_cancel(ctx);
	}
	if (!rc && !loaded) {
		rc = list_frames(stream, &map, ctx);
		map.ended = map.frames.count > 0;
	}
	pthread_mutex_lock(&stream->lock);
	if (rc) {
		tfs_map_free(&map);
		return rc;
	}
	stream->map = map;
	stream->index = index;
	if (try_index)
		stream->index_state = TFS_INDEX_CURRENT;
	stream->origin = loaded ? TFS_MAP_FROM_INDEX : TFS_MAP_FROM_FILE;
	return 0;
}

static int find_next_frame(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	size_t count = stream->map.frames.count;
	struct tfs_frame previous =
		count ? stream->map.frames.items[count - 1].frame : (struct tfs_frame){0};
	uint64_t generation = stream->generation;
	struct tfs_frame next = {0};
	int rc;

	pthread_mutex_unlock(&stream->lock);
	rc = tfs_check_cancel(ctx);
	if (!rc)
		rc = stream->compression->next_frame(stream->source.inner, count ? &previous : NULL,
						     &next, ctx);
	pthread_mutex_lock(&stream->lock);
	if (rc || generation != stream->generation || stream->map.ended)
		return rc;
	if (next.in_start != TFS_UNKNOWN)
		return tfs_map_add_frame(&stream->map, &next, ctx);
	stream->map.ended = true;
	tfs_stream_map_changed(stream);
	return 0;
}

int tfs_stream_discover(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	int rc;

	if (stream->discovering)
		return tfs_wait(&stream->changed, &stream->lock, ctx);
	stream->discovering = true;
	rc = stream->origin == TFS_MAP_EMPTY ? load_map(stream, ctx) : find_next_frame(stream, ctx);
	stream->discovering = false;
	pthread_cond_broadcast(&stream->changed);
	if (!rc)
		tfs_stream_note_progress(stream);
	return rc;
}

int tfs_stream_open_map(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!rc && stream->origin == TFS_MAP_EMPTY)
		rc = tfs_stream_discover(stream, ctx);
	return rc;
}

int tfs_stream_find_checksum(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			     struct tfs_ctx *ctx)
{
	struct tfs_frame_ref ref = tfs_stream_ref(stream, frame);
	struct tfs_frame extent = frame->frame;
	enum tfs_checksum checksum;
	int rc;

	pthread_mutex_unlock(&stream->lock);
	rc = tfs_find_checksum(stream->compression, stream->source.inner, &extent, &checksum, ctx);
	pthread_mutex_lock(&stream->lock);
	if (!rc && tfs_stream_frame(stream, ref))
		tfs_stream_frame(stream, ref)->checksum = checksum;
	return rc;
}

/* Another process, such as `tensorfs index`, may have got further since we looked. */
static bool has_fuller_index(const struct tfs_index *index, uint64_t progress, struct tfs_ctx *ctx)
{
	struct tfs_map stored = {0};
	bool fuller = tfs_index_load(index, &stored, ctx) && tfs_index_progress(&stored) > progress;

	tfs_map_free(&stored);
	return fuller;
}

int tfs_stream_save(struct tfs_stream *stream, struct tfs_ctx *ctx)
{
	struct tfs_index_copy copy = {0};
	struct tfs_index index = stream->index;
	uint64_t progress = tfs_index_progress(&stream->map);
	bool whole = tfs_map_is_whole(&stream->map);
	int rc = 0;

	if (stream->index_state != TFS_INDEX_BEHIND)
		return 0;
	stream->index_state = TFS_INDEX_CURRENT;
	tfs_index_copy(&copy, &index.key, &stream->map);
	pthread_mutex_unlock(&stream->lock);
	if (whole || !has_fuller_index(&index, progress, ctx))
		rc = tfs_index_save(&index, &copy, ctx);
	tfs_index_copy_free(&copy);
	pthread_mutex_lock(&stream->lock);
	if (rc)
		tfs_stream_map_changed(stream);
	return rc;
}

void tfs_stream_note_progress(struct tfs_stream *stream)
{
	struct tfs_map *map = &stream->map;
	const struct tfs_map_frame *last =
		map->frames.count ? &map->frames.items[map->frames.count - 1] : NULL;

	/* No read goes past the last byte, so no read would find out that the stream ends there. */
	if (last && last->state == TFS_FRAME_SOUND &&
	    last->frame.in_end == stream->source.inner->size)
		map->ended = true;
	if (map->ended)
		stream->source.size = tfs_map_size(map);
	if (tfs_map_is_whole(map) && (map->piece_count > 1 || map->note.len))
		tfs_stream_save(stream, &(struct tfs_ctx){0});
}

void tfs_stream_start_over(struct tfs_stream *stream, bool differs)
{
	struct tfs_index_key key = stream->index.key;

	stream->generation++;
	stream->first_parsed = 0;
	stream->needs_library |= stream->origin == TFS_MAP_FROM_FILE;
	stream->verify_at_end &= !differs && !stream->map.failed_frames;
	stream->origin = TFS_MAP_EMPTY;
	tfs_live_end_idle(stream);
	tfs_cache_forget(&stream->chunks);
	tfs_map_free(&stream->map);
	pthread_cond_broadcast(&stream->changed);
	if (!stream->index.runtime)
		return;
	pthread_mutex_unlock(&stream->lock);
	tfs_index_delete(stream->runtime, &key);
	pthread_mutex_lock(&stream->lock);
}
