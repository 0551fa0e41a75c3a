#include "config.h"

#include "format/zarr/crc32c.h"

#include <pthread.h>

#include "base/bytes.h"

#define REFLECTED_POLYNOMIAL UINT32_C(0x82F63B78)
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
#endif

uint32_t tfs_crc32c(const uint8_t *bytes, size_t len)
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("sse4.2"))
		return by_instruction(bytes, len);
#endif
	return tfs_crc32c_by_table(bytes, len);
}
