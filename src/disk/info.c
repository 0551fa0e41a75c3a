#include "config.h"

#include "disk/info.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/hash.h"

struct tfs_file_info tfs_info_of(const struct stat *status)
{
	const uint64_t state[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
				  tfs_ns_of(status->st_mtim), tfs_ns_of(status->st_ctim)};

	return (struct tfs_file_info){
		.kind = S_ISREG(status->st_mode)   ? TFS_FILE_REGULAR
			: S_ISDIR(status->st_mode) ? TFS_FILE_DIRECTORY
						   : TFS_FILE_SPECIAL,
		.access = tfs_access_of(status),
		.size = (uint64_t)status->st_size,
		.id = tfs_hash(state, 2 * sizeof(*state), 0),
		.stamp = tfs_hash(state, sizeof(state), 0) | 1,
		.version = {tfs_ns_of(status->st_mtim), tfs_ns_of(status->st_ctim)},
		.atime = status->st_atim,
		.mtime = status->st_mtim,
		.ctime = status->st_ctim,
	};
}

/* fgetxattr(2) refuses O_PATH. */
static ssize_t get_acl(int fd, uint8_t *acl, size_t len)
{
	ssize_t got = fgetxattr(fd, TFS_ACL_ATTRIBUTE, acl, len);
	char path[32];

	if (got >= 0 || errno != EBADF)
		return got;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return getxattr(path, TFS_ACL_ATTRIBUTE, acl, len);
}

/* False if it may have one that we could not read. */
static bool add_acl(int fd, struct tfs_access *access)
{
	ssize_t len = get_acl(fd, NULL, 0);
	uint8_t *acl;
	bool known;

	if (len <= 0)
		return !len || errno == ENODATA || errno == EOPNOTSUPP;
	acl = malloc((size_t)len);
	len = acl ? get_acl(fd, acl, (size_t)len) : -1;
	known = len > 0 && tfs_access_parse_acl(access, acl, (size_t)len);
	free(acl);
	return known;
}

bool tfs_describe_file(int fd, struct tfs_file_info *info)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return false;
	*info = tfs_info_of(&status);
	/* The group's bits are an ACL's mask, and the kernel ignores an ACL with an empty one. */
	if (status.st_mode & S_IRWXG && !add_acl(fd, &info->access))
		tfs_access_limit(&info->access, S_IRWXU);
	return true;
}
