/*
 * The mount's one LRU of decoded chunks. Thread-safe. Nothing here waits for room: pinned chunks
 * may exceed the budget, and so may the latest chunk if it is larger than the whole cache.
 */
#ifndef TFS_CACHE_CACHE_H
#define TFS_CACHE_CACHE_H

#include "base/buf.h"
#include "base/list.h"
#include "cache/spill.h"

struct tfs_cache;
struct tfs_chunk;

/* Embedded in whatever makes chunks. Private to the cache. */
struct tfs_cache_owner {
	struct tfs_cache *cache;
	struct tfs_list chunks;
};

struct tfs_chunk_key {
	struct tfs_cache_owner *owner;
	uint64_t index;
	uint64_t version; /* for chunks whose origin can change; old versions age out */
};

struct tfs_decoded {
	void *data; /* from malloc; the cache takes it over */
	size_t size;
	bool costly; /* worth the spill on leaving memory, as is any chunk over half the cache */
};

/* Runs with no lock held, and may read other sources. On failure it leaves nothing to free. */
typedef int tfs_decode_fn(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			  struct tfs_ctx *ctx);

struct tfs_cache_stats {
	uint64_t limit_bytes, bytes;
	uint64_t hits, misses, evictions;
};

struct tfs_cache *tfs_cache_new(uint64_t limit_bytes, struct tfs_spill *spill);
void tfs_cache_free(struct tfs_cache *cache);

/* Counts other memory against the limit, up to three quarters of it; negative to give it back. */
void tfs_cache_reserve(struct tfs_cache *cache, int64_t bytes);

/* Evicts until what is reserved fits. Call with no lock held. */
void tfs_cache_make_room(struct tfs_cache *cache);
struct tfs_cache_stats tfs_cache_stats(struct tfs_cache *cache);

void tfs_cache_owner_init(struct tfs_cache_owner *owner, struct tfs_cache *cache);

/* Drops all of the owner's chunks. An owner does this before it is freed. */
void tfs_cache_forget(struct tfs_cache_owner *owner);

/* Pins the chunk. It is decoded on this thread, unless it is there or another thread is at it. */
int tfs_cache_get(struct tfs_chunk_key key, tfs_decode_fn *decode, void *arg,
		  struct tfs_chunk **chunk, struct tfs_ctx *ctx);

/* For read-ahead: decodes the chunk if it is neither there nor under way. Failures are dropped. */
void tfs_cache_warm(struct tfs_chunk_key key, tfs_decode_fn *decode, void *arg,
		    struct tfs_ctx *ctx);

/*
 * Find and insert give a pinned chunk, or NULL if it is not ready or there is no memory. Insert is
 * for decoders that choose for themselves what to make; their owners never use the two above.
 */
struct tfs_chunk *tfs_cache_find(struct tfs_chunk_key key);
struct tfs_chunk *tfs_cache_insert(struct tfs_chunk_key key, struct tfs_decoded decoded);
bool tfs_cache_holds(struct tfs_chunk_key key);

/* Takes the chunk out of the cache. */
void tfs_cache_remove(struct tfs_chunk_key key);

struct tfs_chunk *tfs_chunk_get(struct tfs_chunk *chunk);
void tfs_chunk_put(struct tfs_chunk *chunk);
size_t tfs_chunk_size(const struct tfs_chunk *chunk);

/* The bytes to read while the chunk is pinned; NULL if it is in the spill, where it stays. */
void *tfs_chunk_data(const struct tfs_chunk *chunk);

/*
 * Says that a long scan has used `len` more bytes of the chunk. Once it has used them all the chunk
 * leaves the cache, unless it is costly, so that the next one reuses its memory while that is warm.
 */
void tfs_chunk_consume(struct tfs_chunk *chunk, size_t len);

/* All of its bytes: in place, or else read from the spill into `room`, which the caller frees. */
int tfs_chunk_bytes(struct tfs_chunk *chunk, struct tfs_buf *room, const uint8_t **bytes,
		    struct tfs_ctx *ctx);

/* Copies a range out of memory or the spill. */
int tfs_chunk_read(struct tfs_chunk *chunk, void *buf, size_t len, uint64_t offset,
		   struct tfs_ctx *ctx);

#endif
