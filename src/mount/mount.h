/* Serves a tree through the kernel. This folder is the only code that knows FUSE. */
#ifndef TFS_MOUNT_MOUNT_H
#define TFS_MOUNT_MOUNT_H

#include "tree/tree.h"

struct tfs_mount_config {
	const char *mount_point;
	const char *fuse_options; /* joined by commas; may be empty */
	bool foreground;
	void (*mounted)(void *arg); /* optional; requests may be sent from then on */
	void *arg;
};

/* Checks that a mount is possible there, and writes the canonical path, which need not exist. */
int tfs_mount_prepare(const char *mount_point, char canonical[PATH_MAX], struct tfs_ctx *ctx);

/*
 * Makes the mount point if it is missing, and returns after the unmount. Unless in the foreground,
 * the caller's process exits once mounted.
 */
int tfs_mount_serve(struct tfs_tree *tree, const struct tfs_mount_config *config,
		    struct tfs_ctx *ctx);

/* Writes lines to stderr, or to syslog once the daemon has left the terminal. */
void tfs_mount_log(struct tfs_text lines);
void tfs_mount_log_to_syslog(void);

#endif
