/* A repository of the Hub as a disk. It is listed once, so only reads use the network. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "http/file.h"
#include "http/http.h"
#include "http/hub.h"
#include "http/remote_disk.h"
#include "http/url.h"

struct repository_disk {
	struct tfs_remote_disk remote;
	struct tfs_repository repository;
};

/* *file is NULL for a folder. */
static int find(struct tfs_disk *disk, const char *directory, const char *name, char path[PATH_MAX],
		struct tfs_listed_file **file, struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct repository_disk *hub = (struct repository_disk *)disk;
	const struct tfs_repository *repository = &hub->repository;
	int rc = tfs_remote_path((struct tfs_text){repository->path.data, repository->folder_len},
				 directory, name, path, ctx);

	if (rc)
		return rc;
	*file = tfs_hub_listing_file(&repository->listing, path);
	if (!*file && !tfs_hub_listing_has_folder(&repository->listing, path))
		return tfs_fail(ctx, ENOENT, "missing");
	*info = tfs_remote_info(&hub->remote, path, *file ? (*file)->size : TFS_UNKNOWN,
				repository->mtime);
	info->sha256 = *file ? (*file)->sha256 : NULL;
	return 0;
}

static int repository_stat(struct tfs_disk *disk, const char *directory, const char *name,
			   struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_listed_file *file;
	char path[PATH_MAX];

	return find(disk, directory, name, path, &file, info, ctx);
}

static int repository_list(struct tfs_disk *disk, const char *directory, const char *name,
			   struct tfs_names *names, struct tfs_ctx *ctx)
{
	struct repository_disk *hub = (struct repository_disk *)disk;
	struct tfs_listed_file *file;
	char path[PATH_MAX];
	int rc = find(disk, directory, name, path, &file, &(struct tfs_file_info){0}, ctx);

	if (!rc && file)
		rc = tfs_fail(ctx, ENOENT, "missing");
	return rc ? rc : tfs_hub_listing_names(&hub->repository.listing, path, names, ctx);
}

static struct tfs_source *new_source(struct repository_disk *hub,
				     const struct tfs_listed_file *file)
{
	struct tfs_source *source = NULL;
	struct tfs_buf url = {0};

	tfs_buf_puts(&url, hub->repository.files_url.data);
	tfs_buf_url_escaped(&url, tfs_text_of(file->path), "/");
	if (!url.failed)
		source = tfs_listed_file_new(hub->remote.runtime, hub->remote.client, url.data,
					     file->size, file->sha256);
	tfs_buf_free(&url);
	return source;
}

static int repository_open_file(struct tfs_disk *disk, const char *directory, const char *name,
				struct tfs_access shown, struct tfs_source **source,
				struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct repository_disk *hub = (struct repository_disk *)disk;
	struct tfs_listed_file *file;
	char path[PATH_MAX];
	int rc = find(disk, directory, name, path, &file, info, ctx);

	if (!rc)
		rc = tfs_disk_check_servable(disk, info, shown, ctx);
	if (rc || !file)
		return rc;
	pthread_mutex_lock(&hub->remote.lock);
	if (!file->source)
		file->source = new_source(hub, file);
	*source = file->source ? tfs_source_get(file->source) : NULL;
	pthread_mutex_unlock(&hub->remote.lock);
	return *source ? 0 : tfs_no_memory(ctx);
}

static void repository_destroy(struct tfs_disk *disk)
{
	struct repository_disk *hub = (struct repository_disk *)disk;

	for (size_t i = 0; i < hub->repository.listing.files.count; i++)
		tfs_source_put(hub->repository.listing.files.items[i].source);
	tfs_repository_free(&hub->repository);
	tfs_remote_disk_end(&hub->remote);
	free(hub);
}

int tfs_repository_disk_open(struct tfs_runtime *runtime, const char *source,
			     const struct tfs_disk_config *config, struct tfs_place *place,
			     struct tfs_ctx *ctx)
{
	static const struct tfs_disk_ops ops = {
		.stat = repository_stat,
		.list = repository_list,
		.open_file = repository_open_file,
		.destroy = repository_destroy,
	};
	struct repository_disk *hub = calloc(1, sizeof(*hub));
	const char *rest;
	size_t len;
	int rc;

	if (!hub)
		return tfs_no_memory(ctx);
	rc = tfs_remote_disk_init(&hub->remote, &ops, runtime, config, ctx);
	if (!rc)
		rc = tfs_repository_read(&hub->repository, hub->remote.client, source, ctx);
	if (rc) {
		repository_destroy(&hub->remote.disk);
		return rc;
	}
	hub->remote.is_public = hub->repository.is_public;
	rest = hub->repository.path.data + hub->repository.folder_len;
	rest += rest[0] == '/';
	len = strcspn(rest, "/");
	snprintf(place->name, sizeof(place->name), "%.*s", len ? (int)len : 1, len ? rest : ".");
	snprintf(place->inside, sizeof(place->inside), "%s", rest + len + (rest[len] == '/'));
	place->disk = &hub->remote.disk;
	return 0;
}
