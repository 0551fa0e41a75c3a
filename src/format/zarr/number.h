/* Little-endian elements as C numbers, converted as NumPy and ml_dtypes convert them. */
#ifndef TFS_FORMAT_ZARR_NUMBER_H
#define TFS_FORMAT_ZARR_NUMBER_H

#include "tensor/dtype.h"

/* NumPy's letter for the type: 'b', 'i', 'u', 'f' or 'c'. */
char tfs_zarr_kind(const struct tfs_dtype *dtype);

/* A bool or an integer. A signed one has its sign extended to 64 bits. */
uint64_t tfs_zarr_load_integer(const uint8_t *bytes, const struct tfs_dtype *dtype);

/* A bool, an integer, or a float of 16, 32 or 64 bits other than bfloat16. */
double tfs_zarr_load_real(const uint8_t *bytes, const struct tfs_dtype *dtype);

/*
 * Stores a bool, an integer or any float. A float is rounded to the nearest, and an integer toward
 * zero. Returns false, and stores nothing, if an integer type cannot hold the result.
 */
bool tfs_zarr_store_real(uint8_t *bytes, double value, const struct tfs_dtype *dtype);

/* The nearest value of F16, F32 or F64. */
double tfs_zarr_round(double value, const struct tfs_dtype *dtype);

#endif
