/* CRC-32C, the Castagnoli checksum. */
#ifndef TFS_BASE_CRC32C_H
#define TFS_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len);

/* What tfs_crc32c() does on a processor that has no instruction for it. */
uint32_t tfs_crc32c_by_table(const uint8_t *bytes, size_t len);

/*
 * A checksum for our own use, at the speed of memory: the CRC-32C of each quarter of the bytes,
 * folded into 64 bits. Seek indexes store it, so it must not change.
 */
uint64_t tfs_fingerprint(const uint8_t *bytes, size_t len);

#endif
