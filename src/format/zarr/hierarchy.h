/* The tree of groups and arrays in a store. */
#ifndef TFS_FORMAT_ZARR_HIERARCHY_H
#define TFS_FORMAT_ZARR_HIERARCHY_H

#include "model/model.h"

/*
 * Adds every array under `root`, which is "" or a folder's name. For a directory, where the model
 * has no file yet, the metadata files become its files, and it watches them and the groups'
 * folders.
 */
int tfs_zarr_read_hierarchy(struct tfs_model *model, struct tfs_store *store, const char *root,
			    struct tfs_ctx *ctx);

#endif
