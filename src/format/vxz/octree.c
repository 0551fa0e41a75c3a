#include "config.h"

#include "format/vxz/octree.h"

#include "base/bytes.h"
#include "base/math.h"

/* Without the processor's own instruction, which a portable build lacks, a table is fastest. */
#define BITS_2(n) (n), (n) + 1, (n) + 1, (n) + 2
#define BITS_4(n) BITS_2(n), BITS_2((n) + 1), BITS_2((n) + 1), BITS_2((n) + 2)
#define BITS_6(n) BITS_4(n), BITS_4((n) + 1), BITS_4((n) + 1), BITS_4((n) + 2)
const uint8_t tfs_octree_children[256] = {BITS_6(0), BITS_6(1), BITS_6(1), BITS_6(2)};

size_t tfs_octree_max_len(unsigned depth, uint64_t voxels)
{
	size_t len = 0;

	for (unsigned level = 0; level < depth; level++)
		len += (size_t)tfs_min(UINT64_C(1) << 3 * level, voxels);
	return len;
}

/* False if the bytes run out. */
static bool skip_subtree(struct tfs_cursor *cursor, unsigned height)
{
	const uint8_t *node = tfs_take(cursor, 1);
	unsigned children = node ? tfs_octree_children[*node] : 0;

	if (height == 2)
		tfs_take(cursor, children);
	while (height > 2 && children-- && skip_subtree(cursor, height - 1))
		continue;
	return !cursor->overrun;
}

int tfs_octree_check(struct tfs_octree tree, struct tfs_ctx *ctx)
{
	struct tfs_cursor cursor = {.at = tree.nodes, .left = tree.len};

	if (memchr(tree.nodes, 0, tree.len))
		return tfs_corrupt(ctx, "a node has no children");
	if (!skip_subtree(&cursor, tree.depth))
		return tfs_corrupt(ctx, "it ends before its last node");
	return cursor.left ? tfs_corrupt(ctx, "it goes on after its last node") : 0;
}

/* Every child is a node, which takes a byte, or a voxel. Only the root is no child. */
size_t tfs_octree_voxels(struct tfs_octree tree)
{
	size_t children = 0;

	for (size_t i = 0; i < tree.len; i++)
		children += tfs_octree_children[tree.nodes[i]];
	return children + 1 - tree.len;
}

struct walk {
	const uint8_t *node;
	uint32_t *out;
};

static void place_voxels(struct walk *walk, uint32_t x, uint32_t y, uint32_t z)
{
	uint32_t *out = walk->out;

	for (unsigned rest = *walk->node++; rest; rest &= rest - 1) {
		unsigned corner = (unsigned)__builtin_ctz(rest);

		*out++ = htole32(x + (corner >> 2));
		*out++ = htole32(y + (corner >> 1 & 1));
		*out++ = htole32(z + (corner & 1));
	}
	walk->out = out;
}

/* `half` is the edge of the node's children. */
static void place_subtree(struct walk *walk, uint32_t half, uint32_t x, uint32_t y, uint32_t z)
{
	if (half == 1) {
		place_voxels(walk, x, y, z);
		return;
	}
	for (unsigned rest = *walk->node++; rest; rest &= rest - 1) {
		unsigned corner = (unsigned)__builtin_ctz(rest);

		place_subtree(walk, half / 2, x + half * (corner >> 2),
			      y + half * (corner >> 1 & 1), z + half * (corner & 1));
	}
}

void tfs_octree_coordinates(struct tfs_octree tree, const int32_t origin[3], uint32_t *out)
{
	struct walk walk = {tree.nodes, out};

	place_subtree(&walk, 1U << (tree.depth - 1), (uint32_t)origin[0], (uint32_t)origin[1],
		      (uint32_t)origin[2]);
}
