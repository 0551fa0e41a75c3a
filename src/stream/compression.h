/*
 * What a kind of compression gives the seekable stream (stream.h), which does all the rest.
 *
 * A stream is a row of *frames*: zstd frames, gzip members or xz blocks, each with a checksum of
 * its own and decodable without the others. The *pass* over a frame verifies it, cuts it into
 * *pieces*, which are the cache's chunks, and may leave *restart points* at the starts of some. The
 * stream keeps a fingerprint of each piece, so a restart that goes wrong yields no wrong byte.
 *
 * Errors: TFS_ETRUNCATED is a frame that is cut off; other damage fails the whole frame.
 */
#ifndef TFS_STREAM_COMPRESSION_H
#define TFS_STREAM_COMPRESSION_H

#include "base/limits.h"
#include "cache/runtime.h"
#include "source/input.h"

#define TFS_PIECE_BYTES (512 * TFS_KIB) /* at most */

/* What the index file spends on a piece and on a point, apart from the point's state. */
#define TFS_INDEX_PIECE_BYTES 16
#define TFS_INDEX_POINT_BYTES 32

struct tfs_frame {
	uint64_t in_start;
	uint64_t in_end; /* TFS_UNKNOWN until it is decoded, unless a table says */
	uint64_t size;	 /* decoded; likewise, unless its header says */
	uint64_t detail; /* the compression's own; kept in the index */
};

enum tfs_checksum {
	TFS_CHECKSUM_UNKNOWN,
	TFS_CHECKSUM_NONE,
	TFS_CHECKSUM_AT_END, /* in the frame's last bytes */
	TFS_CHECKSUM_IN_TABLE,
};

/* The index stores these numbers. */
enum tfs_point_kind {
	TFS_POINT_SPAN,	     /* decodes its span alone */
	TFS_POINT_RESUMABLE, /* decodes on from there, and a pass can go on from it */
};

/* Offsets are in decoded bytes from the start of the frame. */
struct tfs_restart {
	uint64_t start; /* the start of a piece, never 0 */
	uint64_t end;	/* the end of its last piece, or TFS_UNKNOWN for the frame's */
	enum tfs_point_kind kind;
	struct tfs_buf state; /* the compression's own, input positions included; untrusted */
};

/* One piece, as a decoder gives it. It starts zeroed. */
struct tfs_step {
	size_t len;
	bool finished;	 /* the frame has ended, and its checksum and stated size are right */
	uint64_t in_end; /* of the input so far */
	struct tfs_restart restart; /* a new point if `start` is set; the caller frees its state */
};

/* Where the pieces of a pass go. */
struct tfs_sink {
	/* Borrows both. Called in order and one at a time, but on any thread. */
	int (*take)(struct tfs_sink *sink, const void *bytes, const struct tfs_step *step,
		    struct tfs_ctx *ctx);
	_Atomic uint64_t until; /* no piece that starts later is wanted now; `take` may move it */
};

struct tfs_decoder_start {
	struct tfs_source *input; /* borrowed; `destroy` must not touch it */
	struct tfs_frame frame;
	const struct tfs_restart *restart; /* borrowed for the call; NULL for the frame's start */
	bool recording;			   /* a pass: from the start, or from a resumable point */
	/*
	 * Optional, for a pass: allows a decoder of our own, on all cores. Damage that it reports
	 * may be only its own limits, so the library then has to decide.
	 */
	struct tfs_runtime *parallel;
};

/* The first member of each kind of decoder. After a failure it is only destroyed. */
struct tfs_decoder {
	/*
	 * For a pass: gives the sink the next piece, and perhaps more. The same input always gives
	 * the same pieces, and points in rising order. The piece with the frame's last byte comes
	 * with `finished`; only an empty frame gives an empty piece. Input that is cut off gives
	 * what it holds first, and TFS_ETRUNCATED on the next call.
	 */
	int (*record)(struct tfs_decoder *decoder, struct tfs_sink *sink, struct tfs_ctx *ctx);

	/* Otherwise: fills all of `buf`, which has the length that the piece was recorded with. */
	int (*decode)(struct tfs_decoder *decoder, void *buf, size_t capacity,
		      struct tfs_step *step, struct tfs_ctx *ctx);
	void (*destroy)(struct tfs_decoder *decoder);
	const struct tfs_input *in;
	uint64_t memory_bytes; /* roughly what it has touched so far, apart from `in` */
	bool is_ours;	       /* see `parallel` above */
};

typedef int tfs_frame_fn(void *arg, const struct tfs_frame *frame, struct tfs_ctx *ctx);

struct tfs_compression {
	const char *name;
	const char *suffix;
	bool slow; /* all that it decodes is worth the spill */

	/* Whether a file starts like this. `len` is 16 or more unless the file is shorter. */
	bool (*recognise)(const uint8_t *head, size_t len);

	/*
	 * For a file that has its own table and a checksum on each chunk, and so needs no stream
	 * and none of the members below: gives the decompressed source, or NULL if there is no
	 * memory. Reads nothing yet.
	 */
	struct tfs_source *(*open)(struct tfs_runtime *runtime, struct tfs_source *input);

	/*
	 * Optional: gives all frames, with every field known, from a table in the file. Where there
	 * is no sound table it gives none and returns 0.
	 */
	int (*list_frames)(struct tfs_source *input, tfs_frame_fn *add, void *arg,
			   struct tfs_ctx *ctx);

	/*
	 * Finds the frame after `previous`, or the first if that is NULL, without decoding.
	 * `previous->size` is known, but its `in_end` may not be. Sets `next->in_start` to
	 * TFS_UNKNOWN at the end of the stream.
	 */
	int (*next_frame)(struct tfs_source *input, const struct tfs_frame *previous,
			  struct tfs_frame *next, struct tfs_ctx *ctx);

	/* Optional: changes *checksum unless the frame ends in one. */
	int (*find_checksum)(struct tfs_source *input, const struct tfs_frame *frame,
			     enum tfs_checksum *checksum, struct tfs_ctx *ctx);

	/*
	 * Optional: adds the most that the first `in_len` bytes can decode to, by their headers
	 * alone. Damage ends the count. Not needed where nothing inflates 2,000 times.
	 */
	int (*bound)(struct tfs_source *input, uint64_t in_len, uint64_t *bytes,
		     struct tfs_ctx *ctx);

	int (*start)(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
		     struct tfs_ctx *ctx);
};

/* A frame whose header is damaged counts as having one, which leaves the verdict to the pass. */
int tfs_find_checksum(const struct tfs_compression *compression, struct tfs_source *input,
		      const struct tfs_frame *frame, enum tfs_checksum *checksum,
		      struct tfs_ctx *ctx);

extern const struct tfs_compression tfs_zstd, tfs_xz, tfs_gzip;

/*
 * A zip member: one frame of raw deflate, whose `detail` is the CRC-32 of its content, or
 * TFS_UNKNOWN. It has no frames to find; see tfs_stream_of_frame().
 */
extern const struct tfs_compression tfs_deflate;

#endif
