#include "config.h"

#include "stream/map.h"

#include <stdlib.h>

#include "base/search.h"

static void free_frame(struct tfs_map_frame *frame)
{
	for (size_t i = 0; i < frame->points.count; i++)
		tfs_source_put(frame->points.items[i].holder);
	free(frame->points.items);
	free(frame->pieces.items);
	free(frame->fault);
	tfs_source_put(frame->peeker);
}

void tfs_map_free(struct tfs_map *map)
{
	for (size_t i = 0; i < map->frames.count; i++)
		free_frame(&map->frames.items[i]);
	free(map->frames.items);
	tfs_buf_free(&map->note);
	*map = (struct tfs_map){0};
}

uint64_t tfs_map_known_end(const struct tfs_map *map)
{
	const struct tfs_map_frame *last;

	if (!map->frames.count)
		return 0;
	last = &map->frames.items[map->frames.count - 1];
	return last->frame.size == TFS_UNKNOWN ? TFS_UNKNOWN : last->start + last->frame.size;
}

uint64_t tfs_map_size(const struct tfs_map *map)
{
	return map->ended ? tfs_map_known_end(map) : TFS_UNKNOWN;
}

int tfs_map_add_frame(struct tfs_map *map, const struct tfs_frame *frame, struct tfs_ctx *ctx)
{
	uint64_t start = tfs_map_known_end(map);
	struct tfs_map_frame *added;

	if (!tfs_fits(start, frame->size == TFS_UNKNOWN ? 0 : frame->size, TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "its decompressed size overflows");
	added = TFS_PUSH(&map->frames);
	if (!added)
		return tfs_no_memory(ctx);
	added->frame = *frame;
	added->start = start;
	return 0;
}

static int fail_size(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "the compressed data does not have its stated size");
}

int tfs_map_add_piece(struct tfs_map *map, struct tfs_map_frame *frame, size_t len,
		      uint64_t fingerprint, struct tfs_ctx *ctx)
{
	uint64_t end = tfs_map_frontier(frame) + len;
	struct tfs_piece *added;

	if (!len || end > tfs_min(frame->frame.size, TFS_MAX_FILE_BYTES - frame->start))
		return fail_size(ctx);
	added = TFS_PUSH(&frame->pieces);
	if (!added)
		return tfs_no_memory(ctx);
	*added = (struct tfs_piece){.end = end, .fingerprint = fingerprint};
	map->piece_count++;
	return 0;
}

int tfs_map_set_state(struct tfs_map *map, struct tfs_map_frame *frame, enum tfs_frame_state state,
		      struct tfs_ctx *ctx)
{
	if (frame->state == TFS_FRAME_BAD || frame->state == state)
		return 0;
	if (state == TFS_FRAME_SOUND) {
		if (frame->frame.size != TFS_UNKNOWN &&
		    frame->frame.size != tfs_map_frontier(frame))
			return fail_size(ctx);
		frame->frame.size = tfs_map_frontier(frame);
	}
	if (state == TFS_FRAME_CUT || state == TFS_FRAME_BAD) {
		if (!frame->fault && !(frame->fault = malloc(sizeof(*frame->fault))))
			return tfs_no_memory(ctx);
		*frame->fault = ctx->error;
		map->failed_frames += frame->state != TFS_FRAME_CUT;
	}
	map->sound_frames += state == TFS_FRAME_SOUND;
	map->sound_frames -= frame->state == TFS_FRAME_SOUND;
	frame->state = state;
	return 0;
}

struct tfs_map_frame *tfs_map_frame_at(const struct tfs_map *map, uint64_t offset)
{
	if (offset >= tfs_map_known_end(map))
		return NULL;
	return &map->frames.items[TFS_COUNT_UP_TO(map->frames.items, map->frames.count, start,
						  offset) -
				  1];
}

size_t tfs_map_piece_at(const struct tfs_map_frame *frame, uint64_t offset)
{
	return TFS_COUNT_UP_TO(frame->pieces.items, frame->pieces.count, end, offset);
}

bool tfs_map_add_point(struct tfs_map_frame *frame, const struct tfs_point *point)
{
	size_t piece = tfs_map_piece_at(frame, point->start), count = frame->points.count;
	struct tfs_point *added;

	if (point->start <= (count ? frame->points.items[count - 1].start : 0) ||
	    point->end <= point->start || piece == frame->pieces.count ||
	    tfs_map_piece_start(frame, piece) != point->start)
		return false;
	added = TFS_PUSH(&frame->points);
	if (!added)
		return false;
	*added = *point;
	tfs_source_get(point->holder);
	return true;
}

struct tfs_span tfs_map_span_at(const struct tfs_map_frame *frame, uint64_t offset)
{
	size_t before = TFS_COUNT_UP_TO(frame->points.items, frame->points.count, start, offset);
	const struct tfs_point *point = before ? &frame->points.items[before - 1] : NULL;
	uint64_t next = before < frame->points.count ? frame->points.items[before].start
						     : frame->frame.size;

	if (!point || offset >= point->end)
		return (struct tfs_span){0, next, NULL};
	return (struct tfs_span){point->start, tfs_min(next, point->end), point};
}
