/* The sums that statistics are made of, in one pass of vector instructions. */
#ifndef TFS_TENSOR_SUMS_H
#define TFS_TENSOR_SUMS_H

#include <stddef.h>

/* If a value is not finite then neither is `squares`, and the rest means nothing. */
struct tfs_sums {
	double total;
	/* From the first value, so that the squares keep their digits when the mean is large. */
	double distances, squares;
	double min, max;
	size_t zeros;
};

/* Of little-endian float32, at least one and fewer than 2^31. The same on every processor. */
struct tfs_sums tfs_sum_floats(const void *values, size_t count);

#endif
