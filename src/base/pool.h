/*
 * Worker threads for work that nobody has to wait for. Whoever needs a result that no worker has
 * started makes it on its own thread, so nested work cannot deadlock and a job may be dropped.
 */
#ifndef TFS_BASE_POOL_H
#define TFS_BASE_POOL_H

#include <pthread.h>

#include <stddef.h>

#include "base/error.h"

struct tfs_pool;

/* Embedded in the caller's own record. */
struct tfs_job {
	/* Runs once and frees the job. While the pool is stopping, `ctx` is cancelled. */
	void (*run)(struct tfs_job *job, struct tfs_ctx *ctx);
	struct tfs_job *next;
};

/* Threads start when there is work for them. */
struct tfs_pool *tfs_pool_new(unsigned threads);
void tfs_pool_free(struct tfs_pool *pool);

/* Cancels all jobs and waits for the workers to end. The pool can be used again, after fork too. */
void tfs_pool_drain(struct tfs_pool *pool);

/* On false the job was not taken, and is still the caller's. */
bool tfs_pool_submit(struct tfs_pool *pool, struct tfs_job *job);

/* The same, ahead of all that wait. */
bool tfs_pool_submit_first(struct tfs_pool *pool, struct tfs_job *job);

/* Workers that have slept in one job since the last call no longer count against the limit. */
void tfs_pool_replace_stalled(struct tfs_pool *pool);

/* Reports a wait for storage. For a while more workers run, to keep many requests in flight. */
void tfs_pool_widen(struct tfs_pool *pool);
bool tfs_pool_is_wide(struct tfs_pool *pool);

typedef int tfs_item_fn(void *arg, size_t index, struct tfs_ctx *ctx);

/*
 * Calls `each` for every index below `count`, in rising order, on the caller's thread and on any
 * free workers. A failure stops further calls and is returned.
 */
int tfs_pool_for_each(struct tfs_pool *pool, size_t count, tfs_item_fn *each, void *arg,
		      struct tfs_ctx *ctx);

/*
 * Calls `make` for every index as tfs_pool_for_each() would, and `emit` for each that is made, in
 * rising order and one at a time. At most `window` are begun and not yet emitted, so `index %
 * window` can name a slot. A failure stops further calls and is returned.
 */
int tfs_pool_in_order(struct tfs_pool *pool, size_t count, size_t window, tfs_item_fn *make,
		      tfs_item_fn *emit, void *arg, struct tfs_ctx *ctx);

/* The thread blocks every signal, which leaves signals to the thread that waits for them. */
bool tfs_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

#endif
