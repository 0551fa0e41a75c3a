/* The calls with which torch would make its tensors again. */
#ifndef TFS_FORMAT_PYTORCH_REBUILD_H
#define TFS_FORMAT_PYTORCH_REBUILD_H

#include "format/pytorch/storage.h"

enum tfs_rebuild_kind {
	TFS_REBUILD_NONE,    /* any other call */
	TFS_REBUILD_VIEW,    /* a tensor over a storage */
	TFS_REBUILD_WRAPPER, /* a parameter around the tensor that is its first argument */
	TFS_REBUILD_OTHER,   /* a tensor that has no plain bytes */
};

struct tfs_rebuild {
	enum tfs_rebuild_kind kind;
	const struct tfs_rebuilder *function;
	struct tfs_py *arguments;
	struct tfs_py *attributes; /* what Python keeps beside the tensor, or NULL */
};

struct tfs_rebuild tfs_rebuild_of(const struct tfs_py *object);

/* Adds a view, or for a tensor that cannot be shown, a warning or a fault. */
int tfs_rebuild_add(struct tfs_model *model, struct tfs_text name, const struct tfs_rebuild *call,
		    const struct tfs_torch_storages *storages, struct tfs_ctx *ctx);

#endif
