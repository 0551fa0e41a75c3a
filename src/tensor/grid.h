/*
 * An array that is cut into a regular grid of chunks, as one row-major source. Chunks are numbered
 * in row-major order. Each is row-major inside and has the full chunk shape, even at an edge.
 */
#ifndef TFS_TENSOR_GRID_H
#define TFS_TENSOR_GRID_H

#include "cache/runtime.h"
#include "source/source.h"

/* Where the chunks come from. Thread-safe. */
struct tfs_grid_ops {
	/* Pins a chunk, or sets it to NULL for one that holds only the fill value. */
	int (*get)(void *arg, uint64_t index, struct tfs_chunk **chunk, struct tfs_ctx *ctx);

	/* Brings a chunk into the cache for read-ahead. */
	void (*warm)(void *arg, uint64_t index, struct tfs_ctx *ctx);

	/* Ends each read that went well or met damage, and fails if its outcome cannot stand. */
	int (*confirm)(void *arg, bool used_fill, struct tfs_ctx *ctx);

	int (*revalidate)(void *arg, struct tfs_ctx *ctx);
	void (*destroy)(void *arg);
};

/* The array fits in a file. A chunk has no extent of 0, and is within TFS_MAX_CHUNK_BYTES. */
struct tfs_grid_shape {
	size_t rank;
	const uint64_t *array;
	const uint64_t *chunk;
	size_t element_bytes;
	const uint8_t *fill; /* one element, which lives as long as `arg` */
};

/* Whether the chunks that a sequential reader uses by turns would fill over half the cache. */
bool tfs_grid_is_costly(const struct tfs_runtime *runtime, const struct tfs_grid_shape *shape);

/* Takes over `arg`, even on failure. */
struct tfs_source *tfs_grid_new(struct tfs_runtime *runtime, const struct tfs_grid_shape *shape,
				const struct tfs_grid_ops *ops, void *arg);

#endif
