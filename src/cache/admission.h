/*
 * Bounds the memory that work in progress holds, for the whole mount. That memory counts against
 * the cache. Thread-safe.
 *
 * Work queues in lanes, by kind, by size and by how deeply it is nested. The first in a lane begins
 * once its memory fits the limit, or else once the lane is empty. So work only ever waits for its
 * like: small work passes large, none starves, and none waits for the work that it is a part of.
 * Work that has made no progress for a while holds up nobody.
 */
#ifndef TFS_CACHE_ADMISSION_H
#define TFS_CACHE_ADMISSION_H

#include <stdatomic.h>

#include "base/clock.h"
#include "cache/cache.h"

#define TFS_WORK_STALL_NS (2 * TFS_NS_PER_SECOND)

struct tfs_admission {
	struct tfs_cache *cache;
	uint64_t limit_bytes;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct tfs_list queue; /* all work, begun or waiting, oldest first */
	atomic_uint waiting;
};

enum tfs_work_kind {
	TFS_WORK_SUMMARY, /* a picture or statistics */
	TFS_WORK_BAND,
	TFS_WORK_CHUNK, /* decoding one */
};

/* Lives on the stack of the thread that does the work. The caller sets the first three. */
struct tfs_work {
	enum tfs_work_kind kind;
	uint64_t memory_bytes;
	uint64_t input_bytes; /* stands for how long it takes */

	struct tfs_admission *admission;
	struct tfs_list link;
	struct tfs_work *outer;
	unsigned depth; /* how many of the outer ones are of its kind */
	bool begun;
	_Atomic uint64_t progress_ns;
};

void tfs_admission_init(struct tfs_admission *admission, struct tfs_cache *cache,
			uint64_t limit_bytes);

/*
 * Waits for the work's turn, and fails only if the request is cancelled. Read a byte of the input
 * first: a source that has stalled or is being verified then keeps its readers out of the queue.
 */
int tfs_work_begin(struct tfs_admission *admission, struct tfs_work *work, struct tfs_ctx *ctx);

/* Ends the latest work that this thread began. */
void tfs_work_end(struct tfs_work *work);

/* Says that this thread's work, if it has any, is getting on. Long loops call it. */
void tfs_work_note_progress(void);

#endif
