/* Reads every file of a tree, for the programs that put the whole library through its paces. */
#ifndef TFS_DRIVERS_WALK_H
#define TFS_DRIVERS_WALK_H

#include "tree/tree.h"

struct walk {
	struct tfs_tree *tree;
	size_t most_bytes; /* of each file, half from either end */
	size_t files_left;
	/* Hears of each file, and of each directory that fails. */
	void (*found)(struct walk *walk, const char *path, int rc, struct tfs_text bytes);
	bool computes; /* it also reads png/ and stats/, and f16/ and bf16/, which may overflow */
};

/* Opens SOURCE with a small cache and nothing on disk, walks it and frees it. */
void walk_source(struct walk *walk, const char *source);

#endif
