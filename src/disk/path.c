/*
 * Resolves paths one name at a time. The kernel would follow a link into our own mount, where the
 * lookup waits for a lock that the request we are serving holds.
 */
#include "config.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef HAVE_LINUX_OPENAT2_H
#include <linux/openat2.h>
#endif

#include "disk/host.h"

struct walk {
	const struct tfs_host *host;
	char at[PATH_MAX];   /* canonical; empty for "/" */
	char base[PATH_MAX]; /* the reader has already passed the directories down to here */
	unsigned links;
	bool minds_passage; /* of the directories past `base` */
	bool narrowed;
	struct tfs_access passage; /* who can pass the directories on the way */
};

/* What follows `ancestor` in a canonical path, or NULL if the path is not at or under it. */
static const char *under(const char *path, const char *ancestor)
{
	size_t len = strcmp(ancestor, "/") == 0 ? 0 : strlen(ancestor);

	if (strncmp(path, ancestor, len) != 0 || (path[len] && path[len] != '/'))
		return NULL;
	return path + len + (path[len] == '/');
}

/* A path to use with root_fd, which still shows the source when the mount lies over it. */
static const char *from_root(const struct walk *walk)
{
	const char *rest = under(walk->at, walk->host->root);

	if (rest)
		return *rest ? rest : ".";
	return walk->at[0] ? walk->at : "/";
}

static bool in_own_mount(const struct tfs_host *host, const char *path)
{
	if (!host->mount_point || !under(path, host->mount_point))
		return false;
	return !under(path, host->root) || !under(host->root, host->mount_point);
}

static int refuse_own_mount(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EXDEV, "it leads into this mount"),
			"mount somewhere else");
}

static int fail_open(int code, struct tfs_ctx *ctx)
{
	errno = code;
	return code == ENOENT || code == ENOTDIR ? tfs_fail(ctx, ENOENT, "missing")
						 : tfs_fail_errno(ctx, "open");
}

/* Opens a path that has no link in it, and with `same_mount` crosses no mount either. */
static int open_direct(int root_fd, const char *path, int flags, bool same_mount)
{
#ifdef HAVE_LINUX_OPENAT2_H
	struct open_how how = {
		.flags = (unsigned)flags,
		.resolve =
			RESOLVE_NO_SYMLINKS | (same_mount ? RESOLVE_NO_XDEV | RESOLVE_BENEATH : 0),
	};
	int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));

	/* Kernels before 5.6 lack the call, and some containers forbid it. */
	if (fd >= 0 || (errno != ENOSYS && errno != EPERM))
		return fd;
#endif
	errno = EXDEV;
	return same_mount ? -1 : openat(root_fd, path, flags | O_NOFOLLOW);
}

/* Describes a descriptor that was just opened, if `info` is set, and returns it or an error. */
static int describe(int fd, struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	int rc;

	if (fd >= 0 && (!info || tfs_describe_file(fd, info)))
		return fd;
	rc = fail_open(errno, ctx);
	if (fd >= 0)
		close(fd);
	return rc;
}

static bool grants_all(struct tfs_access access, mode_t bits)
{
	return (tfs_access_plain_mode(access) & bits) == bits;
}

static int pass_directory(struct walk *walk, struct tfs_ctx *ctx)
{
	struct tfs_file_info info = {0};
	struct tfs_access passers;
	int fd;

	if (!walk->minds_passage || under(walk->base, walk->at))
		return 0;
	fd = describe(open_direct(walk->host->root_fd, from_root(walk), O_PATH | O_CLOEXEC, false),
		      &info, ctx);
	if (fd < 0)
		return fd;
	close(fd);
	if (grants_all(info.access, TFS_ALL_SEARCH))
		return 0;
	passers = tfs_access_map(info.access, S_IXOTH, S_IRWXO);
	passers.hides_status = true;
	if (walk->narrowed)
		tfs_access_narrow(&walk->passage, passers);
	else
		walk->passage = passers;
	walk->narrowed = true;
	return 0;
}

static void step_up(struct walk *walk)
{
	char *slash = strrchr(walk->at, '/');

	if (slash)
		*slash = '\0';
}

static int walk_path(struct walk *walk, const char *path, bool more_follows, struct tfs_ctx *ctx);

static int follow_link(struct walk *walk, bool more_follows, struct tfs_ctx *ctx)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(walk->host->root_fd, from_root(walk), target, sizeof(target) - 1);
	int rc;

	if (len < 0 || ++walk->links > TFS_MAX_LINKS)
		return fail_open(len < 0 ? errno : ELOOP, ctx);
	target[len] = '\0';
	step_up(walk);
	if (target[0] == '/')
		walk->at[0] = '\0';
	rc = walk_path(walk, target, more_follows, ctx);
	return rc == -ENOENT ? tfs_fail_dangling(ctx) : rc;
}

