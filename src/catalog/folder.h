/*
 * Finds files by name in a model's folder. A file may have been compressed where it lay, so a name
 * that is missing stands for that name plus a compression's suffix, and a dead link for its target
 * plus one.
 */
#ifndef TFS_CATALOG_FOLDER_H
#define TFS_CATALOG_FOLDER_H

#include "disk/disk.h"
#include "stream/stream.h"

/* See tfs_file_open() for `shown`. */
struct tfs_folder {
	struct tfs_disk *disk;
	const char *directory;
	struct tfs_access shown;
};

struct tfs_location {
	char path[PATH_MAX]; /* relative to the folder */
	struct tfs_file_info info;
	const struct tfs_compression *compression; /* whose suffix was added, or NULL */
};

/* Also opens the file as it is stored, unless `stored` is NULL. A dead link is -ENOLINK. */
int tfs_locate(const struct tfs_folder *folder, const char *name, struct tfs_location *location,
	       struct tfs_source **stored, struct tfs_ctx *ctx);

/* Opens the bytes that the name stands for, and finds their size. */
int tfs_folder_open(struct tfs_runtime *runtime, const struct tfs_folder *folder, const char *name,
		    struct tfs_location *location, struct tfs_source **source, struct tfs_ctx *ctx);

/* A store whose files are opened in that way. */
struct tfs_store *tfs_folder_store_new(struct tfs_runtime *runtime, struct tfs_folder folder);

/* Of such a store, and valid as long as that. */
struct tfs_folder tfs_store_folder(const struct tfs_store *store);

/* Its `shown`, less what any file denies that has been opened through it, or counted with it. */
struct tfs_access tfs_store_access(struct tfs_store *store);
void tfs_store_narrow(struct tfs_store *store, struct tfs_access access);

#endif
