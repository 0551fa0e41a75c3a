/* CRC-32C, the Castagnoli checksum. */
#ifndef TFS_BASE_CRC32C_H
#define TFS_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len);

/*
 * The CRC-32C of each quarter of the bytes, folded into 64 bits. Seek indexes store it, so it must
 * not change.
 */
uint64_t tfs_fingerprint(const uint8_t *bytes, size_t len);

#endif
