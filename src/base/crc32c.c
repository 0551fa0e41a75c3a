#include "config.h"

#include "base/crc32c.h"

#include <isa-l/crc.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "base/math.h"

#define FOLDING_FACTOR UINT64_C(0x9e3779b97f4a7c15)
#define WORD_BYTES 8
#define STEP_BYTES TFS_GIB /* ISA-L takes an int */

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (size_t at = 0; at < len; at += STEP_BYTES)
		crc = crc32_iscsi(tfs_without_const(bytes + at), (int)tfs_min(len - at, STEP_BYTES),
				  crc);
	return ~crc;
}

uint64_t tfs_fingerprint(const uint8_t *bytes, size_t len)
{
	size_t quarter = len / 4 / WORD_BYTES * WORD_BYTES;
	uint64_t folded = tfs_crc32c(bytes + 4 * quarter, len - 4 * quarter);

	for (size_t i = 0; i < 4; i++)
		folded = folded * FOLDING_FACTOR + tfs_crc32c(bytes + i * quarter, quarter);
	return folded;
}
