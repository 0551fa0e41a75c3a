/* Our mounts, from the outside. Neither call waits for a daemon, which may be dead or stuck. */
#ifndef TFS_MOUNT_UNMOUNT_H
#define TFS_MOUNT_UNMOUNT_H

#include "base/error.h"

bool tfs_is_in_mount(const char *path);

/* Fails, and does nothing, unless the topmost mount at this path is one of ours. */
int tfs_unmount(const char *mount_point, struct tfs_ctx *ctx);

#endif
