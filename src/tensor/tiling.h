/*
 * The geometry of a chunk grid, in bytes. An element's bytes are one more axis, and neighbouring
 * axes are merged wherever that moves no byte, so an array with one frame to a chunk has a single
 * axis. A range of the array is then a few slabs: the rest of a line, the rest of a plane, whole
 * planes, and so on back down.
 */
#ifndef TFS_TENSOR_TILING_H
#define TFS_TENSOR_TILING_H

#include "base/limits.h"
#include "tensor/grid.h"

#define TFS_MAX_AXES (TFS_MAX_RANK + 1)

struct tfs_axis {
	uint64_t size, chunk_size;
	uint64_t stride, chunk_stride; /* in bytes */
	uint64_t chunks, index_stride; /* in chunks */
};

struct tfs_tiling {
	struct tfs_axis *axes; /* from malloc */
	size_t rank;	       /* at least 1 */
	uint64_t bytes, chunk_bytes;
};

/* From `offset`, `count` steps along `axis`, with all of each later axis. */
struct tfs_slab {
	uint64_t offset, len;
	size_t axis;
	uint64_t count;
	uint64_t chunks; /* how many it meets */
};

struct tfs_range {
	uint64_t chunks; /* summed over the slabs, so one may count twice */
	size_t count;
	struct tfs_slab slabs[2 * TFS_MAX_AXES];
};

struct tfs_stretch {
	uint64_t begin, end;
};

/* What a slab and a chunk share. */
struct tfs_overlap {
	uint64_t offset;	     /* of its first byte in the array */
	struct tfs_stretch in_chunk; /* from its first byte to its last */
	uint64_t counts[TFS_MAX_AXES];
};

/* False if there is no memory. */
bool tfs_tiling_init(struct tfs_tiling *tiling, const struct tfs_grid_shape *shape);

/* From the chunk's first byte in the array to its last. */
struct tfs_stretch tfs_tiling_extent(const struct tfs_tiling *tiling, uint64_t index);

/* The range lies within the array. */
void tfs_tiling_split(const struct tfs_tiling *tiling, uint64_t offset, uint64_t len,
		      struct tfs_range *range);

/* The index of one of the chunks that the slab meets. */
uint64_t tfs_tiling_nth_chunk(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
			      uint64_t nth);

/* False if they share nothing. */
bool tfs_tiling_intersect(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
			  uint64_t index, struct tfs_overlap *overlap);

#endif
