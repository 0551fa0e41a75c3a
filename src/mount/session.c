/* Mounting, leaving the terminal, the loop, and unmounting. */
#include "config.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/directories.h"
#include "mount/internal.h"

#define IDLE_WORKERS 16
#define DESCRIPTOR_PREFIX "/dev/fd/" /* to libfuse, a mount that exists already */

#define NO_MOUNT_CURE "tensorfs cat and tensorfs extract read tensors without a mount"

static int blame(struct tfs_ctx *ctx, int rc, const char *file, const char *cure)
{
	tfs_error_set_file(ctx, file);
	return tfs_cure(ctx, rc, cure);
}

static int check_device(struct tfs_ctx *ctx)
{
	/* fusermount3 may be able to open what we cannot. */
	if (access("/dev/fuse", F_OK) == 0)
		return 0;
	return blame(ctx, tfs_fail(ctx, ENODEV, "not there, so nothing can be mounted"),
		     "/dev/fuse", NO_MOUNT_CURE);
}

static bool names_descriptor(const char *path)
{
	return tfs_text_starts(tfs_text_of(path), DESCRIPTOR_PREFIX) &&
	       tfs_text_to_u64(tfs_text_of(path + strlen(DESCRIPTOR_PREFIX)), &(uint64_t){0});
}

/* realpath(3) for a path whose last names need not exist yet. */
static bool resolve_missing(const char *path, char canonical[PATH_MAX])
{
	char parent[PATH_MAX], copy[PATH_MAX];
	const char *name;
	size_t len;

	if (realpath(path, canonical))
		return true;
	if (errno != ENOENT)
		return false;
	snprintf(parent, sizeof(parent), "%s", path);
	snprintf(copy, sizeof(copy), "%s", path);
	name = basename(copy);
	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
	    !resolve_missing(dirname(parent), canonical))
		return false;
	len = strcmp(canonical, "/") == 0 ? 0 : strlen(canonical);
	errno = ENAMETOOLONG;
	return snprintf(canonical + len, PATH_MAX - len, "/%s", name) < (int)(PATH_MAX - len);
}

int tfs_mount_prepare(const char *mount_point, char canonical[PATH_MAX], struct tfs_ctx *ctx)
{
	struct statvfs totals;
	struct stat status;
	int rc;

	if (names_descriptor(mount_point)) {
		rc = tfs_fail(
			ctx, EPERM,
			"mounted by another program, as with drop_privileges, so tensorfs cannot make it ro,nosuid,nodev or have modes enforced");
		return blame(ctx, rc, mount_point,
			     "unmount it, and use setuid=USER in place of drop_privileges");
	}
	rc = check_device(ctx);
	if (rc)
		return rc;
	/* Unlike stat, this always asks the daemon. */
	if (statvfs(mount_point, &totals) != 0 && (errno == ENOTCONN || errno == ECONNABORTED)) {
		rc = tfs_fail(
			ctx, ENOTCONN,
			"a dead mount, whose daemon was killed; run fusermount3 -u '%s' and mount again",
			mount_point);
		return blame(ctx, rc, mount_point, NULL);
	}
	if (!resolve_missing(mount_point, canonical))
		rc = tfs_fail_errno(ctx, "make the mount point");
	else if (stat(canonical, &status) == 0 && !S_ISDIR(status.st_mode))
		rc = tfs_fail(ctx, ENOTDIR, "not a directory");
	return rc ? blame(ctx, rc, mount_point, "choose another mount point") : 0;
}

