/* Elapsed time, and waits that a request can be cancelled out of. */
#ifndef TFS_BASE_CLOCK_H
#define TFS_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

#define TFS_NS_PER_MS UINT64_C(1000000)
#define TFS_NS_PER_SECOND (1000 * TFS_NS_PER_MS)

uint64_t tfs_now_ns(void);

/* For tests: stops tfs_now_ns() at this time. */
void tfs_clock_set(uint64_t now_ns);

void tfs_sleep_ns(uint64_t ns);

static inline uint64_t tfs_ns_of(struct timespec time)
{
	return (uint64_t)time.tv_sec * TFS_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

/* How long ago a file's time was. One in the future counts as very old. */
uint64_t tfs_age_ns(struct timespec time);

/* Two writes this close together may leave a file with the same time. */
uint64_t tfs_timestamp_tick_ns(void);

/* Waits for a signal or a short while, then fails if the request was cancelled. Call in a loop. */
int tfs_wait(pthread_cond_t *changed, pthread_mutex_t *lock, struct tfs_ctx *ctx);

/* The same for at most so long, with no request to cancel it. */
void tfs_wait_for(pthread_cond_t *changed, pthread_mutex_t *lock, uint64_t ns);

#endif
