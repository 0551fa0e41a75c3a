/* The calls with which torch would make its tensors again. */
#ifndef TFS_FORMAT_PYTORCH_REBUILD_H
#define TFS_FORMAT_PYTORCH_REBUILD_H

#include "format/pickle/walk.h"
#include "format/pytorch/storage.h"

/*
 * Walks a pickle whose storages all have their places. The walker needs only its model, and
 * `prefix` may be NULL. On failure the model is left with no tensors.
 */
int tfs_torch_walk(struct tfs_walker *walker, struct tfs_pickle *pickle, struct tfs_storage file,
		   struct tfs_torch_storages *storages, const char *prefix, struct tfs_ctx *ctx);

#endif
