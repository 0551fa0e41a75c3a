#include "config.h"

#include "mount/unmount.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUR_TYPE " - fuse.tensorfs "

/* A line of mountinfo is "ID PARENT MAJOR:MINOR ... - TYPE ...". Spaces in paths are escaped. */
static bool is_our_device(const struct statx *status)
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	char wanted[32], device[32], *line = NULL;
	bool ours = false;
	size_t room = 0;

	snprintf(wanted, sizeof(wanted), "%u:%u", status->stx_dev_major, status->stx_dev_minor);
	while (!ours && table && getline(&line, &room, table) > 0)
		ours = sscanf(line, "%*s %*s %31s", device) == 1 && strcmp(device, wanted) == 0 &&
		       strstr(line, OUR_TYPE);
	free(line);
	if (table)
		fclose(table);
	return ours;
}

/* Asked for no field, the kernel gives the device by itself, even of another user's mount. */
static int find_device(const char *path, struct statx *status)
{
	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, status);
}

bool tfs_is_in_mount(const char *path)
{
	struct statx status;

	return find_device(path, &status) == 0 && is_our_device(&status);
}

/* fusermount3 follows no link at the end of a path, so it gets the kernel's name for the folder. */
static int run_fusermount(const char *mount_point, bool detach, struct tfs_ctx *ctx)
{
	char program[] = "fusermount3", flags[] = "-uqz", link[32], path[PATH_MAX] = "";
	int fd = open(mount_point, O_PATH | O_CLOEXEC), status;
	bool named;
	pid_t child;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	named = fd >= 0 && readlink(link, path, sizeof(path) - 1) > 0;
	if (fd >= 0)
		close(fd);
	if (!named)
		return tfs_fail_errno(ctx, "open");
	flags[strlen("-uq")] = detach ? 'z' : '\0';
	errno = posix_spawnp(&child, program, NULL, NULL, (char *[]){program, flags, path, NULL},
			     environ);
	if (errno || waitpid(child, &status, 0) < 0)
		return tfs_fail_errno(ctx, "run fusermount3");
	return status ? tfs_fail(ctx, EBUSY, "the mount is in use, or another user's") : 0;
}

static int unmount(const char *mount_point, bool detach, struct tfs_ctx *ctx)
{
	if (umount2(mount_point, detach ? MNT_DETACH : 0) == 0)
		return 0;
	if (errno == EPERM)
		return run_fusermount(mount_point, detach, ctx);
	return errno == EBUSY ? tfs_fail(ctx, EBUSY, "the mount is in use")
			      : tfs_fail_errno(ctx, "unmount");
}

static bool is_dead(const char *mount_point)
{
	return statvfs(mount_point, &(struct statvfs){0}) != 0 &&
	       (errno == ENOTCONN || errno == ECONNABORTED);
}

int tfs_unmount(const char *mount_point, struct tfs_ctx *ctx)
{
	struct statx status;
	int rc;

	if (find_device(mount_point, &status) != 0)
		rc = tfs_fail_errno(ctx, "open");
	else if (!is_our_device(&status))
		rc = tfs_fail(ctx, EINVAL, "not a tensorfs mount");
	else if (status.stx_attributes_mask & ~status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		rc = tfs_fail(ctx, EINVAL, "inside a tensorfs mount, but not its mount point");
	else
		rc = unmount(mount_point, false, ctx);
	if (rc == -EBUSY && is_dead(mount_point))
		rc = unmount(mount_point, true, ctx);
	if (rc)
		tfs_error_set_file(ctx, mount_point);
	return tfs_cure(ctx, rc,
			rc == -EBUSY ? "fuser -vm lists its users, and fusermount3 -uz detaches it"
				     : NULL);
}
