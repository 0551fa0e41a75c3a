/* Read-ahead in a grid: which chunks a range calls for, and the jobs that decode them. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/grid_private.h"

#define MAX_PREFETCH_CHUNKS 16384
#define LONG_ROW_BYTES TFS_MIB
#define LEAD_ROWS 2

struct warming {
	struct tfs_job job;
	struct tfs_grid *grid;
	uint64_t read_end; /* when it was queued */
	size_t count;
	uint64_t indexes[];
};

static void warm_batch(struct tfs_job *job, struct tfs_ctx *ctx)
{
	struct warming *warming = TFS_CONTAINER(job, struct warming, job);
	struct tfs_grid *grid = warming->grid;

	for (size_t i = 0; i < warming->count && !tfs_check_cancel(ctx); i++) {
		uint64_t end = tfs_tiling_extent(&grid->tiling, warming->indexes[i]).end;
		bool overtaken = warming->read_end < end && end <= grid->read_end;

		if (!overtaken)
			grid->ops->warm(grid->arg, warming->indexes[i], ctx);
	}
	tfs_source_put(&grid->source);
	free(warming);
}

static void queue_batch(struct tfs_grid *grid, const uint64_t *indexes, size_t count)
{
	struct warming *warming = malloc(sizeof(*warming) + count * sizeof(*indexes));

	if (!warming)
		return;
	*warming = (struct warming){{.run = warm_batch}, grid, grid->read_end, count};
	memcpy(warming->indexes, indexes, count * sizeof(*indexes));
	tfs_source_get(&grid->source);
	if (tfs_pool_submit(grid->runtime->pool, &warming->job))
		return;
	tfs_source_put(&grid->source);
	free(warming);
}

/*
 * One byte of each chunk calls for it. In a row of several that is its first. A chunk that is a
 * row by itself waits for its last, so that the reader of one frame does not decode the next.
 */
static bool is_due(const struct tfs_grid *grid, const struct tfs_box *box, uint64_t index)
{
	struct tfs_stretch extent = tfs_tiling_extent(&grid->tiling, index);
	uint64_t byte = grid->row_bytes > grid->tiling.chunk_bytes ? extent.begin : extent.end - 1;

	return byte >= box->offset && byte - box->offset < box->len;
}

static size_t list_due(const struct tfs_grid *grid, const struct tfs_range *range,
		       uint64_t *indexes, size_t most)
{
	size_t tried = 0, count = 0;

	for (const struct tfs_box *box = range->boxes; box < range->boxes + range->count; box++) {
		for (uint64_t nth = 0; nth < box->chunks && tried < most; nth++, tried++) {
			indexes[count] = tfs_tiling_nth_chunk(&grid->tiling, box, nth);
			count += is_due(grid, box, indexes[count]);
		}
	}
	return count;
}

static void warm_range(struct tfs_grid *grid, uint64_t offset, uint64_t len)
{
	struct tfs_range range;
	size_t count, batch;
	uint64_t *indexes;

	tfs_tiling_split(&grid->tiling, offset, len, &range);
	count = (size_t)tfs_min(range.chunks, MAX_PREFETCH_CHUNKS);
	indexes = count ? malloc(count * sizeof(*indexes)) : NULL;
	if (!indexes)
		return;
	count = list_due(grid, &range, indexes, count);
	batch = (size_t)tfs_div_up(count, TFS_GRID_BATCHES);
	for (size_t done = 0; done < count; done += batch)
		queue_batch(grid, indexes + done, (size_t)tfs_min(batch, count - done));
	free(indexes);
}

/* Long rows outrun a reader's window. Once it has read a few whole, work that far ahead of it. */
static uint64_t lead_bytes(struct tfs_grid *grid, uint64_t offset, uint64_t len)
{
	if (atomic_exchange(&grid->run_end, offset + len) != offset)
		grid->run_start = offset;
	if (grid->row_bytes < LONG_ROW_BYTES ||
	    grid->row_bytes > grid->runtime->config.cache_bytes / (LEAD_ROWS + 1) / 2 ||
	    offset < grid->run_start + LEAD_ROWS * grid->row_bytes)
		return 0;
	return LEAD_ROWS * grid->row_bytes;
}

uint64_t tfs_grid_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct tfs_grid *grid = (struct tfs_grid *)source;
	const struct tfs_runtime *runtime = grid->runtime;
	uint64_t room = tfs_max(runtime->config.cache_bytes, tfs_spill_limit(runtime->spill));

	offset += lead_bytes(grid, offset, len);
	/* With no room for two rows, the next would push out the one that is being read. */
	if (offset < source->size && grid->row_bytes <= room / 2)
		warm_range(grid, offset, tfs_min(len, source->size - offset));
	return grid->row_bytes;
}
