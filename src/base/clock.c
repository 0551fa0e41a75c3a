#include "config.h"

#include "base/clock.h"

#include <time.h>

#define CANCEL_POLL_NS (50 * TFS_NS_PER_MS)

uint64_t tfs_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return tfs_ns_of(now);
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

int tfs_wait(pthread_cond_t *changed, pthread_mutex_t *lock, struct tfs_ctx *ctx)
{
	struct timespec until = timespec_of(tfs_now_ns() + CANCEL_POLL_NS);

	pthread_cond_clockwait(changed, lock, CLOCK_MONOTONIC, &until);
	return tfs_check_cancel(ctx);
}
