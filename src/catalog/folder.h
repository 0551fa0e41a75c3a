/* A model's folder as a store, in which a link to a blob that has been compressed still works. */
#ifndef TFS_CATALOG_FOLDER_H
#define TFS_CATALOG_FOLDER_H

#include "disk/disk.h"
#include "stream/stream.h"

/* Where a model's files are. See tfs_file_open() for `shown`. */
struct tfs_folder {
	struct tfs_disk *disk;
	const char *directory;
	struct tfs_access shown;
};

struct tfs_store *tfs_folder_store_new(struct tfs_runtime *runtime, struct tfs_folder folder);

/* Of such a store, and valid as long as that. */
struct tfs_folder tfs_store_folder(const struct tfs_store *store);

/* For a file whose name has a compression's suffix: fails unless it is compressed. */
int tfs_open_packed(struct tfs_runtime *runtime, struct tfs_source *stored,
		    const struct tfs_file_version *version, struct tfs_source **source,
		    struct tfs_ctx *ctx);
int tfs_fail_not_packed(const struct tfs_source *stored, struct tfs_ctx *ctx);

#endif
