/* Finds a model's files where nothing lists them. */
#ifndef TFS_CATALOG_IMPLIED_H
#define TFS_CATALOG_IMPLIED_H

#include "disk/disk.h"

#define TFS_MAX_IMPLIED_FILES 10000

/*
 * Stats every name in the disk's root that may belong with `name`: the other shards or parts that
 * its number implies, its index, and the shards in that. `name` may also be that of the index, or
 * of the set. A name that is absent is no failure.
 */
int tfs_stat_implied(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name,
		     struct tfs_ctx *ctx);

#endif
