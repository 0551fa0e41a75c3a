/* A source that is a function of another one, block by block; and swapping bytes, the simplest. */
#include "config.h"

#include <string.h>

#include "source/source.h"

#define MAX_BLOCK_BYTES 4096
#define BATCH_BYTES 65536 /* small enough to stay in the processor's cache */

struct transformed {
	struct tfs_source source;
	struct tfs_transform transform;
};

static int transform_blocks(const struct transformed *transformed, char *out, uint64_t first,
			    size_t count, struct tfs_ctx *ctx)
{
	const struct tfs_transform *transform = &transformed->transform;
	char in[BATCH_BYTES];
	int rc = tfs_source_read(transformed->source.inner, in, count * transform->in_bytes,
				 first * transform->in_bytes, ctx);

	if (!rc)
		transform->apply(transform, in, out, count);
	return rc;
}

static int transformed_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			    struct tfs_ctx *ctx)
{
	const struct transformed *transformed = (struct transformed *)source;
	size_t block_bytes = transformed->transform.out_bytes;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		uint64_t block = (offset + done) / block_bytes;
		size_t skip = (offset + done) % block_bytes;
		size_t whole = tfs_min((len - done) / block_bytes,
				       BATCH_BYTES / transformed->transform.in_bytes);
		char edge[MAX_BLOCK_BYTES];

		if (whole && !skip) {
			step = whole * block_bytes;
			rc = transform_blocks(transformed, (char *)buf + done, block, whole, ctx);
			continue;
		}
		step = tfs_min(len - done, block_bytes - skip);
		rc = transform_blocks(transformed, edge, block, 1, ctx);
		if (!rc)
			memcpy((char *)buf + done, edge + skip, step);
	}
	return rc;
}

static uint64_t transformed_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct transformed *transformed = (struct transformed *)source;
	uint64_t first = offset / transformed->transform.out_bytes,
		 end = (offset + len) / transformed->transform.out_bytes;
	uint64_t unit_bytes = tfs_source_prefetch(transformed->source.inner,
						  first * transformed->transform.in_bytes,
						  (end - first) * transformed->transform.in_bytes);

	return tfs_min(unit_bytes, TFS_COARSE) / transformed->transform.in_bytes *
	       transformed->transform.out_bytes;
}

struct tfs_source *tfs_transformed_new(struct tfs_source *inner, struct tfs_transform transform)
{
	static const struct tfs_source_ops ops = {
		.read = transformed_read,
		.prefetch = transformed_prefetch,
	};
	struct transformed *transformed =
		tfs_source_alloc(sizeof(*transformed), &ops, inner,
				 inner->size / transform.in_bytes * transform.out_bytes);

	if (!transformed)
		return NULL;
	transformed->transform = transform;
	return &transformed->source;
}

/* Inlined with a constant width, this is one load, one swap and one store for each element. */
static inline void swap_each(const char *in, char *out, size_t count, size_t width)
{
	for (size_t at = 0; at < count * width; at += width) {
		uint64_t value = 0;

		memcpy(&value, in + at, width);
		value = __builtin_bswap64(value);
		memcpy(out + at, (char *)&value + sizeof(value) - width, width);
	}
}

void tfs_swap_bytes(const void *in, void *out, size_t count, size_t width)
{
	if (width == 2)
		swap_each(in, out, count, 2);
	else if (width == 4)
		swap_each(in, out, count, 4);
	else
		swap_each(in, out, count, 8);
}

static void apply_swap(const struct tfs_transform *transform, const void *in, void *out,
		       size_t blocks)
{
	tfs_swap_bytes(in, out, blocks, transform->in_bytes);
}

struct tfs_source *tfs_swapped_new(struct tfs_source *inner, size_t width)
{
	return tfs_transformed_new(inner, (struct tfs_transform){width, width, apply_swap, NULL});
}
