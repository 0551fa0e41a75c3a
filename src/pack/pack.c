#include "config.h"

#include <stdlib.h>

#include "pack/internal.h"

/* Chunks go past the cache, which serves only to read headers and to verify. */
#define MOST_CACHE_BYTES (32 * TFS_MIB)

static int finish(struct tfs_pack_job *job, struct tfs_runtime *runtime, struct tfs_pack_file *file,
		  struct tfs_ctx *ctx)
{
	int rc = tfs_check_cancel(ctx);

	if (!rc && file->outcome == TFS_PACK_PENDING)
		rc = tfs_pack_replace(job, runtime, file, ctx);
	else if (!rc && file->outcome == TFS_PACK_NEEDLESS && file->path && !job->dry_run)
		rc = tfs_shelter_link(file->path, ctx); /* which the server may have removed */
	job->step("", "", NULL, 0);
	if (rc && !tfs_ends_request(rc))
		rc = tfs_pack_leave(file, tfs_is_damage(rc) ? TFS_PACK_REFUSED : TFS_PACK_FAILED,
				    ctx, "%s", ctx->error.cause);
	return rc ? rc : job->finished(job, file, ctx);
}

int tfs_pack_run(struct tfs_pack_job *job, struct tfs_ctx *ctx)
{
	struct tfs_runtime_config *config = &job->tree.runtime;
	struct tfs_runtime *runtime = NULL;
	int rc;

	config->cache_bytes = tfs_min(config->cache_bytes, MOST_CACHE_BYTES);
	config->verify_at_end = false;
	config->keeps_atimes = job->tree.whole_tag = true;
	rc = tfs_pack_choose(job, ctx);
	if (!rc) {
		runtime = tfs_runtime_new(config);
		rc = runtime ? 0 : tfs_no_memory(ctx);
	}
	for (size_t i = 0; i < job->files.count; i++) {
		if (!rc)
			rc = finish(job, runtime, &job->files.items[i], ctx);
		tfs_pack_file_free(&job->files.items[i]);
	}
	tfs_runtime_free(runtime);
	free(job->files.items);
	tfs_hash_free(&job->paths);
	return rc;
}
