/* What the decoders in this folder share. */
#ifndef TFS_CODEC_DECODING_H
#define TFS_CODEC_DECODING_H

#include "base/math.h"
#include "codec/codec.h"

/* One call of tfs_codec_decode(), which frees `out` if the decoder fails. */
struct tfs_decoding {
	const char *name; /* of the codec, for messages */
	const uint8_t *input;
	size_t input_left;
	size_t limit;
	struct tfs_bytes out;
	size_t capacity;
	struct tfs_ctx *ctx;
};

/* One step of a streaming decoder. The lengths fit any library's 32-bit counters. */
struct tfs_codec_step {
	const uint8_t *input;
	unsigned input_left; /* the decoder counts these two down */
	unsigned output_left;
	uint8_t *output;
	bool input_ends; /* no input follows this */
	bool done;	 /* set by the decoder at the end of a stream */
};

typedef int tfs_codec_step_fn(void *state, struct tfs_codec_step *step, struct tfs_decoding *job);

/* Calls the library until it is done, growing the output. Input after the stream is left. */
int tfs_decoding_run(struct tfs_decoding *job, tfs_codec_step_fn *run_library, void *state);

/* Consumes the next `len` bytes of input, or returns NULL. */
const uint8_t *tfs_decoding_take(struct tfs_decoding *job, size_t len);

/* Makes room for `capacity` bytes of output. */
int tfs_decoding_reserve(struct tfs_decoding *job, size_t capacity);

/* Makes more room, up to one byte past the limit so that an excess shows. */
int tfs_decoding_grow(struct tfs_decoding *job);

/* Makes room for a size that the input declares, if `max_ratio` times the input can back it. */
int tfs_decoding_expect(struct tfs_decoding *job, uint64_t size, uint64_t max_ratio);

int tfs_decoding_damaged(struct tfs_decoding *job, const char *reason);
int tfs_decoding_ends_early(struct tfs_decoding *job);
int tfs_decoding_too_long(struct tfs_decoding *job);

/* A zstd block of 4 bytes can stand for 128 KiB. No other codec here but bzip2 packs tighter. */
#define TFS_ZSTD_MAX_RATIO 32768

int tfs_decode_blosc(struct tfs_decoding *job);
int tfs_decode_bzip2(struct tfs_decoding *job);
int tfs_decode_deflate(struct tfs_decoding *job);
int tfs_decode_gzip(struct tfs_decoding *job);
int tfs_decode_lz4(struct tfs_decoding *job);
int tfs_decode_lzma2(struct tfs_decoding *job);
int tfs_decode_xz(struct tfs_decoding *job);
int tfs_decode_zlib(struct tfs_decoding *job);
int tfs_decode_zstd(struct tfs_decoding *job);

#endif
