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
