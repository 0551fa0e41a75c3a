#include "config.h"

#include "base/name_tree.h"

#include <stdlib.h>

static uint64_t hash_child(uint32_t parent, struct tfs_text name, bool is_directory)
{
	return tfs_hash(name.data, name.len, (uint64_t)parent << 1 | is_directory);
}

struct tfs_text tfs_name_tree_name(const struct tfs_name_tree *tree,
				   const struct tfs_name_node *node, char room[NAME_MAX])
{
	struct tfs_text raw = {node->raw, node->raw_len};

	return tree->spell ? tree->spell(raw, node->is_directory, room) : raw;
}

uint32_t tfs_name_tree_find(const struct tfs_name_tree *tree, uint32_t parent, struct tfs_text name,
			    bool is_directory)
{
	struct tfs_hash_search search = {.hash = hash_child(parent, name, is_directory)};
	char room[NAME_MAX];
	size_t at;

	while (tfs_hash_next(&tree->table, &search, &at)) {
		const struct tfs_name_node *node = &tree->nodes.items[at];

		if (node->parent == parent && node->is_directory == is_directory &&
		    tfs_text_equal(tfs_name_tree_name(tree, node, room), name))
			return (uint32_t)at;
	}
	return 0;
}

int tfs_name_tree_init(struct tfs_name_tree *tree, struct tfs_ctx *ctx)
{
	if (!TFS_PUSH(&tree->nodes))
		return tfs_no_memory(ctx);
	tree->nodes.items[0].is_directory = true;
	return 0;
}

static void link_first(struct tfs_name_tree *tree, uint32_t at)
{
	struct tfs_name_node *node = &tree->nodes.items[at],
			     *parent = &tree->nodes.items[node->parent];

	node->next_sibling = parent->first_child;
	parent->first_child = at;
}

int tfs_name_tree_enter(struct tfs_name_tree *tree, const struct tfs_name_node *node, uint32_t *at,
			struct tfs_ctx *ctx)
{
	char room[NAME_MAX];
	struct tfs_text name = tfs_name_tree_name(tree, node, room);
	struct tfs_name_node *added;

	*at = tfs_name_tree_find(tree, node->parent, name, node->is_directory);
	if (*at) {
		tree->nodes.items[*at].marks |= node->marks;
		return 0;
	}
	if (tree->nodes.count == TFS_MAX_NAME_NODES)
		return tfs_fail(ctx, TFS_ELIMIT,
				"its names make more files and directories than the limit of %u",
				TFS_MAX_NAME_NODES);
	*at = (uint32_t)tree->nodes.count;
	added = TFS_PUSH(&tree->nodes);
	if (!added ||
	    !tfs_hash_add(&tree->table, hash_child(node->parent, name, node->is_directory), *at))
		return tfs_no_memory(ctx);
	*added = *node;
	link_first(tree, *at);
	return 0;
}

int tfs_name_tree_add(struct tfs_name_tree *tree, struct tfs_text name, size_t item, unsigned marks,
		      struct tfs_ctx *ctx)
{
	struct tfs_name_node node = {
		.item = (uint32_t)item, .marks = (uint16_t)marks, .is_directory = true};
	int rc = 0;

	for (size_t at = 0; !rc && node.is_directory; at += node.raw_len + 1) {
		const char *slash = memchr(name.data + at, '/', name.len - at);
		uint32_t entered;

		node.raw = name.data + at;
		node.raw_len = (uint32_t)(slash ? (size_t)(slash - node.raw) : name.len - at);
		node.is_directory = slash != NULL;
		rc = tfs_name_tree_enter(tree, &node, &entered, ctx);
		node.parent = entered;
	}
	return rc;
}

void tfs_name_tree_finish(struct tfs_name_tree *tree)
{
	for (size_t at = 0; at < tree->nodes.count; at++)
		tree->nodes.items[at].first_child = 0;
	for (size_t at = tree->nodes.count; at-- > 1;)
		link_first(tree, (uint32_t)at);
}

void tfs_name_tree_free(struct tfs_name_tree *tree)
{
	free(tree->nodes.items);
	tfs_hash_free(&tree->table);
	*tree = (struct tfs_name_tree){0};
}
