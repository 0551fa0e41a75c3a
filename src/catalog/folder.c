#include "config.h"

#include "catalog/folder.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/marks.h"
#include "format/identify.h"
#include "hub/shelter.h"

/* More steps up than any folder is deep, which lead to "/". */
#define STEPS_TO_THE_ROOT 128

struct folder_store {
	struct tfs_store store;
	struct tfs_store *plain;
	struct tfs_runtime *runtime;
	struct tfs_folder folder;
	pthread_mutex_t lock;
	struct tfs_access granted; /* by the files that `plain` has not opened; under the lock */
	char directory[];
};

/* Replaces a link's path by its target's. */
static bool follow_link(const struct tfs_folder *folder, char path[PATH_MAX])
{
	size_t used = (size_t)(basename(path) - path);
	char target[PATH_MAX];

	if (!tfs_disk_read_link(folder->disk, folder->directory, path, target))
		return false;
	if (target[0] == '/')
		for (used = 0; used < STEPS_TO_THE_ROOT * strlen("../"); used += strlen("../"))
			memcpy(path + used, "../", sizeof("../"));
	return snprintf(path + used, PATH_MAX - used, "%s", target) < (int)(PATH_MAX - used);
}

static int try_path(const struct tfs_folder *folder, struct tfs_location *location,
		    struct tfs_source **stored, struct tfs_ctx *ctx)
{
	if (stored)
		return tfs_file_open(folder->disk, folder->directory, location->path, folder->shown,
				     stored, &location->info, ctx);
	return tfs_disk_stat(folder->disk, folder->directory, location->path, &location->info, ctx);
}

/* Writes the place that a compressed copy may have at this attempt. NULL after the last. */
static const struct tfs_compression *spell_copy(const char *plain, size_t attempt,
						char path[PATH_MAX])
{
	if (tfs_needs_shelter(basename(plain)) && !attempt--)
		return tfs_packed_path(plain, path) ? &tfs_tfz : NULL;
	return tfs_spell_compressed(plain, attempt + 1, path) ? tfs_compressions[attempt] : NULL;
}

int tfs_locate(const struct tfs_folder *folder, const char *name, struct tfs_location *location,
	       struct tfs_source **stored, struct tfs_ctx *ctx)
{
	const struct tfs_compression *compression;
	char plain[PATH_MAX];
	int rc;

	location->compression = NULL;
	if (snprintf(location->path, PATH_MAX, "%s", name) >= PATH_MAX)
		return tfs_corrupt(ctx, "the name is longer than any path");
	rc = try_path(folder, location, stored, ctx);
	if (rc != -ENOENT && rc != -ENOLINK)
		return rc;
	memcpy(plain, name, strlen(name) + 1);
	for (unsigned links = 0;
	     rc == -ENOLINK && links < TFS_MAX_LINKS && follow_link(folder, plain);)
		links++;
	for (size_t i = 0; (compression = spell_copy(plain, i, location->path)); i++) {
		struct tfs_ctx attempt = tfs_ctx_fork(ctx);
		int failed = try_path(folder, location, NULL, &attempt);

		if (failed == -ENOENT || failed == -ENAMETOOLONG ||
		    (!failed && location->info.kind != TFS_FILE_REGULAR))
			continue;
		if (failed)
			return tfs_fail_with(ctx, &attempt.error);
		location->compression = compression;
		ctx->error = (struct tfs_error){0};
		return stored ? try_path(folder, location, stored, ctx) : 0;
	}
	return rc;
}

int tfs_folder_open(struct tfs_runtime *runtime, const struct tfs_folder *folder, const char *name,
		    struct tfs_location *location, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_source *stored = NULL, *stream = NULL;
	const struct tfs_compression *compression;
	uint64_t size;
	int rc = tfs_locate(folder, name, location, &stored, ctx);

	*source = location->compression ? NULL : stored;
	if (rc || !location->compression)
		return rc;
	rc = tfs_find_compression(stored, location->path, &compression, ctx);
	if (!rc && !(stream = tfs_stream_new(runtime, compression, stored, NULL)))
		rc = tfs_no_memory(ctx);
	if (!rc)
		rc = tfs_source_size(stream, &size, ctx);
	if (!rc && !(*source = tfs_slice_new(stream, 0, size)))
		rc = tfs_no_memory(ctx);
	tfs_source_put(stream);
	tfs_source_put(stored);
	return rc;
}

