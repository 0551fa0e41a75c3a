/* Sorts the bytes of elements into planes and back: plane k holds byte k of each element. */
#ifndef TFS_STREAM_TFZ_PLANES_H
#define TFS_STREAM_TFZ_PLANES_H

#include "stream/tfz/tfz.h"

/* Neither buffer is aligned, and they do not overlap. Only a width of 2 or 4 can be rotated. */
struct tfs_plane_kernels {
	void (*split)(const uint8_t *elements, uint8_t *planes, size_t count,
		      struct tfs_tfz_element element);
	void (*join)(const uint8_t *planes, uint8_t *elements, size_t count,
		     struct tfs_tfz_element element);
};

extern const struct tfs_plane_kernels tfs_portable_plane_kernels;

const struct tfs_plane_kernels *tfs_fastest_plane_kernels(void);

#endif
