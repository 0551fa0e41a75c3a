/* Compressed files that are shown as plain ones, and the list of their faults. */
#include "config.h"

#include "tree/internal.h"

static unsigned unpacked_view(void)
{
	return (unsigned)tfs_view_find(tfs_text_of(tfs_unpacked_view.name)) + 1;
}

int tfs_unpacked_enter(struct tfs_inode *inode, struct tfs_ctx *ctx)
{
	inode->view = unpacked_view();
	return tfs_loaded_current(inode->node, &inode->loaded, ctx);
}

uint64_t tfs_unpacked_number(struct tfs_node *node)
{
	struct tfs_loaded next;

	pthread_mutex_lock(&node->tree->lock);
	next.generation = node->current ? node->current->generation
					: node->generations_made % TFS_GENERATIONS;
	pthread_mutex_unlock(&node->tree->lock);
	return tfs_inode_number(&(struct tfs_inode){node, &next, unpacked_view(), 0});
}

int tfs_open_own_file(struct tfs_tree *tree, uint32_t index, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	if (index == TFS_STATS_FILE)
		return tfs_open_stats(tree->runtime, source, ctx);
	pthread_mutex_lock(&tree->lock);
	for (size_t i = 0; i < TFS_NODE_BUCKETS; i++)
		for (const struct tfs_node *node = tree->buckets[i]; node;
		     node = node->next_in_bucket)
			if (node->is_unpacked && !node->gone && node->current)
				tfs_model_copy_faults(node->current->model, &text);
	pthread_mutex_unlock(&tree->lock);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}
