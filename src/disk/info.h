/* What a disk tells of one of its files. */
#ifndef TFS_DISK_INFO_H
#define TFS_DISK_INFO_H

#include <stdint.h>
#include <time.h>

#include "disk/access.h"
#include "source/source.h"

enum tfs_file_kind {
	TFS_FILE_NONE, /* the record is all zeros */
	TFS_FILE_REGULAR,
	TFS_FILE_DIRECTORY,
	TFS_FILE_SPECIAL,
};

struct tfs_file_info {
	enum tfs_file_kind kind;
	struct tfs_access access;
	uint64_t size;
	uint64_t position; /* in an archive, files are read fastest in its order; elsewhere 0 */
	uint64_t id;	   /* stays the same while it is the same file, whatever happens to it */
	uint64_t stamp;	   /* changes whenever the bytes or names may have; never TFS_ABSENT */
	/* What its seek index is saved under, so it must be the same in the next process. */
	struct tfs_file_version version;
	struct timespec atime, mtime, ctime;
	const char
		*sha256; /* in hex, if the disk states one, and valid while the disk is; or NULL */
};

/* A file of the host as far as stat(2) tells, which knows nothing of ACLs. */
struct tfs_file_info tfs_info_of(const struct stat *status);

/* The same with its ACL. The descriptor may be O_PATH. Sets errno on failure. */
bool tfs_describe_file(int fd, struct tfs_file_info *info);

#endif
