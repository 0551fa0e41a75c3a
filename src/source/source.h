/*
 * A source is a size and a thread-safe read. Files, slices, decompressed streams, tensors and
 * views are all sources, and they stack. A constructor takes its own reference to the sources that
 * it is given, and returns a source with one reference, or NULL if there is no memory.
 */
#ifndef TFS_SOURCE_SOURCE_H
#define TFS_SOURCE_SOURCE_H

#include <stdatomic.h>

#include "base/buf.h"
#include "base/math.h"
#include "base/pool.h"

struct tfs_chunk;
struct tfs_source;

/* What tells one state of a file on the disk from another. */
struct tfs_file_version {
	uint64_t mtime_ns;
	uint64_t ctime_ns; /* changes with any rewrite; 0 for a file that must have no index */
};

enum tfs_trait {
	TFS_UNCHECKED, /* it takes a pass to verify it, and none has been made; reads nothing */
	TFS_GROWING,   /* a program is still writing the file; may wait a moment to see */
	TFS_PUBLIC,    /* every user may read the file; may walk its folders */
};

/* A range of a pinned chunk of the cache. All zeros is none. */
struct tfs_chunk_ref {
	struct tfs_chunk *chunk;
	size_t offset, len;
};

/*
 * Each is described at the function of its name below, and gets a checked range that is not empty.
 * All are optional: what a source omits is asked of its `inner`. The first four speak of offsets,
 * so they pass on only if the source has neither `read` nor `pin`, and so has its inner's bytes.
 */
struct tfs_source_ops {
	/* Without it, a source that has `pin` is read chunk by chunk. */
	int (*read)(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		    struct tfs_ctx *ctx);
	int (*pin)(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx);
	uint64_t (*prefetch)(struct tfs_source *source, uint64_t offset, uint64_t len);
	/* Called only while the size is unknown. Sets the size on finding the end. */
	int (*reach)(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);

	int (*verify)(struct tfs_source *source, struct tfs_ctx *ctx);
	int (*revalidate)(struct tfs_source *source, struct tfs_ctx *ctx);
	int (*check_inflation)(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx);
	int (*check_whole)(struct tfs_source *source, struct tfs_ctx *ctx);
	int (*header_bytes)(struct tfs_source *source, uint64_t *bytes, struct tfs_ctx *ctx);
	bool (*is)(struct tfs_source *source, enum tfs_trait trait);

	/* Releases what the source holds, apart from its `inner` and its own record. */
	void (*destroy)(struct tfs_source *source);
};

/* The first member of each kind of source. */
struct tfs_source {
	const struct tfs_source_ops *ops;
	struct tfs_source *inner; /* the source that it is made from, or NULL */
	_Atomic uint64_t size;	  /* TFS_UNKNOWN until the end of a stream is found */
	atomic_uint refs;
};

/* Allocates a zeroed record of `record_bytes` that starts with a source. `inner` may be NULL. */
void *tfs_source_alloc(size_t record_bytes, const struct tfs_source_ops *ops,
		       struct tfs_source *inner, uint64_t size);
struct tfs_source *tfs_source_get(struct tfs_source *source);
void tfs_source_put(struct tfs_source *source);

/* Skips the wrappers that leave the bytes as they are. The result is borrowed. */
struct tfs_source *tfs_source_unwrap(struct tfs_source *source);

/* Whole or an error; past the end it is TFS_ETRUNCATED. */
int tfs_source_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		    struct tfs_ctx *ctx);

/*
 * A read without the copy: pins the chunk in which the range starts, if the source keeps its bytes
 * in the cache, and otherwise nothing. The caller puts the chunk.
 */
int tfs_source_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx);

/*
 * Points *bytes at the start of the range: in the chunk that `ref` pins, with *len cut to its end,
 * or else in a copy in `room`. The caller puts the chunk, after a failure too.
 */
int tfs_source_borrow(struct tfs_source *source, uint64_t offset, size_t *len, void *room,
		      struct tfs_chunk_ref *ref, const void **bytes, struct tfs_ctx *ctx);

/* Like tfs_source_read(), but stops without an error where the source ends or is cut off. */
int tfs_source_read_some(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 size_t *got, struct tfs_ctx *ctx);

/* Appends a range to `out`, which grows only as bytes arrive: a false length costs nothing. */
int tfs_source_load(struct tfs_source *source, uint64_t offset, uint64_t len, struct tfs_buf *out,
		    struct tfs_ctx *ctx);

/*
 * Fails if the source's first `len` bytes inflate more than TFS_MAX_HEADER_RATIO times. A listing
 * need not call it: tfs_source_load() and tfs_input_take() do, past TFS_SMALL_HEADER_BYTES.
 */
int tfs_source_check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx);
int tfs_fail_inflation(struct tfs_ctx *ctx);