static struct fuse_session *new_session(struct tfs_server *server,
					const struct tfs_mount_config *config)
{
	struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
	struct fuse_session *session = NULL;
	struct tfs_buf name = {0};
	char *options = NULL;

	/* The last word wins, so the user may change the name but not the flags. */
	tfs_buf_printf(&name, "fsname=%s", tfs_tree_label(server->tree));
	if (!name.failed && !fuse_opt_add_opt_escaped(&options, name.data) &&
	    !(config->fuse_options[0] && fuse_opt_add_opt(&options, config->fuse_options)) &&
	    !fuse_opt_add_opt(&options, "subtype=tensorfs,ro,nosuid,nodev") &&
	    !fuse_opt_add_arg(&args, "tensorfs") && !fuse_opt_add_arg(&args, "-o") &&
	    !fuse_opt_add_arg(&args, options))
		session = fuse_session_new(&args, &tfs_operations, sizeof(tfs_operations), server);
	fuse_opt_free_args(&args);
	free(options);
	tfs_buf_free(&name);
	return session;
}

/* Returns 0 after an unmount, a signal's number, or a negative error. */
static int run_loop(struct fuse_session *session)
{
#if FUSE_USE_VERSION >= 312
	struct fuse_loop_config *loop = fuse_loop_cfg_create();
	int result;

	if (!loop)
		return -ENOMEM;
	fuse_loop_cfg_set_max_threads(loop, TFS_MOST_WORKERS);
	fuse_loop_cfg_set_idle_threads(loop, IDLE_WORKERS);
	result = fuse_session_loop_mt(session, loop);
	fuse_loop_cfg_destroy(loop);
	return result;
#else
	return fuse_session_loop_mt(session,
				    &(struct fuse_loop_config){.max_idle_threads = IDLE_WORKERS});
#endif
}

static int serve_mounted(struct tfs_server *server, const struct tfs_mount_config *config,
			 struct tfs_ctx *ctx)
{
	struct statx own;
	int result;

	/* This asks the kernel alone; there is nobody to answer a request yet. */
	if (statx(AT_FDCWD, config->mount_point, AT_STATX_DONT_SYNC, 0, &own) == 0)
		tfs_disk_avoid(tfs_tree_disk(server->tree),
			       makedev(own.stx_dev_major, own.stx_dev_minor));
	/* Threads do not survive a fork. */
	tfs_pool_drain(tfs_tree_runtime(server->tree)->pool);
	if (fuse_daemonize(config->foreground) != 0)
		return tfs_fail_errno(ctx, "start the daemon");
	if (!config->foreground)
		tfs_mount_log_to_syslog();

	if (config->mounted)
		config->mounted(config->arg);
	result = tfs_handshake(server->session, ctx);
	if (!result)
		result = tfs_watchdog_start(server, ctx);
	if (result)
		return result;
	result = run_loop(server->session);
	tfs_watchdog_stop(server);
	tfs_server_close_all(server);
	errno = -result;
	return result < 0 ? tfs_fail_errno(ctx, "serve the mount") : 0;
}

int tfs_mount_serve(struct tfs_tree *tree, const struct tfs_mount_config *config,
		    struct tfs_ctx *ctx)
{
	struct tfs_server server = {.tree = tree,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .wake_watchdog = PTHREAD_COND_INITIALIZER};
	int rc;

	tfs_list_init(&server.opened);
	tfs_list_init(&server.requests);
	server.session = new_session(&server, config);
	if (!server.session)
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "the mount options were refused"),
				"see tensorfs --help");
	if (fuse_set_signal_handlers(server.session) != 0) {
		rc = tfs_fail_errno(ctx, "handle signals");
	} else if (!tfs_make_directories(config->mount_point, ACCESSPERMS)) {
		rc = blame(ctx, tfs_fail_errno(ctx, "make the mount point"), config->mount_point,
			   "choose another mount point");
	} else if (fuse_session_mount(server.session, config->mount_point) != 0) {
		rc = blame(ctx, tfs_fail(ctx, EPERM, "cannot mount"), config->mount_point,
			   NO_MOUNT_CURE);
	} else {
		rc = serve_mounted(&server, config, ctx);
		fuse_session_unmount(server.session);
	}
	fuse_remove_signal_handlers(server.session);
	fuse_session_destroy(server.session);
	return rc;
}
