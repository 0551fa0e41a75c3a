/*
 * What the files of the stream engine share. The functions here are called with the stream's lock
 * held and may release it for a while, so no pointer into the map survives them.
 */
#ifndef TFS_STREAM_INTERNAL_H
#define TFS_STREAM_INTERNAL_H

#include <pthread.h>

#include "stream/index.h"
#include "stream/stream.h"

enum tfs_map_origin {
	TFS_MAP_EMPTY,	    /* neither the index nor the file's own table has been tried */
	TFS_MAP_FROM_FILE,  /* what is wrong with it is wrong with the file, or with our points */
	TFS_MAP_FROM_INDEX, /* it may be stale */
};

enum tfs_index_state {
	TFS_INDEX_OFF, /* none is kept: there is no cache_dir, or a frame has failed */
	TFS_INDEX_UNTRIED,
	TFS_INDEX_CURRENT,
	TFS_INDEX_BEHIND, /* the map has more */
};

/* How far the stream has had to back off. It only rises. */
enum tfs_recovery {
	TFS_RECOVERY_NONE,
	TFS_RECOVERY_NO_POINTS, /* a restart point of our own has failed, so no more are made or
				   skimmed */
};

/* When a frame's checksum is verified. */
enum tfs_verify {
	TFS_VERIFY_AT_END,
	TFS_VERIFY_FIRST, /* before any of it is served, on request, or once the file has differed
			     from the map */
};

struct tfs_stream {
	struct tfs_source source; /* its inner is the compressed input */
	struct tfs_runtime *runtime;
	const struct tfs_compression *compression;
	struct tfs_registered registered;
	struct tfs_source *input_ahead; /* the input, for first decodes */
	struct tfs_cache_owner chunks;
	_Atomic uint64_t span_bytes; /* where the latest read-ahead was */
	_Atomic uint64_t sane_bytes; /* this much of its start is within the limit on inflation */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct tfs_map map;
	uint64_t generation;	  /* rises each time that the map is thrown away */
	struct tfs_list decoders; /* live ones, least recently used first */
	struct tfs_list waiters;
	struct tfs_list ranges; /* of prefetch.c */
	struct tfs_list jobs;	/* of enter.c */
	struct tfs_index index;
	enum tfs_map_origin origin;
	enum tfs_index_state index_state;
	enum tfs_recovery recovery;
	enum tfs_verify verify;
	uint64_t data_end;	/* see tfs_stream_set_data_end() */
	uint64_t listing_cost;	/* roughly, the bytes that listings have had decoded */
	unsigned makers;	/* readers who are making a piece from a point */
	uint64_t restart_bytes; /* the most that a zstd decoder has started with at a point */
	bool may_list_far;	/* the whole of it is within the limit on inflation */
	bool refused_listing;	/* it is not */
	bool discovering;	/* a thread is looking for frames */
};

/* A reader who needs the piece that holds `offset`. Whoever decodes it pins it for them. */
struct tfs_waiter {
	struct tfs_list link;
	uint64_t offset;
	struct tfs_chunk *chunk;
	uint64_t chunk_start;
	bool internal; /* it serves nothing, so it may have a piece that is not verified */
};

#define TFS_DRAFT_KEY_BIT (UINT64_C(1) << 63) /* in `start`, for the draft of that piece */

static inline struct tfs_chunk_key tfs_stream_chunk_key(struct tfs_stream *stream, uint64_t start)
{
	return (struct tfs_chunk_key){&stream->chunks, start, stream->generation};
}

static inline struct tfs_chunk_key
tfs_stream_piece_key(struct tfs_stream *stream, const struct tfs_map_frame *frame, size_t piece)
{
	return tfs_stream_chunk_key(stream, frame->start + tfs_map_piece_start(frame, piece));
}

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

static inline void tfs_stream_map_changed(struct tfs_stream *stream)
{
	if (stream->index_state == TFS_INDEX_CURRENT)
		stream->index_state = TFS_INDEX_BEHIND;
}

/* How far workers run ahead of a pass over a frame. */
static inline uint64_t tfs_stream_pass_window(const struct tfs_stream *stream)
{
	const struct tfs_runtime_config *config = &stream->runtime->config;

	return tfs_min(config->cache_bytes / 4, 8 * TFS_PIECE_BYTES * config->threads);
}

/* discover.c: the map as a whole, and its index. */