static int store_stamp(struct tfs_store *outer, const char *name, uint64_t *stamp,
		       struct tfs_ctx *ctx)
{
	const struct folder_store *store = (struct folder_store *)outer;
	struct tfs_location location;
	int rc = tfs_store_stamp(store->plain, name, stamp, ctx);

	if (rc ? rc != -ENOLINK : *stamp != TFS_ABSENT)
		return rc;
	rc = tfs_locate(&store->folder, name, &location, NULL, ctx);
	*stamp = rc ? TFS_ABSENT : location.info.stamp;
	return rc == -ENOENT ? 0 : rc;
}

static int store_open(struct tfs_store *outer, const char *name, struct tfs_source **source,
		      uint64_t *stamp, struct tfs_ctx *ctx)
{
	const struct folder_store *store = (struct folder_store *)outer;
	struct tfs_location location;
	char control[PATH_MAX];
	int rc;

	/* Only a download to a disk of the host leaves marks. */
	if (tfs_disk_root(store->folder.disk)[0] &&
	    tfs_find_control_file(&store->folder, name, control))
		return tfs_fail_unfinished(ctx);
	rc = tfs_store_open(store->plain, name, source, stamp, ctx);
	if (rc != -ENOENT && rc != -ENOLINK)
		return rc;
	rc = tfs_folder_open(store->runtime, &store->folder, name, &location, source, ctx);
	if (!rc || location.compression)
		*stamp = location.info.stamp;
	if (!rc)
		tfs_store_narrow(outer, location.info.access);
	return rc;
}

static int store_list(struct tfs_store *store, const char *inner, tfs_name_fn *each, void *arg,
		      struct tfs_ctx *ctx)
{
	return tfs_store_list(((struct folder_store *)store)->plain, inner, each, arg, ctx);
}

static void store_destroy(struct tfs_store *store)
{
	tfs_store_put(((struct folder_store *)store)->plain);
	pthread_mutex_destroy(&((struct folder_store *)store)->lock);
	free(store);
}

struct tfs_store *tfs_folder_store_new(struct tfs_runtime *runtime, struct tfs_folder folder)
{
	static const struct tfs_store_ops ops = {.stamp = store_stamp,
						 .open = store_open,
						 .list = store_list,
						 .destroy = store_destroy};
	size_t directory_bytes = strlen(folder.directory) + 1;
	struct folder_store *store = calloc(1, sizeof(*store) + directory_bytes);

	if (!store)
		return NULL;
	store->plain = tfs_directory_store_new(folder.disk, folder.directory, folder.shown);
	if (!store->plain) {
		free(store);
		return NULL;
	}
	store->store.ops = &ops;
	store->store.refs = 1;
	store->store.live = true;
	store->runtime = runtime;
	store->folder = folder;
	store->granted = folder.shown;
	pthread_mutex_init(&store->lock, NULL);
	store->folder.directory = memcpy(store->directory, folder.directory, directory_bytes);
	return &store->store;
}

struct tfs_folder tfs_store_folder(const struct tfs_store *store)
{
	return ((const struct folder_store *)store)->folder;
}

void tfs_store_narrow(struct tfs_store *outer, struct tfs_access access)
{
	struct folder_store *store = (struct folder_store *)outer;

	pthread_mutex_lock(&store->lock);
	tfs_access_narrow(&store->granted, access);
	pthread_mutex_unlock(&store->lock);
}

struct tfs_access tfs_store_access(struct tfs_store *outer)
{
	struct folder_store *store = (struct folder_store *)outer;
	struct tfs_access granted = tfs_directory_store_access(store->plain);

	pthread_mutex_lock(&store->lock);
	tfs_access_narrow(&granted, store->granted);
	pthread_mutex_unlock(&store->lock);
	return granted;
}
