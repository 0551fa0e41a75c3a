/*
 * The parent filter, and what undoes both filters.
 *
 * Under the parent filter a node has the value of its first voxel, and every child but the first is
 * stored as its difference from the child before. Row 0 is the root's value. Each node takes the
 * rows for all of its children before any of its descendants take theirs.
 */
#include "config.h"

#include "format/vxz/filter.h"

struct walk {
	const uint8_t *node;
	uint32_t next_voxel, next_row;
	uint32_t *bases, *stored_rows;
};

static void link_subtree(struct walk *walk, unsigned height)
{
	const unsigned children = tfs_octree_children[*walk->node++];
	uint32_t row = walk->next_row, sibling = 0;

	walk->next_row += children - 1;
	for (unsigned child = 0; child < children; child++) {
		if (child) {
			walk->bases[walk->next_voxel] = sibling;
			walk->stored_rows[walk->next_voxel] = row++;
		}
		sibling = walk->next_voxel;
		if (height > 1)
			link_subtree(walk, height - 1);
		else
			walk->next_voxel++;
	}
}

void tfs_vxz_link_siblings(struct tfs_octree tree, uint32_t *bases, uint32_t *stored_rows)
{
	struct walk walk = {tree.nodes, 0, 1, bases, stored_rows};

	bases[0] = stored_rows[0] = 0;
	link_subtree(&walk, tree.depth);
}

static inline void add_rows(const uint8_t *stored, const uint32_t *stored_rows,
			    const uint32_t *bases, size_t voxels, size_t width, uint8_t *out)
{
	for (size_t voxel = 0; voxel < voxels; voxel++, out += width) {
		const uint8_t *difference =
			stored + (stored_rows ? stored_rows[voxel] : voxel) * width;
		const uint8_t *base = out - (voxel - bases[voxel]) * width;
		/* A mask, since a branch on this would be mispredicted. */
		const uint8_t has_base = base == out ? 0 : UINT8_MAX;

#pragma GCC unroll 4
		for (size_t i = 0; i < width; i++)
			out[i] = (uint8_t)(difference[i] + (base[i] & has_base));
	}
}

void tfs_vxz_unfilter(const uint8_t *stored, const uint32_t *stored_rows, const uint32_t *bases,
		      size_t voxels, size_t width, uint8_t *out)
{
	/* The usual widths get loops of their own. */
	if (width == 1)
		add_rows(stored, stored_rows, bases, voxels, 1, out);
	else if (width == 3)
		add_rows(stored, stored_rows, bases, voxels, 3, out);
	else
		add_rows(stored, stored_rows, bases, voxels, width, out);
}
