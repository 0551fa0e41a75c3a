/* Names with slashes as a tree of directories, in the order that they were added. */
#ifndef TFS_TREE_NAME_TREE_H
#define TFS_TREE_NAME_TREE_H

#include "base/hash.h"
#include "view/name.h"

#define TFS_MAX_NAME_NODES (1U << 24)

/* Node 0 is the root, so in the links 0 also means none. */
struct tfs_name_node {
	const char *raw; /* its component, within a name that the caller keeps */
	uint32_t raw_len;
	uint32_t item; /* what the caller gave for a file */
	uint32_t parent, first_child, next_sibling;
	uint16_t views; /* those in which it shows */
	bool is_directory;
};

/* All zeros, but for `verbatim`, is an empty tree. */
struct tfs_name_tree {
	bool verbatim; /* the names are file names already, and are not escaped */
	TFS_ARRAY(struct tfs_name_node) nodes;
	struct tfs_hash_table table;
};

/* A name that is there already is left out. */
int tfs_name_tree_add(struct tfs_name_tree *tree, struct tfs_text name, size_t item, unsigned views,
		      struct tfs_ctx *ctx);

/* Call once, after the last name. */
int tfs_name_tree_finish(struct tfs_name_tree *tree, struct tfs_ctx *ctx);
void tfs_name_tree_free(struct tfs_name_tree *tree);

/* The child with this escaped name, or 0. */
uint32_t tfs_name_tree_find(const struct tfs_name_tree *tree, uint32_t parent, struct tfs_text name,
			    bool is_directory);

/* A node's name in its directory, without any suffix. It may be written into `room`. */
struct tfs_text tfs_name_tree_name(const struct tfs_name_tree *tree,
				   const struct tfs_name_node *node, struct tfs_component *room);

#endif
