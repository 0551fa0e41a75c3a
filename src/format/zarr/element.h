/* Element types and fill values, as Zarr's metadata spells them. */
#ifndef TFS_FORMAT_ZARR_ELEMENT_H
#define TFS_FORMAT_ZARR_ELEMENT_H

#include "base/json.h"
#include "tensor/dtype.h"

#define TFS_ZARR_MAX_ELEMENT_BYTES 16

struct tfs_zarr_type {
	const struct tfs_dtype *dtype;
	bool big_endian;
};

/* From NumPy's "<f4", or a name such as "float32". Any other type is TFS_EUNSUPPORTED. */
int tfs_zarr_parse_type(struct tfs_json value, struct tfs_zarr_type *type, struct tfs_ctx *ctx);

/* NumPy's letter for the type: 'b', 'i', 'u', 'f' or 'c'. */
char tfs_zarr_kind(const struct tfs_dtype *dtype);

/* Writes one little-endian element. A null or absent value gives zeros. */
int tfs_zarr_parse_fill(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
			struct tfs_ctx *ctx);

/* Fails with "the WHAT VALUE is not supported". */
int tfs_zarr_unsupported(struct tfs_ctx *ctx, const char *what, struct tfs_json value);

#endif
