/* Our mounts, from the outside. */
#ifndef TFS_MOUNT_UNMOUNT_H
#define TFS_MOUNT_UNMOUNT_H

#include "base/error.h"

/* It does not wait for the daemon. */
bool tfs_is_in_mount(const char *path);

/* Fails unless the topmost mount at this path is ours, and is unused or has lost its daemon. */
int tfs_unmount(const char *mount_point, struct tfs_ctx *ctx);

#endif
