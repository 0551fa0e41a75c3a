/* What every unit test program shares. */
#ifndef TFS_UNIT_SUPPORT_H
#define TFS_UNIT_SUPPORT_H

#include <check.h>

#include "base/text.h"
#include "cache/runtime.h"
#include "source/source.h"

/* Each program defines this. A time limit is already set on the case. */
void add_tests(TCase *tests);

/* Asserts success, and shows the cause otherwise. */
#define assert_ok(call, ctx) \
	do { \
		int result_ = (call); \
		if (result_) \
			ck_abort_msg("%s: %s", #call, (ctx)->error.cause); \
	} while (0)

/* Asserts a failure with this code whose cause contains `words`. */
#define assert_fails(call, ctx, code, words) \
	do { \
		ck_assert_int_eq((call), -(code)); \
		ck_assert_msg(strstr((ctx)->error.cause, words), "\"%s\" lacks \"%s\"", \
			      (ctx)->error.cause, words); \
	} while (0)

/* Two threads, and nothing on disk. */
struct tfs_runtime *test_runtime(uint64_t cache_bytes);

/* A source that holds a copy of the bytes. */
struct tfs_source *test_source(const void *bytes, size_t len);

/* Makes a directory that is removed when the test ends. The paths below are relative to it. */
const char *test_directory(void);
void test_write(const char *path, const void *bytes, size_t len);

/* A safetensors file whose one tensor is the one byte `value`. */
void test_write_model(const char *path, const char *tensor, char value);

/* A seeded sequence: the same on every run. */
uint64_t test_random(uint64_t *state);
void test_fill_random(void *bytes, size_t len, uint64_t seed);

#endif
