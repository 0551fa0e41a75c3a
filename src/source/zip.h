/* A zip archive as a store. Its members are sources; `verify` on one checks its CRC-32. */
#ifndef TFS_SOURCE_ZIP_H
#define TFS_SOURCE_ZIP_H

#include "cache/runtime.h"
#include "source/store.h"

/* Reads the central directory. */
int tfs_zip_open(struct tfs_runtime *runtime, struct tfs_source *archive, struct tfs_store **store,
		 struct tfs_ctx *ctx);

/* Calls `each` with the full name of every member that is a file, in storage order. */
int tfs_zip_for_each(struct tfs_store *store, tfs_name_fn *each, void *arg, struct tfs_ctx *ctx);

/* A source of no bytes whose `verify` checks the CRC-32 of every member, on all cores. */
struct tfs_source *tfs_zip_checker_new(struct tfs_store *store);

#endif
