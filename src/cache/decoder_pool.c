#include "config.h"

#include "cache/decoder_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SLOTS 256
#define MOST_ALWAYS_KEPT 64

struct slot {
	uint64_t id;
	uint64_t bytes;
	void *object;
	void (*destroy)(void *);
};

struct tfs_decoder_pool {
	struct tfs_cache *cache;
	uint64_t limit_bytes;
	pthread_mutex_t lock; /* guards the rest */
	size_t always_kept;
	uint64_t bytes;
	uint64_t last_id;
	size_t count;
	struct slot slots[SLOTS]; /* oldest first */
};

struct tfs_decoder_pool *tfs_decoder_pool_new(struct tfs_cache *cache, uint64_t limit_bytes)
{
	struct tfs_decoder_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pool->cache = cache;
	pool->limit_bytes = limit_bytes;
	pool->always_kept = 1;
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

void tfs_decoder_pool_free(struct tfs_decoder_pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

static struct slot remove_slot(struct tfs_decoder_pool *pool, size_t index)
{
	struct slot *slots = pool->slots, left = slots[index];

	pool->bytes -= left.bytes;
	tfs_cache_reserve(pool->cache, -(int64_t)left.bytes);
	pool->count--;
	memmove(&slots[index], &slots[index + 1], (pool->count - index) * sizeof(*slots));
	return left;
}

uint64_t tfs_decoder_pool_put(struct tfs_decoder_pool *pool, void *object, uint64_t bytes,
			      void (*destroy)(void *))
{
	uint64_t id;

	pthread_mutex_lock(&pool->lock);
	id = ++pool->last_id;
	pool->slots[pool->count++] = (struct slot){id, bytes, object, destroy};
	pool->bytes += bytes;
	tfs_cache_reserve(pool->cache, (int64_t)bytes);
	while (pool->count == SLOTS ||
	       (pool->bytes > pool->limit_bytes && pool->count > pool->always_kept)) {
		struct slot oldest = remove_slot(pool, 0);

		pthread_mutex_unlock(&pool->lock);
		oldest.destroy(oldest.object);
		pthread_mutex_lock(&pool->lock);
	}
	pthread_mutex_unlock(&pool->lock);
	return id;
}

void *tfs_decoder_pool_take(struct tfs_decoder_pool *pool, uint64_t id, bool wanted)
{
	void *object = NULL;

	pthread_mutex_lock(&pool->lock);
	for (size_t i = pool->count; !object && i-- > 0;)
		if (pool->slots[i].id == id)
			object = remove_slot(pool, i).object;
	if (!object && wanted && pool->always_kept < MOST_ALWAYS_KEPT)
		pool->always_kept++;
	pthread_mutex_unlock(&pool->lock);
	return object;
}
