/* The record of one file of a job. */
#include "config.h"

#include <stdlib.h>

#include "pack/internal.h"

int tfs_pack_leave(struct tfs_pack_file *file, enum tfs_pack_outcome outcome, struct tfs_ctx *ctx,
		   const char *format, ...)
{
	struct tfs_buf reason = {0};
	va_list args;

	va_start(args, format);
	tfs_buf_vprintf(&reason, format, args);
	va_end(args);
	file->outcome = outcome;
	free(file->reason);
	file->reason = reason.data;
	return tfs_buf_check(&reason, ctx);
}

int tfs_pack_leave_unshrunk(struct tfs_pack_file *file, struct tfs_ctx *ctx)
{
	return tfs_pack_leave(file, TFS_PACK_NEEDLESS, ctx, "it would shrink by less than %d%%",
			      TFS_PACK_LEAST_PERCENT);
}

void tfs_pack_file_free(struct tfs_pack_file *file)
{
	free(file->path);
	free(file->name);
	free(file->reason);
	free(file->runs.items);
	*file = (struct tfs_pack_file){0};
}
