/* One version of an archive's file, with its table of members. Thread-safe. */
#ifndef TFS_ARCHIVE_SNAPSHOT_H
#define TFS_ARCHIVE_SNAPSHOT_H

#include "archive/table.h"
#include "disk/disk.h"

struct tfs_snapshot {
	atomic_uint refs;
	struct tfs_file_info info; /* of the archive's file */
	bool recognised;  /* as an archive, by its content or its name; else it has a fault */
	bool has_members; /* of its own, since faults add an errors.txt */
	struct tfs_table table;
	/* The rest is private. */
	struct tfs_runtime *runtime;
	struct tfs_source *bytes; /* decompressed */
	struct tfs_store *zip;	  /* NULL for a tar file */
	struct tfs_registry open_members;
};

/* Reads the file `name`, which is borrowed, in the root of `host`. Damage becomes faults. */
int tfs_snapshot_new(struct tfs_runtime *runtime, struct tfs_disk *host, const char *name,
		     struct tfs_snapshot **snapshot, struct tfs_ctx *ctx);
void tfs_snapshot_put(struct tfs_snapshot *snapshot);

/* A regular file of the table. All who open it get one source, which holds the snapshot. */
int tfs_snapshot_open(struct tfs_snapshot *snapshot, const struct tfs_content *file,
		      struct tfs_source **source, struct tfs_ctx *ctx);

/* See tfs_disk_check(). */
int tfs_snapshot_check(struct tfs_snapshot *snapshot, bool verify, struct tfs_ctx *ctx);

#endif
