/*
 * Both filters store a voxel as its difference, modulo 256, from an earlier voxel of the chunk: its
 * base. Which one that is follows from the octree alone, so it is worked out once for all
 * attributes. A voxel with no base is given itself.
 */
#ifndef TFS_FORMAT_VXZ_FILTER_H
#define TFS_FORMAT_VXZ_FILTER_H

#include "format/vxz/octree.h"

/* The neighbor filter. Gives the base of each voxel. */
int tfs_vxz_link_neighbors(struct tfs_octree tree, uint32_t *bases, struct tfs_ctx *ctx);

/* The parent filter. Gives the base of each voxel, and which stored row is its difference. */
void tfs_vxz_link_siblings(struct tfs_octree tree, uint32_t *bases, uint32_t *stored_rows);

/* Undoes a filter. Without `stored_rows` the rows are in order, and `out` may be `stored`. */
void tfs_vxz_unfilter(const uint8_t *stored, const uint32_t *stored_rows, const uint32_t *bases,
		      size_t voxels, size_t width, uint8_t *out);

#endif
