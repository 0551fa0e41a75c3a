#include "config.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "pack/internal.h"

struct copy {
	int from, to;
	char names[XATTR_LIST_MAX];
	char value[XATTR_SIZE_MAX], present[XATTR_SIZE_MAX];
};

/* Not tfs_fail_errno(), whose codes for these would say that the data is at fault. */
static int fail_copying(struct tfs_ctx *ctx, const char *what)
{
	return tfs_fail(ctx, EPERM, "cannot give the new file its %s: %s", what, strerror(errno));
}

/* A label that the system has given the new file too may be one that we cannot set. */
static int copy_xattr(struct copy *copy, const char *name, struct tfs_ctx *ctx)
{
	ssize_t len = fgetxattr(copy->from, name, copy->value, sizeof(copy->value));

	if (len < 0)
		return errno == ENODATA || errno == ENOTSUP ? 0 : fail_copying(ctx, name);
	if (fgetxattr(copy->to, name, copy->present, sizeof(copy->present)) == len &&
	    memcmp(copy->value, copy->present, (size_t)len) == 0)
		return 0;
	return fsetxattr(copy->to, name, copy->value, (size_t)len, 0) ? fail_copying(ctx, name) : 0;
}

/* The kernel's own checksums of the old content. */
static bool is_about_content(const char *name)
{
	return strcmp(name, "security.ima") == 0 || strcmp(name, "security.evm") == 0;
}

/* The ACL comes last, since it may take away the right to set the others. */
static int copy_xattrs(struct copy *copy, struct tfs_ctx *ctx)
{
	ssize_t len = flistxattr(copy->from, copy->names, sizeof(copy->names));
	int rc = 0;

	if (len < 0)
		return errno == ENOTSUP ? 0 : fail_copying(ctx, "extended attributes");
	for (const char *name = copy->names; !rc && name < copy->names + len;
	     name += strlen(name) + 1)
		if (strcmp(name, TFS_ACL_ATTRIBUTE) != 0 && !is_about_content(name))
			rc = copy_xattr(copy, name, ctx);
	/* The new file may have inherited one from its folder. */
	if (!rc && fgetxattr(copy->to, TFS_ACL_ATTRIBUTE, NULL, 0) > 0 &&
	    fremovexattr(copy->to, TFS_ACL_ATTRIBUTE))
		rc = fail_copying(ctx, "ACL");
	return rc ? rc : copy_xattr(copy, TFS_ACL_ATTRIBUTE, ctx);
}

/* What is the same already is not set, since filesystems such as FAT refuse to. */
int tfs_copy_owner(const struct stat *status, int to, struct tfs_ctx *ctx)
{
	struct stat now;

	if (fstat(to, &now) != 0 ||
	    ((now.st_uid != status->st_uid || now.st_gid != status->st_gid) &&
	     fchown(to, status->st_uid, status->st_gid) != 0))
		return fail_copying(ctx, "owner and group");
	return 0;
}

int tfs_copy_attributes(int from, const struct stat *status, int to, struct tfs_ctx *ctx)
{
	struct copy *copy = malloc(sizeof(*copy));
	struct stat now;
	int rc;

	if (!copy)
		return tfs_no_memory(ctx);
	copy->from = from;
	copy->to = to;
	rc = copy_xattrs(copy, ctx);
	free(copy);
	if (rc)
		return rc;
	if (fstat(to, &now) != 0 ||
	    (now.st_mode != status->st_mode && fchmod(to, status->st_mode & ALLPERMS) != 0))
		return fail_copying(ctx, "mode");
	if (futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}) != 0)
		return fail_copying(ctx, "times");
	return 0;
}
