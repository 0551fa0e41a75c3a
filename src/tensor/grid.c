/* A read visits each chunk that its range meets once, so it costs no more than its length. */
#include "config.h"

#include "tensor/grid.h"

#include <stdlib.h>
#include <string.h>

#include "base/search.h"
#include "tensor/copy.h"
#include "tensor/tiling.h"

#define BATCHES 64 /* enough to keep a widened pool busy */
#define MAX_PREFETCH_CHUNKS 16384

/* A row is the chunks that a sequential reader uses by turns; together they hold one range. */
struct grid {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	const struct tfs_grid_ops *ops;
	void *arg;
	const uint8_t *fill;
	size_t element_bytes;
	struct tfs_tiling tiling;
	uint64_t row_bytes;
};

struct reading {
	struct grid *grid;
	uint8_t *buf;
	uint64_t offset;
	uint64_t batch_chunks;
	atomic_bool used_fill;
	struct tfs_range range;
};

static void copy_overlap(uint8_t *to, const uint8_t *from, const struct tfs_tiling *tiling,
			 const uint64_t *counts)
{
	struct tfs_copy_axis axes[TFS_MAX_AXES];

	for (size_t i = 0; i < tiling->rank; i++)
		axes[i] = (struct tfs_copy_axis){counts[i], tiling->axes[i].chunk_stride,
						 tiling->axes[i].stride};
	tfs_copy_runs(to, from, axes, tiling->rank, 1);
}

/* The line may start and end inside an element. */
static void fill_line(const struct reading *reading, uint64_t offset, size_t len)
{
	const struct grid *grid = reading->grid;
	uint8_t *to = reading->buf + (offset - reading->offset);
	size_t done = 0;

	for (; done < len && done < grid->element_bytes; done++)
		to[done] = grid->fill[(offset + done) % grid->element_bytes];
	for (; done < len; done *= 2)
		memcpy(to + done, to, (size_t)tfs_min(done, len - done));
}

static void fill_overlap(const struct reading *reading, uint64_t offset, const uint64_t *counts,
			 size_t i)
{
	const struct grid *grid = reading->grid;

	if (i == grid->tiling.rank - 1)
		fill_line(reading, offset, (size_t)counts[i]);
	else
		for (uint64_t step = 0; step < counts[i]; step++)
			fill_overlap(reading, offset + step * grid->tiling.axes[i].stride, counts,
				     i + 1);
}

/* `bytes` holds the chunk from `start` on, or is NULL for the fill. Returns the bytes used. */
static size_t place_chunk(const struct reading *reading, uint64_t index, const uint8_t *bytes,
			  uint64_t start)
{
	const struct grid *grid = reading->grid;
	struct tfs_overlap overlap;
	size_t used = 0;

	for (size_t i = 0; i < reading->range.count; i++) {
		if (!tfs_tiling_intersect(&grid->tiling, &reading->range.slabs[i], index, &overlap))
			continue;
		used += (size_t)(overlap.in_chunk.end - overlap.in_chunk.begin);
		if (bytes)
			copy_overlap(reading->buf + (overlap.offset - reading->offset),
				     bytes + (overlap.in_chunk.begin - start), &grid->tiling,
				     overlap.counts);
		else
			fill_overlap(reading, overlap.offset, overlap.counts, 0);
	}
	return used;
}

/* A range of the array is one range of each chunk, so the spill is read once. */
static int place_spilled(const struct reading *reading, uint64_t index, struct tfs_chunk *chunk,
			 struct tfs_ctx *ctx)
{
	struct tfs_stretch wanted = {UINT64_MAX, 0};
	struct tfs_overlap overlap;
	uint8_t *bytes;
	int rc;

	for (size_t i = 0; i < reading->range.count; i++)
		if (tfs_tiling_intersect(&reading->grid->tiling, &reading->range.slabs[i], index,
					 &overlap))
			wanted = (struct tfs_stretch){tfs_min(wanted.begin, overlap.in_chunk.begin),
						      overlap.in_chunk.end};
	bytes = malloc((size_t)(wanted.end - wanted.begin));
	if (!bytes)
		return tfs_no_memory(ctx);
	rc = tfs_chunk_read(chunk, bytes, (size_t)(wanted.end - wanted.begin), wanted.begin, ctx);
	if (!rc)
		place_chunk(reading, index, bytes, wanted.begin);
	free(bytes);
	return rc;
}

static int read_chunk(struct reading *reading, uint64_t index, struct tfs_ctx *ctx)
{
	const struct grid *grid = reading->grid;
	struct tfs_chunk *chunk;
	int rc = grid->ops->get(grid->arg, index, &chunk, ctx);

	if (rc)
		return rc;
	if (!chunk) {
		reading->used_fill = true;
		place_chunk(reading, index, NULL, 0);
	} else if (tfs_chunk_data(chunk)) {
		size_t used = place_chunk(reading, index, tfs_chunk_data(chunk), 0);

		if (tfs_is_long_scan(grid->runtime, grid->source.size, ctx))
			tfs_chunk_consume(chunk, used);
	} else {
		rc = place_spilled(reading, index, chunk, ctx);
	}
	tfs_chunk_put(chunk);
	return rc;
}

/* A chunk that meets several slabs is read for the first of them. */
static int read_nth(struct reading *reading, uint64_t nth, struct tfs_ctx *ctx)
{
	const struct tfs_slab *slab = reading->range.slabs;
	struct tfs_overlap overlap;
	uint64_t index;

	for (; nth >= slab->chunks; slab++)
		nth -= slab->chunks;
	index = tfs_tiling_nth_chunk(&reading->grid->tiling, slab, nth);
	while (slab != reading->range.slabs)
		if (tfs_tiling_intersect(&reading->grid->tiling, --slab, index, &overlap))
			return 0;
	return read_chunk(reading, index, ctx);
}

