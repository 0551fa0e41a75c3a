#include "config.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/support.h"

#define CHUNK_BYTES 10000
#define READERS 8

static struct tfs_runtime *runtime;
static struct tfs_cache_owner owner;
static struct tfs_ctx ctx;
static char cache_dir[] = "/tmp/tensorfs-test-XXXXXX";
static atomic_int decodes;
static atomic_bool held_back;

struct recipe {
	size_t size;
	bool costly;
};

static int decode(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		  struct tfs_ctx *request)
{
	const struct recipe *recipe = arg;

	decodes++;
	while (held_back && key->index == 0)
		usleep(1000);
	if (!recipe->size)
		return tfs_corrupt(request, "no good");
	*out = (struct tfs_decoded){malloc(recipe->size), recipe->size, recipe->costly};
	test_fill_random(out->data, out->size, key->index);
	return 0;
}

static void start(size_t cached_chunks, uint64_t spill_bytes)
{
	struct tfs_runtime_config config = {.cache_bytes = cached_chunks * CHUNK_BYTES,
					    .spill_bytes = spill_bytes,
					    .threads = 2,
					    .cache_dir = mkdtemp(cache_dir)};

	runtime = tfs_runtime_new(&config);
	tfs_cache_owner_init(&owner, runtime->cache);
}

static void stop(void)
{
	tfs_cache_forget(&owner);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes + tfs_spill_used(runtime->spill),
			  0);
	tfs_runtime_free(runtime);
	ck_assert_int_eq(rmdir(cache_dir), 0);
}

static struct tfs_chunk *pin(uint64_t index, struct recipe recipe)
{
	char got[CHUNK_BYTES], expected[CHUNK_BYTES];
	struct tfs_ctx request = {0};
	struct tfs_chunk *chunk;

	assert_ok(tfs_cache_get((struct tfs_chunk_key){&owner, index, 0}, decode, &recipe, &chunk,
				&request),
		  &request);
	assert_ok(tfs_chunk_read(chunk, got, sizeof(got) - 3, 3, &request), &request);
	test_fill_random(expected, sizeof(expected), index);
	ck_assert(memcmp(got, expected + 3, sizeof(got) - 3) == 0);
	return chunk;
}

static void touch(uint64_t index, bool costly)
{
	tfs_chunk_put(pin(index, (struct recipe){CHUNK_BYTES, costly}));
}

START_TEST(good_least_recently_used_goes_first)
{
	static const uint64_t order[] = {1, 2, 3, 1, 4, 1, 3, 2};

	start(3, 0);
	for (size_t i = 0; i < TFS_COUNT(order); i++)
		touch(order[i], false);
	ck_assert_int_eq(decodes, 5);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).hits, 3);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).evictions, 2);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes, 3 * CHUNK_BYTES);
	stop();
}
END_TEST

START_TEST(good_pins_exceed_the_budget_until_they_end)
{
	struct tfs_chunk *chunks[600];

	start(2, 0);
	for (size_t i = 0; i < TFS_COUNT(chunks); i++)
		chunks[i] = pin(i, (struct recipe){CHUNK_BYTES, false});
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes, TFS_COUNT(chunks) * CHUNK_BYTES);
	for (size_t i = 0; i < TFS_COUNT(chunks); i++)
		tfs_chunk_put(chunks[i]);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes, 2 * CHUNK_BYTES);
	stop();
}
END_TEST

START_TEST(good_a_chunk_larger_than_the_cache_is_decoded_once)
{
	start(1, _i ? 100 * CHUNK_BYTES : 0);
	for (int i = 0; i < 3; i++)
		tfs_chunk_put(pin(7, (struct recipe){5 * CHUNK_BYTES, false}));
	ck_assert_int_eq(decodes, 1);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes, _i ? 0 : 5 * CHUNK_BYTES);
	stop();
}
END_TEST

START_TEST(good_only_costly_chunks_spill)
{
	start(2, 100 * CHUNK_BYTES);
	for (uint64_t i = 0; i < 40; i++)
		touch(i % 20, i % 2);
	ck_assert_int_eq(decodes, 30);
	stop();
}
END_TEST

START_TEST(good_a_full_spill_reuses_its_space)
{
	uint64_t seed = 1;

	start(2, 20 * CHUNK_BYTES);
	for (int i = 0; i < 2000; i++) {
		uint64_t index = test_random(&seed) % 30;

		tfs_chunk_put(pin(index, (struct recipe){CHUNK_BYTES + index * 700, true}));
		ck_assert_uint_le(tfs_spill_used(runtime->spill), 20 * CHUNK_BYTES);
	}
	ck_assert_int_lt(decodes, 1700);
	stop();
}
END_TEST

static void *touch_first(void *unused)
{
	touch(0, false);
	return unused;
}

static bool always(void *unused)
{
	return !unused;
}

START_TEST(good_one_decode_serves_all_who_wait_and_blocks_no_other)
{
	struct tfs_ctx impatient = {.cancelled = always};
	pthread_t readers[READERS];
	struct tfs_chunk *chunk;

	start(4, 0);
	held_back = true;
	for (size_t i = 0; i < READERS; i++)
		pthread_create(&readers[i], NULL, touch_first, NULL);
	while (!decodes)
		usleep(1000);
	touch(1, false);
	assert_fails(tfs_cache_get((struct tfs_chunk_key){&owner, 0, 0}, decode, NULL, &chunk,
				   &impatient),
		     &impatient, EINTR, "interrupted");
	held_back = false;
	for (size_t i = 0; i < READERS; i++)
		pthread_join(readers[i], NULL);
	ck_assert_int_eq(decodes, 2);
	stop();
}
END_TEST

START_TEST(good_a_used_up_chunk_is_freed_and_not_read_ahead_again)
{
	struct recipe recipe = {CHUNK_BYTES, false};
	struct tfs_chunk *chunk;

	start(4, 0);
	chunk = pin(1, recipe);
	tfs_chunk_consume(chunk, CHUNK_BYTES);
	tfs_chunk_put(chunk);
	ck_assert_uint_eq(tfs_cache_stats(runtime->cache).bytes, 0);
	tfs_cache_warm((struct tfs_chunk_key){&owner, 1, 0}, decode, &recipe, &ctx);
	ck_assert_int_eq(decodes, 1);
	touch(1, false);
	ck_assert_int_eq(decodes, 2);
	stop();
}
END_TEST

START_TEST(bad_decode_is_not_remembered)
{
	struct tfs_chunk *chunk;

	start(4, 0);
	assert_fails(tfs_cache_get((struct tfs_chunk_key){&owner, 5, 0}, decode,
				   &(struct recipe){0}, &chunk, &ctx),
		     &ctx, TFS_ECORRUPT, "no good");
	touch(5, false);
	stop();
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_least_recently_used_goes_first);
	tcase_add_test(tests, good_pins_exceed_the_budget_until_they_end);
	tcase_add_loop_test(tests, good_a_chunk_larger_than_the_cache_is_decoded_once, 0, 2);
	tcase_add_test(tests, good_only_costly_chunks_spill);
	tcase_add_test(tests, good_a_full_spill_reuses_its_space);
	tcase_add_test(tests, good_one_decode_serves_all_who_wait_and_blocks_no_other);
	tcase_add_test(tests, good_a_used_up_chunk_is_freed_and_not_read_ahead_again);
	tcase_add_test(tests, bad_decode_is_not_remembered);
}
