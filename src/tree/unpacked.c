/* Compressed files that are shown as plain ones. */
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
	next.generation = node->dropped_identity ? node->dropped_generation
						 : node->generations_made % TFS_GENERATIONS;
	if (node->current)
		next.generation = node->current->generation;
	pthread_mutex_unlock(&node->tree->lock);
	return tfs_inode_number(&(struct tfs_inode){node, &next, unpacked_view(), 0});
}
