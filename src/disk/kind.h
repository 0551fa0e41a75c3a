/* What a kind of disk implements: a directory (host.h), or an archive. */
#ifndef TFS_DISK_KIND_H
#define TFS_DISK_KIND_H

#include "base/hash.h"
#include "disk/disk.h"

/* See the functions of disk.h. `list` may give any order, and those from `read_link` on are
 * optional. */
struct tfs_disk_ops {
	int (*stat)(struct tfs_disk *disk, const char *directory, const char *name,
		    struct tfs_file_info *info, struct tfs_ctx *ctx);
	int (*list)(struct tfs_disk *disk, const char *directory, const char *name,
		    struct tfs_names *names, struct tfs_ctx *ctx);
	int (*open_file)(struct tfs_disk *disk, const char *directory, const char *name,
			 struct tfs_access shown, struct tfs_source **file,
			 struct tfs_file_info *info, struct tfs_ctx *ctx);
	void (*destroy)(struct tfs_disk *disk);

	bool (*read_link)(struct tfs_disk *disk, const char *directory, const char *name,
			  char target[PATH_MAX]);
	int (*check)(struct tfs_disk *disk, bool verify, struct tfs_ctx *ctx);
	bool (*space)(struct tfs_disk *disk, struct statvfs *space);
	void (*avoid)(struct tfs_disk *disk, dev_t device);
	void (*close_idle)(struct tfs_disk *disk);
};

/* The first member of each kind of disk. */
struct tfs_disk {
	const struct tfs_disk_ops *ops;
	const char *root;
	bool shared;
};

/* A Zarr chunk that is not fetched yet must not pass for an absent one. */
static inline int tfs_fail_dangling(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, ENOLINK, "a symbolic link whose target is missing"),
			"download it");
}

/* Fails if the disk is shared, and some to whom a thing is `shown` may not read it. */
int tfs_disk_check_shown(const struct tfs_disk *disk, struct tfs_access access,
			 struct tfs_access shown, struct tfs_ctx *ctx);

/* For `open_file`: fails unless this is a regular file that may be `shown`. */
int tfs_disk_check_servable(const struct tfs_disk *disk, const struct tfs_file_info *info,
			    struct tfs_access shown, struct tfs_ctx *ctx);

#endif
