#include "config.h"

#include "tree/name_tree.h"

#include <stdlib.h>

static uint64_t hash_child(uint32_t parent, struct tfs_text name, bool is_directory)
{
	return tfs_hash(name.data, name.len, (uint64_t)parent << 1 | is_directory);
}

struct tfs_text tfs_name_tree_name(const struct tfs_name_tree *tree,
				   const struct tfs_name_node *node, struct tfs_component *room)
{
	struct tfs_text raw = {node->raw, node->raw_len};

	if (tree->verbatim)
		return raw;
	tfs_escape_component(raw, node->is_directory, room);
	return (struct tfs_text){room->text, room->len};
}

uint32_t tfs_name_tree_find(const struct tfs_name_tree *tree, uint32_t parent, struct tfs_text name,
			    bool is_directory)
{
	struct tfs_hash_search search = {.hash = hash_child(parent, name, is_directory)};
	struct tfs_component room;
	size_t at;

	while (tfs_hash_next(&tree->table, &search, &at)) {
		const struct tfs_name_node *node = &tree->nodes.items[at];

		if (node->parent == parent && node->is_directory == is_directory &&
		    tfs_text_equal(tfs_name_tree_name(tree, node, &room), name))
			return (uint32_t)at;
	}
	return 0;
}

static int add_root(struct tfs_name_tree *tree, struct tfs_ctx *ctx)
{
	if (!tree->nodes.count && !TFS_PUSH(&tree->nodes))
		return tfs_no_memory(ctx);
	tree->nodes.items[0].is_directory = true;
	return 0;
}

/* Finds or adds the node, and sets *at to it. */
static int enter(struct tfs_name_tree *tree, const struct tfs_name_node *wanted, uint32_t *at,
		 struct tfs_ctx *ctx)
{
	struct tfs_component room;
	struct tfs_text name = tfs_name_tree_name(tree, wanted, &room);
	struct tfs_name_node *added;

	*at = tfs_name_tree_find(tree, wanted->parent, name, wanted->is_directory);
	if (*at) {
		tree->nodes.items[*at].views |= wanted->views;
		return 0;
	}
	if (tree->nodes.count == TFS_MAX_NAME_NODES)
		return tfs_fail(ctx, TFS_ELIMIT,
				"its names make more files and directories than the limit of %u",
				TFS_MAX_NAME_NODES);
	*at = (uint32_t)tree->nodes.count;
	added = TFS_PUSH(&tree->nodes);
	if (!added || !tfs_hash_add(&tree->table,
				    hash_child(wanted->parent, name, wanted->is_directory), *at))
		return tfs_no_memory(ctx);
	*added = *wanted;
	return 0;
}

int tfs_name_tree_add(struct tfs_name_tree *tree, struct tfs_text name, size_t item, unsigned views,
		      struct tfs_ctx *ctx)
{
	struct tfs_name_node node = {
		.item = (uint32_t)item, .views = (uint16_t)views, .is_directory = true};
	int rc = add_root(tree, ctx);

	for (size_t at = 0; !rc && node.is_directory; at += node.raw_len + 1) {
		const char *slash = memchr(name.data + at, '/', name.len - at);
		uint32_t entered;

		node.raw = name.data + at;
		node.raw_len = (uint32_t)(slash ? (size_t)(slash - node.raw) : name.len - at);
		node.is_directory = slash != NULL;
		rc = enter(tree, &node, &entered, ctx);
		node.parent = entered;
	}
	return rc;
}

int tfs_name_tree_finish(struct tfs_name_tree *tree, struct tfs_ctx *ctx)
{
	int rc = add_root(tree, ctx);

	for (size_t at = tree->nodes.count; !rc && at-- > 1;) {
		struct tfs_name_node *node = &tree->nodes.items[at],
				     *parent = &tree->nodes.items[node->parent];

		node->next_sibling = parent->first_child;
		parent->first_child = (uint32_t)at;
	}
	return rc;
}

void tfs_name_tree_free(struct tfs_name_tree *tree)
{
	free(tree->nodes.items);
	tfs_hash_free(&tree->table);
	*tree = (struct tfs_name_tree){0};
}
