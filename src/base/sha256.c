#include "config.h"

#include "base/sha256.h"

#include <stdio.h>

#include "base/bytes.h"
#include "base/math.h"

static const uint32_t round_constants[64] = {
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
	0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
	0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
	0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
	0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
	0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
	0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
	0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
	0xc67178f2,
};

void tfs_sha256_init(struct tfs_sha256 *sha)
{
	*sha = (struct tfs_sha256){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
					     0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

static uint32_t rotate(uint32_t word, unsigned bits)
{
	return word >> bits | word << (32 - bits);
}

static void compress(struct tfs_sha256 *sha)
{
	uint32_t w[64], v[8];

	for (size_t i = 0; i < 16; i++)
		w[i] = __builtin_bswap32(tfs_le32(sha->block + 4 * i));
	for (size_t i = 16; i < 64; i++)
		w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
		       w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
	memcpy(v, sha->state, sizeof(v));
	for (size_t i = 0; i < 64; i++) {
		uint32_t a = v[0], e = v[4];
		uint32_t first = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
				 ((e & v[5]) ^ (~e & v[6])) + round_constants[i] + w[i];
		uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) +
				  ((a & v[1]) ^ (a & v[2]) ^ (v[1] & v[2]));
		uint32_t next[8] = {first + second, a, v[1], v[2], v[3] + first, e, v[5], v[6]};

		memcpy(v, next, sizeof(v));
	}
	for (size_t i = 0; i < 8; i++)
		sha->state[i] += v[i];
}

void tfs_sha256_add(struct tfs_sha256 *sha, const void *bytes, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		size_t used = sha->len % sizeof(sha->block);

		step = tfs_min(len - done, sizeof(sha->block) - used);
		memcpy(sha->block + used, (const char *)bytes + done, step);
		sha->len += step;
		if (used + step == sizeof(sha->block))
			compress(sha);
	}
}

void tfs_sha256_hex(struct tfs_sha256 *sha, char hex[TFS_SHA256_HEX_BYTES + 1])
{
	uint64_t bits = htobe64(sha->len * 8);

	tfs_sha256_add(sha, "\x80", 1);
	while ((sha->len + sizeof(bits)) % sizeof(sha->block))
		tfs_sha256_add(sha, "", 1);
	tfs_sha256_add(sha, &bits, sizeof(bits));
	for (size_t i = 0; i < 8; i++)
		snprintf(hex + 8 * i, 9, "%08x", sha->state[i]);
}
