#include "config.h"

#include "model/storage.h"

#include <sched.h>
#include <stdlib.h>

#include "../support/support.h"
#include "base/limits.h"

#define MOST_AXES 5

struct shape {
	uint64_t width;
	size_t rank;
	uint64_t shape[MOST_AXES], strides[MOST_AXES];
};

/* Random bytes that count how they are read. */
struct counted {
	struct tfs_source source;
	uint8_t *bytes;
	_Atomic uint64_t reads, bytes_read, prefetched;
	bool failing;
};

struct fixture {
	struct tfs_runtime *runtime;
	struct tfs_layout layout;
	struct counted *inner;
	struct tfs_source *view;
};

static int counted_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			struct tfs_ctx *ctx)
{
	struct counted *counted = (struct counted *)source;

	if (counted->failing)
		return tfs_fail(ctx, EIO, "told to fail");
	counted->reads++;
	counted->bytes_read += len;
	memcpy(buf, counted->bytes + offset, len);
	return 0;
}

static uint64_t counted_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	(void)offset;
	((struct counted *)source)->prefetched += len;
	return 0;
}

static int counted_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return ((struct counted *)source)->failing ? tfs_fail(ctx, ESTALE, "changed") : 0;
}

static void counted_destroy(struct tfs_source *source)
{
	free(((struct counted *)source)->bytes);
}

static struct fixture set_up(const struct shape *shape, uint64_t cache_bytes)
{
	static const struct tfs_source_ops ops = {.read = counted_read,
						  .destroy = counted_destroy,
						  .prefetch = counted_prefetch,
						  .revalidate = counted_revalidate};
	struct fixture it = {
		.runtime = test_runtime(cache_bytes),
		.layout = {3, shape->width, shape->rank, shape->shape, shape->strides}};
	uint64_t end;

	ck_assert(tfs_layout_end(&it.layout, &end));
	it.inner = tfs_source_alloc(sizeof(*it.inner), &ops, NULL, end);
	it.inner->bytes = malloc(end);
	test_fill_random(it.inner->bytes, end, end);
	it.view = tfs_strided_new(it.runtime, &it.inner->source, &it.layout);
	return it;
}

static void tear_down(struct fixture *it)
{
	tfs_source_put(it->view);
	tfs_source_put(&it->inner->source);
	tfs_runtime_free(it->runtime);
}

static const uint8_t *element(const struct fixture *it, uint64_t index)
{
	const struct tfs_layout *layout = &it->layout;
	uint64_t place = 0;

	for (size_t i = layout->rank; i--; index /= layout->shape[i])
		place += index % layout->shape[i] * layout->strides[i];
	return it->inner->bytes + layout->offset + place * layout->element_bytes;
}

static void check_range(const struct fixture *it, uint64_t offset, size_t len)
{
	uint64_t width = it->layout.element_bytes;
	uint8_t *got = malloc(len);
	struct tfs_ctx ctx = {0};

	assert_ok(tfs_source_read(it->view, got, len, offset, &ctx), &ctx);
	for (size_t done = 0, step; done < len; done += step) {
		uint64_t at = offset + done;

		step = tfs_min(len - done, width - at % width);
		if (memcmp(got + done, element(it, at / width) + at % width, step) != 0)
			ck_abort_msg("wrong bytes at %zu", (size_t)at);
	}
	free(got);
}

static void check_scattered(const struct fixture *it, uint64_t seed)
{
	uint64_t size = it->view->size;

	for (int i = 0; i < 4; i++) {
		uint64_t offset = i ? test_random(&seed) % size : size - 1;

		check_range(it, offset, 1 + test_random(&seed) % tfs_min(size - offset, 100000));
	}
}

static const struct shape large[] = {
	{1, 2, {1500, 1100}, {1, 1500}},
	{2, 2, {5001, 301}, {1, 5001}},
	{4, 2, {3, 200003}, {1, 3}},
	{4, 2, {200003, 3}, {1, 200003}},
	{8, 3, {70, 50, 90}, {1, 70 * 90, 70}},
	{16, 4, {30, 64, 7, 7}, {64 * 49, 1, 7 * 64, 64}},
	{4, 3, {9, 8, 5000}, {5000, 45000, 1}},
	{4, 3, {3, 4, 20000}, {20000, 60000, 1}},
	{2, 2, {300, 2500}, {4000, 1}},
	{4, 2, {40, 50}, {1100, 45000}},
	{4, 2, {1000, 700}, {1, 1}},
	{60000, 2, {7, 9}, {1, 7}},
	{60000, 3, {20, 2, 3}, {1, 0, 20}},
};

START_TEST(good_large_layouts)
{
	struct fixture it = set_up(&large[_i / 2], _i % 2 ? TFS_MIB : 64 * TFS_MIB);

	check_scattered(&it, (uint64_t)_i);
	tfs_source_prefetch(it.view, 0, TFS_MIB);
	check_range(&it, 0, it.view->size);
	tear_down(&it);
}
END_TEST

START_TEST(good_random_layouts)
{
	static const uint64_t widths[] = {1, 2, 4, 8, 12, 16}, scales[] = {3, 30, 3000};
	uint64_t seed = 1;

	for (int round = 0; round < 500; round++) {
		struct shape shape = {.width = widths[test_random(&seed) % TFS_COUNT(widths)],
				      .rank = test_random(&seed) % (MOST_AXES + 1)};
		struct fixture it;

		for (size_t i = 0; i < shape.rank; i++) {
			uint64_t scale = scales[test_random(&seed) % TFS_COUNT(scales)];

			shape.shape[i] = 1 + test_random(&seed) % 9;
			shape.strides[i] = test_random(&seed) % scale;
		}
		it = set_up(&shape, TFS_KIB);
		check_scattered(&it, seed);
		check_range(&it, 0, it.view->size);
		tear_down(&it);
	}
}
END_TEST

