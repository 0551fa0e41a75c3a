#include "config.h"

#include "catalog/file.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/download.h"
#include "catalog/marks.h"
#include "catalog/naming.h"
#include "source/digest.h"

/* A checkpoint has thousands of data files, and a reader may need few. */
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

/* A handle holds its files open, so that it outlives their names. */
static int unopened_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct unopened *unopened = (struct unopened *)source;
	struct tfs_file_info info;
	int rc;

	if (ctx->holds) {
		rc = unopened->file ? 0 : open_now(unopened, ctx);
		return rc ? rc : tfs_source_revalidate(unopened->file, ctx);
	}
	rc = tfs_disk_stat(unopened->folder.disk, unopened->folder.directory, unopened->name, &info,
			   ctx);
	return rc == -ENOENT || (!rc && info.stamp != unopened->stamp) ? tfs_fail_stale(ctx) : rc;
}

static bool unopened_is(struct tfs_source *source, enum tfs_trait trait)
{
	struct unopened *unopened = (struct unopened *)source;
	int rc = unopened->file || trait != TFS_GROWING ? 0
							: open_now(unopened, &(struct tfs_ctx){0});

	return rc ? rc == -ESTALE : tfs_source_is(unopened->file, trait);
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
		.is = unopened_is,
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

/* The location is that of the last part, with the latest version of any. */
static int join_parts(struct tfs_runtime *runtime, const struct tfs_folder *folder,
		      const struct tfs_entry_file *listed, struct tfs_location *location,
		      struct tfs_source **joined, struct tfs_ctx *ctx)
{
	struct tfs_source **parts = calloc(listed->path_count, sizeof(struct tfs_source *));
	uint64_t size = 0, mtime_ns = 0, ctime_ns = 0;
	bool may_index = true;
	int rc = parts ? 0 : tfs_no_memory(ctx);

	for (size_t i = 0; !rc && i < listed->path_count; i++) {
		rc = tfs_folder_open(runtime, folder, listed->paths[i], location, &parts[i], ctx);
		if (rc)
			break;
		if (!tfs_fits(size, parts[i]->size, TFS_MAX_FILE_BYTES))
			rc = tfs_corrupt(ctx, "the size of its parts overflows");
		size += parts[i]->size;
		mtime_ns = tfs_max(mtime_ns, location->info.version.mtime_ns);
		ctime_ns = tfs_max(ctime_ns, location->info.version.ctime_ns);
		may_index &= location->info.version.ctime_ns != 0;
	}
	*location = (struct tfs_location){.info.version = {mtime_ns, may_index ? ctime_ns : 0}};
	if (!rc && !(*joined = tfs_join_new(parts, listed->path_count)))
		rc = tfs_no_memory(ctx);
	for (size_t i = 0; parts && i < listed->path_count; i++)
		tfs_source_put(parts[i]);
	free(parts);
	return rc;
}

int tfs_open_stored(struct tfs_runtime *runtime, const struct tfs_folder *folder,
		    const struct tfs_entry_file *listed, struct tfs_location *location,
		    struct tfs_source **stored, struct tfs_ctx *ctx)
{
	bool is_late = listed->role == TFS_ROLE_DATA || listed->role == TFS_ROLE_COPY;
	int rc;

	*stored = NULL;
	if (listed->path_count > 1)
		return join_parts(runtime, folder, listed, location, stored, ctx);
	rc = tfs_locate(folder, listed->paths[0], location, is_late ? NULL : stored, ctx);
	if (!rc && is_late && !(*stored = unopened_new(folder, location->path, &location->info)))
		return tfs_no_memory(ctx);
	return rc;
}

/* A file that holds only data may start with any bytes, so its name alone tells. */
static int find_compression(struct tfs_model *model, const struct tfs_entry_file *listed,
			    const struct tfs_location *location, struct tfs_source *stored,
			    struct tfs_identity *identity, struct tfs_ctx *ctx)
{
	const char *name = location->path[0] ? location->path : listed->name;
	int rc = 0;

	identity->compression = location->compression;
	if (listed->role == TFS_ROLE_DATA)
		identity->compression = tfs_compression_named(tfs_text_of(name));
	else if (listed->role == TFS_ROLE_PACKED)
		rc = tfs_find_compression(stored, name, &identity->compression, ctx);
	else if (listed->role <= TFS_ROLE_OTHER)
		rc = tfs_identify_stored(model->runtime, stored, listed->name,
					 location->compression, identity, ctx);
	return rc;
}

static int add_digest(struct tfs_model *model, const struct tfs_entry_file *listed,
		      const char *path, const struct tfs_location *location,
		      struct tfs_source *stored, struct tfs_source *content, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	const char *name = listed->path_count == 1 ? listed->name : basename(path);
	struct tfs_stated_digest digest;

	if (!tfs_find_digest(&folder, listed->download_depth, path, location, &digest) ||
	    !(digest.is_of_content ? content : stored))
		return 0;
	return tfs_model_add_check(model,
				   tfs_digest_new(model->runtime,
						  digest.is_of_content ? content : stored, name,
						  digest.hex, digest.origin),
				   ctx);
}

/* For a path that is not shown as a file of its own. */
static int add_digest_of_path(struct tfs_model *model, const struct tfs_entry_file *listed,
			      const char *path, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	struct tfs_location location;
	struct tfs_source *content;
	int rc = tfs_folder_open(model->runtime, &folder, path, &location, &content, ctx);

	/* A part's own suffix is that of the whole, so such a part has no content by itself. */
	if (!rc)
		rc = add_digest(model, listed, path, &location,
				location.compression ? NULL : content,
				tfs_compression_suffix(tfs_text_of(path)) ? NULL : content, ctx);
	if (rc)
		tfs_error_set_file(ctx, basename(path));
	tfs_source_put(content);
	return rc;
}

/* Under files/ a name loses its compression's suffix, and unless the model gave it, its folders. */
static int add_named(struct tfs_model *model, const struct tfs_entry_file *listed,
		     const struct tfs_location *location, struct tfs_model_file file,
		     struct tfs_ctx *ctx)
{
	const char *directory = tfs_store_folder(model->store).directory;
	bool is_external = listed->role == TFS_ROLE_EXTERNAL;
	struct tfs_text shown = tfs_text_of(is_external ? listed->name : basename(listed->name));
	char shown_name[PATH_MAX], path[2 * PATH_MAX];

	if (file.compression && !location->compression &&
	    !tfs_is_only_dots(tfs_without_compression(shown)))
		shown = tfs_without_compression(shown);
	snprintf(shown_name, sizeof(shown_name), "%.*s", (int)shown.len, shown.data);
	snprintf(path, sizeof(path), "%s%s%s", directory, directory[0] ? "/" : "", location->path);
	file.name = file.source && location->compression &&
				    tfs_text_starts(tfs_text_of(location->path), listed->name)
			    ? location->path
			    : listed->name;
	file.shown_name = shown_name;
	file.path = file.source && location->path[0] ? path : NULL;
	return tfs_model_add_file(model, &file, ctx);
}

static int add_digests(struct tfs_model *model, const struct tfs_entry_file *listed,
		       const struct tfs_location *location, struct tfs_source *stored,
		       struct tfs_source *content, struct tfs_ctx *ctx)
{
	int rc = 0;

	if (listed->path_count == 1)
		return add_digest(model, listed, listed->paths[0], location, stored, content, ctx);
	for (size_t i = 0; !rc && i < listed->path_count; i++)
		rc = add_digest_of_path(model, listed, listed->paths[i], ctx);
	return rc;
}

int tfs_add_entry_file(struct tfs_model *model, const struct tfs_entry_file *listed,
		       struct tfs_identity *identity, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	struct tfs_location location = {0};
	struct tfs_model_file file = {0};
	struct tfs_file_version version;
	struct tfs_source *stored;
	int rc;

	if (listed->role == TFS_ROLE_CHECKED)
		return add_digest_of_path(model, listed, listed->paths[0], ctx);
	rc = tfs_open_stored(model->runtime, &folder, listed, &location, &stored, ctx);
	version = location.info.version;
	version.mtime_ns = tfs_max(version.mtime_ns, 1); /* as in the keys of saved indexes */
	if (!rc && listed->role == TFS_ROLE_EXTERNAL)
		tfs_store_narrow(model->store, location.info.access);
	if (!rc)
		rc = find_compression(model, listed, &location, stored, identity, ctx);
	if (!rc && !(file.source = tfs_decompressed(model->runtime, stored, identity, &version)))
		rc = tfs_no_memory(ctx);
	if (!rc) {
		model->files_version += tfs_hash(&location.info.version,
						 sizeof(location.info.version), stored->size);
		file.compression = identity->compression ? identity->compression->name : NULL;
	}
	if ((!rc || listed->role != TFS_ROLE_EXTERNAL) &&
	    add_named(model, listed, &location, file, ctx))
		rc = -ENOMEM;
	if (!rc)
		rc = add_digests(model, listed, &location, stored, file.source, ctx);
	tfs_source_put(file.source);
	tfs_source_put(stored);
	return rc;
}

/* The stamp comes first, so that no change can fall between it and the open unseen. */
static int watch(struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	uint64_t stamp = TFS_ABSENT;

	tfs_store_stamp(model->store, name, &stamp, ctx);
	return tfs_model_watch(model, name, stamp, ctx);
}

static int check_finished(struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	char control[PATH_MAX];

	if (!tfs_find_control_file(&folder, name, control))
		return 0;
	return watch(model, control, ctx) ? -ENOMEM : tfs_fail_unfinished(ctx);
}

int tfs_add_neighbour(struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	struct tfs_entry_file listed = {.name = name,
					.role = TFS_ROLE_EXTERNAL,
					.paths = &name,
					.path_count = 1,
					.download_depth = tfs_download_depth(&folder)};
	struct tfs_identity identity;
	int rc = tfs_store_check_name(name, ctx);

	if (rc)
		return rc;
	rc = watch(model, name, ctx);
	if (!rc)
		rc = check_finished(model, name, ctx);
	if (!rc)
		rc = tfs_add_entry_file(model, &listed, &identity, ctx);
	if (rc == -ENOENT)
		tfs_error_set(ctx, ENOENT, "missing");
	if (rc)
		tfs_error_set_file(ctx, name);
	return rc;
}
