/* Undoes what rearranges a chunk's bytes. The input and the output never overlap. */
#ifndef TFS_FORMAT_ZARR_FILTER_H
#define TFS_FORMAT_ZARR_FILTER_H

#include "format/zarr/element.h"

struct tfs_zarr_delta {
	struct tfs_zarr_type sum, difference;
};

/* Whether the running sum of these types is one that we can match bit for bit. */
bool tfs_zarr_can_sum(const struct tfs_zarr_delta *delta);

/* Both sides are little-endian, whatever the types say. */
void tfs_zarr_sum(const struct tfs_zarr_delta *delta, const uint8_t *in, uint8_t *out,
		  size_t count);

/* The input has every element's first byte, then every second byte, and so on. */
void tfs_zarr_unshuffle(const uint8_t *in, uint8_t *out, size_t count, size_t width);

#endif
