/* Finds reference-counted objects by a key for as long as they live, and holds no reference. */
#ifndef TFS_BASE_REGISTRY_H
#define TFS_BASE_REGISTRY_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#define TFS_REGISTRY_BUCKETS 4093

/* Embedded in the object. */
struct tfs_registered {
	uint64_t key;
	atomic_uint *refs; /* the object's; NULL while it is in no registry */
	struct tfs_registered *next;
};

struct tfs_registry {
	pthread_mutex_t lock;
	struct tfs_registered *buckets[TFS_REGISTRY_BUCKETS];
};

/* Returns the live object that has this key, with one more reference; or else adds `new`. */
struct tfs_registered *tfs_registry_share(struct tfs_registry *registry, struct tfs_registered *new,
					  uint64_t key, atomic_uint *refs);

/* Call when the last reference has gone. */
void tfs_registry_remove(struct tfs_registry *registry, struct tfs_registered *object);

#endif
