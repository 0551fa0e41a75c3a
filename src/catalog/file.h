/* Opens one file of an entry: finds it, joins its parts, unpacks it and learns its SHA-256. */
#ifndef TFS_CATALOG_FILE_H
#define TFS_CATALOG_FILE_H

#include "catalog/catalog.h"
#include "catalog/folder.h"
#include "format/identify.h"

/* The file as it is stored. Only parts that were compressed one by one are unpacked. */
int tfs_open_stored(struct tfs_runtime *runtime, const struct tfs_folder *folder,
		    const struct tfs_entry_file *listed, struct tfs_location *location,
		    struct tfs_source **stored, struct tfs_ctx *ctx);

/*
 * Adds the file to a model whose store is its folder, with no source if this fails, so that the
 * model names all of its files. Only a role that goes by content sets the identity.
 */
int tfs_add_entry_file(struct tfs_model *model, const struct tfs_entry_file *listed,
		       struct tfs_identity *identity, struct tfs_ctx *ctx);

/* The `add_neighbour` of such a model. */
int tfs_add_neighbour(struct tfs_model *model, const char *name, struct tfs_ctx *ctx);

#endif
