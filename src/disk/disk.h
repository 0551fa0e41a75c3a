/*
 * SOURCE as a tree of files: a directory, or what an archive holds. Every path is resolved here,
 * under the rules of access: symbolic links obey `symlinks=`, and no path ever enters our own
 * mount. A file is given as a `directory`, relative to the root and "" for the root itself, and a
 * `name` relative to that. Thread-safe.
 */
#ifndef TFS_DISK_DISK_H
#define TFS_DISK_DISK_H

#include <limits.h>

#include "base/clock.h"
#include "cache/runtime.h"
#include "disk/access.h"
#include "source/store.h"

#define TFS_MAX_LINKS 40 /* on one path */

struct tfs_disk;

/* The strings are copied. */
struct tfs_disk_config {
	const char *root;	 /* canonical */
	const char *mount_point; /* canonical, or NULL */
	const char *chosen_name; /* a name in the root that the user gave, and may lead anywhere */
	bool links_inside_only;
	bool shared; /* other users read through us, so directories on the way narrow a mode */
};

/* The disk of a directory. */
int tfs_disk_new(struct tfs_runtime *runtime, const struct tfs_disk_config *config,
		 struct tfs_disk **disk, struct tfs_ctx *ctx);

/* After all its files, stores and jobs have ended. */
void tfs_disk_free(struct tfs_disk *disk);

/* Empty for an archive. */
const char *tfs_disk_root(const struct tfs_disk *disk);

/* Keeps paths off this device too, wherever else the mount may appear. */
void tfs_disk_avoid(struct tfs_disk *disk, dev_t device);

/* Closes the descriptors not used since the last call, so that deleted files free their space. */
void tfs_disk_close_idle(struct tfs_disk *disk);

/*
 * Fails with the first fault of the disk as a whole, which only an archive can have. With `verify`,
 * or while the runtime is indexing, it first reads all of it to compare its checksums.
 */
int tfs_disk_check(struct tfs_disk *disk, bool verify, struct tfs_ctx *ctx);

/* Follows links. One to nothing is -ENOLINK, and a path that the rules forbid is -EXDEV. */
int tfs_disk_stat(struct tfs_disk *disk, const char *directory, const char *name,
		  struct stat *status, struct tfs_ctx *ctx);

/* Where a symbolic link points, without following it. False if the name is no link. */
bool tfs_disk_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			char target[PATH_MAX]);

/* Changes with the inode, size, mtime or ctime. Never TFS_ABSENT. */
uint64_t tfs_stamp_of(const struct stat *status);

/*
 * The time under which a file's seek index is kept. Members of archives often share an mtime, so
 * each has a number in st_rdev that tells it apart. For other regular files that field is 0.
 */
static inline uint64_t tfs_index_time_ns(const struct stat *status)
{
	return tfs_ns_of(status->st_mtim) + status->st_rdev;
}

static inline int tfs_fail_stale(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, ESTALE, "changed while it was open");
}

struct tfs_names {
	TFS_ARRAY(char *) list;
};

/* The names in a directory, in byte order. The caller frees them, after a failure too. */
int tfs_disk_list(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_names *names, struct tfs_ctx *ctx);
void tfs_names_free(struct tfs_names *names);

/* Appends a copy. False if there is no memory. */
bool tfs_names_add(struct tfs_names *names, const char *name);

/*
 * A regular file as it is now: once it changes, reads fail with -ESTALE. All paths to one file
 * give one source. It holds a descriptor only while it is in use, so any number can be open. Its
 * bytes will be `shown` to those users, so a shared disk refuses a file that is more private.
 */
int tfs_file_open(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_access shown, struct tfs_source **file, struct stat *status,
		  struct tfs_ctx *ctx);

/* A directory as a store. See tfs_file_open() for `shown`. */
struct tfs_store *tfs_directory_store_new(struct tfs_disk *disk, const char *directory,
					  struct tfs_access shown);

#endif
