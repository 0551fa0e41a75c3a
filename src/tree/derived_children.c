/* Finds the derived nodes that a model's directory and its export/ list. */
#include "config.h"

#include "tree/internal.h"

/* Gives `inode` a reference to the node, which is made when it is first wanted. */
static int find_node(struct tfs_node *origin, enum tfs_derived_kind kind, struct tfs_inode *inode,
		     struct tfs_ctx *ctx)
{
	struct tfs_node **node = &origin->derived[kind];

	pthread_mutex_lock(&origin->tree->lock);
	if (!*node && (*node = tfs_node_new(origin->tree, origin, "", TFS_ENTRY_MODEL))) {
		(*node)->origin = origin;
		(*node)->derived_kind = kind;
		tfs_node_register(*node, NULL, NULL);
	}
	inode->node = *node;
	origin->refs += inode->node != NULL;
	pthread_mutex_unlock(&origin->tree->lock);
	return inode->node ? 0 : tfs_no_memory(ctx);
}

int tfs_find_dequantized(const struct tfs_inode *model, struct tfs_inode *found,
			 struct tfs_ctx *ctx)
{
	struct tfs_loaded *loaded = model->loaded;
	int rc;

	if (!loaded->quantization)
		loaded->quantization = tfs_quantization_of(loaded->model);
	if (loaded->quantization == TFS_NOT_QUANTIZED)
		return 0;
	rc = find_node(model->node, TFS_DERIVED_DEQUANTIZED, found, ctx);
	if (rc || loaded->quantization == TFS_QUANTIZED)
		return rc;
	rc = tfs_loaded_current(found->node, &found->loaded, ctx);
	if (rc || !found->loaded->model->layer_count)
		tfs_inode_put(found);
	return rc;
}

int tfs_find_export_config(const struct tfs_inode *export, struct tfs_inode *found,
			   struct tfs_ctx *ctx)
{
	const struct tfs_name_tree *names;
	int rc = find_node(export->node, TFS_DERIVED_CONFIG, found, ctx);

	found->view = export->view;
	if (!rc)
		rc = tfs_loaded_current(found->node, &found->loaded, ctx);
	if (!rc)
		rc = tfs_inode_names(found, &names, ctx);
	if (!rc)
		found->index = tfs_name_tree_find(names, 0, tfs_text_of(TFS_CONFIG_NAME), false);
	if (!found->index)
		tfs_inode_put(found);
	return rc;
}
