#include "config.h"

#include "../support/support.h"
#include "base/crc32c.h"

START_TEST(good_crc32c_either_way)
{
	uint8_t bytes[100];

	ck_assert_uint_eq(tfs_crc32c((const uint8_t *)"123456789", 9), 0xE3069283);
	test_fill_random(bytes, sizeof(bytes), 1);
	for (size_t len = 0; len < sizeof(bytes); len++)
		ck_assert_uint_eq(tfs_crc32c(bytes + 1, len), tfs_crc32c_by_table(bytes + 1, len));
}
END_TEST

START_TEST(good_fingerprint_is_the_one_that_indexes_store)
{
	uint8_t bytes[100];
	uint64_t expected;

	test_fill_random(bytes, sizeof(bytes), 1);
	expected = tfs_crc32c_by_table(bytes + 96, 4);
	for (size_t i = 0; i < 4; i++)
		expected = expected * UINT64_C(0x9e3779b97f4a7c15) +
			   tfs_crc32c_by_table(bytes + 24 * i, 24);
	ck_assert_uint_eq(tfs_fingerprint(bytes, sizeof(bytes)), expected);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_crc32c_either_way);
	tcase_add_test(tests, good_fingerprint_is_the_one_that_indexes_store);
}
