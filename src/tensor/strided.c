/*
 * A layout is first reduced to the fewest axes over the longest runs of adjacent bytes. Long runs
 * are read one by one. Otherwise the output is cut into bands, which are the cache's chunks: some
 * steps of one axis, with all of the axes inside it.
 */
#include "config.h"

#include "tensor/strided.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "tensor/gather.h"

#define LONG_RUN_BYTES (4 * TFS_KIB)
#define SMALL_BAND_BYTES TFS_MIB
#define LARGE_BAND_BYTES (256 * TFS_MIB)
#define BANDS_IN_CACHE 4 /* the one being read, two ahead, and room for their input */
/* A small cache is exceeded, by up to this much, to keep down the passes over the input. */
#define OVERSIZE_BAND_BYTES (16 * TFS_MIB)
#define FEW_PASSES 8
#define HUGE_PAGE_BYTES (2 * TFS_MIB)

struct strided {
	struct tfs_source source;
	struct tfs_source *inner;
	struct tfs_runtime *runtime;
	struct tfs_cache_owner owner;
	uint64_t offset;
	uint64_t run_bytes;
	size_t band_axis;
	uint64_t step_bytes; /* the output of one step of that axis */
	uint64_t band_steps;
	size_t rank;
	struct tfs_gather_axis axes[];
};

/* A range of the output. */
struct band {
	uint64_t start, len;
};

bool tfs_layout_end(const struct tfs_layout *layout, uint64_t *end)
{
	uint64_t elements = 1, reach;
	bool fits = true;

	*end = 0;
	for (size_t i = 0; i < layout->rank; i++) {
		if (!layout->shape[i])
			return true;
		fits = fits && tfs_mul(layout->shape[i] - 1, layout->strides[i], &reach) &&
		       tfs_add(elements, reach, &elements);
	}
	return fits && tfs_mul(elements, layout->element_bytes, &reach) &&
	       tfs_add(layout->offset, reach, end) && *end <= TFS_MAX_FILE_BYTES;
}

/* With no axes left, the layout is one range. */
static void reduce(const struct tfs_layout *layout, struct tfs_gather_box *box)
{
	box->offset = layout->offset;
	box->run_bytes = layout->element_bytes;
	box->rank = 0;
	for (size_t i = 0; i < layout->rank; i++) {
		struct tfs_gather_axis axis = {layout->shape[i],
					       layout->strides[i] * layout->element_bytes};

		if (axis.count == 1)
			continue;
		if (box->rank && box->axes[box->rank - 1].stride == axis.count * axis.stride)
			axis.count *= box->axes[--box->rank].count;
		box->axes[box->rank++] = axis;
	}
	if (box->rank && box->axes[box->rank - 1].stride == box->run_bytes)
		box->run_bytes *= box->axes[--box->rank].count;
}

/* Where the byte at this offset of the output lies in the input. */
static uint64_t locate(const struct strided *strided, uint64_t offset)
{
	uint64_t place = strided->offset + offset % strided->run_bytes;
	uint64_t index = offset / strided->run_bytes;

	for (size_t i = strided->rank; i--; index /= strided->axes[i].count)
		place += index % strided->axes[i].count * strided->axes[i].stride;
	return place;
}

static int read_runs(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	const struct strided *strided = (struct strided *)source;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		uint64_t at = offset + done;

		step = tfs_min(len - done, strided->run_bytes - at % strided->run_bytes);
		rc = tfs_source_read(strided->inner, (char *)buf + done, step, locate(strided, at),
				     ctx);
	}
	return rc;
}

/* Only where the runs follow one another closely is it worth decoding all that is between. */
static uint64_t prefetch_runs(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct strided *strided = (struct strided *)source;
	uint64_t first = locate(strided, offset), last = locate(strided, offset + len - 1);

	if (first <= last && (last - first) / FEW_PASSES <= len)
		tfs_source_prefetch(strided->inner, first, last - first + 1);
	return TFS_COARSE;
}

static struct band band_at(const struct strided *strided, uint64_t offset)
{
	uint64_t count = strided->axes[strided->band_axis].count;
	uint64_t step = offset / strided->step_bytes;
	uint64_t into = step % count % strided->band_steps;

	return (struct band){(step - into) * strided->step_bytes,
			     tfs_min(strided->band_steps, count - (step % count - into)) *
				     strided->step_bytes};
}

