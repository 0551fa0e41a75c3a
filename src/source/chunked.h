/* A source whose bytes are decoded a chunk at a time, in any order, and kept in the cache. */
#ifndef TFS_SOURCE_CHUNKED_H
#define TFS_SOURCE_CHUNKED_H

#include "cache/runtime.h"
#include "source/source.h"

/* One chunk: its number in the cache, and the range of the source that it holds. */
struct tfs_chunk_extent {
	uint64_t index;
	uint64_t start, len;
};

/* `arg` is the source. Thread-safe. */
struct tfs_chunked_ops {
	/* On entry `extent` is the range that is wanted, for a source that chooses its chunks. */
	int (*locate)(void *arg, uint64_t offset, struct tfs_chunk_extent *extent,
		      struct tfs_ctx *ctx);
	tfs_decode_fn *decode;
	void (*destroy)(void *arg); /* optional */
};

/* The first member of each kind. */
struct tfs_chunked {
	struct tfs_source source;
	const struct tfs_chunked_ops *ops;
	struct tfs_runtime *runtime;
	struct tfs_cache_owner chunks;
	uint64_t unit_bytes; /* see tfs_source_prefetch(); TFS_COARSE at first, and 0 for no
				read-ahead */
	bool read_once;	     /* a chunk leaves the cache once it is read, even in a short scan */
};

/* Like tfs_source_alloc(). */
void *tfs_chunked_alloc(size_t record_bytes, const struct tfs_chunked_ops *ops,
			struct tfs_runtime *runtime, struct tfs_source *inner, uint64_t size);

#endif
