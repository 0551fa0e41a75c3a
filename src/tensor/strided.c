/*
 * A layout is first reduced to the fewest axes over the longest runs of adjacent bytes. Long runs
 * are read one by one. Otherwise the output is gathered in bands.
 *
 * Large bands take the fewest passes over the input. But the cache holds only a few, so readers of
 * many tensors would push out each other's; while there is such a crowd, new bands are small.
 */
#include "config.h"

#include "tensor/strided.h"

#include "source/chunked.h"
#include "tensor/band.h"
#include "tensor/dtype.h"
#include "tensor/gather.h"

#define LONG_RUN_BYTES (4 * TFS_KIB)
#define LONG_SWEEP_BYTES TFS_MIB
#define MOST_SPARSE_PREFETCH 8 /* bytes of input for each byte of output */
#define MOST_UNCROWDED_TENSORS 2
#define CROWDED_NS (2 * TFS_NS_PER_SECOND)
#define SMALL_BANDS_IN_CACHE 16

enum band_size {
	LARGE,
	SMALL,
	BAND_SIZES
};

_Static_assert(TFS_LEAST_BAND_BYTES >= TFS_MAX_GATHERED_RUN_BYTES, "a band holds a run");

struct strided {
	struct tfs_chunked chunked; /* without bands, only its source is used */
	uint64_t offset;
	uint64_t run_bytes;
	struct tfs_banding bandings[BAND_SIZES];
	bool has_two_sizes;
	atomic_uint gathering; /* bands */
	size_t rank;
	struct tfs_gather_axis axes[];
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
	bool sequential = ctx->sequential;
	int rc = 0;

	ctx->sequential = false; /* the input is read with gaps, or several times */
	for (size_t done = 0, step; !rc && done < len; done += step) {
		uint64_t at = offset + done;

		step = tfs_min(len - done, strided->run_bytes - at % strided->run_bytes);
		rc = tfs_source_read(strided->chunked.source.inner, (char *)buf + done, step,
				     locate(strided, at), ctx);
	}
	ctx->sequential = sequential;
	return rc;
}

/* Only where the runs follow one another closely is it worth decoding all that is between. */
static uint64_t prefetch_runs(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct strided *strided = (struct strided *)source;
	uint64_t first = locate(strided, offset), last = locate(strided, offset + len - 1);

	if (first <= last && (last - first) / MOST_SPARSE_PREFETCH <= len)
		tfs_source_prefetch(strided->chunked.source.inner, first, last - first + 1);
	return TFS_COARSE;
}

static struct tfs_chunk_extent band_at(const struct strided *strided, enum band_size size,
				       uint64_t offset)
{
	struct tfs_chunk_extent band = tfs_banding_locate(&strided->bandings[size], offset);

	band.index = band.start * BAND_SIZES + size;
	return band;
}

static int locate_band(void *arg, uint64_t offset, struct tfs_chunk_extent *band,
		       struct tfs_ctx *ctx)
{
	struct strided *strided = arg;
	bool crowded =
		strided->has_two_sizes && tfs_now_ns() < strided->chunked.runtime->crowded_until_ns;

	(void)ctx;
	for (enum band_size size = LARGE; strided->has_two_sizes && size < BAND_SIZES; size++) {
		*band = band_at(strided, size, offset);
		if (tfs_cache_holds(
			    (struct tfs_chunk_key){&strided->chunked.chunks, band->index, 0}))
			return 0;
	}
	*band = band_at(strided, crowded ? SMALL : LARGE, offset);
	return 0;
}

/* Call before and after gathering a band. */
static void note_gathering(struct strided *strided, bool begins)
{
	struct tfs_runtime *runtime = strided->chunked.runtime;

	if (!strided->has_two_sizes)
		return;
	if (begins && !strided->gathering++)
		runtime->gathering_tensors++;
	if (runtime->gathering_tensors > MOST_UNCROWDED_TENSORS)
		runtime->crowded_until_ns = tfs_now_ns() + CROWDED_NS;
	if (!begins && !--strided->gathering)
		runtime->gathering_tensors--;
}

struct gathering {
	struct tfs_source *input;
	struct tfs_gather_box box;
};

