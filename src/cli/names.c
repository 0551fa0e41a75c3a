/* Finds the model that an operand stands for, where it is not a plain path. */
#include "config.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "cli/cli.h"
#include "hub/names.h"

static bool exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}

int resolve_name(const char **source, char room[PATH_MAX], struct tfs_ctx *ctx)
{
	int rc;

	if (!tfs_hub_is_name(*source) || exists(*source))
		return 0;
	rc = tfs_hub_resolve(*source, room, ctx);
	if (!rc)
		*source = room;
	return rc;
}

static bool holds(const char *directory, const char *name, char path[PATH_MAX])
{
	return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX && exists(path);
}

void resolve_mounted_model(const char **source, char room[PATH_MAX])
{
	struct statfs filesystem;

	if (statfs(*source, &filesystem) == 0 && filesystem.f_type == FUSE_SUPER_MAGIC &&
	    holds(*source, "model.json", room) && holds(*source, "tensors.tsv", room) &&
	    (holds(*source, "files", room) || holds(*source, "export", room)))
		*source = room;
}
