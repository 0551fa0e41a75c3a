/*
 * A band is a range of a tensor that is put together in memory, because its bytes lie scattered in
 * the input. Bands are chunks of the cache.
 */
#ifndef TFS_TENSOR_BAND_H
#define TFS_TENSOR_BAND_H

#include "base/limits.h"
#include "source/chunked.h"

#define TFS_LEAST_BAND_BYTES (64 * TFS_KIB)

/*
 * How large a band may be: `wanted_bytes`, as far as the cache has room. Where each band costs a
 * pass over `swept_bytes` of input, a small cache is exceeded to keep the passes few.
 */
uint64_t tfs_band_bytes(const struct tfs_runtime *runtime, uint64_t wanted_bytes,
			uint64_t swept_bytes);

/* Whether bands of this size can be read ahead without pushing out the one that is being read. */
bool tfs_bands_fit_cache(const struct tfs_runtime *runtime, uint64_t band_bytes);

/* A row-major array in bands. Each is some steps of one axis, with all of the axes inside it. */
struct tfs_banding {
	size_t axis;
	uint64_t axis_steps;
	uint64_t step_bytes;
	uint64_t band_steps; /* the last along the axis may have fewer */
};

/* The array has an axis and is not empty. `most_bytes` is at least one element. */
struct tfs_banding tfs_banding_of(const uint64_t *shape, size_t rank, uint64_t element_bytes,
				  uint64_t most_bytes);

/* The band that holds this offset. Its index is its start. */
struct tfs_chunk_extent tfs_banding_locate(const struct tfs_banding *banding, uint64_t offset);

struct tfs_band_job {
	size_t size;
	struct tfs_source *input; /* which `fill` starts to read at `input_offset` */
	uint64_t input_offset;
	int (*fill)(const void *arg, void *band, struct tfs_ctx *ctx);
	const void *arg;
};

/* For a tfs_decode_fn: waits for admission, then allocates the band and has it filled. */
int tfs_band_run(struct tfs_runtime *runtime, const struct tfs_band_job *job,
		 struct tfs_decoded *out, struct tfs_ctx *ctx);

#endif
