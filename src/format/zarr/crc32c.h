/* CRC-32C, the Castagnoli checksum. */
#ifndef TFS_FORMAT_ZARR_CRC32C_H
#define TFS_FORMAT_ZARR_CRC32C_H

#include <stddef.h>
#include <stdint.h>

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len);

/* What tfs_crc32c() does on a processor that has no instruction for it. */
uint32_t tfs_crc32c_by_table(const uint8_t *bytes, size_t len);

#endif
