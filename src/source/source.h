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

/* Bytes that lie in a pinned chunk of the cache. All zeros is no loan. */
struct tfs_loan {
	struct tfs_chunk *chunk;
	void *bytes; /* not to be written */
	size_t len;
};

/* Only `read` and `destroy` are required. */
struct tfs_source_ops {
	/* Fills all of buf or fails. len > 0, and the range is within the size if that is known. */
	int (*read)(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		    struct tfs_ctx *ctx);
	void (*destroy)(struct tfs_source *source);

	/* While the size is unknown: see tfs_source_reach(). Sets the size on finding the end. */
	int (*reach)(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx);

	/* See tfs_source_lend(). The range is checked as for `read`. */
	int (*lend)(struct tfs_source *source, uint64_t offset, size_t len, struct tfs_loan *loan,
		    struct tfs_ctx *ctx);

	/* See tfs_source_prefetch(). The range is checked as for `read`. */
	uint64_t (*prefetch)(struct tfs_source *source, uint64_t offset, uint64_t len);

	/* Verifies checksums over the whole source that reads alone may leave unverified. */
	int (*verify)(struct tfs_source *source, struct tfs_ctx *ctx);

	/* Whether its first `len` bytes, or fewer, inflate more than TFS_MAX_HEADER_RATIO times. */
	int (*is_bomb)(struct tfs_source *source, uint64_t len, bool *bomb, struct tfs_ctx *ctx);

	/* Called when a file of the tree is opened: -ESTALE if the model must be read again. */
	int (*revalidate)(struct tfs_source *source, struct tfs_ctx *ctx);

	/* Whether a program is still writing the file. May wait a moment to see. */
	bool (*is_growing)(struct tfs_source *source);
};

/* The first member of each kind of source. */
struct tfs_source {
	const struct tfs_source_ops *ops;
	_Atomic uint64_t size; /* TFS_UNKNOWN until the end of a stream is found */
	atomic_uint refs;
};

/* Allocates a zeroed record of `record_bytes` that starts with a source. */
void *tfs_source_alloc(size_t record_bytes, const struct tfs_source_ops *ops, uint64_t size);
struct tfs_source *tfs_source_get(struct tfs_source *source);
void tfs_source_put(struct tfs_source *source);

/* Whole or an error; past the end it is TFS_ETRUNCATED. */
int tfs_source_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		    struct tfs_ctx *ctx);

/*
 * A read without the copy: lends the start of the range if the source has it in the cache's memory
 * or can put it there, and otherwise nothing. The caller puts the loan's chunk.
 */
int tfs_source_lend(struct tfs_source *source, uint64_t offset, size_t len, struct tfs_loan *loan,
		    struct tfs_ctx *ctx);

/* Like tfs_source_read(), but stops without an error where the source ends or is cut off. */
int tfs_source_read_some(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 size_t *got, struct tfs_ctx *ctx);

/* Appends a range to `out`, which grows only as bytes arrive: a false length costs nothing. */
int tfs_source_load(struct tfs_source *source, uint64_t offset, uint64_t len, struct tfs_buf *out,
		    struct tfs_ctx *ctx);

/* For a parser whose header has proved large: fails if that is made from next to nothing. */
int tfs_source_refuse_bomb(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx);

/* Fails if a header of this length is over the limit, or is not small and is a bomb. */
int tfs_source_check_header(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx);

/* Checks a header, and appends it. */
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

/* A grain that asks for all the read-ahead there is. */
#define TFS_COARSE UINT32_MAX

/*
 * A sequential reader will soon want this range, so workers may decode it now. Never blocks. A
 * reader's ranges follow one another without overlap, a few hundred KiB or more at a time.
 * Returns the grain there: about how many bytes one worker makes in one go, or 0 if none does.
 */
uint64_t tfs_source_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

typedef void tfs_range_fn(struct tfs_source *source, uint64_t offset, uint64_t len,
			  struct tfs_ctx *ctx);

/* For `prefetch`: a worker calls `work` while it holds the source, unless the job is dropped. */
void tfs_source_defer(struct tfs_source *source, struct tfs_pool *pool, tfs_range_fn *work,
		      uint64_t offset, uint64_t len);

int tfs_source_verify(struct tfs_source *source, struct tfs_ctx *ctx);
int tfs_source_revalidate(struct tfs_source *source, struct tfs_ctx *ctx);
bool tfs_source_is_growing(struct tfs_source *source);

/* "truncated, 1.2 GiB missing", or where that is not known, "truncated after 40 bytes". */
int tfs_fail_truncated(struct tfs_ctx *ctx, uint64_t missing_bytes);
int tfs_fail_ends_after(struct tfs_ctx *ctx, uint64_t size);

/* Takes over the content of `bytes` and leaves it empty, even on failure. */
struct tfs_source *tfs_memory_new(struct tfs_buf *bytes);

/* The range may lie past the end of `inner`: reads there fail as truncated. */
struct tfs_source *tfs_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len);

/* A slice whose errors name `file`, which is borrowed. `len` is TFS_UNKNOWN for all of `inner`. */
struct tfs_source *tfs_named_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len,
				       const char *file);

/* The parts one after another. Their sizes are known, and their sum does not overflow. */
struct tfs_source *tfs_join_new(struct tfs_source *const *parts, size_t count);

/* Turns each block of `in_bytes` into one of `out_bytes`. Neither buffer is aligned. */
struct tfs_transform {
	size_t in_bytes;
	size_t out_bytes;
	void (*apply)(const struct tfs_transform *map, const void *in, void *out, size_t blocks);
	const void *arg; /* static */
};

/* Blocks are at most 4 KiB. The size of `inner` is known, and the mapped size does not overflow. */
struct tfs_source *tfs_transformed_new(struct tfs_source *inner, struct tfs_transform map);

/* Reverses each `width` bytes: 2, 4 or 8. */
struct tfs_source *tfs_swapped_new(struct tfs_source *inner, size_t width);

/* The same in memory; `in` may equal `out`. */
void tfs_swap_bytes(const void *in, void *out, size_t count, size_t width);

#endif
