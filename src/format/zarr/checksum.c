#include "config.h"

#include "format/zarr/checksum.h"

#include <zlib.h>

#include "base/bytes.h"
#include "base/crc32c.h"
#include "base/math.h"

#define LOOKUP3_BLOCK_BYTES 12
#define LOOKUP3_START 0xdeadbeefU

/* Addition modulo 65535, in which a sum that was ever above 0 stays so. */
static uint32_t add_with_carry(uint32_t sum, uint32_t word)
{
	sum += word;
	return (sum & 0xffff) + (sum >> 16);
}

/* As HDF5 has it: the words are big-endian, and an odd last byte is padded with a zero. */
static uint32_t fletcher32(const uint8_t *bytes, size_t len)
{
	uint32_t sum = 0, sum_of_sums = 0;

	for (size_t i = 0; i < len; i += 2) {
		sum = add_with_carry(sum,
				     (uint32_t)bytes[i] << 8 | (i + 1 < len ? bytes[i + 1] : 0));
		sum_of_sums = add_with_carry(sum_of_sums, sum);
	}
	return sum_of_sums << 16 | sum;
}

static uint32_t rotate_left(uint32_t word, unsigned bits)
{
	return word << bits | word >> (32 - bits);
}

static void lookup3_mix(uint32_t state[3])
{
	static const uint8_t rotations[] = {4, 6, 8, 16, 19, 4};

	for (size_t i = 0; i < TFS_COUNT(rotations); i++) {
		uint32_t *word = &state[i % 3], *previous = &state[(i + 2) % 3];

		*word = (*word - *previous) ^ rotate_left(*previous, rotations[i]);
		*previous += state[(i + 1) % 3];
	}
}

static void lookup3_finish(uint32_t state[3])
{
	static const uint8_t rotations[] = {14, 11, 25, 16, 4, 14, 24};

	for (size_t i = 0; i < TFS_COUNT(rotations); i++) {
		uint32_t *word = &state[(i + 2) % 3], previous = state[(i + 1) % 3];

		*word = (*word ^ previous) - rotate_left(previous, rotations[i]);
	}
}

/* Bob Jenkins's hash of 2006, on little-endian words. The last block is padded with zeros. */
static uint32_t lookup3(const uint8_t *bytes, size_t len, uint32_t seed)
{
	uint32_t start = LOOKUP3_START + (uint32_t)len + seed, state[3] = {start, start, start};

	while (len) {
		uint8_t block[LOOKUP3_BLOCK_BYTES] = {0};
		size_t taken = (size_t)tfs_min(len, sizeof(block));

		memcpy(block, bytes, taken);
		bytes += taken;
		len -= taken;
		for (size_t i = 0; i < TFS_COUNT(state); i++)
			state[i] += tfs_le32(block + i * sizeof(*state));
		if (len)
			lookup3_mix(state);
		else
			lookup3_finish(state);
	}
	return state[2];
}

uint32_t tfs_zarr_checksum(enum tfs_zarr_checksum kind, uint32_t seed, const uint8_t *bytes,
			   size_t len)
{
	switch (kind) {
	case TFS_ZARR_CRC32C:
		return tfs_crc32c(bytes, len);
	case TFS_ZARR_CRC32:
		return (uint32_t)crc32_z(0, bytes, len);
	case TFS_ZARR_ADLER32:
		return (uint32_t)adler32_z(1, bytes, len);
	case TFS_ZARR_FLETCHER32:
		return fletcher32(bytes, len);
	default:
		return lookup3(bytes, len, seed);
	}
}

const char *tfs_zarr_checksum_name(enum tfs_zarr_checksum kind)
{
	static const char *const names[] = {
		[TFS_ZARR_CRC32C] = "CRC-32C",	 [TFS_ZARR_CRC32] = "CRC-32",
		[TFS_ZARR_ADLER32] = "Adler-32", [TFS_ZARR_FLETCHER32] = "Fletcher-32",
		[TFS_ZARR_LOOKUP3] = "lookup3",
	};

	return names[kind];
}
