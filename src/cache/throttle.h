/*
 * Bounds the memory that making chunks takes, by having their makers take turns. Makers that
 * stall stop counting, so that they hold up the others only once.
 */
#ifndef TFS_CACHE_THROTTLE_H
#define TFS_CACHE_THROTTLE_H

#include "base/clock.h"

#define TFS_THROTTLE_STALL_NS (2 * TFS_NS_PER_SECOND)

struct tfs_throttle {
	uint64_t limit_bytes;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t ended;
	uint64_t bytes;
	uint64_t changed_ns; /* when a maker last entered or left */
	uint64_t stalls;
};

struct tfs_permit {
	uint64_t bytes;
	uint64_t stalls; /* it counts for as long as this is current */
};

void tfs_throttle_init(struct tfs_throttle *throttle, uint64_t limit_bytes);

/* Waits until these bytes fit the limit, or are the only ones. Permits do not nest. */
int tfs_throttle_enter(struct tfs_throttle *throttle, uint64_t bytes, struct tfs_permit *permit,
		       struct tfs_ctx *ctx);

/* For memory that is held already, so that waiting would save none. */
struct tfs_permit tfs_throttle_enter_now(struct tfs_throttle *throttle, uint64_t bytes);

void tfs_throttle_leave(struct tfs_throttle *throttle, struct tfs_permit permit);

#endif