START_TEST(good_vast_expansion)
{
	static const struct shape shape = {4, 4, {1 << 25, 5, 1 << 25, 7}, {0, 1, 0, 5}};
	struct fixture it = set_up(&shape, 64 * TFS_MIB);

	ck_assert_uint_eq(it.view->size, UINT64_C(140) << 50);
	check_scattered(&it, 0);
	ck_assert_uint_le(tfs_cache_stats(it.runtime->cache).bytes, 8 * TFS_MIB);
	tear_down(&it);
}
END_TEST

START_TEST(good_transposition_reads_its_input_once)
{
	static const struct shape shape = {4, 2, {1024, 1024}, {1, 1024}};
	struct fixture it = set_up(&shape, 64 * TFS_MIB);

	check_scattered(&it, 0);
	ck_assert_uint_eq(it.inner->bytes_read, it.view->size + 1); /* a byte before admission */
	ck_assert_uint_le(it.inner->reads, 16 + 1);
	tear_down(&it);
}
END_TEST

START_TEST(good_a_crowd_takes_small_bands)
{
	static const struct shape shape = {4, 2, {1024, 1024}, {1, 1024}};
	struct fixture it = set_up(&shape, 16 * TFS_MIB);

	it.runtime->crowded_until_ns = UINT64_MAX;
	check_range(&it, 2 * TFS_MIB + 1, 99);
	ck_assert_uint_eq(tfs_cache_stats(it.runtime->cache).bytes, TFS_MIB);
	it.runtime->crowded_until_ns = 0;
	check_range(&it, 2 * TFS_MIB + 4000, 99);
	ck_assert_uint_eq(tfs_cache_stats(it.runtime->cache).bytes, TFS_MIB);
	check_range(&it, 2 * TFS_MIB + 1, TFS_MIB + 99);
	ck_assert_uint_eq(tfs_cache_stats(it.runtime->cache).bytes, 5 * TFS_MIB);
	tear_down(&it);
}
END_TEST

START_TEST(good_small_cache_takes_few_passes)
{
	static const struct shape shape = {4, 2, {1024, 1024}, {1, 1024}};
	struct fixture it = set_up(&shape, 64 * TFS_KIB);

	for (uint64_t at = 0; at < it.view->size; at += 128 * TFS_KIB)
		check_range(&it, at, 128 * TFS_KIB);
	ck_assert_uint_le(it.inner->bytes_read, 8 * it.view->size);
	tear_down(&it);
}
END_TEST

START_TEST(good_long_runs_need_no_cache)
{
	static const struct shape shape = {4, 2, {100, 2000}, {3000, 1}};
	struct fixture it = set_up(&shape, TFS_MIB);

	check_range(&it, 0, it.view->size);
	ck_assert_uint_eq(it.inner->reads, 100);
	ck_assert_uint_eq(tfs_cache_stats(it.runtime->cache).misses, 0);
	tfs_source_prefetch(it.view, 0, 16000);
	ck_assert_uint_eq(it.inner->prefetched, 20000);
	tear_down(&it);
}
END_TEST

START_TEST(good_prefetch_outlives_the_reader)
{
	static const struct shape shape = {4, 1, {1 << 20}, {2}};
	struct fixture it = set_up(&shape, 64 * TFS_MIB);

	tfs_source_prefetch(it.view, 0, TFS_MIB);
	tfs_source_put(it.view);
	it.view = NULL;
	while (it.inner->source.refs > 1)
		sched_yield();
	ck_assert_uint_gt(it.inner->bytes_read, TFS_MIB);
	ck_assert_uint_eq(tfs_cache_stats(it.runtime->cache).bytes, 0);
	tear_down(&it);
}
END_TEST

START_TEST(bad_input_is_not_remembered)
{
	struct fixture it = set_up(&large[0], TFS_MIB);
	struct tfs_ctx ctx = {0};
	uint8_t byte;

	it.inner->failing = true;
	assert_fails(tfs_source_read(it.view, &byte, 1, 0, &ctx), &ctx, EIO, "told to fail");
	assert_fails(tfs_source_revalidate(it.view, &ctx), &ctx, ESTALE, "changed");
	it.inner->failing = false;
	check_range(&it, 0, 100);
	tear_down(&it);
}
END_TEST

START_TEST(bad_layouts_have_no_end)
{
	uint64_t shape[] = {3, 3, 0}, strides[] = {UINT64_C(1) << 62, UINT64_C(1) << 62, 1}, end;

	ck_assert(!tfs_layout_end(&(struct tfs_layout){0, 1, 1, shape, strides}, &end));
	ck_assert(!tfs_layout_end(&(struct tfs_layout){0, 1, 2, shape, strides}, &end));
	ck_assert(tfs_layout_end(&(struct tfs_layout){9, 1, 3, shape, strides}, &end));
	ck_assert_uint_eq(end, 0);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_large_layouts, 0, 2 * TFS_COUNT(large));
	tcase_add_test(tests, good_random_layouts);
	tcase_add_test(tests, good_vast_expansion);
	tcase_add_test(tests, good_transposition_reads_its_input_once);
	tcase_add_test(tests, good_a_crowd_takes_small_bands);
	tcase_add_test(tests, good_small_cache_takes_few_passes);
	tcase_add_test(tests, good_long_runs_need_no_cache);
	tcase_add_test(tests, good_prefetch_outlives_the_reader);
	tcase_add_test(tests, bad_input_is_not_remembered);
	tcase_add_test(tests, bad_layouts_have_no_end);
}
