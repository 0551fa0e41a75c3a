/*
 * A chunk's octree: one byte for each inner node, depth first. Bit 4x + 2y + z says that the child
 * in that corner is occupied. The children of the last level are voxels and take no byte, so the
 * voxels come out in Morton order.
 */
#ifndef TFS_FORMAT_VXZ_OCTREE_H
#define TFS_FORMAT_VXZ_OCTREE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define TFS_OCTREE_MAX_DEPTH 10

struct tfs_octree {
	const uint8_t *nodes;
	size_t len;
	unsigned depth; /* at least 1 */
};

/* The number of children of a node. */
extern const uint8_t tfs_octree_children[256];

/* The length of the largest tree with no more than this many voxels. */
size_t tfs_octree_max_len(unsigned depth, uint64_t voxels);

/* Fails unless the bytes are exactly one tree. The other functions take that for granted. */
int tfs_octree_check(struct tfs_octree tree, struct tfs_ctx *ctx);

size_t tfs_octree_voxels(struct tfs_octree tree);

/* Writes x, y and z of each voxel, little-endian. The origin is a multiple of the tree's edge. */
void tfs_octree_coordinates(struct tfs_octree tree, const int32_t origin[3], uint32_t *out);

#endif
