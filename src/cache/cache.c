#include "config.h"

#include "cache/cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/heap.h"
#include "base/limits.h"
#include "base/math.h"

#define FIRST_BUCKETS 256
#define REMEMBER_DROPPED_NS TFS_NS_PER_SECOND
#define SMALLEST_CHARGE_BYTES 256 /* a tiny chunk still costs its record */

/* Large chunks and decoders do not fit the holes of small ones, so the heap is watched too. */
#define HEAP_CHECK_BYTES (2 * TFS_MIB)
#define UNTRIMMED_BYTES (44 * TFS_MIB) /* that the process may hold besides the cache */

/*
 * A chunk is decoding (no content), in memory (`data`), in the spill (`spilled`), or dropped after
 * a long scan: then it has no content, and stays a moment only so that late read-ahead skips it.
 * Its content never changes while anyone but the cache holds a pin, so readers use it without the
 * lock.
 */
struct tfs_chunk {
	struct tfs_cache *cache;
	struct tfs_chunk_key key; /* `owner` is NULL once it has left the table */
	struct tfs_chunk *next_in_bucket;
	struct tfs_list of_owner;
	struct tfs_list by_age; /* linked only while it has no pins */
	void *data;
	struct tfs_spilled *spilled;
	size_t size;
	size_t consumed;
	uint64_t dropped_ns; /* when its content was freed; or 0 */
	unsigned pins;
	bool decoding;
	bool costly;
};

struct tfs_cache {
	struct tfs_spill *spill;
	pthread_mutex_t lock; /* guards the rest, and all chunks and owners */
	pthread_cond_t decoded;
	struct tfs_chunk **buckets;
	size_t bucket_count, chunk_count;
	struct tfs_list in_memory, in_spill, dropped; /* oldest first */
	uint64_t spilling_bytes; /* counted in `stats.bytes`, but on their way out */
	uint64_t filled_bytes;	 /* since the heap was checked */
	_Atomic uint64_t reserved_bytes;
	struct tfs_cache_stats stats;
};

static uint64_t charge(const struct tfs_chunk *chunk)
{
	return tfs_max(chunk->size, SMALLEST_CHARGE_BYTES);
}

static struct tfs_chunk **bucket_of(struct tfs_cache *cache, struct tfs_chunk_key key)
{
	uint64_t words[] = {key.index, key.version};

	return &cache->buckets[tfs_hash(words, sizeof(words), (uintptr_t)key.owner) %
			       cache->bucket_count];
}

static struct tfs_chunk *look_up(struct tfs_chunk_key key)
{
	struct tfs_chunk *chunk = *bucket_of(key.owner->cache, key);

	while (chunk && (chunk->key.owner != key.owner || chunk->key.index != key.index ||
			 chunk->key.version != key.version))
		chunk = chunk->next_in_bucket;
	return chunk;
}

static void add_to_bucket(struct tfs_chunk *chunk)
{
	struct tfs_chunk **bucket = bucket_of(chunk->cache, chunk->key);

	chunk->next_in_bucket = *bucket;
	*bucket = chunk;
}

/* With no memory for more buckets the chains only grow longer. */
static void grow_buckets(struct tfs_cache *cache)
{
	struct tfs_chunk **old = cache->buckets;
	struct tfs_chunk **grown = calloc(2 * cache->bucket_count, sizeof(struct tfs_chunk *));
	size_t old_count = cache->bucket_count;

	if (!grown)
		return;
	cache->buckets = grown;
	cache->bucket_count *= 2;
	for (size_t i = 0; i < old_count; i++) {
		for (struct tfs_chunk *chunk = old[i], *next; chunk; chunk = next) {
			next = chunk->next_in_bucket;
			add_to_bucket(chunk);
		}
	}
	free(old);
}

/* Adds a pinned chunk that is decoding. */
static struct tfs_chunk *enter(struct tfs_chunk_key key)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk = malloc(sizeof(*chunk));

	if (!chunk)
		return NULL;
	*chunk = (struct tfs_chunk){.cache = cache, .key = key, .pins = 1, .decoding = true};
	tfs_list_init(&chunk->by_age);
	tfs_list_append(&key.owner->chunks, &chunk->of_owner);
	add_to_bucket(chunk);
	if (++cache->chunk_count == cache->bucket_count)
		grow_buckets(cache);
	cache->stats.misses++;
	return chunk;
}

