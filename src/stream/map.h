/* What is known of a stream: its frames, their pieces and restart points. Not thread-safe. */
#ifndef TFS_STREAM_MAP_H
#define TFS_STREAM_MAP_H

#include "stream/compression.h"

/* Offsets in these two count decoded bytes from the start of their frame. */
struct tfs_piece {
	uint64_t end;
	uint64_t fingerprint;
	bool seen; /* this process has decoded it */
};

struct tfs_point {
	uint64_t start;
	uint64_t end; /* or TFS_UNKNOWN for the frame's */
	/* The decoder's state is a range of `holder`: memory, the spill or the index file. */
	struct tfs_source *holder;
	uint64_t state_offset;
	uint32_t state_len;
	uint32_t state_crc;
};

struct tfs_map_frame {
	struct tfs_frame frame;
	uint64_t start;			    /* in the decoded stream */
	TFS_ARRAY(struct tfs_piece) pieces; /* as far as it has been decoded */
	TFS_ARRAY(struct tfs_point) points;
	bool complete; /* decoded to its end and verified */
	struct tfs_error *fault;
};

struct tfs_map {
	TFS_ARRAY(struct tfs_map_frame) frames; /* only the last can have an unknown size */
	size_t complete_frames;
	size_t piece_count;
	bool ended; /* there are no more frames */
	struct tfs_buf note;
};

/* Keeps the frames and which are corrupt, and forgets the rest that decoding has shown. */
void tfs_map_rewind(struct tfs_map *map);
void tfs_map_free(struct tfs_map *map);

int tfs_map_add_frame(struct tfs_map *map, const struct tfs_frame *frame, struct tfs_ctx *ctx);

/* `last` completes the frame. */
int tfs_map_add_piece(struct tfs_map *map, struct tfs_map_frame *frame, size_t len,
		      uint64_t fingerprint, bool last, struct tfs_ctx *ctx);

/* Takes its own reference to the holder. False if it is out of place or there is no memory. */
bool tfs_map_add_point(struct tfs_map_frame *frame, const struct tfs_point *point);

/* The frame that holds this byte, or may hold it; NULL if it lies past all that are known. */
struct tfs_map_frame *tfs_map_frame_at(const struct tfs_map *map, uint64_t offset);

/* Where the known frames end, and the size of the whole stream. Either may be TFS_UNKNOWN. */
uint64_t tfs_map_known_end(const struct tfs_map *map);
uint64_t tfs_map_size(const struct tfs_map *map);

/* Whether the whole stream has been decoded. */
static inline bool tfs_map_is_whole(const struct tfs_map *map)
{
	return map->ended && map->complete_frames == map->frames.count;
}

/* The number of the piece that holds this byte; the count of pieces if none does yet. */
size_t tfs_map_piece_at(const struct tfs_map_frame *frame, uint64_t offset);

static inline uint64_t tfs_map_piece_start(const struct tfs_map_frame *frame, size_t piece)
{
	return piece ? frame->pieces.items[piece - 1].end : 0;
}

/* How far the frame has been decoded. */
static inline uint64_t tfs_map_frontier(const struct tfs_map_frame *frame)
{
	return tfs_map_piece_start(frame, frame->pieces.count);
}

/* A frame that is cut off keeps what it gave. Any other fault fails all of it. */
static inline bool tfs_map_is_corrupt(const struct tfs_map_frame *frame)
{
	return frame->fault && frame->fault->code != TFS_ETRUNCATED;
}

/* The stretch around a byte that one decoder makes in one go. */
struct tfs_span {
	uint64_t start;
	uint64_t end;		       /* or TFS_UNKNOWN */
	const struct tfs_point *point; /* NULL for the start of the frame */
};

struct tfs_span tfs_map_span_at(const struct tfs_map_frame *frame, uint64_t offset);

#endif
