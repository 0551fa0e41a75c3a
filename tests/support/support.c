#include "config.h"

#include "support.h"

#include <stdio.h>
#include <stdlib.h>

#define TIME_LIMIT_SECONDS 300

struct tfs_runtime *test_runtime(uint64_t cache_bytes)
{
	struct tfs_runtime *runtime = tfs_runtime_new(
		&(struct tfs_runtime_config){.cache_bytes = cache_bytes, .threads = 2});

	ck_assert_ptr_nonnull(runtime);
	return runtime;
}

struct tfs_source *test_source(const void *bytes, size_t len)
{
	struct tfs_buf copy = {0};
	struct tfs_source *source;

	tfs_buf_add(&copy, bytes, len);
	source = tfs_memory_new(&copy);
	ck_assert_ptr_nonnull(source);
	return source;
}

uint64_t test_random(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

void test_fill_random(void *bytes, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += sizeof(seed)) {
		uint64_t value = test_random(&seed);

		memcpy((char *)bytes + at, &value, tfs_min(sizeof(value), len - at));
	}
}

int main(int argc, char **argv)
{
	Suite *suite = suite_create(argc ? argv[0] : "tests");
	TCase *tests = tcase_create("all");
	SRunner *runner;
	int failed;

	tcase_set_timeout(tests, TIME_LIMIT_SECONDS);
	add_tests(tests);
	suite_add_tcase(suite, tests);
	runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	failed = srunner_ntests_failed(runner);
	printf("%d passed, %d failed\n", srunner_ntests_run(runner) - failed, failed);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
