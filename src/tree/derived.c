/*
 * What a model's directory shows that also depends on files beside the model. Each is a node with
 * readings of its own, so that those files change no mode or inode number of the model itself.
 */
#include "config.h"

#include <stdio.h>

#include "catalog/folder.h"
#include "catalog/neighbour.h"
#include "tree/internal.h"
#include "view/export.h"

/*
 * A model of nothing but the config.json that the parent's export/ shows. One that lacks the
 * model's settings would have its codes loaded as weights.
 */
static int derive_config(struct tfs_model *parent, struct tfs_store *store,
			 struct tfs_model **model, struct tfs_ctx *ctx)
{
	bool shows = tfs_export_shows_config(parent);
	struct tfs_quant_map *map = NULL;
	int rc = shows && tfs_quantization_of(parent) != TFS_NOT_QUANTIZED
			 ? tfs_quant_map_new(parent, &map, ctx)
			 : 0;

	shows &= !map || !tfs_quant_needs_other_file(map);
	tfs_quant_map_free(map);
	if (rc)
		return rc;
	*model = tfs_model_new(parent->runtime);
	if (!*model)
		return tfs_no_memory(ctx);
	(*model)->format = parent->format;
	(*model)->store = tfs_store_get(store);
	return shows ? tfs_model_find_config(*model, ctx) : 0;
}

static const struct {
	const char *const *neighbours; /* NULL ends it */
	int (*derive)(struct tfs_model *parent, struct tfs_store *store, struct tfs_model **model,
		      struct tfs_ctx *ctx);
} derivations[TFS_DERIVED_KINDS] = {
	[TFS_DERIVED_CONFIG] = {(const char *const[]){TFS_CONFIG_NAME, NULL}, derive_config},
	[TFS_DERIVED_DEQUANTIZED] = {tfs_settings_files, tfs_dequantize},
};

/* The model's folder, or the directory that it is. */
static void find_folder(const struct tfs_node *node, const struct tfs_entry *entry,
			char path[PATH_MAX])
{
	const struct tfs_node *origin = node->origin;
	size_t len = strlen(origin->path) - (entry->is_directory ? 0 : strlen(origin->name));

	snprintf(path, PATH_MAX, "%.*s", (int)(len - (len && origin->path[len - 1] == '/')),
		 origin->path);
}

void tfs_derived_count_neighbours(const struct tfs_node *node, struct tfs_entry *entry)
{
	char folder[PATH_MAX];

	find_folder(node, entry, folder);
	for (const char *const *name = derivations[node->derived_kind].neighbours; *name; name++)
		tfs_neighbour_count(node->tree->disk, folder, *name, entry);
}

int tfs_derived_load(const struct tfs_node *node, struct tfs_model *parent,
		     const struct tfs_entry *entry, struct tfs_model **model, struct tfs_ctx *ctx)
{
	char folder[PATH_MAX];
	struct tfs_store *store;
	int rc;

	find_folder(node, entry, folder);
	store = tfs_folder_store_new(node->tree->runtime,
				     (struct tfs_folder){node->tree->disk, folder, entry->access});
	rc = store ? derivations[node->derived_kind].derive(parent, store, model, ctx)
		   : tfs_no_memory(ctx);
	tfs_store_put(store);
	return rc;
}
