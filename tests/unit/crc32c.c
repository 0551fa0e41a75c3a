#include "config.h"

#include "../support/support.h"
#include "base/crc32c.h"

static uint32_t crc_by_bits(const uint8_t *bytes, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < 8 * len; i++)
		crc = crc >> 1 ^ ((crc ^ (uint32_t)bytes[i / 8] >> i % 8) & 1 ? 0x82F63B78 : 0);
	return ~crc;
}

START_TEST(good_crc32c_of_any_length)
{
	uint8_t bytes[4000];

	ck_assert_uint_eq(tfs_crc32c((const uint8_t *)"123456789", 9), 0xE3069283);
	test_fill_random(bytes, sizeof(bytes), 1);
	for (size_t len = 0; len < sizeof(bytes); len++)
		ck_assert_uint_eq(tfs_crc32c(bytes + 1, len), crc_by_bits(bytes + 1, len));
}
END_TEST

START_TEST(good_fingerprint_is_the_one_that_indexes_store)
{
	uint8_t bytes[100];
	uint64_t expected;

	test_fill_random(bytes, sizeof(bytes), 1);
	expected = crc_by_bits(bytes + 96, 4);
	for (size_t i = 0; i < 4; i++)
		expected =
			expected * UINT64_C(0x9e3779b97f4a7c15) + crc_by_bits(bytes + 24 * i, 24);
	ck_assert_uint_eq(tfs_fingerprint(bytes, sizeof(bytes)), expected);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_crc32c_of_any_length);
	tcase_add_test(tests, good_fingerprint_is_the_one_that_indexes_store);
}
