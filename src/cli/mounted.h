/*
 * An operand that lies in one of our mounts stands for what it shows. That is opened at the mount's
 * source if we can reach it, and otherwise through the views of a model's directory.
 */
#ifndef TFS_CLI_MOUNTED_H
#define TFS_CLI_MOUNTED_H

#include "cli/cli.h"

/* The model or folder in the mount's source, or else `path` itself. */
const char *source_behind_mount(struct options *options, const char *path);

bool is_mounted_model(const char *path);

/* Sets *source to the view that stands for the model, and *directory to the one that has it. */
int choose_mounted_view(struct options *options, const char **directory, const char **source,
			struct tfs_ctx *ctx);

/* The mount knows of faults, and of tensors that are left out, which its views may not show. */
int adopt_mounted_state(const char *directory, struct tfs_model *model, struct tfs_ctx *ctx);

/* Has the mount compare each known SHA-256 of the model. A wrong one goes to errors.txt. */
void have_mount_verify(const char *directory);

#endif
