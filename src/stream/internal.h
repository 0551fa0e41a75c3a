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
	TFS_RECOVERY_NO_POINTS, /* a restart point of our own has failed, so no more are made */
};

/* When a frame's checksum is verified. */
enum tfs_verify {
	TFS_VERIFY_AT_END,
	TFS_VERIFY_FIRST, /* before any of it is served, as once the file has differed from the map
			   */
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
	atomic_bool may_list_far;    /* the whole of it is within the limit too */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct tfs_map map;
	uint64_t generation;	  /* rises each time that the map is thrown away */
	struct tfs_list decoders; /* live ones, least recently used first */
	struct tfs_list waiters;
	struct tfs_index index;
	enum tfs_map_origin origin;
	enum tfs_index_state index_state;
	enum tfs_recovery recovery;
	enum tfs_verify verify;
	bool discovering; /* a thread is looking for frames */
};

/* A reader who needs the piece that holds `offset`. Whoever decodes it pins it for them. */
struct tfs_waiter {
	struct tfs_list link;
	uint64_t offset;
	struct tfs_chunk *chunk;
	uint64_t chunk_start;
};

static inline struct tfs_chunk_key tfs_stream_chunk_key(struct tfs_stream *stream, uint64_t start)
{
	return (struct tfs_chunk_key){&stream->chunks, start, stream->generation};
}

static inline void tfs_stream_map_changed(struct tfs_stream *stream)
{
	if (stream->index_state == TFS_INDEX_CURRENT)
		stream->index_state = TFS_INDEX_BEHIND;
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

/* read.c: the operations of the source. They take the lock themselves. */
int tfs_stream_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx);
int tfs_stream_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);
int tfs_stream_verify(struct tfs_source *source, struct tfs_ctx *ctx);
uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

/* input_ahead.c: all of `input`, with workers reading ahead of whoever reads it in order. */
struct tfs_source *tfs_input_ahead_new(struct tfs_runtime *runtime, struct tfs_source *input);

#endif
