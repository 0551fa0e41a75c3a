/* What is known of a stream: its frames, their pieces and restart points. Not thread-safe. */
#ifndef TFS_STREAM_MAP_H
#define TFS_STREAM_MAP_H

#include "stream/compression.h"

/* Offsets in these two count decoded bytes from the start of their frame. */
struct tfs_piece {
	uint64_t end;
	uint64_t fingerprint;
	uint32_t served_bytes; /* since it was last decoded; not kept in the index */
};

struct tfs_point {
	uint64_t start;
	uint64_t end; /* or TFS_UNKNOWN for the frame's */
	/* The decoder's state is a range of `holder`: a shelf (point.h) or the index file. */
	struct tfs_source *holder;
	uint64_t state_offset;
	uint32_t state_len;
	uint32_t state_crc;
	enum tfs_point_kind kind;
};

/*
 *   NEW --a read--> PASSING --checksum right--> SOUND
 *                     |  \----input ends------> CUT
 *                     \-------damage----------> BAD
 */
enum tfs_frame_state {
	TFS_FRAME_NEW,
	TFS_FRAME_PASSING, /* its first pieces are known; the pass may be at rest */
	TFS_FRAME_SOUND,
	TFS_FRAME_CUT,
	TFS_FRAME_BAD,
};

struct tfs_map_frame {
	struct tfs_frame frame;
	uint64_t start;			    /* in the decoded stream */
	TFS_ARRAY(struct tfs_piece) pieces; /* as far as the pass has got */
	TFS_ARRAY(struct tfs_point) points;
	enum tfs_frame_state state;
	enum tfs_checksum checksum;
	struct tfs_error *fault;   /* of a frame that is cut or bad */
	struct tfs_source *peeker; /* see zstd/peek.h; or NULL */
	bool is_remembered;	   /* the index gave some of its pieces */
	bool was_parsed;	   /* a parser has read from it before it was sound */
	bool needs_library;	   /* our own decoder has failed in it */
	bool defies_peeking;
};

struct tfs_map {
	TFS_ARRAY(struct tfs_map_frame) frames; /* only the last can have an unknown size */
	size_t sound_frames;
	size_t failed_frames;
	size_t piece_count;
	bool ended; /* there are no more frames */
	struct tfs_buf note;
};

void tfs_map_free(struct tfs_map *map);

int tfs_map_add_frame(struct tfs_map *map, const struct tfs_frame *frame, struct tfs_ctx *ctx);
int tfs_map_add_piece(struct tfs_map *map, struct tfs_map_frame *frame, size_t len,
		      uint64_t fingerprint, struct tfs_ctx *ctx);

/* Takes its own reference to the holder. False unless it follows the last, or without memory. */
bool tfs_map_add_point(struct tfs_map_frame *frame, const struct tfs_point *point);

/*
 * The one function that changes a frame's state. A frame that becomes sound ends at its last piece.
 * One that becomes cut or bad keeps the error in `ctx` as its fault.
 */
int tfs_map_set_state(struct tfs_map *map, struct tfs_map_frame *frame, enum tfs_frame_state state,
		      struct tfs_ctx *ctx);

/* The frame that holds this byte, or may hold it; NULL if it lies past all that are known. */
struct tfs_map_frame *tfs_map_frame_at(const struct tfs_map *map, uint64_t offset);

/* Where the known frames end, and the size of the whole stream. Either may be TFS_UNKNOWN. */
uint64_t tfs_map_known_end(const struct tfs_map *map);
uint64_t tfs_map_size(const struct tfs_map *map);

/* Whether the whole stream has been verified. */
static inline bool tfs_map_is_whole(const struct tfs_map *map)
{
	return map->ended && map->sound_frames == map->frames.count;
}

/* The number of the piece that holds this byte; the count of pieces if none does yet. */
size_t tfs_map_piece_at(const struct tfs_map_frame *frame, uint64_t offset);

static inline uint64_t tfs_map_piece_start(const struct tfs_map_frame *frame, size_t piece)
{
	return piece ? frame->pieces.items[piece - 1].end : 0;
}

/* Where the known pieces end. */
static inline uint64_t tfs_map_frontier(const struct tfs_map_frame *frame)
{
	return tfs_map_piece_start(frame, frame->pieces.count);
}

/* The stretch around a byte of a known piece that one decoder makes in one go. */
struct tfs_span {
	uint64_t start;
	uint64_t end;		       /* or TFS_UNKNOWN */
	const struct tfs_point *point; /* NULL for the start of the frame */
};

struct tfs_span tfs_map_span_at(const struct tfs_map_frame *frame, uint64_t offset);

#endif
