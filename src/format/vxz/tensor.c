/* A VXZ tensor as a source, and the life of the file that the tensors share. */
#include "config.h"

#include <stdlib.h>

#include "base/search.h"
#include "format/vxz/file.h"
#include "source/chunked.h"

struct tensor {
	struct tfs_chunked chunked;
	struct tfs_vxz_file *file;
	size_t attribute;
	size_t width; /* of a row, in bytes */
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

static int locate(void *arg, uint64_t offset, struct tfs_chunk_extent *extent, struct tfs_ctx *ctx)
{
	const struct tensor *tensor = arg;
	const uint64_t row = offset / tensor->width, *first_rows;
	size_t at;
	int rc = tfs_vxz_first_rows(tensor->file, &first_rows, ctx);

	if (rc)
		return rc;
	/* The first chunk starts at row 0, so it need not be searched. */
	at = tfs_lower_bound(tensor->file->layout.chunks.count - 1, tfs_field_is_at_most,
			     &(struct tfs_field_search){(const char *)(first_rows + 1),
							sizeof(*first_rows), 0, row});
	*extent = (struct tfs_chunk_extent){at, first_rows[at] * tensor->width,
					    (first_rows[at + 1] - first_rows[at]) * tensor->width};
	return 0;
}

static void destroy(void *tensor)
{
	tfs_vxz_file_put(((struct tensor *)tensor)->file);
}

struct tfs_source *tfs_vxz_tensor_new(struct tfs_vxz_file *file, size_t attribute)
{
	static const struct tfs_chunked_ops ops = {locate, decode, destroy};
	const size_t width = attribute == TFS_VXZ_COORD
				     ? TFS_VXZ_COORD_BYTES
				     : file->layout.attributes.items[attribute].channels;
	struct tensor *tensor = tfs_chunked_alloc(sizeof(*tensor), &ops, file->runtime,
						  file->source, file->layout.voxels * width);

	if (!tensor)
		return NULL;
	file->refs++;
	tensor->file = file;
	tensor->attribute = attribute;
	tensor->width = width;
	return &tensor->chunked.source;
}
