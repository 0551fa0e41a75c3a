/*
 * The files of a model that hold only data. They have no header to tell them by, and any bytes may
 * start them, so only a name's suffix says that one is compressed.
 */
#ifndef TFS_CATALOG_DATA_FILE_H
#define TFS_CATALOG_DATA_FILE_H

#include "catalog/folder.h"
#include "model/model.h"

/*
 * Adds a file that is opened at its first read, with no source if this fails. The caller puts
 * *stored, which is the file as it is on the disk.
 */
int tfs_add_unopened(struct tfs_model *model, const struct tfs_folder *folder, const char *name,
		     const char *path, bool decompress, struct tfs_source **stored,
		     struct tfs_ctx *ctx);

/* The `add_neighbour` of a model whose store is a directory. */
int tfs_add_neighbour(struct tfs_model *model, const char *name, struct tfs_ctx *ctx);

#endif