static void free_memory(struct tfs_chunk *chunk)
{
	if (chunk->data)
		chunk->cache->stats.bytes -= charge(chunk);
	free(chunk->data);
	chunk->data = NULL;
}

/* Takes the chunk out of the table. The last pin frees it. */
static void drop(struct tfs_chunk *chunk)
{
	if (chunk->key.owner) {
		struct tfs_chunk **link = bucket_of(chunk->cache, chunk->key);

		while (*link != chunk)
			link = &(*link)->next_in_bucket;
		*link = chunk->next_in_bucket;
		chunk->cache->chunk_count--;
		chunk->key.owner = NULL;
		tfs_list_remove(&chunk->of_owner);
		tfs_list_remove(&chunk->by_age);
	}
	if (chunk->pins)
		return;
	free_memory(chunk);
	tfs_spill_release(chunk->spilled);
	free(chunk);
}

static void pin(struct tfs_chunk *chunk)
{
	chunk->pins++;
	tfs_list_remove(&chunk->by_age);
}

static void unpin(struct tfs_chunk *chunk)
{
	struct tfs_cache *cache = chunk->cache;

	if (--chunk->pins)
		return;
	if (!chunk->key.owner) {
		drop(chunk);
	} else if (chunk->data && chunk->consumed == chunk->size && chunk->consumed &&
		   !chunk->costly) {
		free_memory(chunk);
		chunk->dropped_ns = tfs_now_ns();
		cache->stats.evictions++;
		tfs_list_append(&cache->dropped, &chunk->by_age);
	} else {
		tfs_list_append(chunk->data ? &cache->in_memory : &cache->in_spill, &chunk->by_age);
	}
}

/* For whoever needs the content. */
static struct tfs_chunk *look_up_content(struct tfs_chunk_key key)
{
	struct tfs_chunk *chunk = look_up(key);

	if (!chunk || !chunk->dropped_ns)
		return chunk;
	drop(chunk);
	return NULL;
}

static struct tfs_chunk *oldest(struct tfs_list *chunks)
{
	return TFS_CONTAINER(chunks->next, struct tfs_chunk, by_age);
}

/* Releases the lock while it writes. A chunk that someone pins meanwhile stays in memory. */
static void move_to_spill(struct tfs_cache *cache, struct tfs_chunk *chunk)
{
	struct tfs_spilled *spilled;

	pin(chunk);
	while (!tfs_list_empty(&cache->in_spill) &&
	       !tfs_fits(tfs_spill_used(cache->spill), chunk->size, tfs_spill_limit(cache->spill)))
		drop(oldest(&cache->in_spill));
	cache->spilling_bytes += charge(chunk);
	pthread_mutex_unlock(&cache->lock);
	spilled = tfs_spill_write(cache->spill, chunk->data, chunk->size);
	pthread_mutex_lock(&cache->lock);
	cache->spilling_bytes -= charge(chunk);

	if (chunk->pins > 1) {
		tfs_spill_release(spilled);
	} else if (spilled) {
		chunk->spilled = spilled;
		free_memory(chunk);
	} else {
		chunk->costly = false;
	}
	unpin(chunk);
}

static uint64_t room_for_chunks(const struct tfs_cache *cache)
{
	return cache->stats.limit_bytes -
	       tfs_min(cache->reserved_bytes, cache->stats.limit_bytes / 4 * 3);
}

static void evict_and_unlock(struct tfs_cache *cache)
{
	bool checks_heap = cache->filled_bytes >= HEAP_CHECK_BYTES;

	if (checks_heap)
		cache->filled_bytes = 0;
	while (!tfs_list_empty(&cache->dropped) &&
	       tfs_now_ns() - oldest(&cache->dropped)->dropped_ns > REMEMBER_DROPPED_NS)
		drop(oldest(&cache->dropped));
	while (cache->stats.bytes - cache->spilling_bytes > room_for_chunks(cache) &&
	       !tfs_list_empty(&cache->in_memory)) {
		struct tfs_chunk *chunk = oldest(&cache->in_memory);

		if (chunk->costly && chunk->size <= tfs_spill_limit(cache->spill))
			move_to_spill(cache, chunk);
		else if (chunk->by_age.next != &cache->in_memory)
			drop(chunk);
		else
			break; /* the last one stays, or its next reader would decode it again */
		cache->stats.evictions++;
	}
	pthread_mutex_unlock(&cache->lock);
	if (checks_heap)
		tfs_heap_trim_past(cache->stats.limit_bytes + UNTRIMMED_BYTES);
}

