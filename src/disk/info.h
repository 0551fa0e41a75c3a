/* What a disk tells of one of its files. */
#ifndef TFS_DISK_INFO_H
#define TFS_DISK_INFO_H

#include <stdint.h>
#include <time.h>

#include "disk/access.h"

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
	uint64_t id;	/* stays the same while a directory is the same directory */
	uint64_t stamp; /* changes whenever the bytes or names may have; never TFS_ABSENT */
	/* What its seek index is saved under, so it must be the same in the next process. */
	struct {
		uint64_t mtime_ns, ctime_ns;
	} version;
	struct timespec atime, mtime, ctime;
	const char
		*sha256; /* in hex, if the disk states one, and valid while the disk is; or NULL */
};

#endif
