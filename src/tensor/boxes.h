/* An array that is stored as boxes of any size at any place, as one row-major source. */
#ifndef TFS_TENSOR_BOXES_H
#define TFS_TENSOR_BOXES_H

#include "cache/runtime.h"
#include "source/source.h"

struct tfs_box {
	const uint64_t *start, *size; /* in elements, for each axis */
	struct tfs_source *source;    /* its own elements, row-major */
};

/* The array is not empty, and fits in a file. */
struct tfs_box_shape {
	size_t rank;
	const uint64_t *array;
	uint64_t element_bytes;
};

/*
 * No box is empty. Of boxes that are the same the first is used. Fails as corrupt unless the rest
 * fill the array exactly. Keeps nothing but its own references to the sources.
 */
int tfs_boxes_join(struct tfs_runtime *runtime, const struct tfs_box_shape *shape,
		   const struct tfs_box *boxes, size_t count, struct tfs_source **joined,
		   struct tfs_ctx *ctx);

#endif
