/* A source that is another one, block for block. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "source/source.h"

#define MAX_BLOCK_BYTES 4096
#define BATCH_BYTES 65536 /* small enough to stay in the processor's cache */

struct mapped {
	struct tfs_source source;
	struct tfs_source *inner;
	struct tfs_transform map;
};

static int map_blocks(const struct mapped *mapped, char *out, uint64_t first, size_t count,
		      struct tfs_ctx *ctx)
{
	const struct tfs_transform *map = &mapped->map;
	char in[BATCH_BYTES];
	int rc = tfs_source_read(mapped->inner, in, count * map->in_bytes, first * map->in_bytes,
				 ctx);

	if (!rc)
		map->apply(map, in, out, count);
	return rc;
}

static int mapped_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	const struct mapped *mapped = (struct mapped *)source;
	size_t block_bytes = mapped->map.out_bytes;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		uint64_t block = (offset + done) / block_bytes;
		size_t skip = (offset + done) % block_bytes;
		size_t whole =
			tfs_min((len - done) / block_bytes, BATCH_BYTES / mapped->map.in_bytes);
		char edge[MAX_BLOCK_BYTES];

		if (whole && !skip) {
			step = whole * block_bytes;
			rc = map_blocks(mapped, (char *)buf + done, block, whole, ctx);
			continue;
		}
		step = tfs_min(len - done, block_bytes - skip);
		rc = map_blocks(mapped, edge, block, 1, ctx);
		if (!rc)
			memcpy((char *)buf + done, edge + skip, step);
	}
	return rc;
}

static uint64_t mapped_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct mapped *mapped = (struct mapped *)source;
	uint64_t first = offset / mapped->map.out_bytes,
		 end = (offset + len) / mapped->map.out_bytes;
	uint64_t grain = tfs_source_prefetch(mapped->inner, first * mapped->map.in_bytes,
					     (end - first) * mapped->map.in_bytes);

	return tfs_min(grain, TFS_COARSE) / mapped->map.in_bytes * mapped->map.out_bytes;
}

static int mapped_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return tfs_source_revalidate(((struct mapped *)source)->inner, ctx);
}

static void mapped_destroy(struct tfs_source *source)
{
	tfs_source_put(((struct mapped *)source)->inner);
	free(source);
}

struct tfs_source *tfs_transformed_new(struct tfs_source *inner, struct tfs_transform map)
{
	static const struct tfs_source_ops ops = {
		.read = mapped_read,
		.destroy = mapped_destroy,
		.prefetch = mapped_prefetch,
		.revalidate = mapped_revalidate,
	};
	struct mapped *mapped =
		tfs_source_alloc(sizeof(*mapped), &ops, inner->size / map.in_bytes * map.out_bytes);

	if (!mapped)
		return NULL;
	mapped->inner = tfs_source_get(inner);
	mapped->map = map;
	return &mapped->source;
}
