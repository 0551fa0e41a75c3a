#include "config.h"

#include "base/clock.h"

#include <time.h>

#define CANCEL_POLL_NS (50 * TFS_NS_PER_MS)

static _Atomic uint64_t fixed_ns;

static uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return tfs_ns_of(now);
}

uint64_t tfs_now_ns(void)
{
	return fixed_ns ? fixed_ns : monotonic_ns();
}

void tfs_clock_set(uint64_t now_ns)
{
	fixed_ns = now_ns;
}

static struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){(time_t)(ns / TFS_NS_PER_SECOND), (long)(ns % TFS_NS_PER_SECOND)};
}

void tfs_sleep_ns(uint64_t ns)
{
	struct timespec duration = timespec_of(ns);

	nanosleep(&duration, NULL);
}

uint64_t tfs_age_ns(struct timespec time)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return tfs_ns_of(now) - tfs_ns_of(time);
}

uint64_t tfs_timestamp_tick_ns(void)
{
	struct timespec tick;

	clock_getres(CLOCK_REALTIME_COARSE, &tick);
	return tfs_ns_of(tick);
}

void tfs_wait_for(pthread_cond_t *changed, pthread_mutex_t *lock, uint64_t ns)
{
	struct timespec until = timespec_of(monotonic_ns() + ns);

	pthread_cond_clockwait(changed, lock, CLOCK_MONOTONIC, &until);
}

int tfs_wait(pthread_cond_t *changed, pthread_mutex_t *lock, struct tfs_ctx *ctx)
{
	int rc;

	tfs_wait_for(changed, lock, CANCEL_POLL_NS);
	/* Finding out can take writing to a terminal. */
	pthread_mutex_unlock(lock);
	rc = tfs_check_cancel(ctx);
	pthread_mutex_lock(lock);
	return rc;
}