static int step_down(struct walk *walk, const char *name, size_t len, bool more_follows,
		     struct tfs_ctx *ctx)
{
	size_t used = strlen(walk->at);
	struct stat status;

	if (used + len + 2 > sizeof(walk->at))
		return fail_open(ENAMETOOLONG, ctx);
	snprintf(walk->at + used, sizeof(walk->at) - used, "/%.*s", (int)len, name);
	if (under(walk->host->root, walk->at))
		return 0;
	if (in_own_mount(walk->host, walk->at))
		return refuse_own_mount(ctx);
	if (fstatat(walk->host->root_fd, from_root(walk), &status, AT_SYMLINK_NOFOLLOW) != 0)
		return fail_open(errno, ctx);
	if (status.st_dev == walk->host->own_device)
		return refuse_own_mount(ctx);
	if (S_ISLNK(status.st_mode))
		return follow_link(walk, more_follows, ctx);
	if (more_follows && !S_ISDIR(status.st_mode))
		return fail_open(ENOTDIR, ctx);
	return more_follows ? pass_directory(walk, ctx) : 0;
}

static int walk_path(struct walk *walk, const char *path, bool more_follows, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t len; !rc && *path; path += len + (path[len] == '/')) {
		len = strcspn(path, "/");
		if (len == 2 && strncmp(path, "..", len) == 0)
			step_up(walk);
		else if (len > 1 || (len == 1 && path[0] != '.'))
			rc = step_down(walk, path, len, more_follows || path[len], ctx);
	}
	return rc;
}

static int resolve(struct walk *walk, const char *directory, const char *name, struct tfs_ctx *ctx)
{
	const struct tfs_host *host = walk->host;
	bool chosen = host->chosen_name && !directory[0] && strcmp(name, host->chosen_name) == 0;
	int rc;

	snprintf(walk->at, sizeof(walk->at), "%s", strcmp(host->root, "/") == 0 ? "" : host->root);
	memcpy(walk->base, walk->at, sizeof(walk->base));
	rc = walk_path(walk, directory, true, ctx);
	if (!walk->minds_passage) {
		memcpy(walk->base, walk->at, sizeof(walk->base));
		walk->minds_passage = host->disk.shared;
	}
	if (!rc)
		rc = walk_path(walk, name, false, ctx);
	if (rc)
		return rc;
	if (in_own_mount(host, walk->at))
		return refuse_own_mount(ctx);
	if (host->links_inside_only && !chosen && !under(walk->at, host->root))
		return tfs_cure(
			ctx, tfs_fail(ctx, EXDEV, "it leads out of the source directory"),
			"mount a directory that holds the target too, or use -o symlinks=all");
	return 0;
}

static int open_by_walking(struct walk *walk, const char *directory, const char *name, int flags,
			   struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	int fd = resolve(walk, directory, name, ctx);

	if (!fd)
		fd = describe(open_direct(walk->host->root_fd, from_root(walk), flags, false), info,
			      ctx);
	if (fd >= 0 && info && walk->narrowed)
		tfs_access_narrow(&info->access, walk->passage);
	return fd;
}

int tfs_host_open_path(struct tfs_host *host, const char *directory, const char *name, int flags,
		       struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	char path[PATH_MAX];
	int fd;

	flags |= O_CLOEXEC;
	if (snprintf(path, sizeof(path), "./%s/%s", directory, name) >= (int)sizeof(path))
		return fail_open(ENAMETOOLONG, ctx);
	if (!host->disk.shared || !strchr(name, '/')) {
		fd = open_direct(host->root_fd, path, flags, true);
		if (fd >= 0 || (errno != ELOOP && errno != EXDEV && errno != EAGAIN))
			return describe(fd, info, ctx);
	}
	return open_by_walking(&(struct walk){.host = host}, directory, name, flags, info, ctx);
}

bool tfs_is_public_directory(const char *path)
{
	char above[PATH_MAX];
	bool is_public = true;

	snprintf(above, sizeof(above), "%s", path);
	for (char *slash; is_public && (slash = strrchr(above, '/')); *slash = '\0') {
		struct tfs_file_info info = {0};
		int fd = describe(open(above, O_PATH | O_CLOEXEC), &info, &(struct tfs_ctx){0});

		is_public = fd >= 0 && grants_all(info.access, TFS_ALL_SEARCH);
		if (fd >= 0)
			close(fd);
	}
	return is_public;
}

bool tfs_host_is_public(struct tfs_host *host, const char *directory, const char *name, uint64_t id)
{
	struct tfs_file_info info = {0};
	int fd = open_by_walking(&(struct walk){.host = host, .minds_passage = true}, directory,
				 name, O_PATH | O_CLOEXEC, &info, &(struct tfs_ctx){0});

	if (fd < 0)
		return false;
	close(fd);
	return host->root_is_public && info.id == id && grants_all(info.access, TFS_ALL_READ);
}
