#include "config.h"

#include "tensor/band.h"

#include <stdlib.h>

#include "base/heap.h"

#define SMALL_BAND_BYTES (512 * TFS_KIB)
#define LARGE_BAND_BYTES (256 * TFS_MIB)
#define BANDS_IN_CACHE 4 /* the one being read, two ahead, and room for their input */
#define FEW_PASSES 8
#define OVERSIZE_BAND_BYTES (16 * TFS_MIB) /* the most by which a small cache is exceeded */

uint64_t tfs_band_bytes(const struct tfs_runtime *runtime, uint64_t wanted_bytes,
			uint64_t swept_bytes)
{
	uint64_t most = tfs_min(runtime->config.cache_bytes / BANDS_IN_CACHE, LARGE_BAND_BYTES);
	uint64_t least = tfs_max(tfs_min(swept_bytes / FEW_PASSES, OVERSIZE_BAND_BYTES),
				 TFS_LEAST_BAND_BYTES);

	return tfs_max(tfs_min(tfs_max(wanted_bytes, SMALL_BAND_BYTES), most), least);
}

bool tfs_bands_fit_cache(const struct tfs_runtime *runtime, uint64_t band_bytes)
{
	return band_bytes <= runtime->config.cache_bytes / BANDS_IN_CACHE;
}

struct tfs_banding tfs_banding_of(const uint64_t *shape, size_t rank, uint64_t element_bytes,
				  uint64_t most_bytes)
{
	struct tfs_banding banding = {.axis = rank - 1, .step_bytes = element_bytes};
	uint64_t bands;

	for (; banding.axis && shape[banding.axis] <= most_bytes / banding.step_bytes;
	     banding.axis--)
		banding.step_bytes *= shape[banding.axis];
	banding.axis_steps = shape[banding.axis];
	bands = tfs_div_up(banding.axis_steps, most_bytes / banding.step_bytes);
	banding.band_steps = tfs_div_up(banding.axis_steps, bands);
	return banding;
}

struct tfs_chunk_extent tfs_banding_locate(const struct tfs_banding *banding, uint64_t offset)
{
	uint64_t step = offset / banding->step_bytes;
	uint64_t first = step - step % banding->axis_steps % banding->band_steps;
	uint64_t steps =
		tfs_min(banding->band_steps, banding->axis_steps - first % banding->axis_steps);
	uint64_t start = first * banding->step_bytes;

	return (struct tfs_chunk_extent){start, start, steps * banding->step_bytes};
}

int tfs_band_run(struct tfs_runtime *runtime, const struct tfs_band_job *job,
		 struct tfs_decoded *out, struct tfs_ctx *ctx)
{
	struct tfs_work work = {
		.kind = TFS_WORK_BAND, .memory_bytes = job->size, .input_bytes = job->size};
	void *band;
	int rc = tfs_source_read(job->input, &(char){0}, 1, job->input_offset, ctx);

	if (!rc)
		rc = tfs_work_begin(&runtime->admission, &work, ctx);
	if (rc)
		return rc;
	band = tfs_heap_alloc_large(job->size);
	rc = band ? job->fill(job->arg, band, ctx) : tfs_no_memory(ctx);
	if (rc)
		free(band);
	else
		*out = (struct tfs_decoded){.data = band, .size = job->size};
	tfs_work_end(&work);
	return rc;
}
