/*
 * Zarr: a tree of folders, on disk or in a zip archive. Each folder is a group or an array, and
 * says which in JSON: in version 2 by a .zgroup or a .zarray, with its attributes in .zattrs, and
 * in version 3 by one zarr.json. An array is cut into a regular grid of chunks, each encoded alone.
 *
 * hierarchy.c walks the folders, and metadata.c loads their JSON. layout.c reads an array's
 * metadata, with codecs.c for its codecs. array.c finds its chunks, and chain.c decodes them.
 */
#include "config.h"

#include "format/format.h"
#include "format/zarr/hierarchy.h"
#include "format/zip_checks.h"

#define EXTENSION ".zarr.zip"

static const char *const markers[] = {".zarray", ".zgroup", "zarr.json", NULL};

struct top_folders {
	struct tfs_buf first;
	size_t count;
};

static int has_marker(struct tfs_store *store, const char *folder, bool *found, struct tfs_ctx *ctx)
{
	struct tfs_buf path = {0};
	uint64_t stamp = TFS_ABSENT;
	int rc = 0;

	for (const char *const *marker = markers; !rc && *marker && stamp == TFS_ABSENT; marker++) {
		tfs_buf_truncate(&path, 0);
		tfs_buf_printf(&path, "%s%s%s", folder, *folder ? "/" : "", *marker);
		rc = path.failed ? tfs_no_memory(ctx)
				 : tfs_store_stamp(store, path.data, &stamp, ctx);
	}
	*found = stamp != TFS_ABSENT;
	tfs_buf_free(&path);
	return rc;
}

static int count_folder(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	struct top_folders *folders = arg;

	/* The archiver of macOS adds a folder of its own. */
	if (is_directory && strcmp(name, "__MACOSX") != 0 && !folders->count++)
		tfs_buf_puts(&folders->first, name);
	return tfs_buf_check(&folders->first, ctx);
}

/* The store is at the archive's top, or in its only folder. The caller frees `root` either way. */
static int find_root(struct tfs_store *store, struct tfs_buf *root, struct tfs_ctx *ctx)
{
	struct top_folders folders = {0};
	bool found;
	int rc = has_marker(store, "", &found, ctx);

	if (!rc && !found)
		rc = tfs_store_list(store, "", count_folder, &folders, ctx);
	if (!rc && folders.count == 1)
		rc = has_marker(store, tfs_buf_text(&folders.first), &found, ctx);
	*root = folders.first;
	return rc || found ? rc : tfs_corrupt(ctx, "the archive holds no Zarr group or array");
}

/* Bids on names alone, for an archive whose central directory cannot be read. */
static int guess(struct tfs_text name, struct tfs_text first_member)
{
	for (const char *const *marker = markers; *marker; marker++)
		if (tfs_text_is(first_member, *marker))
			return TFS_BID_LIKELY;
	return tfs_has_extension(name, EXTENSION) ? TFS_BID_LIKELY : TFS_BID_NONE;
}

static int probe_zip(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	struct tfs_text first_member = tfs_zip_first_name(probe->head, probe->head_len);
	struct tfs_store *store = NULL;
	struct tfs_buf root = {0};
	int rc;

	if (!first_member.data)
		return TFS_BID_NONE;
	if (!probe->source)
		return guess(probe->name, first_member);
	rc = tfs_zip_open(probe->runtime, probe->source, &store, ctx);
	if (!rc) {
		rc = find_root(store, &root, ctx);
		tfs_store_put(store);
	}
	tfs_buf_free(&root);
	if (tfs_is_damage(rc))
		return guess(probe->name, first_member);
	return rc ? rc : TFS_BID_CERTAIN;
}

static int read_zip(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct tfs_store *store;
	struct tfs_buf root = {0};
	int rc = tfs_zip_open(model->runtime, file, &store, ctx);

	if (rc)
		return rc;
	rc = find_root(store, &root, ctx);
	if (!rc)
		rc = tfs_model_check_zip(model, store, ctx);
	if (!rc)
		rc = tfs_zarr_read_hierarchy(model, store, tfs_buf_text(&root), ctx);
	tfs_buf_free(&root);
	tfs_store_put(store);
	return rc;
}

static int read_directory(struct tfs_model *model, struct tfs_store *store, struct tfs_ctx *ctx)
{
	model->live = true;
	return tfs_zarr_read_hierarchy(model, store, "", ctx);
}

const struct tfs_format tfs_zarr = {
	.name = "zarr",
	.extensions = (const char *const[]){EXTENSION, NULL},
	.probe = probe_zip,
	.read = read_zip,
	.markers = markers,
	.read_store = read_directory,
};
