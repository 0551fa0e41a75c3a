#include "config.h"

#include "catalog/neighbour.h"

#include "catalog/folder.h"
#include "catalog/scan.h"

int tfs_neighbour_open(const struct tfs_model *model, const char *name, struct tfs_model *watcher,
		       struct tfs_source **source, struct tfs_ctx *ctx)
{
	uint64_t stamp = TFS_ABSENT;
	int rc = tfs_store_stamp(model->store, name, &stamp, ctx);

	*source = NULL;
	if (watcher && !tfs_ends_request(rc) && tfs_model_watch(watcher, name, stamp, ctx))
		return -ENOMEM;
	if (!rc && stamp != TFS_ABSENT)
		rc = tfs_store_open(model->store, name, source, NULL, ctx);
	if (rc)
		tfs_error_set_file(ctx, name);
	return rc;
}

void tfs_neighbour_count(struct tfs_disk *disk, const char *directory, const char *name,
			 struct tfs_entry *entry)
{
	struct tfs_folder folder = {.disk = disk, .directory = directory};
	struct tfs_location location;

	if (!tfs_locate(&folder, name, &location, NULL, &(struct tfs_ctx){0}))
		tfs_entry_count(entry, &location.info);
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