static struct tfs_chunk_key key_of(struct strided *strided, uint64_t band_start)
{
	return (struct tfs_chunk_key){.owner = &strided->owner, .index = band_start};
}

/* A large band is written all over at once. With small pages, faults take half of the time. */
static void *allocate_band(size_t len)
{
	char *data = malloc(len);
	size_t skip = -(uintptr_t)data % HUGE_PAGE_BYTES;

	if (data && len >= skip + HUGE_PAGE_BYTES)
		madvise(data + skip, (len - skip) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
			MADV_HUGEPAGE);
	return data;
}

static int gather_band(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		       struct tfs_ctx *ctx)
{
	const struct strided *strided = arg;
	struct band band = band_at(strided, key->index);
	struct tfs_gather_box box = {.offset = locate(strided, band.start),
				     .run_bytes = strided->run_bytes,
				     .rank = strided->rank - strided->band_axis};
	void *data = allocate_band((size_t)band.len);
	int rc;

	if (!data)
		return tfs_no_memory(ctx);
	memcpy(box.axes, strided->axes + strided->band_axis, box.rank * sizeof(box.axes[0]));
	box.axes[0].count = band.len / strided->step_bytes;
	rc = tfs_gather(strided->inner, &box, data, ctx);
	if (rc)
		free(data);
	else
		*out = (struct tfs_decoded){.data = data, .size = (size_t)band.len};
	return rc;
}

static int read_bands(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	struct strided *strided = (struct strided *)source;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		struct band band = band_at(strided, offset + done);
		uint64_t skip = offset + done - band.start;
		struct tfs_chunk *chunk;

		step = tfs_min(len - done, band.len - skip);
		rc = tfs_cache_get(key_of(strided, band.start), gather_band, strided, &chunk, ctx);
		if (!rc)
			rc = tfs_chunk_read(chunk, (char *)buf + done, step, skip, ctx);
		tfs_chunk_put(chunk);
	}
	return rc;
}

static void warm_band(struct tfs_source *source, uint64_t start, uint64_t len, struct tfs_ctx *ctx)
{
	struct strided *strided = (struct strided *)source;

	(void)len;
	tfs_cache_warm(key_of(strided, start), gather_band, strided, ctx);
}

/* A band can be far longer than a reader looks ahead, so each one that starts asks for the next. */
static uint64_t prefetch_bands(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct strided *strided = (struct strided *)source;

	if (strided->band_steps * strided->step_bytes >
	    strided->runtime->config.cache_bytes / BANDS_IN_CACHE)
		return TFS_COARSE;
	for (uint64_t at = offset; at < offset + len;) {
		struct band band = band_at(strided, at);

		at = band.start + band.len;
		if (band.start >= offset && at < source->size)
			tfs_source_defer(source, strided->runtime->pool, warm_band, at, 1);
	}
	return TFS_COARSE;
}

static int strided_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return tfs_source_revalidate(((struct strided *)source)->inner, ctx);
}

static void strided_destroy(struct tfs_source *source)
{
	struct strided *strided = (struct strided *)source;

	tfs_cache_forget(&strided->owner);
	tfs_source_put(strided->inner);
	free(strided);
}

/* How much input the output sweeps over again and again, as a transposition does. */
static uint64_t swept_bytes(const struct tfs_gather_box *box)
{
	uint64_t span = box->run_bytes, widest = 0, swept = 0;

	for (size_t i = box->rank; i--;) {
		span += (box->axes[i].count - 1) * box->axes[i].stride;
		if (box->axes[i].stride && box->axes[i].stride < widest)
			swept = span;
		widest = tfs_max(widest, box->axes[i].stride);
	}
	return swept;
}

/* Each band costs a pass over what is swept, so there a band is as large as can be afforded. */
static uint64_t band_bytes(uint64_t swept, uint64_t cache_bytes)
{
	uint64_t share = tfs_min(cache_bytes / BANDS_IN_CACHE, LARGE_BAND_BYTES);
	uint64_t least = tfs_min(swept / FEW_PASSES, OVERSIZE_BAND_BYTES);

	return tfs_max(tfs_min(tfs_max(swept, SMALL_BAND_BYTES), share),
		       tfs_max(least, TFS_MAX_GATHERED_RUN_BYTES));
}

