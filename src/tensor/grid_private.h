/* What the files behind grid.h share. */
#ifndef TFS_TENSOR_GRID_PRIVATE_H
#define TFS_TENSOR_GRID_PRIVATE_H

#include "tensor/tiling.h"

#define TFS_GRID_BATCHES 64 /* enough to keep a widened pool busy */

/* A row is the chunks that a sequential reader uses by turns; together they hold one range. */
struct tfs_grid {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	const struct tfs_grid_ops *ops;
	void *arg;
	const uint8_t *fill;
	size_t element_bytes;
	struct tfs_tiling tiling;
	uint64_t row_bytes;
	/* Hints for read-ahead: the end of the latest read, and the latest run of prefetches. */
	_Atomic uint64_t read_end, run_start, run_end;
};

uint64_t tfs_grid_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len);

#endif
