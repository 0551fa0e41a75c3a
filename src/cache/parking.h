/*
 * Holds idle objects, such as live decoders, within a budget for the whole mount. The oldest are
 * destroyed to make room, and their owners find out when they come back. Thread-safe.
 */
#ifndef TFS_CACHE_PARKING_H
#define TFS_CACHE_PARKING_H

#include <stddef.h>
#include <stdint.h>

struct tfs_parking;

/* The latest `always_kept` objects stay whatever their size. */
struct tfs_parking *tfs_parking_new(uint64_t limit_bytes, size_t always_kept);
void tfs_parking_free(struct tfs_parking *parking);

/* Returns a ticket. `destroy` may run on any thread, and must touch nothing but the object. */
uint64_t tfs_park(struct tfs_parking *parking, void *object, uint64_t bytes,
		  void (*destroy)(void *));

/* The object, or NULL if it was destroyed. */
void *tfs_unpark(struct tfs_parking *parking, uint64_t ticket);

#endif
