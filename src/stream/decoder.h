/*
 * What the compressions share: the faults of compressed input, and a decoder of pieces
 * (compression.h) made out of a library that decodes a little at a time.
 */
#ifndef TFS_STREAM_DECODER_H
#define TFS_STREAM_DECODER_H

#include "source/input.h"
#include "stream/compression.h"

/* `end` may be TFS_UNKNOWN. */
static inline struct tfs_input tfs_compressed_input(const char *format, struct tfs_source *source,
						    uint64_t offset, uint64_t end)
{
	return (struct tfs_input){.source = source, .offset = offset, .end = end, .format = format};
}

/* Like tfs_input_want(), but less is an error. */
int tfs_input_need(struct tfs_input *in, size_t len, struct tfs_ctx *ctx);

/* Fails with "corrupt FORMAT data: REASON". */
int tfs_input_corrupt(const struct tfs_input *in, const char *reason, struct tfs_ctx *ctx);

/* Fails for want of input: as truncated, or as corrupt if the input has got to its `end`. */
int tfs_input_starved(const struct tfs_input *in, struct tfs_ctx *ctx);

/*
 * Looks for a magic number where a frame may start or the stream may end. A part of one is
 * truncation, and one with a single wrong byte is damage: neither may pass for trailing bytes.
 */
int tfs_input_magic(struct tfs_input *in, const uint8_t *magic, size_t len, bool *found,
		    struct tfs_ctx *ctx);

/* What is still empty of the output. */
struct tfs_output {
	uint8_t *at;
	size_t left;
	bool may_close; /* `call_library` may set `closed`, to end the piece here */
	bool closed;
};

/* The first member of a decoder. */
struct tfs_library_decoder {
	struct tfs_decoder decoder;
	/* Calls the library once. Without input to go on with, it fails with tfs_input_starved().
	 */
	int (*call_library)(struct tfs_library_decoder *common, struct tfs_output *output,
			    struct tfs_ctx *ctx);
	struct tfs_input in;
	struct tfs_frame frame;
	bool recording;
	uint64_t position; /* decoded so far */
	bool ended;	   /* the library has seen the frame's end, and found it right */
	bool holding;	   /* the next piece's first byte is decoded already */
	uint8_t held;
};

/* Allocates a zeroed record that starts with one. The caller sets `call_library` and `destroy`. */
void *tfs_decoder_alloc(size_t record_bytes, const char *format,
			const struct tfs_decoder_start *start);
void tfs_decoder_free(struct tfs_library_decoder *common);

/* `call_library` reports what the library took and gave. */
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
