/* An open VXZ file, which its tensors share and which may outlive its model. Thread-safe. */
#ifndef TFS_FORMAT_VXZ_FILE_H
#define TFS_FORMAT_VXZ_FILE_H

#include "cache/runtime.h"
#include "format/vxz/layout.h"
#include "source/source.h"

/* In place of an attribute's position: the coordinates. */
#define TFS_VXZ_COORD SIZE_MAX

struct tfs_vxz_file {
	atomic_uint refs;
	struct tfs_runtime *runtime;
	struct tfs_source *source;
	struct tfs_vxz_layout layout;
	struct tfs_vxz_census *_Atomic census; /* NULL until a read needs it */

	/* What several tensors need of a chunk, under the chunk's position. */
	struct tfs_cache_owner octrees;
	struct tfs_cache_owner links;
	struct tfs_cache_owner shared_streams;
};

/* The caller fills in the layout. */
struct tfs_vxz_file *tfs_vxz_file_new(struct tfs_runtime *runtime, struct tfs_source *source);
void tfs_vxz_file_put(struct tfs_vxz_file *file);

/* One tensor: an attribute by its position, or TFS_VXZ_COORD. Its size does not overflow. */
struct tfs_source *tfs_vxz_tensor_new(struct tfs_vxz_file *file, size_t attribute);

/* The first row of each chunk, and then num_voxel. The array lasts as long as the file. */
int tfs_vxz_first_rows(struct tfs_vxz_file *file, const uint64_t **first_rows, struct tfs_ctx *ctx);

/* The number of voxels in a chunk's octree. */
int tfs_vxz_count_octree(struct tfs_vxz_file *file, size_t chunk, uint64_t *voxels,
			 struct tfs_ctx *ctx);

/* One tensor's rows in one chunk. All that they are made from must agree with `voxels`. */
int tfs_vxz_decode(struct tfs_vxz_file *file, size_t chunk, uint64_t voxels, size_t attribute,
		   struct tfs_decoded *out, struct tfs_ctx *ctx);

#endif