static void fill(struct tfs_chunk *chunk, struct tfs_decoded decoded)
{
	struct tfs_cache *cache = chunk->cache;

	chunk->data = decoded.data;
	chunk->size = decoded.size;
	chunk->costly = decoded.costly || decoded.size > cache->stats.limit_bytes / 2;
	chunk->decoding = false;
	cache->filled_bytes += decoded.size;
	if (chunk->data)
		cache->stats.bytes += charge(chunk);
}

/* Called with the lock held, which it releases while decoding. */
static int decode_here(struct tfs_chunk_key key, tfs_decode_fn *decode, void *arg,
		       struct tfs_chunk **out, struct tfs_ctx *ctx)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk = enter(key);
	struct tfs_decoded decoded = {0};
	bool sequential = ctx->sequential;
	int rc;

	if (!chunk)
		return tfs_no_memory(ctx);
	pthread_mutex_unlock(&cache->lock);
	/* The decoder may go over its own input several times. */
	ctx->sequential = false;
	rc = decode(arg, &key, &decoded, ctx);
	ctx->sequential = sequential;
	tfs_heap_note_filled((uintptr_t)decoded.data + decoded.size);
	pthread_mutex_lock(&cache->lock);
	if (chunk->pins > 1)
		pthread_cond_broadcast(&cache->decoded);
	if (rc) {
		chunk->pins--;
		drop(chunk);
		return rc;
	}
	fill(chunk, decoded);
	*out = chunk;
	return 0;
}

int tfs_cache_get(struct tfs_chunk_key key, tfs_decode_fn *decode, void *arg,
		  struct tfs_chunk **out, struct tfs_ctx *ctx)
{
	struct tfs_cache *cache = key.owner->cache;
	int rc = 0;

	*out = NULL;
	pthread_mutex_lock(&cache->lock);
	/* If another thread's decode fails, perhaps for its own cancellation, this one tries. */
	while (!rc && !*out) {
		struct tfs_chunk *chunk = look_up_content(key);

		if (!chunk) {
			rc = decode_here(key, decode, arg, out, ctx);
			break;
		}
		pin(chunk);
		while (!rc && chunk->decoding && chunk->key.owner)
			rc = tfs_wait(&cache->decoded, &cache->lock, ctx);
		if (rc || chunk->decoding) {
			unpin(chunk);
		} else {
			cache->stats.hits++;
			*out = chunk;
		}
	}
	evict_and_unlock(cache);
	return rc;
}

void tfs_cache_warm(struct tfs_chunk_key key, tfs_decode_fn *decode, void *arg, struct tfs_ctx *ctx)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk = NULL;

	if (tfs_check_cancel(ctx))
		return;
	pthread_mutex_lock(&cache->lock);
	if (!look_up(key) && !decode_here(key, decode, arg, &chunk, ctx))
		unpin(chunk);
	evict_and_unlock(cache);
}

struct tfs_chunk *tfs_cache_find(struct tfs_chunk_key key)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk;

	pthread_mutex_lock(&cache->lock);
	chunk = look_up_content(key);
	if (chunk && chunk->decoding)
		chunk = NULL;
	if (chunk) {
		pin(chunk);
		cache->stats.hits++;
	}
	pthread_mutex_unlock(&cache->lock);
	return chunk;
}

bool tfs_cache_holds(struct tfs_chunk_key key)
{
	struct tfs_cache *cache = key.owner->cache;
	bool held;

	pthread_mutex_lock(&cache->lock);
	held = look_up(key) != NULL;
	pthread_mutex_unlock(&cache->lock);
	return held;
}

struct tfs_chunk *tfs_cache_insert(struct tfs_chunk_key key, struct tfs_decoded decoded)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk;

	tfs_heap_note_filled((uintptr_t)decoded.data + decoded.size);
	pthread_mutex_lock(&cache->lock);
	chunk = look_up_content(key);
	if (chunk)
		pin(chunk);
	else
		chunk = enter(key);
	if (chunk && chunk->decoding)
		fill(chunk, decoded);
	else
		free(decoded.data);
	evict_and_unlock(cache);
	return chunk;
}

void tfs_cache_remove(struct tfs_chunk_key key)
{
	struct tfs_cache *cache = key.owner->cache;
	struct tfs_chunk *chunk;

	pthread_mutex_lock(&cache->lock);
	chunk = look_up(key);
	if (chunk && !chunk->decoding)
		drop(chunk);
	pthread_mutex_unlock(&cache->lock);
}

