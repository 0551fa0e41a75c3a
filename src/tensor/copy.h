/* Copies a rectangle of any rank from one place in memory to another. */
#ifndef TFS_TENSOR_COPY_H
#define TFS_TENSOR_COPY_H

#include <stddef.h>

struct tfs_copy_axis {
	size_t count;
	size_t from, to; /* strides, in bytes */
};

/*
 * Copies a run of bytes at each point of the axes, of which there may be none. The last two are
 * walked in small squares, so a transposition is fast if those are the innermost of each side.
 */
void tfs_copy_runs(void *to, const void *from, const struct tfs_copy_axis *axes, size_t rank,
		   size_t run_bytes);

#endif
