/*
 * What the files of the stream engine share. The functions here are called with the stream's lock
 * held. Those that take a `ctx` may release it for a while, so no pointer into the map survives
 * them: they make some progress, and the caller looks again.
 */
#ifndef TFS_STREAM_INTERNAL_H
#define TFS_STREAM_INTERNAL_H

#include <pthread.h>

#include "stream/index.h"
#include "stream/stream.h"

/* Decoding on for so long is about as quick as any other way to a byte. */
#define TFS_NEAR_BYTES (8 * TFS_PIECE_BYTES)

/* The last offset that any frame can have. */
#define TFS_FRAME_END (TFS_MAX_FILE_BYTES - 1)

enum tfs_map_origin {
	TFS_MAP_EMPTY,	    /* neither the index nor the file's own table has been tried */
	TFS_MAP_FROM_FILE,  /* what is wrong with it is wrong with the file, or with our points */
	TFS_MAP_FROM_INDEX, /* it may be stale */
};

enum tfs_index_state {
	TFS_INDEX_OFF, /* none is kept */
	TFS_INDEX_UNTRIED,
	TFS_INDEX_CURRENT,
	TFS_INDEX_BEHIND, /* the map has more */
};

struct tfs_stream {
	struct tfs_source source; /* its inner is the compressed input */
	struct tfs_runtime *runtime;
	const struct tfs_compression *compression;
	struct tfs_frame only_frame; /* see tfs_stream_of_frame() */
	struct tfs_registered registered;
	struct tfs_cache_owner chunks;
	_Atomic uint64_t span_bytes; /* where the latest read-ahead was */
	_Atomic uint64_t sane_bytes; /* this much of its start is within the limit on inflation */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct tfs_map map;
	uint64_t generation;	  /* rises each time that the map is thrown away */
	struct tfs_list decoders; /* live ones, least recently used first */
	struct tfs_list waiters;
	struct tfs_index index;
	enum tfs_map_origin origin;
	enum tfs_index_state index_state;
	uint64_t data_end;     /* see tfs_stream_set_data_end() */
	size_t first_parsed;   /* no frame before this one was parsed and is yet to be verified */
	uint64_t listing_cost; /* roughly, the bytes that listings have had decoded */
	bool verify_at_end;
	bool needs_library;   /* a restart of ours has failed, so every decoder starts at a frame */
	bool refused_listing; /* it inflates past the limit */
	bool may_list_far;    /* it does not */
	bool discovering;     /* a thread is looking for frames */
};

/* A frame, by what stays valid while the lock is released. */
struct tfs_frame_ref {
	uint64_t generation;
	size_t number;
};

static inline struct tfs_frame_ref tfs_stream_ref(const struct tfs_stream *stream,
						  const struct tfs_map_frame *frame)
{
	return (struct tfs_frame_ref){stream->generation,
				      (size_t)(frame - stream->map.frames.items)};
}

/* NULL if the map has been thrown away since. */
static inline struct tfs_map_frame *tfs_stream_frame(const struct tfs_stream *stream,
						     struct tfs_frame_ref ref)
{
	return ref.generation == stream->generation ? &stream->map.frames.items[ref.number] : NULL;
}

static inline struct tfs_chunk_key
tfs_stream_piece_key(struct tfs_stream *stream, const struct tfs_map_frame *frame, size_t piece)
{
	return (struct tfs_chunk_key){&stream->chunks,
				      frame->start + tfs_map_piece_start(frame, piece),
				      stream->generation};
}

static inline bool tfs_stream_holds(struct tfs_stream *stream, const struct tfs_map_frame *frame,
				    uint64_t offset)
{
	return tfs_cache_holds(
		tfs_stream_piece_key(stream, frame, tfs_map_piece_at(frame, offset)));
}

static inline void tfs_stream_map_changed(struct tfs_stream *stream)
{
	if (stream->index_state == TFS_INDEX_CURRENT)
		stream->index_state = TFS_INDEX_BEHIND;
}

static inline int tfs_fail_changed(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "it no longer decodes to what it did");
}

/* discover.c: the map as a whole, and its index. */

