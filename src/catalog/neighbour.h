/* Files that lie beside a model without being part of it, such as its config.json. */
#ifndef TFS_CATALOG_NEIGHBOUR_H
#define TFS_CATALOG_NEIGHBOUR_H

#include "catalog/catalog.h"

/*
 * Opens a name in the model's store, and sets *source to NULL if there is none. A `watcher` with
 * the same store, unless NULL, watches the name.
 */
int tfs_neighbour_open(const struct tfs_model *model, const char *name, struct tfs_model *watcher,
		       struct tfs_source **source, struct tfs_ctx *ctx);

/* Counts the file that tfs_neighbour_open() would find in the entry's mode, times and signature. */
void tfs_neighbour_count(struct tfs_disk *disk, const char *directory, const char *name,
			 struct tfs_entry *entry);

/* Sets the model's `config` to any config.json beside it, and watches it. A failure is a fault. */
int tfs_model_find_config(struct tfs_model *model, struct tfs_ctx *ctx);

#endif
