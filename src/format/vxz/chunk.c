/* Decodes one tensor's rows in one chunk. What other tensors need too goes through the cache. */
#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/limits.h"
#include "format/vxz/file.h"
#include "format/vxz/filter.h"
#include "tensor/copy.h"

#define WORK_BYTES_PER_VOXEL 16 /* about: its rows, its links and its part of the octree */

struct chunk {
	struct tfs_vxz_file *file;
	size_t index;
	size_t voxels; /* 0 while they are being counted */
};

/* A cache entry in memory, even if the cache keeps it in the spill. */
struct held {
	struct tfs_chunk *entry;
	void *copy;
	const void *data;
	size_t size;
};

/* It must be released on failure too. */
static int hold(struct tfs_cache_owner *owner, tfs_decode_fn *decode, struct chunk *chunk,
		struct held *held, struct tfs_ctx *ctx)
{
	struct tfs_chunk_key key = {.owner = owner, .index = chunk->index};
	int rc;

	*held = (struct held){0};
	rc = tfs_cache_get(key, decode, chunk, &held->entry, ctx);
	if (rc)
		return rc;
	held->size = tfs_chunk_size(held->entry);
	held->data = tfs_chunk_data(held->entry);
	if (held->data)
		return 0;
	held->data = held->copy = malloc(held->size);
	return held->copy ? tfs_chunk_read(held->entry, held->copy, held->size, 0, ctx)
			  : tfs_no_memory(ctx);
}

static void release(struct held *held)
{
	tfs_chunk_put(held->entry);
	free(held->copy);
}

/* Every chunk has a voxel and every tensor that is read has a channel, so this is never 0. */
static int rows_bytes(const struct chunk *chunk, size_t width, size_t *bytes, struct tfs_ctx *ctx)
{
	if (chunk->voxels > TFS_MAX_CHUNK_BYTES / width)
		return tfs_fail(ctx, TFS_ELIMIT, "chunk %zu is over the limit of %s", chunk->index,
				tfs_size_text(TFS_MAX_CHUNK_BYTES).text);
	*bytes = chunk->voxels * width;
	return 0;
}

static int allocate_rows(const struct chunk *chunk, size_t width, struct tfs_decoded *out,
			 struct tfs_ctx *ctx)
{
	int rc = rows_bytes(chunk, width, &out->size, ctx);

	if (rc)
		return rc;
	out->data = malloc(out->size);
	return out->data ? 0 : tfs_no_memory(ctx);
}

/* Frees what a failed decode leaves, and passes on its result. */
static int settle(int rc, struct tfs_decoded *out)
{
	if (rc) {
		free(out->data);
		out->data = NULL;
	}
	return rc;
}

static int blame(int rc, const struct chunk *chunk, struct tfs_text stream, struct tfs_ctx *ctx)
{
	if (tfs_is_damage(rc))
		tfs_error_prefix(ctx, "chunk %zu, %.*s", chunk->index, TFS_QUOTE(stream));
	return rc;
}

static int decompress(const struct chunk *chunk, struct tfs_vxz_range range, struct tfs_text name,
		      size_t limit, struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	const struct tfs_vxz_file *file = chunk->file;
	struct tfs_buf packed = {0};
	struct tfs_bytes bytes = {0};
	int rc;

	/* No codec adds this much to what it is given. */
	if (range.len > 2 * (uint64_t)limit + TFS_MIB)
		return blame(tfs_corrupt(ctx, "the stream is too long"), chunk, name, ctx);
	rc = tfs_source_load(file->source, range.offset, range.len, &packed, ctx);
	if (!rc) {
		rc = tfs_codec_decode(file->layout.codec, packed.data, packed.len, limit, &bytes,
				      ctx);
		blame(rc, chunk, name, ctx);
	}
	tfs_buf_free(&packed);
	file->runtime->bytes_decoded += bytes.len;
	*out = (struct tfs_decoded){bytes.data, bytes.len, file->layout.codec == TFS_CODEC_LZMA2};
	return rc;
}