static int read_batch(void *arg, size_t batch, struct tfs_ctx *ctx)
{
	struct reading *reading = arg;
	uint64_t first = batch * reading->batch_chunks;
	uint64_t end = tfs_min(first + reading->batch_chunks, reading->range.chunks);
	int rc = 0;

	for (uint64_t nth = first; !rc && nth < end; nth++) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = read_nth(reading, nth, ctx);
	}
	return rc;
}

static int grid_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	struct grid *grid = (struct grid *)source;
	struct reading reading = {.grid = grid, .buf = buf, .offset = offset};
	int rc, stale;

	tfs_tiling_split(&grid->tiling, offset, len, &reading.range);
	reading.batch_chunks = tfs_div_up(reading.range.chunks, BATCHES);
	rc = tfs_pool_for_each(grid->runtime->pool,
			       (size_t)tfs_div_up(reading.range.chunks, reading.batch_chunks),
			       read_batch, &reading, ctx);
	if (rc && !tfs_is_damage(rc))
		return rc;
	stale = grid->ops->confirm(grid->arg, reading.used_fill, ctx);
	return stale ? stale : rc;
}

struct progress {
	const struct grid *grid;
	uint64_t offset;
};

/*
 * In a row of several chunks, a chunk's first byte calls for it. A chunk that is a row by itself
 * waits for its last, so that the reader of one video frame does not decode the next.
 */
static bool is_due(const void *arg, size_t index)
{
	const struct progress *progress = arg;
	const struct grid *grid = progress->grid;
	struct tfs_stretch extent = tfs_tiling_extent(&grid->tiling, index);

	return (grid->row_bytes > grid->tiling.chunk_bytes ? extent.begin : extent.end - 1) <
	       progress->offset;
}

/* How many chunks read-ahead has called for once it gets to `offset`. */
static uint64_t chunks_due(const struct grid *grid, uint64_t offset)
{
	return tfs_lower_bound(grid->tiling.axes[0].chunks * grid->tiling.axes[0].index_stride,
			       is_due, &(struct progress){grid, offset});
}

static void warm_chunks(struct tfs_source *source, uint64_t first, uint64_t count,
			struct tfs_ctx *ctx)
{
	const struct grid *grid = (struct grid *)source;

	for (uint64_t i = 0; i < count && !tfs_check_cancel(ctx); i++)
		grid->ops->warm(grid->arg, first + i, ctx);
}

static uint64_t grid_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct grid *grid = (struct grid *)source;
	const struct tfs_runtime *runtime = grid->runtime;
	uint64_t first = chunks_due(grid, offset);
	uint64_t count = tfs_min(chunks_due(grid, offset + len) - first, MAX_PREFETCH_CHUNKS);
	uint64_t batch = tfs_div_up(count, BATCHES);

	/* With no room for two rows, the next would push out the one that is being read. */
	if (grid->row_bytes >
	    tfs_max(runtime->config.cache_bytes, tfs_spill_limit(runtime->spill)) / 2)
		return grid->row_bytes;
	for (uint64_t done = 0; done < count; done += batch)
		tfs_source_defer(source, runtime->pool, warm_chunks, first + done,
				 tfs_min(batch, count - done));
	return grid->row_bytes;
}

static int grid_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct grid *grid = (struct grid *)source;

	return grid->ops->revalidate(grid->arg, ctx);
}

static void grid_destroy(struct tfs_source *source)
{
	struct grid *grid = (struct grid *)source;

	grid->ops->destroy(grid->arg);
	free(grid->tiling.axes);
}

/* A row has all the chunks along each axis after the first on which a chunk has any depth. */
static uint64_t row_bytes(const struct tfs_grid_shape *shape)
{
	uint64_t bytes = shape->element_bytes;
	bool deep = false;

	for (size_t i = 0; i < shape->rank; i++) {
		uint64_t chunks = deep ? tfs_div_up(shape->array[i], shape->chunk[i]) : 1;

		if (!tfs_mul(bytes, chunks, &bytes) || !tfs_mul(bytes, shape->chunk[i], &bytes))
			return UINT64_MAX;
		deep = deep || tfs_min(shape->array[i], shape->chunk[i]) > 1;
	}
	return bytes;
}

bool tfs_grid_is_costly(const struct tfs_runtime *runtime, const struct tfs_grid_shape *shape)
{
	return row_bytes(shape) > runtime->config.cache_bytes / 2;
}

struct tfs_source *tfs_grid_new(struct tfs_runtime *runtime, const struct tfs_grid_shape *shape,
				const struct tfs_grid_ops *ops, void *arg)
{
	static const struct tfs_source_ops source_ops = {
		.read = grid_read,
		.destroy = grid_destroy,
		.prefetch = grid_prefetch,
		.revalidate = grid_revalidate,
	};
	struct grid *grid = tfs_source_alloc(sizeof(*grid), &source_ops, NULL, 0);

	if (!grid || !tfs_tiling_init(&grid->tiling, shape)) {
		free(grid);
		ops->destroy(arg);
		return NULL;
	}
	grid->source.size = grid->tiling.bytes;
	grid->runtime = runtime;
	grid->ops = ops;
	grid->arg = arg;
	grid->fill = shape->fill;
	grid->element_bytes = shape->element_bytes;
	grid->row_bytes = row_bytes(shape);
	return &grid->source;
}