void tfs_cache_reserve(struct tfs_cache *cache, int64_t bytes)
{
	cache->reserved_bytes += (uint64_t)bytes;
}

void tfs_cache_make_room(struct tfs_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	evict_and_unlock(cache);
}

struct tfs_chunk *tfs_chunk_get(struct tfs_chunk *chunk)
{
	pthread_mutex_lock(&chunk->cache->lock);
	pin(chunk);
	pthread_mutex_unlock(&chunk->cache->lock);
	return chunk;
}

void tfs_chunk_put(struct tfs_chunk *chunk)
{
	struct tfs_cache *cache = chunk ? chunk->cache : NULL;

	if (!cache)
		return;
	pthread_mutex_lock(&cache->lock);
	unpin(chunk);
	evict_and_unlock(cache);
}

void tfs_chunk_consume(struct tfs_chunk *chunk, size_t len)
{
	pthread_mutex_lock(&chunk->cache->lock);
	chunk->consumed += len;
	pthread_mutex_unlock(&chunk->cache->lock);
}

size_t tfs_chunk_size(const struct tfs_chunk *chunk)
{
	return chunk->size;
}

void *tfs_chunk_data(const struct tfs_chunk *chunk)
{
	return chunk->data;
}

int tfs_chunk_read(struct tfs_chunk *chunk, void *buf, size_t len, uint64_t offset,
		   struct tfs_ctx *ctx)
{
	int rc;

	if (!tfs_fits(offset, len, chunk->size))
		return tfs_corrupt(ctx, "a chunk is shorter than it should be");
	if (chunk->data || !len) {
		if (len)
			memcpy(buf, (char *)chunk->data + offset, len);
		return 0;
	}
	rc = tfs_spill_read(chunk->spilled, buf, len, offset, ctx);
	if (rc) {
		pthread_mutex_lock(&chunk->cache->lock);
		drop(chunk);
		pthread_mutex_unlock(&chunk->cache->lock);
	}
	return rc;
}

int tfs_chunk_bytes(struct tfs_chunk *chunk, struct tfs_buf *room, const uint8_t **bytes,
		    struct tfs_ctx *ctx)
{
	char *copy;

	*bytes = chunk->data;
	if (chunk->data)
		return 0;
	tfs_buf_truncate(room, 0);
	copy = tfs_buf_extend(room, chunk->size);
	*bytes = (const uint8_t *)copy;
	return copy ? tfs_chunk_read(chunk, copy, chunk->size, 0, ctx) : tfs_no_memory(ctx);
}

void tfs_cache_owner_init(struct tfs_cache_owner *owner, struct tfs_cache *cache)
{
	owner->cache = cache;
	tfs_list_init(&owner->chunks);
}

void tfs_cache_forget(struct tfs_cache_owner *owner)
{
	pthread_mutex_lock(&owner->cache->lock);
	for (struct tfs_list *link = owner->chunks.next, *next; link != &owner->chunks;
	     link = next) {
		next = link->next;
		drop(TFS_CONTAINER(link, struct tfs_chunk, of_owner));
	}
	pthread_mutex_unlock(&owner->cache->lock);
}

struct tfs_cache *tfs_cache_new(uint64_t limit_bytes, struct tfs_spill *spill)
{
	struct tfs_cache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return NULL;
	cache->buckets = calloc(FIRST_BUCKETS, sizeof(struct tfs_chunk *));
	if (!cache->buckets) {
		free(cache);
		return NULL;
	}
	cache->bucket_count = FIRST_BUCKETS;
	cache->spill = spill;
	cache->stats.limit_bytes = limit_bytes;
	pthread_mutex_init(&cache->lock, NULL);
	pthread_cond_init(&cache->decoded, NULL);
	tfs_list_init(&cache->in_memory);
	tfs_list_init(&cache->in_spill);
	tfs_list_init(&cache->dropped);
	return cache;
}

void tfs_cache_free(struct tfs_cache *cache)
{
	if (!cache)
		return;
	pthread_cond_destroy(&cache->decoded);
	pthread_mutex_destroy(&cache->lock);
	free(cache->buckets);
	free(cache);
}

struct tfs_cache_stats tfs_cache_stats(struct tfs_cache *cache)
{
	struct tfs_cache_stats stats;

	pthread_mutex_lock(&cache->lock);
	stats = cache->stats;
	pthread_mutex_unlock(&cache->lock);
	return stats;
}
