/*
 * Bounds the memory of large chunks that are being made, by having their makers take turns. Makers
 * that stall stop counting, so that they hold up the others only once.
 */
#ifndef TFS_CACHE_TURNS_H
#define TFS_CACHE_TURNS_H

#include "base/clock.h"

#define TFS_TURN_STALL_NS (2 * TFS_NS_PER_SECOND)

struct tfs_turns {
	uint64_t limit_bytes;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t ended;
	uint64_t bytes;
	uint64_t changed_ns; /* when a turn last began or ended */
	uint64_t stalls;
};

struct tfs_turn {
	uint64_t bytes;
	uint64_t stalls; /* it counts for as long as this is current */
};

void tfs_turns_init(struct tfs_turns *turns, uint64_t limit_bytes);

/* Waits until so many more bytes are within the limit, or are the only ones. Turns do not nest. */
int tfs_turn_begin(struct tfs_turns *turns, uint64_t bytes, struct tfs_turn *turn,
		   struct tfs_ctx *ctx);
void tfs_turn_end(struct tfs_turns *turns, struct tfs_turn turn);

#endif
