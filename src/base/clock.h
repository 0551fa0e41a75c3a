/* Elapsed time, and waits that a request can be cancelled out of. */
#ifndef TFS_BASE_CLOCK_H
#define TFS_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

#define TFS_NS_PER_MS UINT64_C(1000000)
#define TFS_NS_PER_SECOND (1000 * TFS_NS_PER_MS)

uint64_t tfs_now_ns(void);

/* Waits for a signal or a short while, then fails if the request was cancelled. Call in a loop. */
int tfs_wait(pthread_cond_t *changed, pthread_mutex_t *lock, struct tfs_ctx *ctx);

#endif
