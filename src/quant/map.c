#include "config.h"

#include <stdlib.h>

#include "quant/layers.h"
#include "quant/quant.h"

struct tfs_quant_map {
	const struct tfs_model *model;
	struct tfs_layers layers;
	bool has_settings, needs_other_file;
};

static int find_layers(struct tfs_quant_map *map, struct tfs_ctx *ctx)
{
	struct tfs_settings settings;
	int rc = tfs_settings_read(&settings, map->model, NULL, ctx);

	map->has_settings = settings.object_count > 0;
	map->needs_other_file = map->has_settings && !settings.in_config && !settings.in_header;
	if (!rc)
		rc = tfs_layers_find(&map->layers, map->model, &settings, ctx);
	tfs_settings_free(&settings);
	return rc;
}

int tfs_quant_map_new(const struct tfs_model *model, struct tfs_quant_map **map,
		      struct tfs_ctx *ctx)
{
	int rc;

	while (model->parent && !model->layer_count)
		model = model->parent;
	*map = calloc(1, sizeof(**map));
	if (!*map)
		return tfs_no_memory(ctx);
	(*map)->model = model;
	rc = model->parent ? 0 : find_layers(*map, ctx);
	if (rc) {
		tfs_quant_map_free(*map);
		*map = NULL;
	}
	return rc;
}

void tfs_quant_map_free(struct tfs_quant_map *map)
{
	if (map)
		tfs_layers_free(&map->layers);
	free(map);
}

bool tfs_is_quantized(const struct tfs_quant_map *map)
{
	return map->has_settings || map->layers.list.count;
}

bool tfs_quant_needs_other_file(const struct tfs_quant_map *map)
{
	return map->needs_other_file;
}

static const struct tfs_membership *membership(const struct tfs_quant_map *map,
					       const struct tfs_tensor *tensor)
{
	const struct tfs_tensor *stored = tfs_model_find(map->model, tensor->name);
	const struct tfs_membership *members = map->layers.members;

	return stored && members ? &members[stored - map->model->tensors.items] : NULL;
}

enum tfs_quant_role tfs_quant_role_of(const struct tfs_quant_map *map,
				      const struct tfs_tensor *tensor)
{
	const struct tfs_membership *member = membership(map, tensor);

	if (!member || !member->layer)
		return TFS_QUANT_PLAIN;
	return map->layers.list.items[member->layer - 1].is_torch ? TFS_QUANT_CODES_AND_ATTRIBUTES
								  : TFS_QUANT_PART;
}

const struct tfs_tensor *tfs_quant_next_part(const struct tfs_quant_map *map,
					     const struct tfs_tensor *tensor,
					     const struct tfs_tensor *part)
{
	const struct tfs_membership *member = membership(map, part ? part : tensor);
	uint32_t next = 0;

	if (member && member->layer)
		next = part ? member->next_part
			    : map->layers.list.items[member->layer - 1].first_part;
	return next ? &map->model->tensors.items[next - 1] : NULL;
}