static int decode_octree(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			 struct tfs_ctx *ctx)
{
	const struct chunk *chunk = arg;
	const struct tfs_vxz_layout *layout = &chunk->file->layout;
	const struct tfs_text name = tfs_text_of("octree");
	int rc = decompress(chunk, layout->chunks.items[key->index].octree, name,
			    tfs_octree_max_len(layout->depth, layout->voxels), out, ctx);

	if (rc)
		return rc;
	rc = tfs_octree_check((struct tfs_octree){out->data, out->size, layout->depth}, ctx);
	return settle(blame(rc, chunk, name, ctx), out);
}

/* Checks the chunk's number of voxels against the tree, or sets it if it is 0. */
static int hold_octree(struct chunk *chunk, struct held *held, struct tfs_octree *tree,
		       struct tfs_ctx *ctx)
{
	int rc = hold(&chunk->file->octrees, decode_octree, chunk, held, ctx);
	size_t voxels;

	if (rc)
		return rc;
	*tree = (struct tfs_octree){held->data, held->size, chunk->file->layout.depth};
	voxels = tfs_octree_voxels(*tree);
	if (chunk->voxels && chunk->voxels != voxels)
		return tfs_corrupt(ctx, "chunk %zu, octree: it has %zu voxels but the streams %zu",
				   chunk->index, voxels, chunk->voxels);
	chunk->voxels = voxels;
	return 0;
}

int tfs_vxz_count_octree(struct tfs_vxz_file *file, size_t index, uint64_t *voxels,
			 struct tfs_ctx *ctx)
{
	struct chunk chunk = {.file = file, .index = index};
	struct tfs_octree tree;
	struct held held;
	int rc = hold_octree(&chunk, &held, &tree, ctx);

	release(&held);
	*voxels = chunk.voxels;
	return rc;
}

static int decode_coordinates(struct chunk *chunk, struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	const int32_t *origin = chunk->file->layout.chunks.items[chunk->index].origin;
	struct tfs_octree tree;
	struct held held;
	int rc = hold_octree(chunk, &held, &tree, ctx);

	if (!rc)
		rc = allocate_rows(chunk, TFS_VXZ_COORD_BYTES, out, ctx);
	if (!rc)
		tfs_octree_coordinates(tree, origin, out->data);
	release(&held);
	return rc;
}

/* The base of each voxel. For the parent filter the stored row of each follows. */
static int decode_links(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	struct chunk *chunk = arg;
	const bool by_parent = chunk->file->layout.filter == TFS_VXZ_PARENT;
	struct tfs_octree tree;
	struct held held;
	int rc = hold_octree(chunk, &held, &tree, ctx);

	(void)key;
	if (!rc)
		rc = allocate_rows(chunk, (by_parent ? 2 : 1) * sizeof(uint32_t), out, ctx);
	if (!rc && by_parent)
		tfs_vxz_link_siblings(tree, out->data, (uint32_t *)out->data + chunk->voxels);
	else if (!rc)
		rc = tfs_vxz_link_neighbors(tree, out->data, ctx);
	release(&held);
	return settle(rc, out);
}

static int decode_stream(const struct chunk *chunk, size_t stream, struct tfs_text name,
			 struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	const struct tfs_vxz_layout *layout = &chunk->file->layout;
	size_t bytes;
	int rc = rows_bytes(chunk, tfs_vxz_stream_width(layout, stream), &bytes, ctx);

	if (!rc)
		rc = decompress(chunk, tfs_vxz_stream(layout, chunk->index, stream), name, bytes,
				out, ctx);
	if (rc || out->size == bytes)
		return rc;
	rc = tfs_corrupt(ctx, "it holds %zu bytes but %zu voxels take %zu", out->size,
			 chunk->voxels, bytes);
	return settle(blame(rc, chunk, name, ctx), out);
}

static int decode_shared_stream(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
				struct tfs_ctx *ctx)
{
	(void)key;
	return decode_stream(arg, 0, tfs_text_of("attributes"), out, ctx);
}

