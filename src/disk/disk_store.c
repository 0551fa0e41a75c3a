/* A directory of the disk as a store. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "disk/kind.h"

struct directory {
	struct tfs_store store;
	struct tfs_disk *disk;
	struct tfs_access shown;
	pthread_mutex_t lock;
	struct tfs_access granted; /* by all files that were opened; under the lock */
	char path[];
};

/*
 * What a damaged archive lacks may have been lost, so a chunk must not pass for an absent one. A
 * parser that only asks which files there are gets -ENOENT.
 */
static int check_absence(struct directory *directory, int rc, struct tfs_ctx *ctx)
{
	int fault =
		rc == -ENOENT && !ctx->listing ? tfs_disk_check(directory->disk, false, ctx) : 0;

	return fault ? fault : rc;
}

static int directory_stamp(struct tfs_store *store, const char *name, uint64_t *stamp,
			   struct tfs_ctx *ctx)
{
	struct directory *directory = (struct directory *)store;
	struct tfs_file_info info;
	int rc = tfs_disk_stat(directory->disk, directory->path, name, &info, ctx);

	rc = check_absence(directory, rc, ctx);
	*stamp = rc ? TFS_ABSENT : info.stamp;
	return rc == -ENOENT ? 0 : rc;
}

static int directory_open(struct tfs_store *store, const char *name, struct tfs_source **source,
			  uint64_t *stamp, struct tfs_ctx *ctx)
{
	struct directory *directory = (struct directory *)store;
	struct tfs_file_info info;
	int rc = tfs_file_open(directory->disk, directory->path, name, directory->shown, source,
			       &info, ctx);

	/* A file that cannot be opened has a stamp too, or its model would never be up to date. */
	if (!rc || (rc != -ENOENT && !tfs_disk_stat(directory->disk, directory->path, name, &info,
						    &(struct tfs_ctx){0})))
		*stamp = info.stamp;
	if (rc)
		return check_absence(directory, rc, ctx);
	pthread_mutex_lock(&directory->lock);
	tfs_access_narrow(&directory->granted, info.access);
	pthread_mutex_unlock(&directory->lock);
	return 0;
}

static int visit(struct directory *directory, const char *path, const char *name, tfs_name_fn *each,
		 void *arg, struct tfs_ctx *ctx)
{
	struct tfs_file_info info;
	int rc = tfs_disk_stat(directory->disk, directory->path, path, &info, ctx);

	if (rc)
		return rc == -ENOENT || rc == -ENOLINK || rc == -ELOOP || rc == -EXDEV ? 0 : rc;
	if (info.kind != TFS_FILE_DIRECTORY && info.kind != TFS_FILE_REGULAR)
		return 0;
	return each(arg, name, info.kind == TFS_FILE_DIRECTORY, ctx);
}

static int check_names_shown(const struct directory *directory, const char *inner,
			     struct tfs_ctx *ctx)
{
	struct tfs_file_info info;
	int rc = tfs_disk_stat(directory->disk, directory->path, inner, &info, ctx);

	return rc ? rc
		  : tfs_disk_check_shown(directory->disk, tfs_access_inside(info.access),
					 directory->shown, ctx);
}

static int directory_list(struct tfs_store *store, const char *inner, tfs_name_fn *each, void *arg,
			  struct tfs_ctx *ctx)
{
	struct directory *directory = (struct directory *)store;
	struct tfs_names names = {0};
	struct tfs_buf path = {0};
	int rc = directory->disk->shared ? check_names_shown(directory, inner, ctx) : 0;

	if (!rc)
		rc = tfs_disk_list(directory->disk, directory->path, inner, &names, ctx);
	for (size_t i = 0; !rc && i < names.list.count; i++) {
		tfs_buf_truncate(&path, 0);
		tfs_buf_printf(&path, "%s%s%s", inner, inner[0] ? "/" : "", names.list.items[i]);
		rc = path.failed ? tfs_no_memory(ctx)
				 : visit(directory, path.data, names.list.items[i], each, arg, ctx);
	}
	tfs_buf_free(&path);
	tfs_names_free(&names);
	return rc;
}

static void directory_destroy(struct tfs_store *store)
{
	pthread_mutex_destroy(&((struct directory *)store)->lock);
	free(store);
}

struct tfs_store *tfs_directory_store_new(struct tfs_disk *disk, const char *path,
					  struct tfs_access shown)
{
	static const struct tfs_store_ops ops = {
		.stamp = directory_stamp,
		.open = directory_open,
		.list = directory_list,
		.destroy = directory_destroy,
	};
	struct directory *directory = calloc(1, sizeof(*directory) + strlen(path) + 1);

	if (!directory)
		return NULL;
	directory->store.ops = &ops;
	directory->store.refs = 1;
	directory->store.live = true;
	directory->disk = disk;
	directory->shown = directory->granted = shown;
	pthread_mutex_init(&directory->lock, NULL);
	memcpy(directory->path, path, strlen(path) + 1);
	return &directory->store;
}

struct tfs_access tfs_directory_store_access(struct tfs_store *store)
{
	struct directory *directory = (struct directory *)store;
	struct tfs_access granted;

	pthread_mutex_lock(&directory->lock);
	granted = directory->granted;
	pthread_mutex_unlock(&directory->lock);
	return granted;
}
