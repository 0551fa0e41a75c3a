#include "config.h"

#include "catalog/folder.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/blobs.h"

#define MAGIC_BYTES 16

struct folder_store {
	struct tfs_store store;
	struct tfs_store *plain;
	struct tfs_runtime *runtime;
	struct tfs_folder folder;
	char directory[];
};

int tfs_fail_not_packed(const struct tfs_source *stored, struct tfs_ctx *ctx)
{
	if (!stored->size)
		return tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty");
	return tfs_corrupt(ctx, "not compressed with zstd, xz or gzip, as its name says");
}

int tfs_open_packed(struct tfs_runtime *runtime, struct tfs_source *stored,
		    const struct tfs_file_version *version, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	const struct tfs_compression *compression;
	uint8_t head[MAGIC_BYTES];
	size_t len;
	int rc = tfs_source_read_some(stored, head, sizeof(head), 0, &len, ctx);

	if (rc)
		return rc;
	compression = tfs_compression_of(head, len);
	if (!compression)
		return tfs_fail_not_packed(stored, ctx);
	*source = tfs_stream_new(runtime, compression, stored, version);
	return *source ? 0 : tfs_no_memory(ctx);
}

static bool find_packed(const struct folder_store *store, const char *name, char path[PATH_MAX],
			struct tfs_file_info *info)
{
	snprintf(path, PATH_MAX, "%s", name);
	return !tfs_find_packed(store->folder.disk, store->directory, path, info,
				&(struct tfs_ctx){0});
}

static int folder_stamp(struct tfs_store *outer, const char *name, uint64_t *stamp,
			struct tfs_ctx *ctx)
{
	const struct folder_store *store = (struct folder_store *)outer;
	int rc = tfs_store_stamp(store->plain, name, stamp, ctx);
	char path[PATH_MAX];
	struct tfs_file_info info;

	if (rc != -ENOLINK || !find_packed(store, name, path, &info))
		return rc;
	*stamp = info.stamp;
	return 0;
}

static int folder_open(struct tfs_store *outer, const char *name, struct tfs_source **source,
		       uint64_t *stamp, struct tfs_ctx *ctx)
{
	const struct folder_store *store = (struct folder_store *)outer;
	struct tfs_source *stored = NULL, *stream = NULL;
	int rc = tfs_store_open(store->plain, name, source, stamp, ctx);
	char path[PATH_MAX];
	struct tfs_file_info info;
	uint64_t size;

	if (rc != -ENOLINK || !find_packed(store, name, path, &info))
		return rc;
	ctx->error = (struct tfs_error){0};
	rc = tfs_file_open(store->folder.disk, store->directory, path, store->folder.shown, &stored,
			   &info, ctx);
	if (!rc)
		rc = tfs_open_packed(store->runtime, stored, NULL, &stream, ctx);
	if (!rc)
		rc = tfs_source_size(stream, &size, ctx);
	if (!rc && !(*source = tfs_slice_new(stream, 0, size)))
		rc = tfs_no_memory(ctx);
	if (!rc)
		*stamp = info.stamp;
	tfs_source_put(stream);
	tfs_source_put(stored);
	return rc;
}

static int folder_list(struct tfs_store *store, const char *inner, tfs_name_fn *each, void *arg,
		       struct tfs_ctx *ctx)
{
	return tfs_store_list(((struct folder_store *)store)->plain, inner, each, arg, ctx);
}

static void folder_destroy(struct tfs_store *store)
{
	tfs_store_put(((struct folder_store *)store)->plain);
	free(store);
}

struct tfs_store *tfs_folder_store_new(struct tfs_runtime *runtime, struct tfs_folder folder)
{
	static const struct tfs_store_ops ops = {.stamp = folder_stamp,
						 .open = folder_open,
						 .list = folder_list,
						 .destroy = folder_destroy};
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
	store->folder.directory = memcpy(store->directory, folder.directory, directory_bytes);
	return &store->store;
}

struct tfs_folder tfs_store_folder(const struct tfs_store *store)
{
	return ((const struct folder_store *)store)->folder;
}
