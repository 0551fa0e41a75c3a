/* Names with slashes as a tree of directories, in the order that they were added. */
#ifndef TFS_BASE_NAME_TREE_H
#define TFS_BASE_NAME_TREE_H

#include <limits.h>

#include "base/buf.h"
#include "base/hash.h"
#include "base/text.h"

#define TFS_MAX_NAME_NODES (1U << 24)

/* Node 0 is the root, so in the links 0 also means none. */
struct tfs_name_node {
	const char *raw; /* its component, which the caller keeps */
	uint32_t raw_len;
	uint32_t item; /* the caller's */
	uint32_t parent, first_child, next_sibling;
	uint16_t marks;	   /* the caller's; a directory has those of all names under it */
	bool is_directory; /* a directory and a file of one name are two nodes */
};

struct tfs_name_tree {
	/* Writes the name under which a component is found. NULL if that is the component itself.
	 */
	struct tfs_text (*spell)(struct tfs_text raw, bool is_directory, char room[NAME_MAX]);
	TFS_ARRAY(struct tfs_name_node) nodes;
	struct tfs_hash_table table;
};

/* Adds the root to a tree of zeros. */
int tfs_name_tree_init(struct tfs_name_tree *tree, struct tfs_ctx *ctx);
void tfs_name_tree_free(struct tfs_name_tree *tree);

/* Sets *at to the child of node->parent that has this name, and adds it if there is none. */
int tfs_name_tree_enter(struct tfs_name_tree *tree, const struct tfs_name_node *node, uint32_t *at,
			struct tfs_ctx *ctx);

/* Enters each component. A name that is there already is left out. */
int tfs_name_tree_add(struct tfs_name_tree *tree, struct tfs_text name, size_t item, unsigned marks,
		      struct tfs_ctx *ctx);

/* Puts each node's children in order; until then they are linked last to first. */
void tfs_name_tree_finish(struct tfs_name_tree *tree);

/* The child that is spelled so, or 0. */
uint32_t tfs_name_tree_find(const struct tfs_name_tree *tree, uint32_t parent, struct tfs_text name,
			    bool is_directory);

/* How a node is spelled. It may be written into `room`. */
struct tfs_text tfs_name_tree_name(const struct tfs_name_tree *tree,
				   const struct tfs_name_node *node, char room[NAME_MAX]);

#endif
