#include "config.h"

#include "base/clock.h"

#include <time.h>

#define CANCEL_POLL_NS (50 * TFS_NS_PER_MS)

uint64_t tfs_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * TFS_NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

int tfs_wait(pthread_cond_t *changed, pthread_mutex_t *lock, struct tfs_ctx *ctx)
{
	uint64_t until_ns = tfs_now_ns() + CANCEL_POLL_NS;
	struct timespec until = {(time_t)(until_ns / TFS_NS_PER_SECOND),
				 (long)(until_ns % TFS_NS_PER_SECOND)};

	pthread_cond_clockwait(changed, lock, CLOCK_MONOTONIC, &until);
	return tfs_check_cancel(ctx);
}
