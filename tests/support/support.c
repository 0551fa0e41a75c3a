#include "config.h"

#include "support.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/directories.h"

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

static char directory[PATH_MAX];

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

static void remove_directory(void)
{
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *test_directory(void)
{
	const char *scratch = getenv("TMPDIR");
	char pattern[PATH_MAX];

	snprintf(pattern, sizeof(pattern), "%s/tensorfs-test-XXXXXX", scratch ? scratch : "/tmp");
	ck_assert(mkdtemp(pattern) && realpath(pattern, directory) && chdir(directory) == 0);
	atexit(remove_directory);
	return directory;
}

void test_write(const char *path, const void *bytes, size_t len)
{
	char folder[PATH_MAX];
	FILE *file;

	snprintf(folder, sizeof(folder), "./%s", path);
	*strrchr(folder, '/') = '\0';
	ck_assert(tfs_make_directories(folder, S_IRWXU));
	file = fopen(path, "we");
	ck_assert(file && fwrite(bytes, 1, len, file) == len && fclose(file) == 0);
}

void test_write_model(const char *path, const char *tensor, char value)
{
	struct tfs_buf file = {0};

	tfs_buf_le(&file, 0, 8);
	tfs_buf_printf(&file, "{\"%s\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}",
		       tensor);
	tfs_store_le(file.data, file.len - 8, 8);
	tfs_buf_putc(&file, value);
	test_write(path, file.data, file.len);
	tfs_buf_free(&file);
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
