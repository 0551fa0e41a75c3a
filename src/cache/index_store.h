/*
 * Where seek indexes live: files named by a key in the cache directory. Any number of daemons may
 * share it, since a file appears whole or not at all. What is in a file is the caller's business.
 */
#ifndef TFS_CACHE_INDEX_STORE_H
#define TFS_CACHE_INDEX_STORE_H

#include <limits.h>
#include <stdio.h>

#include "base/limits.h"
#include "cache/runtime.h"

/* Past this the indexes that were used longest ago are deleted. */
#define TFS_INDEX_STORE_BYTES (4 * TFS_GIB)

/* Says what a compressed file is, not where it is, so that machines can share an index. */
struct tfs_index_key {
	uint64_t size;
	uint64_t mtime_ns;
	uint64_t ends_crc; /* of its first and last bytes */
};

/* The size of the index, or 0 if there is none. This counts as a use. */
uint64_t tfs_index_size(struct tfs_runtime *runtime, const struct tfs_index_key *key);

/* Holds no descriptor between calls, so the file may be another by the next. */
bool tfs_index_read(struct tfs_runtime *runtime, const struct tfs_index_key *key, void *buf,
		    size_t len, uint64_t offset);
void tfs_index_make_private(struct tfs_runtime *runtime, const struct tfs_index_key *key);
void tfs_index_delete(struct tfs_runtime *runtime, const struct tfs_index_key *key);

typedef int tfs_index_writer_fn(void *arg, FILE *file, struct tfs_ctx *ctx);

/*
 * Replaces the index with what `write` writes. Errors of the FILE itself are found here. An index
 * holds bytes of its file, so others may read it only if that `is_public`.
 */
int tfs_index_write(struct tfs_runtime *runtime, const struct tfs_index_key *key, bool is_public,
		    tfs_index_writer_fn *write, void *arg, struct tfs_ctx *ctx);

#endif