static int fill_band(const void *arg, void *band, struct tfs_ctx *ctx)
{
	const struct gathering *gathering = arg;

	return tfs_gather(gathering->input, &gathering->box, band, ctx);
}

static int decode_band(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		       struct tfs_ctx *ctx)
{
	struct strided *strided = arg;
	const struct tfs_banding *banding = &strided->bandings[key->index % BAND_SIZES];
	struct tfs_chunk_extent band = tfs_banding_locate(banding, key->index / BAND_SIZES);
	struct gathering gathering = {strided->chunked.source.inner,
				      {.offset = locate(strided, band.start),
				       .run_bytes = strided->run_bytes,
				       .rank = strided->rank - banding->axis}};
	struct tfs_gather_box *box = &gathering.box;
	struct tfs_band_job job = {band.len, gathering.input, box->offset, fill_band, &gathering};
	int rc;

	memcpy(box->axes, strided->axes + banding->axis, box->rank * sizeof(box->axes[0]));
	box->axes[0].count = band.len / banding->step_bytes;
	note_gathering(strided, true);
	rc = tfs_band_run(strided->chunked.runtime, &job, out, ctx);
	note_gathering(strided, false);
	return rc;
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

static void plan_bands(struct strided *strided, uint64_t swept)
{
	const struct tfs_runtime *runtime = strided->chunked.runtime;
	uint64_t large = tfs_band_bytes(runtime, swept, swept), shape[TFS_MAX_RANK];
	uint64_t small =
		tfs_band_bytes(runtime, runtime->config.cache_bytes / SMALL_BANDS_IN_CACHE, swept);
	struct tfs_banding *bandings = strided->bandings;

	for (size_t i = 0; i < strided->rank; i++)
		shape[i] = strided->axes[i].count;
	bandings[LARGE] = tfs_banding_of(shape, strided->rank, strided->run_bytes, large);
	bandings[SMALL] = tfs_banding_of(shape, strided->rank, strided->run_bytes, small);
	strided->has_two_sizes = small < large;
	if (!tfs_bands_fit_cache(runtime, bandings[LARGE].band_steps * bandings[LARGE].step_bytes))
		strided->chunked.unit_bytes = 0;
}

struct tfs_source *tfs_strided_in_bands(struct tfs_runtime *runtime, struct tfs_source *inner,
					const struct tfs_layout *layout, uint64_t most_bytes)
{
	static const struct tfs_source_ops by_runs = {.read = read_runs, .prefetch = prefetch_runs};
	static const struct tfs_chunked_ops by_bands = {.locate = locate_band,
							.decode = decode_band};
	size_t record_bytes;
	struct strided *strided;
	struct tfs_gather_box box;
	uint64_t elements, swept, size;
	bool banded;

	reduce(layout, &box);
	if (!box.rank)
		return tfs_slice_new(inner, box.offset, box.run_bytes);
	swept = swept_bytes(&box);
	banded = box.run_bytes <
		 (swept > LONG_SWEEP_BYTES ? TFS_MAX_GATHERED_RUN_BYTES : LONG_RUN_BYTES);
	tfs_shape_elements(layout->shape, layout->rank, &elements);
	record_bytes = sizeof(*strided) + box.rank * sizeof(box.axes[0]);
	size = elements * layout->element_bytes;
	strided = banded ? tfs_chunked_alloc(record_bytes, &by_bands, runtime, inner, size)
			 : tfs_source_alloc(record_bytes, &by_runs, inner, size);
	if (!strided)
		return NULL;
	strided->offset = box.offset;
	strided->run_bytes = box.run_bytes;
	strided->rank = box.rank;
	memcpy(strided->axes, box.axes, box.rank * sizeof(box.axes[0]));
	if (banded)
		plan_bands(strided, tfs_min(swept, most_bytes));
	return &strided->chunked.source;
}

struct tfs_source *tfs_strided_new(struct tfs_runtime *runtime, struct tfs_source *inner,
				   const struct tfs_layout *layout)
{
	return tfs_strided_in_bands(runtime, inner, layout, UINT64_MAX);
}

bool tfs_layout_is_one_range(const struct tfs_layout *layout)
{
	struct tfs_gather_box box;

	reduce(layout, &box);
	return !box.rank;
}
