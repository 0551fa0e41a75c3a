#include "config.h"

#include <string.h>

#include "base/limits.h"
#include "source/source.h"

struct failed {
	struct tfs_source source;
	int code;
	const char *cure, *cause;
	char file[]; /* and then the cause */
};

static int failed_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	const struct failed *failed = (struct failed *)source;

	tfs_error_set(ctx, failed->code, "%s", failed->cause);
	tfs_error_set_file(ctx, failed->file);
	return tfs_cure(ctx, -failed->code, failed->cure);
}

static int failed_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	(void)buf;
	(void)len;
	(void)offset;
	return failed_revalidate(source, ctx);
}

struct tfs_source *tfs_failed_new(const struct tfs_error *error)
{
	static const struct tfs_source_ops ops = {.read = failed_read,
						  .revalidate = failed_revalidate};
	size_t file_bytes = strlen(error->file) + 1, cause_bytes = strlen(error->cause) + 1;
	struct failed *failed = tfs_source_alloc(sizeof(*failed) + file_bytes + cause_bytes, &ops,
						 NULL, TFS_MAX_FILE_BYTES);

	if (!failed)
		return NULL;
	failed->code = tfs_is_damage(-error->code) ? error->code : TFS_ECORRUPT;
	failed->cure = error->cure;
	memcpy(failed->file, error->file, file_bytes);
	failed->cause = memcpy(failed->file + file_bytes, error->cause, cause_bytes);
	return &failed->source;
}
