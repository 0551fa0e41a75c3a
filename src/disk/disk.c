/* What is the same for every kind of disk. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "disk/kind.h"

void tfs_disk_free(struct tfs_disk *disk)
{
	if (disk)
		disk->ops->destroy(disk);
}

const char *tfs_disk_root(const struct tfs_disk *disk)
{
	return disk->root;
}

bool tfs_disk_space(struct tfs_disk *disk, struct statvfs *space)
{
	return disk->ops->space && disk->ops->space(disk, space);
}

void tfs_disk_avoid(struct tfs_disk *disk, dev_t device)
{
	if (disk->ops->avoid)
		disk->ops->avoid(disk, device);
}

void tfs_disk_close_idle(struct tfs_disk *disk)
{
	if (disk->ops->close_idle)
		disk->ops->close_idle(disk);
}

int tfs_disk_check(struct tfs_disk *disk, bool verify, struct tfs_ctx *ctx)
{
	return disk->ops->check ? disk->ops->check(disk, verify, ctx) : 0;
}

int tfs_disk_stat(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	return disk->ops->stat(disk, directory, name, info, ctx);
}

bool tfs_disk_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			char target[PATH_MAX])
{
	return disk->ops->read_link && disk->ops->read_link(disk, directory, name, target);
}

static int by_bytes(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int tfs_disk_list(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_names *names, struct tfs_ctx *ctx)
{
	int rc = disk->ops->list(disk, directory, name, names, ctx);

	if (!rc && names->list.count)
		qsort(names->list.items, names->list.count, sizeof(char *), by_bytes);
	return rc;
}

bool tfs_names_add(struct tfs_names *names, const char *name)
{
	char **added = TFS_PUSH(&names->list);

	return added && (*added = strdup(name));
}

void tfs_names_free(struct tfs_names *names)
{
	for (size_t i = 0; i < names->list.count; i++)
		free(names->list.items[i]);
	free(names->list.items);
	*names = (struct tfs_names){0};
}

int tfs_disk_check_shown(const struct tfs_disk *disk, struct tfs_access access,
			 struct tfs_access shown, struct tfs_ctx *ctx)
{
	if (!disk->shared || tfs_access_covers(access, shown))
		return 0;
	return tfs_fail(ctx, EACCES,
			"more private than the rest of the model, so allow_other hides it");
}

int tfs_disk_check_servable(const struct tfs_disk *disk, const struct tfs_file_info *info,
			    struct tfs_access shown, struct tfs_ctx *ctx)
{
	if (info->kind != TFS_FILE_REGULAR)
		return tfs_corrupt(ctx, "not a regular file");
	return tfs_disk_check_shown(disk, info->access, shown, ctx);
}

int tfs_file_open(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_access shown, struct tfs_source **file, struct tfs_file_info *info,
		  struct tfs_ctx *ctx)
{
	return disk->ops->open_file(disk, directory, name, shown, file, info, ctx);
}
