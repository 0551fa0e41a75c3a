#include "config.h"

#include "source/chunked.h"

#include <assert.h>

static struct tfs_chunk_key key_of(struct tfs_chunked *chunked, struct tfs_chunk_extent extent)
{
	return (struct tfs_chunk_key){.owner = &chunked->chunks, .index = extent.index};
}

static int chunked_pin(struct tfs_source *source, uint64_t offset, size_t len,
		       struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct tfs_chunked *chunked = (struct tfs_chunked *)source;
	struct tfs_chunk_extent extent = {.start = offset, .len = len};
	int rc = tfs_check_cancel(ctx);

	if (!rc)
		rc = chunked->ops->locate(chunked, offset, &extent, ctx);
	if (!rc)
		rc = tfs_cache_get(key_of(chunked, extent), chunked->ops->decode, chunked,
				   &ref->chunk, ctx);
	if (rc)
		return rc;
	assert(tfs_chunk_size(ref->chunk) == extent.len);
	ref->offset = offset - extent.start;
	ref->len = tfs_min(len, extent.len - ref->offset);
	if (chunked->read_once || tfs_is_long_scan(chunked->runtime, source->size, ctx))
		tfs_chunk_consume(ref->chunk, ref->len);
	return 0;
}

/* Locating a chunk can take reads, so the job does that, and leaves the rest to another job. */
static void warm_first_chunk(struct tfs_source *source, uint64_t offset, uint64_t len,
			     struct tfs_ctx *ctx)
{
	struct tfs_chunked *chunked = (struct tfs_chunked *)source;
	struct tfs_chunk_extent extent = {.start = offset, .len = len};
	uint64_t end;

	if (tfs_check_cancel(ctx) || chunked->ops->locate(chunked, offset, &extent, ctx))
		return;
	end = extent.start + extent.len;
	if (end < offset + len)
		tfs_source_prefetch(source, end, offset + len - end);
	tfs_cache_warm(key_of(chunked, extent), chunked->ops->decode, chunked, ctx);
}

static uint64_t chunked_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_chunked *chunked = (struct tfs_chunked *)source;

	if (chunked->unit_bytes)
		tfs_source_defer(source, chunked->runtime->pool, warm_first_chunk, offset, len);
	return chunked->unit_bytes;
}

static void chunked_destroy(struct tfs_source *source)
{
	struct tfs_chunked *chunked = (struct tfs_chunked *)source;

	tfs_cache_forget(&chunked->chunks);
	if (chunked->ops->destroy)
		chunked->ops->destroy(chunked);
}

void *tfs_chunked_alloc(size_t record_bytes, const struct tfs_chunked_ops *ops,
			struct tfs_runtime *runtime, struct tfs_source *inner, uint64_t size)
{
	static const struct tfs_source_ops source_ops = {
		.pin = chunked_pin, .prefetch = chunked_prefetch, .destroy = chunked_destroy};
	struct tfs_chunked *chunked = tfs_source_alloc(record_bytes, &source_ops, inner, size);

	if (chunked) {
		chunked->ops = ops;
		chunked->runtime = runtime;
		chunked->unit_bytes = TFS_COARSE;
		tfs_cache_owner_init(&chunked->chunks, runtime->cache);
	}
	return chunked;
}
