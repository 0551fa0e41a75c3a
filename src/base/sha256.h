/* nettle's SHA-256 in hex, for names that must not collide and for blobs named by their digest. */
#ifndef TFS_BASE_SHA256_H
#define TFS_BASE_SHA256_H

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>

#define TFS_SHA256_HEX_BYTES 64

/* Ends the hash, and writes it in lower case with a NUL after it. */
static inline void tfs_sha256_hex(struct sha256_ctx *sha, char hex[TFS_SHA256_HEX_BYTES + 1])
{
	uint8_t digest[SHA256_DIGEST_SIZE];

#if NETTLE_VERSION_MAJOR < 4
	sha256_digest(sha, sizeof(digest), digest);
#else
	sha256_digest(sha, digest);
#endif
	base16_encode_update(hex, sizeof(digest), digest);
	hex[TFS_SHA256_HEX_BYTES] = '\0';
}

#endif
