#include "config.h"

#include "tensor/tiling.h"

#include <stdlib.h>

static size_t add_axis(struct tfs_axis *axes, size_t rank, uint64_t size, uint64_t chunk_size)
{
	struct tfs_axis *outer = rank ? &axes[rank - 1] : NULL;

	if (outer && (size == chunk_size || (outer->chunk_size == 1 && size % chunk_size == 0))) {
		outer->size *= size;
		outer->chunk_size *= chunk_size;
		return rank;
	}
	axes[rank] = (struct tfs_axis){.size = size, .chunk_size = chunk_size};
	return rank + 1;
}

bool tfs_tiling_init(struct tfs_tiling *tiling, const struct tfs_grid_shape *shape)
{
	struct tfs_axis axes[TFS_MAX_AXES];
	uint64_t chunks = 1;
	size_t rank = 0;

	for (size_t i = 0; i < shape->rank; i++)
		rank = add_axis(axes, rank, shape->array[i], shape->chunk[i]);
	rank = add_axis(axes, rank, shape->element_bytes, shape->element_bytes);
	*tiling = (struct tfs_tiling){calloc(rank, sizeof(*axes)), rank, 1, 1};
	if (!tiling->axes)
		return false;
	for (size_t i = rank; i--;) {
		struct tfs_axis *axis = &tiling->axes[i];

		*axis = axes[i];
		axis->chunks = tfs_div_up(axis->size, axis->chunk_size);
		axis->stride = tiling->bytes;
		axis->chunk_stride = tiling->chunk_bytes;
		axis->index_stride = chunks;
		tiling->bytes *= axis->size;
		tiling->chunk_bytes *= axis->chunk_size;
		chunks *= axis->chunks;
	}
	return true;
}

static struct tfs_stretch slab_span(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
				    size_t i)
{
	const struct tfs_axis *axis = &tiling->axes[i];
	uint64_t begin;

	if (i > slab->axis)
		return (struct tfs_stretch){0, axis->size};
	begin = slab->offset / axis->stride % axis->size;
	return (struct tfs_stretch){begin, begin + (i == slab->axis ? slab->count : 1)};
}

/* The same in chunks. */
static struct tfs_stretch slab_chunks(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
				      size_t i)
{
	struct tfs_stretch span = slab_span(tiling, slab, i);
	uint64_t chunk_size = tiling->axes[i].chunk_size;

	return (struct tfs_stretch){span.begin / chunk_size, tfs_div_up(span.end, chunk_size)};
}

static struct tfs_stretch chunk_span(const struct tfs_axis *axis, uint64_t index)
{
	uint64_t begin = index / axis->index_stride % axis->chunks * axis->chunk_size;

	return (struct tfs_stretch){begin, tfs_min(begin + axis->chunk_size, axis->size)};
}

struct tfs_stretch tfs_tiling_extent(const struct tfs_tiling *tiling, uint64_t index)
{
	struct tfs_stretch extent = {0, 1};

	for (size_t i = 0; i < tiling->rank; i++) {
		struct tfs_stretch span = chunk_span(&tiling->axes[i], index);

		extent.begin += span.begin * tiling->axes[i].stride;
		extent.end += (span.end - 1) * tiling->axes[i].stride;
	}
	return extent;
}

/* The largest slab that starts the range. */
static struct tfs_slab first_slab(const struct tfs_tiling *tiling, uint64_t offset, uint64_t len)
{
	const struct tfs_axis *axis = tiling->axes;
	struct tfs_slab slab = {.offset = offset, .chunks = 1};

	while (offset % axis->stride || axis->stride > len)
		axis++;
	slab.axis = (size_t)(axis - tiling->axes);
	slab.count = tfs_min(len / axis->stride, axis->size - offset / axis->stride % axis->size);
	slab.len = slab.count * axis->stride;
	for (size_t i = 0; i < tiling->rank; i++) {
		struct tfs_stretch chunks = slab_chunks(tiling, &slab, i);

		slab.chunks *= chunks.end - chunks.begin;
	}
	return slab;
}

void tfs_tiling_split(const struct tfs_tiling *tiling, uint64_t offset, uint64_t len,
		      struct tfs_range *range)
{
	range->count = 0;
	range->chunks = 0;
	for (uint64_t done = 0; done < len;) {
		struct tfs_slab slab = first_slab(tiling, offset + done, len - done);

		range->slabs[range->count++] = slab;
		range->chunks += slab.chunks;
		done += slab.len;
	}
}

uint64_t tfs_tiling_nth_chunk(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
			      uint64_t nth)
{
	uint64_t index = 0;

	for (size_t i = tiling->rank; i--;) {
		struct tfs_stretch chunks = slab_chunks(tiling, slab, i);
		uint64_t count = chunks.end - chunks.begin;

		index += (chunks.begin + nth % count) * tiling->axes[i].index_stride;
		nth /= count;
	}
	return index;
}

bool tfs_tiling_intersect(const struct tfs_tiling *tiling, const struct tfs_slab *slab,
			  uint64_t index, struct tfs_overlap *overlap)
{
	overlap->offset = 0;
	overlap->in_chunk = (struct tfs_stretch){0, 1};
	for (size_t i = 0; i < tiling->rank; i++) {
		const struct tfs_axis *axis = &tiling->axes[i];
		struct tfs_stretch wanted = slab_span(tiling, slab, i),
				   held = chunk_span(axis, index);
		uint64_t begin = tfs_max(wanted.begin, held.begin);
		uint64_t end = tfs_min(wanted.end, held.end);

		if (begin >= end)
			return false;
		overlap->counts[i] = end - begin;
		overlap->offset += begin * axis->stride;
		overlap->in_chunk.begin += (begin - held.begin) * axis->chunk_stride;
		overlap->in_chunk.end += (end - 1 - held.begin) * axis->chunk_stride;
	}
	return true;
}
