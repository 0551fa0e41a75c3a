/* A VXZ tensor as a source, and the life of the file that the tensors share. */
#include "config.h"

#include <stdlib.h>

#include "format/vxz/file.h"

struct tensor {
	struct tfs_source source;
	struct tfs_vxz_file *file;
	size_t attribute;
	size_t width; /* of a row, in bytes */
	struct tfs_cache_owner chunks;
};

/* The part of a range that lies in the chunk where the range starts. */
struct piece {
	struct tfs_chunk_key key;
	uint64_t offset, len;
};

struct tfs_vxz_file *tfs_vxz_file_new(struct tfs_runtime *runtime, struct tfs_source *source)
{
	struct tfs_vxz_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	atomic_init(&file->refs, 1);
	file->runtime = runtime;
	file->source = tfs_source_get(source);
	tfs_cache_owner_init(&file->octrees, runtime->cache);
	tfs_cache_owner_init(&file->links, runtime->cache);
	tfs_cache_owner_init(&file->shared_streams, runtime->cache);
	return file;
}

void tfs_vxz_file_put(struct tfs_vxz_file *file)
{
	if (!file || --file->refs)
		return;
	tfs_cache_forget(&file->octrees);
	tfs_cache_forget(&file->links);
	tfs_cache_forget(&file->shared_streams);
	tfs_vxz_layout_free(&file->layout);
	tfs_source_put(file->source);
	free(file->census);
	free(file);
}

static int decode(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		  struct tfs_ctx *ctx)
{
	const struct tensor *tensor = arg;
	const size_t chunk = (size_t)key->index;
	const uint64_t *first_rows;
	int rc = tfs_vxz_first_rows(tensor->file, &first_rows, ctx);

	if (rc)
		return rc;
	return tfs_vxz_decode(tensor->file, chunk, first_rows[chunk + 1] - first_rows[chunk],
			      tensor->attribute, out, ctx);
}

static int first_piece(struct tensor *tensor, uint64_t offset, uint64_t len, struct piece *piece,
		       struct tfs_ctx *ctx)
{
	const uint64_t row = offset / tensor->width, *first_rows;
	size_t low = 0, high = tensor->file->layout.chunks.count;
	int rc = tfs_check_cancel(ctx);

	if (!rc)
		rc = tfs_vxz_first_rows(tensor->file, &first_rows, ctx);
	if (rc)
		return rc;
	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (first_rows[middle] <= row)
			low = middle;
		else
			high = middle;
	}
	piece->key = (struct tfs_chunk_key){.owner = &tensor->chunks, .index = low};
	piece->offset = offset - first_rows[low] * tensor->width;
	piece->len = tfs_min(len, first_rows[high] * tensor->width - offset);
	return 0;
}

static int tensor_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	struct tensor *tensor = (struct tensor *)source;
	struct piece piece;

	for (size_t done = 0; done < len; done += (size_t)piece.len) {
		struct tfs_chunk *chunk = NULL;
		int rc = first_piece(tensor, offset + done, len - done, &piece, ctx);

		if (!rc)
			rc = tfs_cache_get(piece.key, decode, tensor, &chunk, ctx);
		if (!rc)
			rc = tfs_chunk_read(chunk, (char *)buf + done, (size_t)piece.len,
					    piece.offset, ctx);
		tfs_chunk_put(chunk);
		if (rc)
			return rc;
	}
	return 0;
}

/* Finding a chunk can take reads, so that too is the job's work. It passes on the rest. */
static void read_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct tensor *tensor = (struct tensor *)source;
	struct piece piece;

	if (first_piece(tensor, offset, len, &piece, ctx))
		return;
	tfs_source_prefetch(source, offset + piece.len, len - piece.len);
	tfs_cache_warm(piece.key, decode, tensor, ctx);
}

static uint64_t tensor_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tensor *tensor = (struct tensor *)source;

	tfs_source_defer(source, tensor->file->runtime->pool, read_ahead, offset, len);
	return TFS_COARSE;
}

static void tensor_destroy(struct tfs_source *source)
{
	struct tensor *tensor = (struct tensor *)source;

	tfs_cache_forget(&tensor->chunks);
	tfs_vxz_file_put(tensor->file);
	free(tensor);
}

struct tfs_source *tfs_vxz_tensor_new(struct tfs_vxz_file *file, size_t attribute)
{
	static const struct tfs_source_ops ops = {
		.read = tensor_read,
		.destroy = tensor_destroy,
		.prefetch = tensor_prefetch,
	};
	const size_t width = attribute == TFS_VXZ_COORD
				     ? TFS_VXZ_COORD_BYTES
				     : file->layout.attributes.items[attribute].channels;
	struct tensor *tensor =
		tfs_source_alloc(sizeof(*tensor), &ops, file->layout.voxels * width);

	if (!tensor)
		return NULL;
	file->refs++;
	tensor->file = file;
	tensor->attribute = attribute;
	tensor->width = width;
	tfs_cache_owner_init(&tensor->chunks, file->runtime->cache);
	return &tensor->source;
}
