/* The files of .tensorfs. */
#include "config.h"

#include "tree/internal.h"

int tfs_open_own_file(struct tfs_tree *tree, uint32_t index, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	if (index == TFS_STATS_FILE)
		return tfs_open_counters(tree->runtime, source, ctx);
	pthread_mutex_lock(&tree->lock);
	for (size_t i = 0; i < TFS_NODE_BUCKETS; i++)
		for (const struct tfs_node *node = tree->buckets[i]; node;
		     node = node->next_in_bucket)
			if (node->is_unpacked && !node->gone && node->current)
				tfs_model_copy_faults(node->current->model, &text);
	pthread_mutex_unlock(&tree->lock);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}
