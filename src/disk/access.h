/* Who may read something, in the terms of a file's mode. */
#ifndef TFS_DISK_ACCESS_H
#define TFS_DISK_ACCESS_H

#include <stdbool.h>
#include <sys/stat.h>

#include "base/hash.h"

#define TFS_ALL_READ (S_IRUSR | S_IRGRP | S_IROTH)
#define TFS_ALL_SEARCH (S_IXUSR | S_IXGRP | S_IXOTH)

struct tfs_access {
	mode_t mode; /* permission bits only */
	uid_t uid;
	gid_t gid;
};

/* For bytes that we only look at ourselves. */
#define TFS_NOBODY ((struct tfs_access){0})

static inline struct tfs_access tfs_access_of(const struct stat *status)
{
	return (struct tfs_access){status->st_mode & ACCESSPERMS, status->st_uid, status->st_gid};
}

/* The mode, for the owner and group of `access`, that grants nobody more than both do. */
static inline mode_t tfs_access_common(struct tfs_access access, struct tfs_access other)
{
	mode_t user = other.mode >> 6 & 7, group = other.mode >> 3 & 7, rest = other.mode & 7;

	/* Where the ids differ we cannot tell in which of the other's classes a user falls. */
	if (access.uid != other.uid)
		user = group & rest;
	if (access.gid != other.gid)
		group = rest = group & rest;
	return access.mode & (user << 6 | group << 3 | rest);
}

/* Leaves only what `other` grants too. */
static inline void tfs_access_narrow(struct tfs_access *access, struct tfs_access other)
{
	access->mode = tfs_access_common(*access, other);
}

/* Reading, for those who can both list a directory and pass it. */
static inline struct tfs_access tfs_access_inside(struct tfs_access directory)
{
	directory.mode &= (directory.mode & TFS_ALL_SEARCH) << 2;
	return directory;
}

static inline uint64_t tfs_access_hash(struct tfs_access access, uint64_t seed)
{
	return tfs_hash(&access, sizeof(access), seed);
}

#endif
