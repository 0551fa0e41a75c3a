/* What the JSON header of a VXZ file says: how it is encoded, and where each stream lies. */
#ifndef TFS_FORMAT_VXZ_LAYOUT_H
#define TFS_FORMAT_VXZ_LAYOUT_H

#include "base/arena.h"
#include "base/json.h"
#include "codec/codec.h"

/* The width of a row of `coord`. */
#define TFS_VXZ_COORD_BYTES (3 * sizeof(int32_t))

enum tfs_vxz_filter {
	TFS_VXZ_UNFILTERED,
	TFS_VXZ_PARENT,
	TFS_VXZ_NEIGHBOR,
};

/* What one stream holds: the interleaves "none", "as_is" and "all". */
enum tfs_vxz_interleave {
	TFS_VXZ_BY_CHANNEL,
	TFS_VXZ_BY_ATTRIBUTE,
	TFS_VXZ_ALL_IN_ONE,
};

struct tfs_vxz_range {
	uint64_t offset; /* in the file */
	uint64_t len;
};

struct tfs_vxz_attribute {
	struct tfs_text name;
	size_t channels;
	size_t first_channel; /* among those of all attributes */
};

struct tfs_vxz_chunk {
	int32_t origin[3];
	struct tfs_vxz_range octree;
};

/* All zeros is empty. */
struct tfs_vxz_layout {
	uint64_t voxels;
	unsigned depth; /* a chunk's edge is 2^depth */
	enum tfs_codec codec;
	enum tfs_vxz_filter filter;
	enum tfs_vxz_interleave interleave;
	size_t channels;
	size_t streams_per_chunk; /* not counting the octree */
	uint64_t end;		  /* of the last chunk in the file */
	TFS_ARRAY(struct tfs_vxz_attribute) attributes;
	TFS_ARRAY(struct tfs_vxz_chunk) chunks;
	TFS_ARRAY(struct tfs_vxz_range) streams; /* chunk by chunk, in the order of the channels */
	struct tfs_arena names;
};

/* Keeps nothing of the header's text. The layout must be freed on failure too. */
int tfs_vxz_layout_parse(struct tfs_vxz_layout *layout, struct tfs_json header, uint64_t data_start,
			 struct tfs_ctx *ctx);
void tfs_vxz_layout_free(struct tfs_vxz_layout *layout);

static inline struct tfs_vxz_range tfs_vxz_stream(const struct tfs_vxz_layout *layout, size_t chunk,
						  size_t stream)
{
	return layout->streams.items[chunk * layout->streams_per_chunk + stream];
}

/* The bytes that a stream holds for each voxel. */
static inline size_t tfs_vxz_stream_width(const struct tfs_vxz_layout *layout, size_t stream)
{
	if (layout->interleave == TFS_VXZ_BY_ATTRIBUTE)
		return layout->attributes.items[stream].channels;
	return layout->interleave == TFS_VXZ_ALL_IN_ONE ? layout->channels : 1;
}

#endif