/* Appends a range that is held to the limit of a header. */
int tfs_source_load_header(struct tfs_source *source, uint64_t offset, uint64_t len,
			   struct tfs_buf *out, struct tfs_ctx *ctx);

/* Appends the whole source, which is held to the limits of a header. */
int tfs_source_load_all(struct tfs_source *source, struct tfs_buf *out, struct tfs_ctx *ctx);

/*
 * Sets *have to the smaller of `wanted` and the size, decoding no more than that takes. On
 * TFS_ETRUNCATED *have is the number of bytes before the cut.
 */
int tfs_source_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);

/* The exact size, which may take decoding a whole stream. */
int tfs_source_size(struct tfs_source *source, uint64_t *size, struct tfs_ctx *ctx);

/* A unit that asks for all the read-ahead there is. */
#define TFS_COARSE UINT32_MAX

/*
 * A sequential reader will soon want this range, so workers may decode it now. Never blocks. A
 * reader's ranges follow one another without overlap, a few hundred KiB or more at a time.
 * Returns the unit of work there: about how many bytes one worker makes in one go, or 0 if none
 * does.
 */
uint64_t tfs_source_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

typedef void tfs_range_fn(struct tfs_source *source, uint64_t offset, uint64_t len,
			  struct tfs_ctx *ctx);

/* For `prefetch`: a worker calls `work` while it holds the source, unless the job is dropped. */
void tfs_source_defer(struct tfs_source *source, struct tfs_pool *pool, tfs_range_fn *work,
		      uint64_t offset, uint64_t len);

/* Verifies the checksums over the whole source that reads alone may leave unverified. */
int tfs_source_verify(struct tfs_source *source, struct tfs_ctx *ctx);

/*
 * Waits for the checksums over all that a listing has parsed of the source. A header needs this if
 * it places values that lie elsewhere, since reading those does not verify it.
 */
int tfs_source_confirm(struct tfs_source *source, struct tfs_ctx *ctx);

/* For a new open: -ESTALE if the file has changed, so that the model must be read again. Takes
 * NULL. */
int tfs_source_revalidate(struct tfs_source *source, struct tfs_ctx *ctx);

/* Fails if the file is known to lack bytes that its size counts, as in an archive that is cut. */
int tfs_source_check_whole(struct tfs_source *source, struct tfs_ctx *ctx);

/* The length of the header before the zip member that the source is made from. May read it. */
int tfs_source_header_bytes(struct tfs_source *source, uint64_t *bytes, struct tfs_ctx *ctx);

/* Whether the source, or any that it is made from, has the trait. Takes NULL. */
bool tfs_source_is(struct tfs_source *source, enum tfs_trait trait);

/* "truncated, 1.2 GiB missing", or where that is not known, "truncated after 40 bytes". */
int tfs_fail_truncated(struct tfs_ctx *ctx, uint64_t missing_bytes);
int tfs_fail_ends_after(struct tfs_ctx *ctx, uint64_t size);

/* Takes over the content of `bytes` and leaves it empty, even on failure. */
struct tfs_source *tfs_memory_new(struct tfs_buf *bytes);

/* The same for values that a parser took from `origin`. They wait for its checksums to pass. */
struct tfs_source *tfs_parsed_values_new(struct tfs_buf *bytes, struct tfs_source *origin);

/* The range may lie past the end of `inner`: reads there fail as truncated. */
struct tfs_source *tfs_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len);

/* A slice whose errors name `file`, which is borrowed. `len` is TFS_UNKNOWN for all of `inner`. */
struct tfs_source *tfs_named_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len,
				       const char *file);

/* All of `inner`, with a copy of `file` for its errors, and for tfs_label_of() to give back. */
struct tfs_source *tfs_labelled_new(struct tfs_source *inner, const char *file);
const char *tfs_label_of(const struct tfs_source *labelled);

/* As large as any file. Each read, and `revalidate`, fails with this error, as damage. */
struct tfs_source *tfs_failed_new(const struct tfs_error *error);

/* The parts one after another. Their sizes are known, and their sum does not overflow. */
struct tfs_source *tfs_join_new(struct tfs_source *const *parts, size_t count);

/* Turns each block of `in_bytes` into one of `out_bytes`. Neither buffer is aligned. */
struct tfs_transform {
	size_t in_bytes;
	size_t out_bytes;
	void (*apply)(const struct tfs_transform *transform, const void *in, void *out,
		      size_t blocks);
	const void *arg; /* static */
};

/* Blocks are at most 4 KiB. The size of `inner` is known, and the new size does not overflow. */
struct tfs_source *tfs_transformed_new(struct tfs_source *inner, struct tfs_transform transform);

/* Reverses each `width` bytes: 2, 4 or 8. */
struct tfs_source *tfs_swapped_new(struct tfs_source *inner, size_t width);

/* The same in memory; `in` may equal `out`. */
void tfs_swap_bytes(const void *in, void *out, size_t count, size_t width);

#endif
