/* A tar or zip file, compressed or not, as the disk of the folder that it holds. */
#ifndef TFS_ARCHIVE_ARCHIVE_H
#define TFS_ARCHIVE_ARCHIVE_H

#include "base/text.h"
#include "disk/disk.h"

/*
 * Reads the file `name` in the root of *disk, and replaces *disk with the archive's, which owns the
 * old one. -EINVAL if the file is no archive. Damage fails this only if it leaves no member.
 * `log` hears the faults of each version of the file once, and may be NULL.
 */
int tfs_archive_disk_new(struct tfs_runtime *runtime, const char *name,
			 void (*log)(struct tfs_text lines), struct tfs_disk **disk,
			 struct tfs_ctx *ctx);

/* Whether a file in the disk's root has the name of an archive and starts with a tar header. */
bool tfs_is_tar_file(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name);

#endif
