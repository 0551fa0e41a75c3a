/* Element types and fill values, as Zarr's metadata spells them. */
#ifndef TFS_FORMAT_ZARR_ELEMENT_H
#define TFS_FORMAT_ZARR_ELEMENT_H

#include "base/json.h"
#include "tensor/dtype.h"

#define TFS_ZARR_MAX_ELEMENT_BYTES 16

struct tfs_zarr_type {
	const struct tfs_dtype *dtype;
	bool big_endian;
	bool is_time; /* a date or a duration, held as I64 */
};

/* From NumPy's "<f4" or "f4", or a name such as "float32". Others are TFS_EUNSUPPORTED. */
int tfs_zarr_parse_type(struct tfs_json value, struct tfs_zarr_type *type, struct tfs_ctx *ctx);

/* Writes one little-endian element. A null or absent value gives zeros, or NaT for a time. */
int tfs_zarr_parse_fill(struct tfs_json value, struct tfs_zarr_type type, uint8_t *fill,
			struct tfs_ctx *ctx);

#endif
