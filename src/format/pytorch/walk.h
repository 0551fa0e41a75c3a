/* Finds the tensors in what a pickle holds, and names them. */
#ifndef TFS_FORMAT_PYTORCH_WALK_H
#define TFS_FORMAT_PYTORCH_WALK_H

#include "format/pytorch/storage.h"

/*
 * Adds the tensors, whose names start with `prefix` unless that is empty, and the numbers and
 * strings of the top level. A pickle can be walked once.
 */
int tfs_torch_walk(struct tfs_model *model, const struct tfs_pickle *pickle,
		   const struct tfs_torch_storages *storages, const char *prefix,
		   struct tfs_ctx *ctx);

#endif
