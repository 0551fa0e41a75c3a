/* The memory of a pickle's values: an arena with a limit, in which what is released is reused. */
#ifndef TFS_FORMAT_PICKLE_HEAP_H
#define TFS_FORMAT_PICKLE_HEAP_H

#include "format/pickle/pickle.h"

#define TFS_PY_SPARE_SIZES 64

struct tfs_py_heap {
	struct tfs_arena *arena;
	uint64_t max_bytes;
	/* The rest is private, and starts as zeros. */
	uint64_t bytes;
	void *spare[TFS_PY_SPARE_SIZES]; /* by size in words: lists, linked by the first word */
};

/* On NULL from these two, the context has the error. */
struct tfs_py *tfs_py_new(struct tfs_py_heap *heap, struct tfs_py content, struct tfs_ctx *ctx);

/* Copies `text`, which is empty if the value stays in the source. */
struct tfs_py *tfs_py_new_text(struct tfs_py_heap *heap, enum tfs_py_kind kind, uint64_t offset,
			       uint64_t len, struct tfs_text text, struct tfs_ctx *ctx);

int tfs_py_extend(struct tfs_py_heap *heap, struct tfs_py *container, struct tfs_py *const *items,
		  size_t count, struct tfs_ctx *ctx);

/* Drops the only reference to a value, unless it is shared. */
void tfs_py_release(struct tfs_py_heap *heap, struct tfs_py *value);

#endif