/* Finds further frames or the end of the stream, or waits while another thread does. */
int tfs_stream_discover(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Fills an empty map from the index or the file's own table, if there is one. */
int tfs_stream_open_map(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Call when the map has grown. Saves the index once it is whole. */
void tfs_stream_note_progress(struct tfs_stream *stream);
int tfs_stream_save(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* forward.c: live decoders. */

/* Decodes toward a byte of the frame, or waits while another thread does. Look again after. */
int tfs_stream_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx);

/* Decodes a range of one span of the frame, or leaves that to a thread that is on its way. */
void tfs_stream_advance_ahead(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      uint64_t from, uint64_t to, struct tfs_ctx *ctx);
void tfs_stream_end_decoders(struct tfs_stream *stream);

/* The waiter takes itself off the list again. */
void tfs_stream_add_waiter(struct tfs_stream *stream, struct tfs_waiter *waiter);

/* Pins the cached piece that holds a byte of the frame, if there is one. */
bool tfs_stream_find_piece(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			   struct tfs_waiter *waiter);

/* Gives a new piece, which lies at `start` in the stream, to those who wait for it. */
void tfs_stream_hand_out(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 struct tfs_chunk *chunk, uint64_t start);

/* Throws away the map and its index, when the file has turned out to differ from them. */
void tfs_stream_start_over(struct tfs_stream *stream);

/* skim.c */

/* Skims toward that byte, or waits while another thread does. Look again after. */
int tfs_stream_skim(struct tfs_stream *stream, struct tfs_map_frame *frame, uint64_t offset,
		    struct tfs_ctx *ctx);

/* policy.c: which frames and pieces are skimmed and entered. These keep the lock. */

#define TFS_FIRST_SKIMMED_BYTES (2 * TFS_PIECE_BYTES) /* a header before this is just decoded */
#define TFS_MOST_LEAD_IN_BYTES (64 * TFS_MIB)

/* A lead-in is about as long as this, which one decoder makes in less memory. */
#define TFS_SMALL_SPAN_BYTES (4 * TFS_MIB)

/* Whether skimming may find the piece that holds this byte of the frame, which has none yet. */
bool tfs_stream_can_skim(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 uint64_t offset);

/* Whether a pass over the frame should skim on before it makes piece `next`. */
bool tfs_stream_is_skim_due(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			    size_t next);

/* Whether the rest of the frame is better left to a decoder, going by the skim so far. */
bool tfs_stream_is_skim_too_slow(const struct tfs_stream *stream,
				 const struct tfs_map_frame *frame);

/* Whether the frame, which may be NULL, is verified by hashing its pieces and not by a decoder. */
bool tfs_stream_is_hashed(const struct tfs_stream *stream, const struct tfs_map_frame *frame);

/* Whether this byte of the frame is to be reached by making all the pieces before it. */
bool tfs_stream_must_catch_up(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      uint64_t offset);

/* Whether the piece lies so far past those that reads have caught up with that it must wait. */
bool tfs_stream_is_too_early(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			     size_t piece);
bool tfs_stream_can_enter(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			  size_t piece);

/* Counts what the lead-in of a piece has cost, as bytes decoded. */
void tfs_stream_charge_lead_in(const struct tfs_stream *stream, struct tfs_map_frame *frame,
			       size_t piece, uint64_t bytes);

/* For a piece that could not be entered: it waits for its turn, or is left to a decoder. */
void tfs_stream_decline(const struct tfs_stream *stream, struct tfs_map_frame *frame, size_t piece);

/* enter.c: pieces made from their entry points. */

/*
 * Makes the piece, or declines it, or waits while another thread is at it. Look again after. With
 * `ahead`, nobody needs it yet, so another thread may be left to finish it.
 */
int tfs_stream_enter(struct tfs_stream *stream, struct tfs_map_frame *frame, size_t piece,
		     bool ahead, struct tfs_ctx *ctx);

/* Gets nearer to the waiter's piece by whatever means is best. Look again after. */
int tfs_stream_approach(struct tfs_stream *stream, struct tfs_map_frame *frame,
			struct tfs_waiter *waiter, struct tfs_ctx *ctx);

/* verify.c: the checksum of a frame whose pieces are made in any order. */

/* For a worker: hashes the pieces whose turn it is, for as long as they are in the cache. */
void tfs_stream_hash_cached(struct tfs_stream *stream, struct tfs_frame_ref ref,
			    struct tfs_ctx *ctx);

/* Whether the piece with this byte should stay cached until it is hashed. Keeps the lock. */
bool tfs_stream_awaits_hash(const struct tfs_stream *stream, uint64_t offset);

/* For a reader, who may have the piece evicted: sees it hashed first, if its turn is near. */
void tfs_stream_hash_through(struct tfs_stream *stream, struct tfs_frame_ref ref, size_t piece,
			     struct tfs_ctx *ctx);

/* Makes and hashes pieces in order, on all cores, for as long as tfs_stream_must_catch_up(). */
int tfs_stream_catch_up(struct tfs_stream *stream, struct tfs_frame_ref ref, uint64_t offset,
			struct tfs_ctx *ctx);

/*
 * Returns once the frame is complete, or the map has been thrown away. With `again`, it also
 * decodes every piece that only another process has seen.
 */
int tfs_stream_verify_frame(struct tfs_stream *stream, struct tfs_frame_ref ref, bool again,
			    struct tfs_ctx *ctx);

/* read.c */

/* Like tfs_stream_discover(). A wrong size would shift all later frames, so one that a skim has
 * found is verified first. */
int tfs_stream_find_frames(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* read.c and prefetch.c: the operations of the source. They take the lock themselves. */
int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx);
int tfs_stream_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);
int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx);
uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

/* input_ahead.c: all of `input`, with workers reading ahead of whoever reads it in order. */
struct tfs_source *tfs_input_ahead_new(struct tfs_runtime *runtime, struct tfs_source *input);

#endif
