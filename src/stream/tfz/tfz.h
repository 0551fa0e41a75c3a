/*
 * Packed files, which docs/tfz.md specifies. The original is cut into chunks of one size. In each,
 * the bytes of the elements are sorted into planes, so that libzstd sees the exponents apart from
 * the noise. A chunk is checked whenever it is decoded, so there is no pass and no index.
 */
#ifndef TFS_STREAM_TFZ_TFZ_H
#define TFS_STREAM_TFZ_TFZ_H

#include "stream/compression.h"

#define TFS_TFZ_SUFFIX ".tfz"

extern const struct tfs_compression tfs_tfz;

/* Hears the original's bytes at `offset`. */
typedef int tfs_tfz_chunk_fn(void *arg, const void *bytes, size_t len, uint64_t offset,
			     struct tfs_ctx *ctx);

/*
 * Decodes all chunks of a source from `tfs_tfz.open`, on all cores and past the cache. `each` hears
 * them one at a time if `in_order`, and otherwise on many threads. Damage that costs no chunk is no
 * failure here, as it is for tfs_source_verify().
 */
int tfs_tfz_decode_all(struct tfs_source *source, bool in_order, tfs_tfz_chunk_fn *each, void *arg,
		       struct tfs_ctx *ctx);

/* How the bytes of like elements are sorted. */
struct tfs_tfz_element {
	uint16_t width; /* in bytes; from 1 */
	bool rotated;	/* for BF16 and F32: the sign moves to the lowest bit */
};

/* Such elements lie from `offset` up to the next run. A wrong guess costs only room. */
struct tfs_tfz_run {
	uint64_t offset;
	struct tfs_tfz_element element;
};

struct tfs_tfz_plan {
	struct tfs_source *original;	/* its size is known */
	const struct tfs_tfz_run *runs; /* by offset */
	size_t run_count;
	unsigned chunk_shift; /* 0 for the default */
};

/* Guesses the packed size from a few chunks. */
int tfs_tfz_estimate(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan,
		     uint64_t *packed_bytes, struct tfs_ctx *ctx);

/* Every chunk names the whole content, so that takes a pass before any is written. */
int tfs_tfz_find_id(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan, uint64_t *id,
		    struct tfs_ctx *ctx);

/* Writes to an empty file. Fails with -ESTALE if the original no longer has that id. */
int tfs_tfz_write(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan, uint64_t id, int fd,
		  uint64_t *packed_bytes, struct tfs_ctx *ctx);

#endif
