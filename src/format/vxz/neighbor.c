/*
 * The neighbor filter: a voxel's base is the first occupied one among seven that lie a step back
 * from it along some of the axes.
 *
 * No search is needed. A step is written like a corner, as 4x + 2y + z. Taking `step` back from the
 * child in `corner` leaves the parent along the axes `step & ~corner`, and arrives in the corner
 * `step ^ corner`. So the walk hands each node the seven nodes that lie a step back from it, which
 * come earlier in Morton order and have been read already.
 */
#include "config.h"

#include <pthread.h>
#include <stdlib.h>

#include "format/vxz/filter.h"

#define CORNERS 8

/* By preference. The last is the voxel itself, which is always occupied. */
static const uint8_t steps[CORNERS] = {7, 3, 5, 6, 1, 2, 4, 0};

/*
 * By the step to a node and that node's byte: what it offers the voxels of the current node. Bit i
 * of byte `corner` says that steps[i] takes the voxel in that corner to an occupied place in it.
 */
static uint64_t offers[CORNERS][256];

struct node {
	uint32_t first_child; /* among the nodes, or on the last level among the voxels */
	uint32_t corners;
};

struct walk {
	const uint8_t *byte;
	struct node *nodes; /* the first has no children, and stands for all that are absent */
	uint32_t next_node, next_voxel;
	uint32_t *bases;
};

static void list_offers(void)
{
	for (unsigned corner = 0; corner < CORNERS; corner++)
		for (unsigned i = 0; i < CORNERS; i++)
			for (unsigned byte = 0; byte < 256; byte++)
				if (byte >> (steps[i] ^ corner) & 1)
					offers[steps[i] & ~corner][byte] |= UINT64_C(1)
									    << (8 * corner + i);
}

/* Where the child in this corner is, if there is one. */
static uint32_t child_in(const struct node *node, unsigned corner)
{
	return node->first_child + tfs_octree_children[node->corners & ((1U << corner) - 1)];
}

/* `around` is indexed by step, and so starts with the node itself. */
static void link_voxels(struct walk *walk, struct node *const around[CORNERS])
{
	uint32_t *base = walk->bases + walk->next_voxel;
	uint64_t offered = 0;

	around[0]->first_child = walk->next_voxel;
	walk->next_voxel += tfs_octree_children[around[0]->corners];
#pragma GCC unroll 8
	for (unsigned step = 0; step < CORNERS; step++)
		offered |= offers[step][around[step]->corners];
	for (unsigned rest = around[0]->corners; rest; rest &= rest - 1) {
		unsigned corner = (unsigned)__builtin_ctz(rest);
		unsigned step = steps[__builtin_ctzll(offered >> 8 * corner)];

		*base++ = child_in(around[step & ~corner], step ^ corner);
	}
}

static void link_subtree(struct walk *walk, struct node *const around[CORNERS], unsigned height)
{
	around[0]->corners = *walk->byte++;
	if (height == 1) {
		link_voxels(walk, around);
		return;
	}
	around[0]->first_child = walk->next_node;
	walk->next_node += tfs_octree_children[around[0]->corners];
	for (unsigned rest = around[0]->corners; rest; rest &= rest - 1) {
		unsigned corner = (unsigned)__builtin_ctz(rest);
		struct node *around_child[CORNERS];

#pragma GCC unroll 8
		for (unsigned there = 0; there < CORNERS; there++) {
			const unsigned step = there ^ corner;
			const struct node *parent = around[step & ~corner];
			const uint32_t occupied = parent->corners >> there & 1;

			around_child[step] = &walk->nodes[occupied * child_in(parent, there)];
		}
		link_subtree(walk, around_child, height - 1);
	}
}

int tfs_vxz_link_neighbors(struct tfs_octree tree, uint32_t *bases, struct tfs_ctx *ctx)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct node *nodes = calloc(tree.len + 1, sizeof(*nodes)), *around[CORNERS];
	struct walk walk = {.byte = tree.nodes, .nodes = nodes, .next_node = 2, .bases = bases};

	if (!nodes)
		return tfs_no_memory(ctx);
	pthread_once(&once, list_offers);
	for (unsigned step = 0; step < CORNERS; step++)
		around[step] = step ? &nodes[0] : &nodes[1];
	link_subtree(&walk, around, tree.depth);
	free(nodes);
	return 0;
}
