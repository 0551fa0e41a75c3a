#include "config.h"

#include "tree/disks.h"

#include <stdio.h>

#include "base/math.h"
#include "catalog/implied.h"
#include "http/http.h"
#include "http/url.h"

#ifdef HAVE_LIBCURL
static int open_one_url(struct tfs_runtime *runtime, const char *source,
			const struct tfs_disk_config *config, struct tfs_place *place,
			struct tfs_ctx *ctx)
{
	int rc = tfs_url_disk_open(runtime, source, config, place, ctx);

	if (!rc)
		rc = tfs_stat_implied(runtime, place->disk, place->name, ctx);
	if (rc) {
		tfs_disk_free(place->disk);
		place->disk = NULL;
	}
	return rc;
}

static int open_url(struct tfs_runtime *runtime, const char *source,
		    const struct tfs_disk_config *config, struct tfs_place *place,
		    struct tfs_ctx *ctx)
{
	static const struct {
		const char *scheme;
		tfs_disk_open_fn *open;
	} kinds[] = {
		{TFS_HUB_SCHEME, tfs_repository_disk_open},
		{"https://", open_one_url},
		{"http://", open_one_url},
	};

	for (size_t i = 0; i < TFS_COUNT(kinds); i++)
		if (tfs_url_has_scheme(source, kinds[i].scheme))
			return kinds[i].open(runtime, source, config, place, ctx);
	return tfs_cure(ctx,
			tfs_fail(ctx, EINVAL, "a URL must start with hf://, https:// or http://"),
			"for a bucket, use a presigned URL or rclone mount");
}
#endif

int tfs_disk_open(struct tfs_runtime *runtime, const char *source,
		  const struct tfs_disk_config *config, struct tfs_place *place,
		  struct tfs_ctx *ctx)
{
	struct tfs_buf label = {0};

	*place = (struct tfs_place){.is_remote = tfs_is_url(source)};
	if (!place->is_remote)
		return tfs_host_disk_open(runtime, source, config, place, ctx);
	tfs_buf_source_name(&label, source);
	snprintf(place->label, sizeof(place->label), "%s", tfs_buf_text(&label));
	tfs_buf_free(&label);
#ifdef HAVE_LIBCURL
	return open_url(runtime, source, config, place, ctx);
#else
	return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "this tensorfs was built without libcurl"),
			"download the model, or build with it");
#endif
}
