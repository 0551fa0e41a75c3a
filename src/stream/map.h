/* What is known of a stream: its frames, their pieces and restart points. Not thread-safe. */
#ifndef TFS_STREAM_MAP_H
#define TFS_STREAM_MAP_H

#include "stream/compression.h"

enum tfs_piece_state {
	TFS_PIECE_SKIMMED, /* only its place is known */
	TFS_PIECE_INDEXED, /* another process has decoded it */
	TFS_PIECE_SEEN,	   /* this one has */
};

/* Offsets in these two count decoded bytes from the start of their frame. */
struct tfs_piece {
	uint64_t end;
	uint64_t fingerprint; /* once it has been decoded */
	enum tfs_piece_state state;
	bool busy;     /* a thread is drafting or finishing it */
	bool declined; /* its lead-in proved too long, so it is left to a decoder */
};

struct tfs_point {
	uint64_t start;
	uint64_t end; /* or TFS_UNKNOWN for the frame's */
	/* The decoder's state is a range of `holder`: memory, the spill or the index file. */
	struct tfs_source *holder;
	uint64_t state_offset;
	uint32_t state_len;
	uint32_t state_crc;
	enum tfs_point_kind kind;
};

/* The state of a frame that is entered rather than decoded from its start. */
struct tfs_entering {
	struct tfs_buf resume; /* see struct tfs_skim */
	uint64_t skimmed;
	/* The rest is not kept in the index. */
	uint64_t sequences, waited_ns; /* what the skim has cost */
	uint64_t lead_in_bytes;	       /* decoded only to finish other pieces */
	uint64_t window_bytes;
	bool skimming;	  /* a thread is at it */
	bool skim_ended;  /* at damage, or because it is no quicker than decoding */
	bool in_order;	  /* lead-ins have proved too long, so reads catch up from `hashed` */
	bool verifying;	  /* a reader has caused a pass, and may want its pieces next */
	bool reordered;	  /* keep_first_pieces() has set the order of eviction */
	bool hashing;	  /* a thread is at it, and has taken `hash` */
	size_t hashed;	  /* pieces */
	uint64_t gap_end; /* pieces before this have been read ahead for the hash */
	void *hash;
	void (*hash_free)(void *hash);
};

enum tfs_frame_progress {
	TFS_FRAME_OPEN,	    /* it may have more pieces */
	TFS_FRAME_COMPLETE, /* all of it has been decoded and verified */
	TFS_FRAME_SKIMMED,  /* all its pieces are known */
};

struct tfs_map_frame {
	struct tfs_frame frame;
	uint64_t start;			    /* in the decoded stream */
	TFS_ARRAY(struct tfs_piece) pieces; /* as far as it has been decoded or skimmed */
	TFS_ARRAY(struct tfs_point) points;
	enum tfs_frame_progress progress;
	bool size_unproven; /* only a skim says so, which a damaged block would mislead */
	struct tfs_entering *entering; /* or NULL */
	struct tfs_error *fault;
};

struct tfs_map {
	TFS_ARRAY(struct tfs_map_frame) frames; /* only the last can have an unknown size */
	size_t complete_frames;
	size_t piece_count;
	size_t decoded_pieces;
	bool ended; /* there are no more frames */
	struct tfs_buf note;
};

/* Keeps the frames and which are corrupt, and forgets the rest that decoding has shown. */
void tfs_map_rewind(struct tfs_map *map);
void tfs_map_free(struct tfs_map *map);

int tfs_map_add_frame(struct tfs_map *map, const struct tfs_frame *frame, struct tfs_ctx *ctx);

/* Adds a piece that is TFS_PIECE_SKIMMED. */
int tfs_map_add_piece(struct tfs_map *map, struct tfs_map_frame *frame, size_t len,
		      struct tfs_ctx *ctx);

/* Notes that this process has decoded a piece. */
void tfs_map_see_piece(struct tfs_map *map, struct tfs_piece *piece, uint64_t fingerprint);

/* Says that the frame has no more pieces, and perhaps that it is verified. */
int tfs_map_end_frame(struct tfs_map *map, struct tfs_map_frame *frame, uint64_t in_end,
		      enum tfs_frame_progress progress, struct tfs_ctx *ctx);

/*
 * Takes its own reference to the holder. It replaces the points within its span, unless it is an
 * entry point and they are better. False if it is out of place or there is no memory.
 */
bool tfs_map_add_point(struct tfs_map_frame *frame, const struct tfs_point *point);

/* The entry point of a piece that has no better one, or NULL. */
const struct tfs_point *tfs_map_entry_of(const struct tfs_map_frame *frame, size_t piece);

/* NULL if there is no memory. */
struct tfs_entering *tfs_map_entering(struct tfs_map_frame *frame);

static inline bool tfs_map_is_complete(const struct tfs_map_frame *frame)
{
	return frame->progress == TFS_FRAME_COMPLETE;
}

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

/* Where the known pieces end. */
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
