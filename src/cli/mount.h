#ifndef TFS_CLI_MOUNT_H
#define TFS_CLI_MOUNT_H

#include "cli/cli.h"
#include "mount/mount.h"

/* Mounts the first operand, and returns after the unmount. The FUSE options are the command's. */
enum exit_status mount_source(struct options *options, struct tfs_mount_config config,
			      struct tfs_ctx *ctx);

#endif
