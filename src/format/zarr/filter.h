/* Undoes the filters of numcodecs. The input and the output never overlap. */
#ifndef TFS_FORMAT_ZARR_FILTER_H
#define TFS_FORMAT_ZARR_FILTER_H

#include "tensor/dtype.h"

enum tfs_zarr_filter_kind {
	TFS_ZARR_CAST,	/* decoded[i] = stored[i] */
	TFS_ZARR_DELTA, /* decoded[i] = stored[0] + ... + stored[i] */
	TFS_ZARR_SCALE, /* decoded[i] = stored[i] / scale + offset */
};

/* A filter that stores one number for each element. */
struct tfs_zarr_filter {
	enum tfs_zarr_filter_kind kind;
	const struct tfs_dtype *decoded, *stored;
	double scale, offset;
};

bool tfs_zarr_filter_is_supported(const struct tfs_zarr_filter *filter);

/*
 * Decodes little-endian elements with the roundings of NumPy 2. Returns false if a float does not
 * fit the integer type that it decodes to, where NumPy's result depends on the processor.
 */
bool tfs_zarr_filter_decode(const struct tfs_zarr_filter *filter, const uint8_t *in, uint8_t *out,
			    size_t count);

/* The input has every element's first byte, then every second byte, and so on. */
void tfs_zarr_unshuffle(const uint8_t *in, uint8_t *out, size_t count, size_t width);

/* Writes a byte of 0 or 1 for each of `count` bits, taking a byte's highest bit first. */
void tfs_zarr_unpack_bits(const uint8_t *in, uint8_t *out, size_t count);

#endif
