/* Elements that lie at any strides in a source, as a row-major source. */
#ifndef TFS_TENSOR_STRIDED_H
#define TFS_TENSOR_STRIDED_H

#include "cache/runtime.h"
#include "source/source.h"

/* Element (i, j, ...) lies i * strides[0] + j * strides[1] + ... elements after `offset`. */
struct tfs_layout {
	uint64_t offset; /* in bytes */
	uint64_t element_bytes;
	size_t rank;
	const uint64_t *shape;
	const uint64_t *strides;
};

/* The strides of elements that follow one another, in row-major or in Fortran order. */
static inline void tfs_dense_strides(const uint64_t *shape, size_t rank, bool fortran_order,
				     uint64_t *strides)
{
	uint64_t stride = 1;

	for (size_t i = 0; i < rank; i++) {
		size_t axis = fortran_order ? i : rank - 1 - i;

		strides[axis] = stride;
		stride *= shape[axis];
	}
}

/* Where the last element ends, or 0 if there is none. False if no file could reach that far. */
bool tfs_layout_end(const struct tfs_layout *layout, uint64_t *end);

/* The layout has an end, and its row-major size is neither 0 nor too large for a file. */
struct tfs_source *tfs_strided_new(struct tfs_runtime *runtime, struct tfs_source *inner,
				   const struct tfs_layout *layout);

/* The same, but a read reorders only about `most_bytes` around it, at the cost of more passes. */
struct tfs_source *tfs_strided_in_bands(struct tfs_runtime *runtime, struct tfs_source *inner,
					const struct tfs_layout *layout, uint64_t most_bytes);

bool tfs_layout_is_one_range(const struct tfs_layout *layout);

#endif
