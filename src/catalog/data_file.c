#include "config.h"

#include "catalog/data_file.h"

#include <stdio.h>

#include "base/clock.h"
#include "catalog/blobs.h"
#include "stream/stream.h"

struct unopened {
	struct tfs_source source;
	struct tfs_source *_Atomic file; /* NULL until the first read */
	struct tfs_folder folder;
	uint64_t stamp;
	char name[]; /* and then the directory */
};

/* Several threads may open the file at once, and the first to finish wins. */
static int open_now(struct unopened *unopened, struct tfs_ctx *ctx)
{
	const struct tfs_folder *folder = &unopened->folder;
	struct tfs_source *file = NULL, *none = NULL;
	struct tfs_file_info info;
	int rc = tfs_file_open(folder->disk, folder->directory, unopened->name, folder->shown,
			       &file, &info, ctx);

	if (rc == -ENOENT || (!rc && info.stamp != unopened->stamp))
		rc = tfs_fail_stale(ctx);
	if (rc || !atomic_compare_exchange_strong(&unopened->file, &none, file))
		tfs_source_put(file);
	return rc;
}

static int unopened_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	struct unopened *unopened = (struct unopened *)source;
	int rc = unopened->file ? 0 : open_now(unopened, ctx);

	return rc ? rc : tfs_source_read(unopened->file, buf, len, offset, ctx);
}

static uint64_t unopened_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_source *file = ((struct unopened *)source)->file;

	return file ? tfs_source_prefetch(file, offset, len) : 0;
}

static int unopened_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct unopened *unopened = (struct unopened *)source;
	struct tfs_file_info info;
	int rc = tfs_disk_stat(unopened->folder.disk, unopened->folder.directory, unopened->name,
			       &info, ctx);

	return rc == -ENOENT || (!rc && info.stamp != unopened->stamp) ? tfs_fail_stale(ctx) : rc;
}

static bool unopened_is_growing(struct tfs_source *source)
{
	struct unopened *unopened = (struct unopened *)source;
	int rc = unopened->file ? 0 : open_now(unopened, &(struct tfs_ctx){0});

	return rc ? rc == -ESTALE : tfs_source_is_growing(unopened->file);
}

static void unopened_destroy(struct tfs_source *source)
{
	tfs_source_put(((struct unopened *)source)->file);
}

static struct tfs_source *unopened_new(const struct tfs_folder *folder, const char *name,
				       const struct tfs_file_info *info)
{
	static const struct tfs_source_ops ops = {
		.read = unopened_read,
		.prefetch = unopened_prefetch,
		.revalidate = unopened_revalidate,
		.is_growing = unopened_is_growing,
		.destroy = unopened_destroy,
	};
	size_t name_bytes = strlen(name) + 1, directory_bytes = strlen(folder->directory) + 1;
	struct unopened *unopened = tfs_source_alloc(
		sizeof(*unopened) + name_bytes + directory_bytes, &ops, NULL, info->size);

	if (!unopened)
		return NULL;
	memcpy(unopened->name, name, name_bytes);
	unopened->folder = *folder;
	unopened->folder.directory =
		memcpy(unopened->name + name_bytes, folder->directory, directory_bytes);
	unopened->stamp = info->stamp;
	return &unopened->source;
}

static int add_stored(struct tfs_model *model, const char *name, const char *path,
		      const struct tfs_compression *compression, struct tfs_source *stored,
		      const struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_file_version version = {.mtime_ns = info->version.mtime_ns,
					   .ctime_ns = info->version.ctime_ns};
	const char *directory = tfs_store_folder(model->store).directory;
	char shown_name[PATH_MAX], full[2 * PATH_MAX];
	struct tfs_model_file file = {
		name, shown_name, compression ? compression->name : NULL,
		compression ? tfs_stream_new(model->runtime, compression, stored, &version)
			    : tfs_source_get(stored),
		full};
	int rc;

	snprintf(full, sizeof(full), "%s%s%s", directory, directory[0] ? "/" : "", path);
	snprintf(shown_name, sizeof(shown_name), "%.*s",
		 (int)(strlen(name) - (compression ? strlen(compression->suffix) : 0)), name);
	rc = file.source ? tfs_model_add_file(model, &file, ctx) : tfs_no_memory(ctx);
	tfs_source_put(file.source);
	return rc;
}

static const struct tfs_compression *compression_named(const char *name)
{
	const struct tfs_compression *const *compression = tfs_compressions;

	while (*compression && !tfs_has_extension(tfs_text_of(name), (*compression)->suffix))
		compression++;
	return *compression;
}

int tfs_add_unopened(struct tfs_model *model, const struct tfs_folder *folder, const char *name,
		     const char *path, bool decompress, struct tfs_source **stored,
		     struct tfs_ctx *ctx)
{
	const struct tfs_compression *compression = decompress ? compression_named(path) : NULL;
	char stored_name[PATH_MAX];
	struct tfs_file_info info;
	int rc = tfs_disk_stat(folder->disk, folder->directory, path, &info, ctx);

	*stored = rc ? NULL : unopened_new(folder, path, &info);
	if (rc)
		return tfs_model_add_file(
			       model, &(struct tfs_model_file){.name = name, .shown_name = name},
			       ctx)
			       ? -ENOMEM
			       : rc;
	if (!*stored)
		return tfs_no_memory(ctx);
	snprintf(stored_name, sizeof(stored_name), "%s%s", name,
		 compression && strcmp(name, path) != 0 ? compression->suffix : "");
	return add_stored(model, stored_name, path, compression, *stored, &info, ctx);
}

static int try_neighbour(struct tfs_model *model, const char *name,
			 const struct tfs_compression *compression, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	struct tfs_source *stored = NULL;
	char path[PATH_MAX], found[PATH_MAX];
	struct tfs_file_info info;
	uint64_t stamp = TFS_ABSENT;
	int rc;

	if (snprintf(path, sizeof(path), "%s%s", name, compression ? compression->suffix : "") >=
	    (int)sizeof(path))
		return tfs_corrupt(ctx, "the name is longer than any path");
	/* The stamp comes first, so that no change can fall between it and the open unseen. */
	tfs_store_stamp(model->store, path, &stamp, ctx);
	rc = tfs_model_watch(model, path, stamp, ctx);
	if (!rc)
		rc = tfs_file_open(folder.disk, folder.directory, path, folder.shown, &stored,
				   &info, ctx);
	memcpy(found, path, sizeof(found));
	if (rc == -ENOLINK && !compression &&
	    !tfs_find_packed(folder.disk, folder.directory, found, &info, &(struct tfs_ctx){0})) {
		compression = compression_named(found);
		rc = tfs_file_open(folder.disk, folder.directory, found, folder.shown, &stored,
				   &info, ctx);
		snprintf(path, sizeof(path), "%s%s", name, compression ? compression->suffix : "");
	}
	if (!rc)
		rc = add_stored(model, path, found, compression, stored, &info, ctx);
	tfs_source_put(stored);
	return rc;
}

int tfs_add_neighbour(struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	int rc = tfs_store_check_name(name, ctx);

	if (rc)
		return rc;
	rc = try_neighbour(model, name, NULL, ctx);
	for (size_t i = 0; rc == -ENOENT && tfs_compressions[i]; i++)
		rc = try_neighbour(model, name, tfs_compressions[i], ctx);
	if (rc == -ENOENT)
		tfs_error_set(ctx, ENOENT, "missing");
	if (rc)
		tfs_error_set_file(ctx, name);
	return rc;
}
