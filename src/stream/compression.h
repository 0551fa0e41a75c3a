/*
 * What a kind of compression gives the seekable stream (stream.h), which does all the rest.
 *
 * A stream is a row of *frames*: zstd frames, gzip members or xz blocks, each with a checksum of
 * its own and decodable without the others. A frame's first decode cuts it into *pieces*, which
 * are the cache's chunks, and may leave *restart points* at the starts of some. The stream keeps a
 * checksum of each piece, so a restart that goes wrong costs time but never yields a wrong byte.
 *
 * Errors: TFS_ETRUNCATED leaves what was decoded readable; other damage fails the whole frame.
 */
#ifndef TFS_STREAM_COMPRESSION_H
#define TFS_STREAM_COMPRESSION_H

#include "base/limits.h"
#include "cache/runtime.h"
#include "stream/draft.h"

/* What the index file spends on a piece and on a point, apart from the point's state. */
#define TFS_INDEX_PIECE_BYTES 16
#define TFS_INDEX_POINT_BYTES 32

struct tfs_frame {
	uint64_t in_start;
	uint64_t in_end; /* TFS_UNKNOWN until it is decoded, unless a table says */
	uint64_t size;	 /* decoded; likewise, unless its header says */
	uint64_t detail; /* the compression's own; kept in the index */
};

enum tfs_point_kind {
	TFS_POINT_SPAN,	     /* decodes its span alone */
	TFS_POINT_RESUMABLE, /* the same, and a first decode can go on from it */
	TFS_POINT_ENTRY,     /* drafts its one piece, whose matches need the pieces before */
};

/* Offsets are in decoded bytes from the start of the frame. */
struct tfs_restart {
	uint64_t start; /* the start of a piece, never 0 */
	uint64_t end;	/* the end of its last piece, or TFS_UNKNOWN for the frame's */
	enum tfs_point_kind kind;
	struct tfs_buf state; /* the compression's own, input positions included; untrusted */
};

/* What one call of `decode` did. It starts zeroed. */
struct tfs_step {
	size_t len;
	bool finished;	 /* the frame has ended, and its checksum and stated size are right */
	uint64_t in_end; /* if finished */
	struct tfs_restart restart; /* a new point if `start` is set; the caller frees its state */
};

struct tfs_decoder_start {
	struct tfs_source *input; /* borrowed; `destroy` must not touch it */
	struct tfs_frame frame;
	const struct tfs_restart *restart; /* borrowed for the call; NULL for the frame's start */
	bool recording;			   /* from the frame's start, or from a resumable point */
};

/* The first member of each kind of decoder. One thread uses it at a time. */
struct tfs_decoder {
	/*
	 * Decodes the next piece. After a failure the decoder is only destroyed.
	 *
	 * While recording, `capacity` is TFS_PIECE_BYTES and the decoder may stop short to make a
	 * restart point. The same input always gives the same pieces and points, in rising order.
	 * The piece with the frame's last byte comes with `finished`, so that no reader gets that
	 * byte unverified; only an empty frame gives an empty piece. Input that is cut off gives
	 * what it holds first, and TFS_ETRUNCATED on the next call.
	 *
	 * Otherwise `capacity` is the length that the piece was recorded with, and all of it is
	 * filled. `finished` is ignored.
	 */
	int (*decode)(struct tfs_decoder *decoder, void *buf, size_t capacity,
		      struct tfs_step *step, struct tfs_ctx *ctx);
	void (*destroy)(struct tfs_decoder *decoder);
	uint64_t memory_bytes; /* roughly what it has touched so far */
};

/* One call of `skim`. It starts zeroed, but for the first three. */
struct tfs_skim {
	struct tfs_pool *pool;
	struct tfs_buf resume; /* where to go on, in the compression's own terms; empty for the
				  frame's start */
	uint64_t position;     /* the decoded offset of that place */
	TFS_ARRAY(struct tfs_restart) pieces; /* an entry point for each, with its true `end` */
	uint64_t sequences;
	uint64_t in_end; /* if the frame has ended; otherwise 0 */
};

/*
 * For a compression whose frames can be entered without decoding what comes before. Any damage that
 * these report only leaves the frame to a decoder, which alone decides that a file is damaged.
 */
struct tfs_entry_ops {
	/* Cuts pieces just as a recording decoder does, until `position` passes `until`. Those
	 * before a failure count. */
	int (*skim)(struct tfs_source *input, const struct tfs_frame *frame, uint64_t until,
		    struct tfs_skim *skim, struct tfs_ctx *ctx);

	/* Fills in a draft whose `bytes` and `len` are set. */
	int (*draft)(struct tfs_source *input, const struct tfs_restart *entry,
		     struct tfs_draft *draft, struct tfs_ctx *ctx);

	/* For a finished draft: sets `point` to one that needs no other piece, unless the index has
	 * no room. */
	int (*seal)(const struct tfs_restart *entry, const struct tfs_draft *draft,
		    struct tfs_restart *point, struct tfs_ctx *ctx);

	/* The checksum that the frame ends in, or TFS_UNKNOWN. Its `in_end` is known. */
	int (*stated_checksum)(struct tfs_source *input, const struct tfs_frame *frame,
			       uint64_t *checksum, struct tfs_ctx *ctx);
	void *(*hash_new)(void);
	void (*hash_add)(void *hash, const void *bytes, size_t len);
	uint64_t (*hash_value)(void *hash);
	void (*hash_free)(void *hash);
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

	/*
	 * Optional: adds the most that the first `in_len` bytes can decode to, by their headers
	 * alone. Damage ends the count. Not needed where nothing inflates 2,000 times.
	 */
	int (*bound)(struct tfs_source *input, uint64_t in_len, uint64_t *bytes,
		     struct tfs_ctx *ctx);

	const struct tfs_entry_ops *entry; /* optional */

	int (*start)(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
		     struct tfs_ctx *ctx);
};

extern const struct tfs_compression tfs_zstd, tfs_xz, tfs_gzip;

/*
 * A zip member: one frame of raw deflate, whose `detail` is the CRC-32 of its content, or
 * TFS_UNKNOWN. It has only `start`; see tfs_stream_of_frame().
 */
extern const struct tfs_compression tfs_deflate;

#endif