/* Finds further frames or the end of the stream, or waits while another thread does. */
int tfs_stream_discover(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Fills an empty map from the index or the file's own table, if there is one. */
int tfs_stream_open_map(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Sets the frame's `checksum`. */
int tfs_stream_find_checksum(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			     struct tfs_ctx *ctx);

/* Call when a frame's end is found. Saves the index once it is whole, and may release the lock. */
void tfs_stream_note_progress(struct tfs_stream *stream);
int tfs_stream_save(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Throws away the map and its index, when a point is lost or the file `differs` from them. */
void tfs_stream_start_over(struct tfs_stream *stream, bool differs);

/* live.c: the decoders that stand somewhere in a frame, and the readers who wait for them. */

/* A reader who needs the piece that holds `offset`. Whoever decodes it pins it for them. */
struct tfs_waiter {
	struct tfs_list link;
	uint64_t offset;
	struct tfs_chunk *chunk;
	uint64_t chunk_start;
	bool is_peeked; /* the chunk is the peeker's */
};

/* What a decoder is to make, in bytes from the start of the frame. */
struct tfs_goal {
	uint64_t wanted; /* the first byte that someone means to read */
	uint64_t until;	 /* the last that must be decoded */
	bool is_ahead;	 /* nobody waits for it, so it may be left to a thread that is on its way */
};

/* Offsets count decoded bytes from the start of the frame. */
struct tfs_live {
	struct tfs_list link;
	struct tfs_stream *stream;
	struct tfs_frame_ref ref;
	bool is_pass;
	bool busy; /* a thread has it; otherwise its decoder is in the runtime's pool */
	bool failed;
	bool is_suspect; /* its failure may be that of a point or of the map, not of the file */
	uint64_t position;
	uint64_t end;	/* it can go no further */
	uint64_t goal;	/* the furthest byte that anyone has asked of it */
	uint64_t ahead; /* read-ahead wants it to get this far */
	uint64_t span_start;
	struct tfs_source *shelf; /* for the points of a pass */
	struct tfs_decoder *decoder;
	uint64_t reserved_bytes; /* of the cache, while it is busy */
	uint64_t pool_id;
	uint64_t idle_since_ns;

	/* While it is busy. A decoder that is cancelled is lost, so `lenient` gives it a moment. */
	const struct tfs_ctx *request;
	struct tfs_ctx lenient;
	_Atomic uint64_t cancelled_ns;
};

/* Adds a busy decoder at the start of the span. Release it after a failure too, unless it is NULL.
 */
int tfs_live_start(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		   struct tfs_span span, bool is_pass, struct tfs_live **live, struct tfs_ctx *ctx);

/* Makes an idle one busy. False, and the end of it, if the pool has dropped its decoder. */
bool tfs_live_resume(struct tfs_live *live, const struct tfs_ctx *ctx);

/* For a decoder that another thread has: leaves it the goal, or waits a moment. */
int tfs_live_join(struct tfs_live *live, struct tfs_goal goal, struct tfs_ctx *ctx);

/* The last byte that it should decode now. */
static inline uint64_t tfs_live_until(const struct tfs_live *live, struct tfs_goal goal)
{
	return goal.is_ahead ? tfs_max(goal.until, live->ahead) : goal.until;
}

/* Counts its memory against the cache. Needs no lock. */
void tfs_live_reserve(struct tfs_live *live);

/* Marks it as failed, and fails with the error in its `lenient`. Needs no lock. */
int tfs_live_fail(struct tfs_live *live, struct tfs_ctx *ctx);

/* Leaves it idle if it can go on, and else ends it. */
void tfs_live_release(struct tfs_live *live);

/* A busy one ends when its thread next looks. */
void tfs_live_end_idle(struct tfs_stream *stream);

/* Whether a piece that ends here is worth the spill. */
bool tfs_live_is_costly(const struct tfs_live *live, uint64_t span_end);

/* Whether anyone waits for a byte of this range of the stream. */
bool tfs_stream_is_awaited(const struct tfs_stream *stream, uint64_t start, size_t len);

/* Pins a new piece, which lies at `start` in the stream, for those who wait for it. */
void tfs_stream_hand_out(struct tfs_stream *stream, struct tfs_chunk *chunk, uint64_t start);

/* pass.c: decoding a frame for the first time. */

/* Runs the pass toward the goal, or waits while another thread does. */
int tfs_pass_advance(struct tfs_stream *stream, struct tfs_map_frame *frame, struct tfs_goal goal,
		     struct tfs_ctx *ctx);

/* How far the pass is, or has been asked to go. */
uint64_t tfs_pass_reach(struct tfs_stream *stream, const struct tfs_map_frame *frame);

/* Records the damage in `ctx` as the frame's own, in the index too. */
int tfs_pass_fail(struct tfs_stream *stream, struct tfs_map_frame *frame,
		  enum tfs_frame_state state, struct tfs_ctx *ctx);

/* replay.c: decoding known pieces again. */

/* Decodes toward the goal, which lies in one span, or waits while another thread does. */
int tfs_replay_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       struct tfs_goal goal, struct tfs_ctx *ctx);

/* Whether a restart point serves this byte, or a decoder stands near before it. */
bool tfs_replay_is_quick(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 uint64_t offset);

/* inflation.c: the limits on what a listing may have decoded. */

/* Call before a listing has so many more bytes decoded, on its way to `offset`. */
bool tfs_stream_is_listing_in_doubt(const struct tfs_stream *stream, uint64_t offset,
				    uint64_t further_cost, const struct tfs_ctx *ctx);

/* Fails if the file inflates without end, and otherwise lifts the doubt. */
int tfs_stream_check_listing(struct tfs_stream *stream, uint64_t offset, struct tfs_ctx *ctx);

/* The operations of the source, in read.c. They take the lock themselves. */
int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx);
int tfs_stream_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);
int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx);
uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

#endif
