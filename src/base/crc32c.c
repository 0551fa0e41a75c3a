#include "config.h"

#include "base/crc32c.h"

#include <pthread.h>

#include "base/bytes.h"

#define REFLECTED_POLYNOMIAL UINT32_C(0x82F63B78)
#define FOLDING_FACTOR UINT64_C(0x9e3779b97f4a7c15)
#define WORD_BYTES 8

/* tables[n][b] is what the byte b adds to the checksum when n more bytes follow it. */
static uint32_t tables[WORD_BYTES][256];

static void make_tables(void)
{
	for (uint32_t byte = 0; byte < 256; byte++) {
		uint32_t crc = byte;

		for (size_t n = 0; n < WORD_BYTES; n++) {
			for (int bit = 0; bit < 8; bit++)
				crc = crc >> 1 ^ (crc & 1 ? REFLECTED_POLYNOMIAL : 0);
			tables[n][byte] = crc;
		}
	}
}

uint32_t tfs_crc32c_by_table(const uint8_t *bytes, size_t len)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t crc = UINT32_MAX;

	pthread_once(&once, make_tables);
	for (; len >= WORD_BYTES; len -= WORD_BYTES, bytes += WORD_BYTES) {
		uint64_t word = tfs_le64(bytes) ^ crc;

		crc = 0;
		for (size_t n = WORD_BYTES; n--; word >>= 8)
			crc ^= tables[n][word & 0xff];
	}
	while (len--)
		crc = crc >> 8 ^ tables[0][(crc ^ *bytes++) & 0xff];
	return ~crc;
}

#if defined(__x86_64__)
#include <nmmintrin.h>

__attribute__((target("sse4.2"))) static uint32_t by_instruction(const uint8_t *bytes, size_t len)
{
	uint64_t crc = UINT32_MAX;

	for (; len >= WORD_BYTES; len -= WORD_BYTES, bytes += WORD_BYTES)
		crc = _mm_crc32_u64(crc, tfs_le64(bytes));
	while (len--)
		crc = _mm_crc32_u8((uint32_t)crc, *bytes++);
	return ~(uint32_t)crc;
}

/* The instruction takes three cycles but can start in each, so four chains run as fast as one. */
__attribute__((target("sse4.2"))) static void
quarters_by_instruction(const uint8_t *bytes, size_t quarter, uint32_t crcs[4])
{
	uint64_t a = UINT32_MAX, b = a, c = a, d = a;

	for (size_t at = 0; at < quarter; at += WORD_BYTES) {
		a = _mm_crc32_u64(a, tfs_le64(bytes + at));
		b = _mm_crc32_u64(b, tfs_le64(bytes + at + quarter));
		c = _mm_crc32_u64(c, tfs_le64(bytes + at + 2 * quarter));
		d = _mm_crc32_u64(d, tfs_le64(bytes + at + 3 * quarter));
	}
	crcs[0] = ~(uint32_t)a;
	crcs[1] = ~(uint32_t)b;
	crcs[2] = ~(uint32_t)c;
	crcs[3] = ~(uint32_t)d;
}
#endif

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len)
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("sse4.2"))
		return by_instruction(bytes, len);
#endif
	return tfs_crc32c_by_table(bytes, len);
}

static void crc_of_quarters(const uint8_t *bytes, size_t quarter, uint32_t crcs[4])
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("sse4.2")) {
		quarters_by_instruction(bytes, quarter, crcs);
		return;
	}
#endif
	for (size_t i = 0; i < 4; i++)
		crcs[i] = tfs_crc32c_by_table(bytes + i * quarter, quarter);
}

uint64_t tfs_fingerprint(const uint8_t *bytes, size_t len)
{
	size_t quarter = len / 4 / WORD_BYTES * WORD_BYTES;
	uint64_t folded = tfs_crc32c(bytes + 4 * quarter, len - 4 * quarter);
	uint32_t crcs[4];

	crc_of_quarters(bytes, quarter, crcs);
	for (size_t i = 0; i < 4; i++)
		folded = folded * FOLDING_FACTOR + crcs[i];
	return folded;
}
