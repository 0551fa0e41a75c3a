/* SHA-256 (FIPS 180-4), for names that must not collide and for blobs named by their digest. */
#ifndef TFS_BASE_SHA256_H
#define TFS_BASE_SHA256_H

#include <stddef.h>
#include <stdint.h>

#define TFS_SHA256_HEX_BYTES 64

struct tfs_sha256 {
	uint32_t state[8];
	uint8_t block[64];
	uint64_t len;
};

void tfs_sha256_init(struct tfs_sha256 *sha);
void tfs_sha256_add(struct tfs_sha256 *sha, const void *bytes, size_t len);

/* Ends the hash, and writes it in lower-case hex with a NUL after it. */
void tfs_sha256_hex(struct tfs_sha256 *sha, char hex[TFS_SHA256_HEX_BYTES + 1]);

#endif
