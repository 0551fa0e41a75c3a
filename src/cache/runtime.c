#include "config.h"

#include "cache/runtime.h"

#include <stdlib.h>

#include "base/limits.h"
#include "base/math.h"
#include "cache/decoder_pool.h"

/*
 * Listing a thousand compressed shards leaves a thousand decoders just past their headers. Kept
 * apart, they cannot push out one that took minutes to get where it is.
 */
#define YOUNG_DECODER_BYTES (16 * TFS_MIB)
#define YOUNG_DECODERS_KEPT 1
#define LEAST_OLD_DECODER_BYTES (32 * TFS_MIB)
#define OLD_DECODERS_KEPT 1

#define LEAST_WORK_BYTES (12 * TFS_MIB)	   /* so that a small cache still keeps two cores busy */
#define LEAST_RESTART_BYTES (36 * TFS_MIB) /* two decoders at level 19 */

struct tfs_runtime *tfs_runtime_new(const struct tfs_runtime_config *config)
{
	struct tfs_runtime *runtime = calloc(1, sizeof(*runtime));

	if (!runtime)
		return NULL;
	runtime->config = *config;
	pthread_mutex_init(&runtime->streams.lock, NULL);
	tfs_throttle_init(&runtime->restarts,
			  tfs_max(config->cache_bytes / 2, LEAST_RESTART_BYTES));
	runtime->pool = tfs_pool_new(config->threads);
	runtime->spill = tfs_spill_new(config->cache_dir, config->spill_bytes);
	runtime->cache = tfs_cache_new(config->cache_bytes, runtime->spill);
	tfs_admission_init(&runtime->admission, runtime->cache,
			   tfs_max(config->cache_bytes / 2, LEAST_WORK_BYTES));
	runtime->young_decoders =
		tfs_decoder_pool_new(runtime->cache, YOUNG_DECODER_BYTES, YOUNG_DECODERS_KEPT);
	runtime->old_decoders = tfs_decoder_pool_new(
		runtime->cache, tfs_max(config->cache_bytes / 2, LEAST_OLD_DECODER_BYTES),
		OLD_DECODERS_KEPT);
	if (runtime->pool && runtime->spill && runtime->cache && runtime->young_decoders &&
	    runtime->old_decoders)
		return runtime;
	tfs_runtime_free(runtime);
	return NULL;
}

void tfs_runtime_free(struct tfs_runtime *runtime)
{
	if (!runtime)
		return;
	/* Jobs hold sources, so the pool goes first. */
	tfs_pool_free(runtime->pool);
	tfs_decoder_pool_free(runtime->old_decoders);
	tfs_decoder_pool_free(runtime->young_decoders);
	tfs_cache_free(runtime->cache);
	tfs_spill_free(runtime->spill);
	free(runtime);
}
