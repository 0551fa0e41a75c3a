/*
 * Holds idle objects, such as live decoders, within a budget for the whole mount. The oldest are
 * destroyed to make room, and their owners find out when they come back. Thread-safe.
 */
#ifndef TFS_CACHE_DECODER_POOL_H
#define TFS_CACHE_DECODER_POOL_H

#include "cache/cache.h"

struct tfs_decoder_pool;

/* The latest object stays whatever its size. The cache makes room for them. */
struct tfs_decoder_pool *tfs_decoder_pool_new(struct tfs_cache *cache, uint64_t limit_bytes);
void tfs_decoder_pool_free(struct tfs_decoder_pool *pool);

/* Returns an id. `destroy` may run on any thread, and must touch nothing but the object. */
uint64_t tfs_decoder_pool_put(struct tfs_decoder_pool *pool, void *object, uint64_t bytes,
			      void (*destroy)(void *));

/*
 * The object, or NULL if it was destroyed. Each such loss of one that is `wanted` makes the pool
 * keep one more, so that any number of files that are read by turns soon all keep their decoders.
 */
void *tfs_decoder_pool_take(struct tfs_decoder_pool *pool, uint64_t id, bool wanted);

#endif
