/* A read visits each chunk that its range meets once, so it costs no more than its length. */
#include "config.h"

#include "tensor/grid.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/grid_private.h"

#define SMALLEST_LOAN_BYTES (64 * TFS_KIB)

struct reading {
	struct tfs_grid *grid;
	uint8_t *buf;
	uint64_t offset;
	uint64_t batch_chunks;
	atomic_bool used_fill;
	struct tfs_range range;
};

/* Inlined with a constant length, this makes no call for each line of a narrow chunk. */
static inline void copy_each(uint8_t *to, const uint8_t *from, const struct tfs_axis *axis,
			     uint64_t lines, size_t len)
{
	uint64_t stride = axis->stride, chunk_stride = axis->chunk_stride;

	for (uint64_t line = 0; line < lines; line++)
		memcpy(to + line * stride, from + line * chunk_stride, len);
}

static void copy_lines(uint8_t *to, const uint8_t *from, const struct tfs_axis *axis,
		       uint64_t lines, size_t len)
{
	switch (len) {
	case 1:
		copy_each(to, from, axis, lines, 1);
		break;
	case 2:
		copy_each(to, from, axis, lines, 2);
		break;
	case 4:
		copy_each(to, from, axis, lines, 4);
		break;
	case 8:
		copy_each(to, from, axis, lines, 8);
		break;
	default:
		copy_each(to, from, axis, lines, len);
	}
}

static void copy_overlap(uint8_t *to, const uint8_t *from, const struct tfs_axis *axis,
			 const uint64_t *counts, size_t rank)
{
	if (rank == 1)
		memcpy(to, from, (size_t)counts[0]);
	else if (rank == 2)
		copy_lines(to, from, axis, counts[0], (size_t)counts[1]);
	else
		for (uint64_t i = 0; i < counts[0]; i++)
			copy_overlap(to + i * axis->stride, from + i * axis->chunk_stride, axis + 1,
				     counts + 1, rank - 1);
}

/* The line may start and end inside an element. */
static void fill_line(const struct reading *reading, uint64_t offset, size_t len)
{
	const struct tfs_grid *grid = reading->grid;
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
	const struct tfs_grid *grid = reading->grid;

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
	const struct tfs_grid *grid = reading->grid;
	struct tfs_overlap overlap;
	size_t used = 0;

	for (size_t i = 0; i < reading->range.count; i++) {
		if (!tfs_tiling_intersect(&grid->tiling, &reading->range.boxes[i], index, &overlap))
			continue;
		used += (size_t)(overlap.in_chunk.end - overlap.in_chunk.begin);
		if (bytes)
			copy_overlap(reading->buf + (overlap.offset - reading->offset),
				     bytes + (overlap.in_chunk.begin - start), grid->tiling.axes,
				     overlap.counts, grid->tiling.rank);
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
		if (tfs_tiling_intersect(&reading->grid->tiling, &reading->range.boxes[i], index,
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
	const struct tfs_grid *grid = reading->grid;
	struct tfs_chunk *chunk;
	int rc = grid->ops->get(grid->arg, index, &chunk, ctx);

	if (rc)
		return rc;
	if (!chunk) {
		reading->used_fill = true;
		place_chunk(reading, index, NULL, 0);
	} else if (tfs_chunk_data(chunk)) {
		size_t used = place_chunk(reading, index, tfs_chunk_data(chunk), 0);

		if (tfs_is_long_scan(grid->runtime, grid->source.size, reading->offset,
				     grid->run_end))
			tfs_chunk_consume(chunk, used);
	} else {
		rc = place_spilled(reading, index, chunk, ctx);
	}
	tfs_chunk_put(chunk);
	return rc;
}

/* A chunk that meets several boxes is read for the first of them. */
static int read_nth(struct reading *reading, uint64_t nth, struct tfs_ctx *ctx)
{
	const struct tfs_box *box = reading->range.boxes;
	struct tfs_overlap overlap;
	uint64_t index;

	for (; nth >= box->chunks; box++)
		nth -= box->chunks;
	index = tfs_tiling_nth_chunk(&reading->grid->tiling, box, nth);
	while (box != reading->range.boxes)
		if (tfs_tiling_intersect(&reading->grid->tiling, --box, index, &overlap))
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
	struct tfs_grid *grid = (struct tfs_grid *)source;
	struct reading reading = {.grid = grid, .buf = buf, .offset = offset};
	int rc, stale;

	grid->read_end = offset + len;
	tfs_tiling_split(&grid->tiling, offset, len, &reading.range);
	reading.batch_chunks = tfs_div_up(reading.range.chunks, TFS_GRID_BATCHES);
	rc = tfs_pool_for_each(grid->runtime->pool,
			       (size_t)tfs_div_up(reading.range.chunks, reading.batch_chunks),
			       read_batch, &reading, ctx);
	if (rc && !tfs_is_damage(rc))
		return rc;
	stale = grid->ops->confirm(grid->arg, reading.used_fill, ctx);
	return stale ? stale : rc;
}

/*
 * Where each chunk is one range of the array, a scan can borrow it. Other reads do better with
 * grid_read(), which fetches their chunks side by side.
 */
static int grid_lend(struct tfs_source *source, uint64_t offset, size_t len, struct tfs_loan *loan,
		     struct tfs_ctx *ctx)
{
	struct tfs_grid *grid = (struct tfs_grid *)source;
	uint64_t chunk_bytes = grid->tiling.chunk_bytes, skip = offset % chunk_bytes;
	struct tfs_chunk *chunk;
	int rc;

	if (grid->tiling.rank != 1 || chunk_bytes < SMALLEST_LOAN_BYTES ||
	    !tfs_is_long_scan(grid->runtime, source->size, offset, grid->run_end))
		return 0;
	/* What is wrong with a chunk is for grid_read() to say. */
	if (grid->ops->get(grid->arg, offset / chunk_bytes, &chunk, ctx) || !chunk)
		return 0;
	rc = grid->ops->confirm(grid->arg, false, ctx);
	if (rc || !tfs_chunk_data(chunk)) {
		tfs_chunk_put(chunk);
		return rc;
	}
	*loan = (struct tfs_loan){chunk, (char *)tfs_chunk_data(chunk) + skip,
				  tfs_min(len, chunk_bytes - skip)};
	tfs_chunk_consume(chunk, loan->len);
	grid->read_end = offset + loan->len;
	return 0;
}

static int grid_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_grid *grid = (struct tfs_grid *)source;

	return grid->ops->revalidate(grid->arg, ctx);
}

static void grid_destroy(struct tfs_source *source)
{
	struct tfs_grid *grid = (struct tfs_grid *)source;

	grid->ops->destroy(grid->arg);
	free(grid->tiling.axes);
	free(grid);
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
		.lend = grid_lend,
		.prefetch = tfs_grid_prefetch,
		.revalidate = grid_revalidate,
	};
	struct tfs_grid *grid = tfs_source_alloc(sizeof(*grid), &source_ops, 0);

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
