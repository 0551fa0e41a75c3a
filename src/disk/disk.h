/*
 * SOURCE as a tree of files: a directory, or what an archive holds. Every path is resolved here,
 * under the rules of access: symbolic links obey `symlinks=`, and no path ever enters our own
 * mount. A file is given as a `directory`, relative to the root and "" for the root itself, and a
 * `name` relative to that. Thread-safe.
 */
#ifndef TFS_DISK_DISK_H
#define TFS_DISK_DISK_H

#include <limits.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "cache/runtime.h"
#include "disk/info.h"
#include "source/store.h"

#define TFS_MAX_LINKS 40 /* on one path */

struct tfs_disk;

struct tfs_disk_config {
	const char *mount_point; /* canonical, or NULL; it is copied */
	bool links_inside_only;
	bool shared; /* other users read through us, so directories on the way narrow a mode */
};

/* Where SOURCE is. */
struct tfs_place {
	struct tfs_disk *disk;
	/* In the disk's root: a file or a set of files, which need not exist, or "." for the root.
	 */
	char name[NAME_MAX + 1];
	char inside[PATH_MAX]; /* the rest of a SOURCE that goes on into that file, or "" */
	char label[PATH_MAX];  /* SOURCE for the mount table: absolute, and with no secret in it */
	bool is_remote;	       /* messages show the label, which is set even if the open fails */
};

/* How a kind of disk is opened. `place` starts as zeros, and gets no disk on failure. */
typedef int tfs_disk_open_fn(struct tfs_runtime *runtime, const char *source,
			     const struct tfs_disk_config *config, struct tfs_place *place,
			     struct tfs_ctx *ctx);

/* SOURCE is a path. The disk is that directory, or else the directory of that file. */
tfs_disk_open_fn tfs_host_disk_open;

/* After all its files, stores and jobs have ended. */
void tfs_disk_free(struct tfs_disk *disk);

/* Canonical for a directory of the host, and empty for any other disk. */
const char *tfs_disk_root(const struct tfs_disk *disk);

/* The totals of the filesystem that holds it. False if there are none. */
bool tfs_disk_space(struct tfs_disk *disk, struct statvfs *space);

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
		  struct tfs_file_info *info, struct tfs_ctx *ctx);

/* Where a symbolic link points, without following it. False if the name is no link. */
bool tfs_disk_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			char target[PATH_MAX]);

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
 * A regular file as it is now: once its bytes may have changed, reads fail with -ESTALE. All paths
 * to one file give one source. It holds a descriptor only while it is in use, so any number can be
 * open. Its bytes will be `shown` to those users, so a shared disk refuses a file that is more
 * private.
 */
int tfs_file_open(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_access shown, struct tfs_source **file, struct tfs_file_info *info,
		  struct tfs_ctx *ctx);

/*
 * The files behind an open handle, which tfs_source_revalidate() adds to `ctx->holds`. A held file
 * stays readable through whatever leaves its bytes alone, such as chmod, mv and rm.
 */
struct tfs_holds {
	TFS_ARRAY(struct tfs_source *) files;
};

void tfs_holds_release(struct tfs_holds *holds);

/* A directory as a store. See tfs_file_open() for `shown`. */
struct tfs_store *tfs_directory_store_new(struct tfs_disk *disk, const char *directory,
					  struct tfs_access shown);

/* That `shown`, less what any file that has been opened through the store denies. */
struct tfs_access tfs_directory_store_access(struct tfs_store *store);

#endif
