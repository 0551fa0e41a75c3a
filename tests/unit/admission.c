#include "config.h"

#include <pthread.h>

#include "../support/support.h"
#include "base/limits.h"

#define LIMIT_BYTES (100 * TFS_MIB)

static struct tfs_admission admission;

/* Work on a thread of its own, which goes on until it is told to stop. */
struct worker {
	struct tfs_work work;
	pthread_t thread;
	atomic_bool waited, begun, stopping;
};

static bool note_wait(void *arg)
{
	struct worker *worker = arg;

	worker->waited = true;
	return worker->stopping;
}

static bool always(void *arg)
{
	(void)arg;
	return true;
}

static void *run(void *arg)
{
	struct worker *worker = arg;
	struct tfs_ctx ctx = {.cancelled = note_wait, .cancel_arg = worker};

	if (tfs_work_begin(&admission, &worker->work, &ctx))
		return NULL;
	worker->begun = true;
	while (!worker->stopping)
		tfs_sleep_ns(TFS_NS_PER_MS);
	tfs_work_end(&worker->work);
	return NULL;
}

static struct tfs_work band(uint64_t mib)
{
	return (struct tfs_work){
		.kind = TFS_WORK_BAND, .memory_bytes = mib * TFS_MIB, .input_bytes = mib * TFS_MIB};
}

/* Whether it began without a wait. */
static bool start(struct worker *worker, struct tfs_work work)
{
	*worker = (struct worker){.work = work};
	ck_assert(tfs_thread_start(&worker->thread, run, worker));
	while (!worker->waited && !worker->begun)
		tfs_sleep_ns(TFS_NS_PER_MS);
	return !worker->waited;
}

static void await_turn(struct worker *worker)
{
	while (!worker->begun)
		tfs_sleep_ns(TFS_NS_PER_MS);
}

static void stop(struct worker *worker)
{
	worker->stopping = true;
	pthread_join(worker->thread, NULL);
}

static void set_up(void)
{
	tfs_clock_set(1);
	tfs_admission_init(&admission, tfs_cache_new(LIMIT_BYTES, NULL), LIMIT_BYTES);
}

static void tear_down(void)
{
	ck_assert(tfs_list_empty(&admission.queue));
	tfs_cache_free(admission.cache);
}

START_TEST(good_like_work_keeps_its_order_and_small_work_passes)
{
	struct worker first, second, third, small;

	ck_assert(start(&first, band(60)));
	ck_assert(!start(&second, band(200)));
	ck_assert(!start(&third, band(40))); /* it would fit */
	ck_assert(start(&small, band(1)));
	stop(&first);
	await_turn(&second); /* though it is over the limit, and the small one goes on */
	stop(&small);
	ck_assert(start(&small, band(1)));
	ck_assert(!third.begun);
	stop(&second);
	await_turn(&third);
	stop(&third);
	stop(&small);
}
END_TEST

START_TEST(good_a_cancelled_wait_lets_the_next_begin)
{
	struct worker first, second, third;

	ck_assert(start(&first, band(60)));
	ck_assert(!start(&second, band(60)));
	ck_assert(!start(&third, band(40)));
	stop(&second);
	ck_assert(!second.begun);
	await_turn(&third);
	stop(&third);
	stop(&first);
}
END_TEST

START_TEST(good_nested_work_does_not_wait_for_what_it_is_part_of)
{
	struct tfs_work works[] = {band(100), band(100), band(100)};
	struct tfs_ctx impatient = {.cancelled = always};
	struct worker read_ahead;

	works[0].kind = TFS_WORK_SUMMARY;
	assert_ok(tfs_work_begin(&admission, &works[0], &impatient), &impatient);
	ck_assert(start(&read_ahead, band(100)));
	stop(&read_ahead);
	assert_ok(tfs_work_begin(&admission, &works[1], &impatient), &impatient);
	assert_ok(tfs_work_begin(&admission, &works[2], &impatient), &impatient);
	for (size_t i = TFS_COUNT(works); i--;)
		tfs_work_end(&works[i]);
}
END_TEST

START_TEST(good_slow_work_counts_and_stalled_work_does_not)
{
	struct tfs_work slow = band(100);
	struct tfs_ctx ctx = {0};
	struct worker next;

	assert_ok(tfs_work_begin(&admission, &slow, &ctx), &ctx);
	tfs_clock_set(10 * TFS_WORK_STALL_NS);
	tfs_work_note_progress();
	ck_assert(!start(&next, band(100)));
	tfs_clock_set(12 * TFS_WORK_STALL_NS);
	await_turn(&next);
	stop(&next);
	tfs_work_end(&slow);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, good_like_work_keeps_its_order_and_small_work_passes);
	tcase_add_test(tests, good_a_cancelled_wait_lets_the_next_begin);
	tcase_add_test(tests, good_nested_work_does_not_wait_for_what_it_is_part_of);
	tcase_add_test(tests, good_slow_work_counts_and_stalled_work_does_not);
}
