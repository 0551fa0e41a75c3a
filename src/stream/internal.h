/*
 * What the files of the seekable stream share. The functions here are called with the stream's
 * lock held and may release it for a while, so no pointer into the map survives them.
 */
#ifndef TFS_STREAM_INTERNAL_H
#define TFS_STREAM_INTERNAL_H

#include <pthread.h>

#include "stream/index.h"
#include "stream/stream.h"

struct tfs_stream {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	const struct tfs_compression *compression;
	struct tfs_source *input;
	struct tfs_source *supply;	 /* the same, for first decodes */
	struct tfs_file_version version; /* all zeros if its index is not kept */
	struct tfs_cache_owner chunks;
	_Atomic uint64_t ahead_end;  /* of the latest read-ahead */
	_Atomic uint64_t grain;	     /* the length of the span that it met */
	_Atomic uint64_t sane_bytes; /* this much of its start was found to be no bomb */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct tfs_map map;
	uint64_t generation;	 /* rises each time that the map is thrown away */
	struct tfs_list runners; /* live decoders, least recently used first */
	struct tfs_list waiters;
	struct tfs_index_key key;
	bool has_key;
	bool surveyed;	 /* the index and the file's own table of frames have been tried */
	bool surveying;	 /* a thread is looking for frames */
	bool from_index; /* the map came from the disk, and may be stale */
	bool unsaved;
	bool damaged;	     /* a frame failed; no index is kept */
	bool without_points; /* a restart point of our own failed */
	bool verify_first;   /* the file differed from its index: serve verified frames only */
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

/* survey.c: the map as a whole. */

/* Finds further frames or the end of the stream, or waits while another thread does. */
int tfs_stream_survey(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* Call when the map has grown. Saves the index once it is whole. */
void tfs_stream_note_progress(struct tfs_stream *stream);

/* Throws away a map that proved wrong, and its index. */
void tfs_stream_start_over(struct tfs_stream *stream);
int tfs_stream_save(struct tfs_stream *stream, struct tfs_ctx *ctx);

/* live.c: decoding. */

/* Decodes toward a byte of the frame, or waits while another thread does. Look again after. */
int tfs_stream_advance(struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx);

/* Decodes a range of one span of the frame, or leaves that to a thread that is on its way. */
void tfs_stream_run_ahead(struct tfs_stream *stream, const struct tfs_map_frame *frame,
			  uint64_t from, uint64_t to, struct tfs_ctx *ctx);
void tfs_stream_end_runners(struct tfs_stream *stream);

/* inflation.c: it needs no lock. */
int tfs_stream_is_bomb(struct tfs_source *source, uint64_t len, bool *bomb, struct tfs_ctx *ctx);

/* stream.c: NULL for any other kind of source. */
struct tfs_stream *tfs_stream_of(struct tfs_source *source);

/* ahead.c: queues a range of the stream for the workers. It needs no lock. */
void tfs_stream_queue(struct tfs_source *source, uint64_t offset, uint64_t len);
uint64_t tfs_stream_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

#endif
