/* Copies scattered runs of a source into row-major order, with few reads and few cache misses. */
#ifndef TFS_TENSOR_GATHER_H
#define TFS_TENSOR_GATHER_H

#include "base/limits.h"
#include "source/source.h"

#define TFS_MAX_GATHERED_RUN_BYTES (64 * TFS_KIB)

struct tfs_gather_axis {
	uint64_t count;
	uint64_t stride; /* in bytes */
};

/* A run of bytes at each point of a grid. */
struct tfs_gather_box {
	uint64_t offset;
	uint64_t run_bytes;
	size_t rank;
	struct tfs_gather_axis axes[TFS_MAX_RANK]; /* outermost first */
};

/* The box has at least one axis and one run, and `out` has room for all of them. */
int tfs_gather(struct tfs_source *source, const struct tfs_gather_box *box, void *out,
	       struct tfs_ctx *ctx);

#endif
