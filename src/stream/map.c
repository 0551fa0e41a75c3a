#include "config.h"

#include "stream/map.h"

#include <stdlib.h>
#include <string.h>

static void free_frame(struct tfs_map_frame *frame)
{
	for (size_t i = 0; i < frame->points.count; i++)
		tfs_source_put(frame->points.items[i].holder);
	free(frame->points.items);
	free(frame->pieces.items);
	free(frame->fault);
	if (!frame->entering)
		return;
	if (frame->entering->hash)
		frame->entering->hash_free(frame->entering->hash);
	tfs_buf_free(&frame->entering->resume);
	free(frame->entering);
}

void tfs_map_rewind(struct tfs_map *map)
{
	for (size_t i = 0; i < map->frames.count; i++) {
		struct tfs_map_frame *frame = &map->frames.items[i];
		struct tfs_map_frame kept = {.frame = frame->frame, .start = frame->start};

		if (frame->size_unproven && !map->ended)
			kept.frame.size = kept.frame.in_end = TFS_UNKNOWN;
		if (tfs_map_is_corrupt(frame)) {
			kept.fault = frame->fault;
			frame->fault = NULL;
		}
		free_frame(frame);
		*frame = kept;
	}
	map->complete_frames = map->piece_count = map->decoded_pieces = 0;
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
		      struct tfs_ctx *ctx)
{
	uint64_t end = tfs_map_frontier(frame) + len;
	struct tfs_piece *added;

	if (!len || end > tfs_min(frame->frame.size, TFS_MAX_FILE_BYTES - frame->start))
		return fail_size(ctx);
	added = TFS_PUSH(&frame->pieces);
	if (!added)
		return tfs_no_memory(ctx);
	added->end = end;
	map->piece_count++;
	return 0;
}

void tfs_map_see_piece(struct tfs_map *map, struct tfs_piece *piece, uint64_t fingerprint)
{
	map->decoded_pieces += piece->state == TFS_PIECE_SKIMMED;
	piece->fingerprint = fingerprint;
	piece->state = TFS_PIECE_SEEN;
	piece->declined = false;
}

int tfs_map_end_frame(struct tfs_map *map, struct tfs_map_frame *frame, uint64_t in_end,
		      enum tfs_frame_progress progress, struct tfs_ctx *ctx)
{
	if (frame->frame.size != TFS_UNKNOWN && frame->frame.size != tfs_map_frontier(frame))
		return fail_size(ctx);
	if (tfs_map_is_complete(frame))
		return 0;
	frame->size_unproven = progress == TFS_FRAME_SKIMMED && frame->frame.size == TFS_UNKNOWN;
	frame->frame.size = tfs_map_frontier(frame);
	frame->frame.in_end = in_end;
	frame->progress = progress;
	map->complete_frames += progress == TFS_FRAME_COMPLETE;
	return 0;
}

struct tfs_entering *tfs_map_entering(struct tfs_map_frame *frame)
{
	if (!frame->entering)
		frame->entering = calloc(1, sizeof(*frame->entering));
	return frame->entering;
}

/* How many items of a sorted array have a u64 field, `field` bytes in, that is at most `value`. */
static size_t count_up_to(const void *items, size_t count, size_t item_bytes, size_t field,
			  uint64_t value)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (*(const uint64_t *)((const char *)items + middle * item_bytes + field) <= value)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

#define COUNT_UP_TO(array, type, field, value) \
	count_up_to((array).items, (array).count, sizeof(type), offsetof(type, field), value)

struct tfs_map_frame *tfs_map_frame_at(const struct tfs_map *map, uint64_t offset)
{
	if (offset >= tfs_map_known_end(map))
		return NULL;
	return &map->frames
			.items[COUNT_UP_TO(map->frames, struct tfs_map_frame, start, offset) - 1];
}

size_t tfs_map_piece_at(const struct tfs_map_frame *frame, uint64_t offset)
{
	return COUNT_UP_TO(frame->pieces, struct tfs_piece, end, offset);
}

static size_t points_up_to(const struct tfs_map_frame *frame, uint64_t offset)
{
	return COUNT_UP_TO(frame->points, struct tfs_point, start, offset);
}

bool tfs_map_add_point(struct tfs_map_frame *frame, const struct tfs_point *point)
{
	size_t piece = tfs_map_piece_at(frame, point->start), first, end;
	struct tfs_point *points;

	if (!point->start || point->end <= point->start || piece == frame->pieces.count ||
	    tfs_map_piece_start(frame, piece) != point->start)
		return false;
	if (point->kind == TFS_POINT_ENTRY && tfs_map_span_at(frame, point->start).point)
		return true;
	first = points_up_to(frame, point->start - 1);
	end = points_up_to(frame, point->kind == TFS_POINT_SPAN ? point->end - 1 : point->start);
	if (!TFS_PUSH(&frame->points))
		return false;
	points = frame->points.items;
	tfs_source_get(point->holder);
	for (size_t i = first; i < end; i++)
		tfs_source_put(points[i].holder);
	if (end != first + 1)
		memmove(points + first + 1, points + end,
			(frame->points.count - 1 - end) * sizeof(*points));
	points[first] = *point;
	frame->points.count -= end - first;
	return true;
}

const struct tfs_point *tfs_map_entry_of(const struct tfs_map_frame *frame, size_t piece)
{
	uint64_t start = tfs_map_piece_start(frame, piece);
	size_t before = points_up_to(frame, start);
	const struct tfs_point *point = before ? &frame->points.items[before - 1] : NULL;

	return point && point->start == start && point->kind == TFS_POINT_ENTRY ? point : NULL;
}

struct tfs_span tfs_map_span_at(const struct tfs_map_frame *frame, uint64_t offset)
{
	size_t before = points_up_to(frame, offset);
	const struct tfs_point *point = before ? &frame->points.items[before - 1] : NULL;
	uint64_t next = before < frame->points.count ? frame->points.items[before].start
						     : frame->frame.size;

	/* Only a decoder that knows all that came before can record new pieces and verify the end.
	 */
	if (offset >= tfs_map_frontier(frame) && point && point->kind == TFS_POINT_RESUMABLE)
		return (struct tfs_span){point->start, frame->frame.size, point};
	if (offset >= tfs_map_frontier(frame) || (point && point->kind == TFS_POINT_ENTRY))
		return (struct tfs_span){0, frame->frame.size, NULL};
	if (!point || offset >= point->end)
		return (struct tfs_span){0, next, NULL};
	next = tfs_min(tfs_min(next, point->end), tfs_map_frontier(frame));
	return (struct tfs_span){point->start, next, point};
}
