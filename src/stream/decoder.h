/* Makes a decoder of pieces (compression.h) out of a library that decodes a little at a time. */
#ifndef TFS_STREAM_DECODER_H
#define TFS_STREAM_DECODER_H

#include "stream/compression.h"
#include "stream/feed.h"

/* What is still empty of the output. */
struct tfs_output {
	uint8_t *at;
	size_t left;
	bool may_close; /* a turn may set `closed`, to end the piece here */
	bool closed;
};

/* The first member of a decoder. */
struct tfs_library_decoder {
	struct tfs_decoder decoder;
	/* Calls the library once. Without input to go on with, it fails with tfs_feed_starved(). */
	int (*call_library)(struct tfs_library_decoder *common, struct tfs_output *output,
			    struct tfs_ctx *ctx);
	struct tfs_feed feed;
	struct tfs_frame frame;
	bool recording;
	uint64_t position; /* decoded so far */
	bool ended;	   /* the library has seen the frame's end, and found it right */
	bool holding;	   /* the next piece's first byte is decoded already */
	uint8_t held;
};

/* Allocates a zeroed record that starts with a common. The caller sets `turn` and `destroy`. */
void *tfs_decoder_alloc(size_t record_bytes, const char *format,
			const struct tfs_decoder_start *start);
void tfs_decoder_free(struct tfs_library_decoder *common);

/* A turn reports what the library took and gave. */
void tfs_decoder_advance(struct tfs_library_decoder *common, size_t taken,
			 struct tfs_output *output, size_t given);

/* The `decode` that tfs_decoder_alloc() sets. */
int tfs_decoder_decode(struct tfs_decoder *decoder, void *buf, size_t capacity,
		       struct tfs_step *step, struct tfs_ctx *ctx);

/*
 * For a decoder that records its own way: completes a step whose `len` is set and whose decoding
 * gave `result`. Holds the frame to its stated sizes, and puts off a truncation until the next
 * step.
 */
int tfs_decoder_conclude(struct tfs_library_decoder *common, int result, struct tfs_step *step,
			 struct tfs_ctx *ctx);

int tfs_decoder_wrong_size(const struct tfs_library_decoder *common, struct tfs_ctx *ctx);

#endif
