/* What read-ahead asks of a source, for each pattern of reads. No thread runs here. */
#include "config.h"

#include "../support/support.h"
#include "base/limits.h"
#include "source/readahead.h"

#define SIZE (64 * TFS_MIB)
#define READ_BYTES (128 * TFS_KIB)

static struct tfs_runtime *runtime;
static struct tfs_readahead ahead;
static uint64_t asked_bytes, asked_end, chained_bytes;

static uint64_t record_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	(void)source;
	asked_bytes += len;
	asked_end = offset + len;
	return TFS_MIB;
}

static void record_chained(const void *arg, size_t first, uint64_t len)
{
	(void)arg;
	ck_assert_uint_eq(first, 2);
	chained_bytes += len;
}

static void set_up(uint64_t cache_bytes)
{
	static const struct tfs_source_ops ops = {.prefetch = record_prefetch};

	runtime = test_runtime(cache_bytes);
	tfs_readahead_init(&ahead, runtime,
			   tfs_source_alloc(sizeof(struct tfs_source), &ops, NULL, SIZE));
}

static void tear_down(void)
{
	tfs_readahead_end(&ahead);
	tfs_source_put(ahead.source);
	ck_assert_uint_eq(runtime->sequential_readers, 0);
	tfs_runtime_free(runtime);
}

/* Returns whether the last read counted as sequential. */
static bool read_range(uint64_t from, uint64_t to)
{
	bool sequential = false;

	for (; from < to; from += READ_BYTES)
		sequential = tfs_readahead_note(&ahead, from, READ_BYTES);
	return sequential;
}

START_TEST(good_random_reads_start_no_work)
{
	set_up(256 * TFS_MIB);
	for (uint64_t i = 1; i < 200; i++)
		ck_assert(!tfs_readahead_note(&ahead, i * 37 % 64 * TFS_MIB, 4096));
	ck_assert_uint_eq(asked_bytes, 0);
	tear_down();
}
END_TEST

START_TEST(good_a_run_is_read_ahead_once_and_within_a_quarter_of_the_cache)
{
	set_up(16 * TFS_MIB);
	ck_assert(!read_range(0, TFS_MIB));
	ck_assert(read_range(TFS_MIB, 32 * TFS_MIB));
	ck_assert(asked_end > 34 * TFS_MIB && asked_end <= 36 * TFS_MIB);
	read_range(32 * TFS_MIB, SIZE);
	ck_assert_uint_eq(asked_end, SIZE);
	ck_assert_uint_le(asked_bytes, SIZE - TFS_MIB);
	tear_down();
}
END_TEST

START_TEST(good_a_run_that_skips_earns_its_window_by_the_distance)
{
	const uint64_t stride = 2 * TFS_MIB, reads = 10;

	set_up(256 * TFS_MIB);
	for (uint64_t i = 0; i < reads; i++)
		ck_assert(tfs_readahead_note(&ahead, i * stride, READ_BYTES) == (i >= 4));
	ck_assert_uint_ge(asked_end, (reads + 2) * stride);
	tear_down();
}
END_TEST

START_TEST(good_threads_that_share_a_handle_keep_their_own_runs)
{
	set_up(256 * TFS_MIB);
	for (uint64_t at = 0; at < 4 * TFS_MIB; at += READ_BYTES)
		for (uint64_t start = 0; start < SIZE; start += SIZE / TFS_READAHEAD_RUNS)
			ck_assert(tfs_readahead_note(&ahead, start + at, READ_BYTES) ==
				  (at >= TFS_MIB));
	tear_down();
}
END_TEST

START_TEST(good_a_run_passes_along_a_chain)
{
	struct tfs_chain chain = {.prefetch = record_chained};
	struct tfs_source *source;

	set_up(256 * TFS_MIB);
	source = ahead.source;
	tfs_readahead_follow(&ahead, &chain, 0);
	read_range(0, SIZE);
	ck_assert_uint_eq(chained_bytes, 0);
	tfs_readahead_end(&ahead);
	tfs_readahead_init(&ahead, runtime, source);
	tfs_readahead_follow(&ahead, &chain, 1);
	ck_assert(read_range(0, READ_BYTES));
	read_range(READ_BYTES, SIZE);
	ck_assert_uint_gt(chained_bytes, 0);
	tear_down();
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_random_reads_start_no_work);
	tcase_add_test(tests, good_a_run_is_read_ahead_once_and_within_a_quarter_of_the_cache);
	tcase_add_test(tests, good_a_run_that_skips_earns_its_window_by_the_distance);
	tcase_add_test(tests, good_threads_that_share_a_handle_keep_their_own_runs);
	tcase_add_test(tests, good_a_run_passes_along_a_chain);
}
