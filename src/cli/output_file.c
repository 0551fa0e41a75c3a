#include "config.h"

#include "cli/output_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/cli.h"

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Opens the directory that holds the path's last name, making it if need be; or returns -1. */
static int open_parent(int root_fd, const char **path)
{
	int fd = openat(root_fd, ".", DIRECTORY_FLAGS);

	for (const char *slash; fd >= 0 && (slash = strchr(*path, '/')); *path = slash + 1) {
		char name[NAME_MAX + 1];
		int inner;

		snprintf(name, sizeof(name), "%.*s", (int)(slash - *path), *path);
		inner = mkdirat(fd, name, ACCESSPERMS) == 0 || errno == EEXIST
				? openat(fd, name, DIRECTORY_FLAGS)
				: -1;
		close(fd);
		fd = inner;
	}
	return fd;
}

static int fail_writing(struct tfs_ctx *ctx)
{
	if (errno == EEXIST)
		return tfs_cure(ctx, tfs_fail(ctx, EEXIST, "exists already"),
				"use --force to replace it");
	return tfs_cure(ctx, tfs_fail_errno(ctx, "write"), NULL);
}

static bool publish(int parent, const char *temporary, const char *name, bool replace)
{
	if (renameat2(parent, temporary, parent, name, replace ? 0 : RENAME_NOREPLACE) == 0)
		return true;
	/* NFS knows no RENAME_NOREPLACE, but a link refuses to replace too. */
	return errno == EINVAL && linkat(parent, temporary, parent, name, 0) == 0;
}

static int write_in(int parent, const char *name, bool replace, struct tfs_readahead *readahead,
		    bool *unwritable, struct tfs_ctx *ctx)
{
	char temporary[NAME_MAX + 1];
	struct stat status;
	int fd, rc;

	if (!replace && fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
		errno = EEXIST;
		return fail_writing(ctx);
	}
	/* No tensor's file starts with a dot. */
	snprintf(temporary, sizeof(temporary), ".tensorfs-%d-%llx.partial", (int)getpid(),
		 (unsigned long long)tfs_now_ns());
	fd = openat(parent, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
	if (fd < 0)
		return fail_writing(ctx);
	rc = copy_source(readahead, fd, unwritable, ctx);
	if ((close(fd) != 0 && !rc) || (!rc && !publish(parent, temporary, name, replace))) {
		*unwritable = true;
		rc = fail_writing(ctx);
	}
	unlinkat(parent, temporary, 0);
	return rc;
}

int write_output_file(int root_fd, const char *path, bool replace, struct tfs_readahead *readahead,
		      bool *unwritable, struct tfs_ctx *ctx)
{
	const char *name = path;
	int parent = open_parent(root_fd, &name), rc;

	*unwritable = true;
	rc = parent < 0 ? fail_writing(ctx)
			: write_in(parent, name, replace, readahead, unwritable, ctx);
	if (rc && *unwritable)
		tfs_error_set_file(ctx, path);
	if (parent >= 0)
		close(parent);
	return rc;
}

void remove_output_file(int root_fd, const char *path)
{
	int parent = open_parent(root_fd, &path);

	if (parent < 0)
		return;
	unlinkat(parent, path, 0);
	close(parent);
}