static void plan_bands(struct strided *strided, uint64_t bytes)
{
	size_t axis = strided->rank - 1;
	uint64_t step_bytes = strided->run_bytes, count;

	for (; axis && strided->axes[axis].count <= bytes / step_bytes; axis--)
		step_bytes *= strided->axes[axis].count;
	count = strided->axes[axis].count;
	strided->band_axis = axis;
	strided->step_bytes = step_bytes;
	strided->band_steps = tfs_div_up(count, tfs_div_up(count, bytes / step_bytes));
}

struct tfs_source *tfs_strided_new(struct tfs_runtime *runtime, struct tfs_source *inner,
				   const struct tfs_layout *layout)
{
	static const struct tfs_source_ops by_runs = {.read = read_runs,
						      .destroy = strided_destroy,
						      .prefetch = prefetch_runs,
						      .revalidate = strided_revalidate};
	static const struct tfs_source_ops by_bands = {.read = read_bands,
						       .destroy = strided_destroy,
						       .prefetch = prefetch_bands,
						       .revalidate = strided_revalidate};
	struct strided *strided;
	struct tfs_gather_box box;
	uint64_t elements, swept;
	bool banded;

	reduce(layout, &box);
	if (!box.rank)
		return tfs_slice_new(inner, box.offset, box.run_bytes);
	swept = swept_bytes(&box);
	banded = box.run_bytes <
		 (swept > SMALL_BAND_BYTES ? TFS_MAX_GATHERED_RUN_BYTES : LONG_RUN_BYTES);
	tfs_shape_elements(layout->shape, layout->rank, &elements);
	strided = tfs_source_alloc(sizeof(*strided) + box.rank * sizeof(box.axes[0]),
				   banded ? &by_bands : &by_runs, elements * layout->element_bytes);
	if (!strided)
		return NULL;
	strided->inner = tfs_source_get(inner);
	strided->runtime = runtime;
	tfs_cache_owner_init(&strided->owner, runtime->cache);
	strided->offset = box.offset;
	strided->run_bytes = box.run_bytes;
	strided->rank = box.rank;
	memcpy(strided->axes, box.axes, box.rank * sizeof(box.axes[0]));
	if (banded)
		plan_bands(strided, band_bytes(swept, runtime->config.cache_bytes));
	return &strided->source;
}

static bool is_one_range(const struct tfs_layout *layout)
{
	struct tfs_gather_box box;

	reduce(layout, &box);
	return !box.rank;
}

/* Left without a source, such a tensor is reported and refused like any other that is cut off. */
static bool is_cut_off(const struct tfs_model *model, const struct tfs_tensor *tensor,
		       const struct tfs_storage *storage, const struct tfs_layout *layout)
{
	uint64_t end;

	return storage->verbatim && !tfs_tensor_is_present(model, tensor) &&
	       (!tfs_layout_end(layout, &end) ||
		!tfs_fits(storage->offset, end, model->files.items[tensor->file].source->size));
}

int tfs_model_add_strided(struct tfs_model *model, struct tfs_tensor tensor,
			  const struct tfs_storage *storage, const struct tfs_layout *layout,
			  struct tfs_ctx *ctx)
{
	struct tfs_source *ordered;
	int rc;

	tensor.offset = storage->offset + (storage->verbatim && tensor.nbytes ? layout->offset : 0);
	if (!tensor.nbytes ||
	    (storage->verbatim && storage->word_bytes <= 1 && is_one_range(layout)) ||
	    is_cut_off(model, &tensor, storage, layout))
		return tfs_model_add_tensor(model, &tensor, ctx);
	ordered = tfs_strided_new(model->runtime, storage->source, layout);
	if (!ordered)
		return tfs_no_memory(ctx);
	tensor.source = storage->word_bytes > 1 ? tfs_swapped_new(ordered, storage->word_bytes)
						: tfs_source_get(ordered);
	rc = tensor.source ? tfs_model_add_tensor(model, &tensor, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	tfs_source_put(ordered);
	return rc;
}

int tfs_model_add_big_endian(struct tfs_model *model, struct tfs_tensor tensor, struct tfs_ctx *ctx)
{
	struct tfs_storage file = {.source = model->files.items[tensor.file].source,
				   .verbatim = true,
				   .word_bytes = tfs_dtype_word_bytes(tensor.dtype)};
	struct tfs_layout range = {.offset = tensor.offset, .element_bytes = tensor.nbytes};

	return tfs_model_add_strided(model, tensor, &file, &range, ctx);
}
