/* The 32-bit checksums that a chunk can carry. */
#ifndef TFS_FORMAT_ZARR_CHECKSUM_H
#define TFS_FORMAT_ZARR_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

enum tfs_zarr_checksum {
	TFS_ZARR_CRC32C,
	TFS_ZARR_CRC32,
	TFS_ZARR_ADLER32,
	TFS_ZARR_FLETCHER32,
	TFS_ZARR_LOOKUP3,
};

/* Only lookup3 uses the seed. */
uint32_t tfs_zarr_checksum(enum tfs_zarr_checksum kind, uint32_t seed, const uint8_t *bytes,
			   size_t len);
const char *tfs_zarr_checksum_name(enum tfs_zarr_checksum kind);

#endif
