#include "config.h"

#include "catalog/neighbour.h"

#include "catalog/blobs.h"
#include "catalog/folder.h"
#include "catalog/scan.h"

static int open_spelled(const struct tfs_model *model, const char *name, bool packed,
			struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_source *stored;
	int rc = tfs_store_open(model->store, name, packed ? &stored : source, NULL, ctx);

	if (rc || !packed)
		return rc;
	rc = tfs_open_packed(model->runtime, stored, NULL, source, ctx);
	tfs_source_put(stored);
	return rc;
}

int tfs_neighbour_open(const struct tfs_model *model, const char *name, struct tfs_model *watcher,
		       struct tfs_source **source, struct tfs_ctx *ctx)
{
	char spelled[PATH_MAX];
	int rc = 0;

	*source = NULL;
	for (size_t attempt = 0; !rc && !*source && tfs_spell_compressed(name, attempt, spelled);
	     attempt++) {
		uint64_t stamp = TFS_ABSENT;

		rc = tfs_store_stamp(model->store, spelled, &stamp, ctx);
		if (watcher && !tfs_ends_request(rc) &&
		    tfs_model_watch(watcher, spelled, stamp, ctx))
			return -ENOMEM;
		if (!rc && stamp != TFS_ABSENT)
			rc = open_spelled(model, spelled, attempt > 0, source, ctx);
		if (rc)
			tfs_error_set_file(ctx, spelled);
	}
	return rc;
}

void tfs_neighbour_count(struct tfs_disk *disk, const char *directory, const char *name,
			 struct tfs_entry *entry)
{
	char spelled[PATH_MAX];
	struct tfs_file_info info;
	int rc = -ENOENT;

	for (size_t attempt = 0; rc == -ENOENT && tfs_spell_compressed(name, attempt, spelled);
	     attempt++)
		rc = tfs_disk_stat(disk, directory, spelled, &info, &(struct tfs_ctx){0});
	if (rc == -ENOLINK)
		rc = tfs_find_packed(disk, directory, spelled, &info, &(struct tfs_ctx){0});
	if (!rc)
		tfs_entry_count(entry, &info);
}

int tfs_model_find_config(struct tfs_model *model, struct tfs_ctx *ctx)
{
	int rc = tfs_neighbour_open(model, TFS_CONFIG_NAME, model, &model->config, ctx);

	/* A link to nothing is left out, as it is from the folder. */
	if (!rc || rc == -ENOLINK || tfs_ends_request(rc))
		return rc == -ENOLINK ? 0 : rc;
	tfs_model_fault(model, &ctx->error);
	model->config_error = tfs_arena_copy(&model->arena, &ctx->error, sizeof(ctx->error));
	return model->config_error ? 0 : tfs_no_memory(ctx);
}