static int join_channels(const struct chunk *chunk, const struct tfs_vxz_attribute *attribute,
			 struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < attribute->channels; i++) {
		struct tfs_decoded channel = {0};

		rc = decode_stream(chunk, attribute->first_channel + i, attribute->name, &channel,
				   ctx);
		/* Only now has the file backed the number of voxels. */
		if (!rc && !out->data)
			rc = allocate_rows(chunk, attribute->channels, out, ctx);
		if (!rc)
			tfs_copy_runs(
				(uint8_t *)out->data + i, channel.data,
				&(struct tfs_copy_axis){chunk->voxels, 1, attribute->channels}, 1,
				1);
		out->costly = channel.costly;
		free(channel.data);
	}
	return rc;
}

static int pick_channels(struct chunk *chunk, const struct tfs_vxz_attribute *attribute,
			 struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	struct held all;
	int rc = hold(&chunk->file->shared_streams, decode_shared_stream, chunk, &all, ctx);

	if (!rc)
		rc = allocate_rows(chunk, attribute->channels, out, ctx);
	if (!rc)
		tfs_copy_runs(out->data, (const uint8_t *)all.data + attribute->first_channel,
			      &(struct tfs_copy_axis){chunk->voxels, chunk->file->layout.channels,
						      attribute->channels},
			      1, attribute->channels);
	release(&all);
	return rc;
}

/* The parent filter stores rows out of order, so it cannot be undone in place. */
static int unfilter_by_parent(const struct chunk *chunk, const uint32_t *links, size_t width,
			      struct tfs_decoded *rows, struct tfs_ctx *ctx)
{
	uint8_t *ordered = calloc(chunk->voxels, width);

	if (!ordered)
		return tfs_no_memory(ctx);
	tfs_vxz_unfilter(rows->data, links + chunk->voxels, links, chunk->voxels, width, ordered);
	free(rows->data);
	rows->data = ordered;
	return 0;
}

static int unfilter(struct chunk *chunk, size_t width, struct tfs_decoded *rows,
		    struct tfs_ctx *ctx)
{
	struct held links;
	int rc = hold(&chunk->file->links, decode_links, chunk, &links, ctx);

	if (!rc && chunk->file->layout.filter == TFS_VXZ_PARENT)
		rc = unfilter_by_parent(chunk, links.data, width, rows, ctx);
	else if (!rc)
		tfs_vxz_unfilter(rows->data, NULL, links.data, chunk->voxels, width, rows->data);
	release(&links);
	return rc;
}

static int decode_attribute(struct chunk *chunk, size_t position, struct tfs_decoded *out,
			    struct tfs_ctx *ctx)
{
	const struct tfs_vxz_layout *layout = &chunk->file->layout;
	const struct tfs_vxz_attribute *attribute = &layout->attributes.items[position];
	int rc;

	if (layout->interleave == TFS_VXZ_BY_CHANNEL)
		rc = join_channels(chunk, attribute, out, ctx);
	else if (layout->interleave == TFS_VXZ_ALL_IN_ONE)
		rc = pick_channels(chunk, attribute, out, ctx);
	else
		rc = decode_stream(chunk, position, attribute->name, out, ctx);
	if (!rc && layout->filter != TFS_VXZ_UNFILTERED)
		rc = unfilter(chunk, attribute->channels, out, ctx);
	return rc;
}

int tfs_vxz_decode(struct tfs_vxz_file *file, size_t index, uint64_t voxels, size_t attribute,
		   struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	struct chunk chunk = {file, index, (size_t)voxels};
	uint64_t bytes = tfs_min(voxels, TFS_MAX_CHUNK_BYTES) * WORK_BYTES_PER_VOXEL;
	struct tfs_work work = {
		.kind = TFS_WORK_CHUNK, .memory_bytes = bytes, .input_bytes = bytes};
	int rc;

	*out = (struct tfs_decoded){0};
	if (voxels > UINT64_C(1) << 3 * file->layout.depth)
		return tfs_corrupt(ctx, "chunk %zu has no room for its %" PRIu64 " voxels", index,
				   voxels);
	rc = tfs_work_begin(&file->runtime->admission, &work, ctx);
	if (rc)
		return rc;
	rc = attribute == TFS_VXZ_COORD ? decode_coordinates(&chunk, out, ctx)
					: decode_attribute(&chunk, attribute, out, ctx);
	tfs_work_end(&work);
	return settle(rc, out);
}
