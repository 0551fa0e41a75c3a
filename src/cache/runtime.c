#include "config.h"

#include "cache/runtime.h"

#include <stdlib.h>

#include "base/limits.h"
#include "base/math.h"
#include "cache/decoder_pool.h"

#define IDLE_DECODER_BYTES (32 * TFS_MIB)
#define LEAST_WORK_BYTES (12 * TFS_MIB) /* so that a small cache still keeps two cores busy */

struct tfs_runtime *tfs_runtime_new(const struct tfs_runtime_config *config)
{
	struct tfs_runtime *runtime = calloc(1, sizeof(*runtime));

	if (!runtime)
		return NULL;
	runtime->config = *config;
	pthread_mutex_init(&runtime->streams.lock, NULL);
	runtime->pool = tfs_pool_new(config->threads);
	runtime->spill = tfs_spill_new(config->cache_dir, config->spill_bytes);
	runtime->cache = tfs_cache_new(config->cache_bytes, runtime->spill);
	tfs_admission_init(&runtime->admission, runtime->cache,
			   tfs_max(config->cache_bytes / 2, LEAST_WORK_BYTES));
	runtime->decoders = tfs_decoder_pool_new(runtime->cache, IDLE_DECODER_BYTES);
	if (runtime->pool && runtime->spill && runtime->cache && runtime->decoders)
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
	tfs_decoder_pool_free(runtime->decoders);
	tfs_cache_free(runtime->cache);
	tfs_spill_free(runtime->spill);
	free(runtime);
}
