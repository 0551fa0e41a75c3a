#include "config.h"

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *usual_cure(int code)
{
	switch (code) {
	case TFS_ECORRUPT:
	case TFS_ETRUNCATED:
		return "download it again";
	case TFS_EUNSUPPORTED:
		return "convert it with the tool that wrote it";
	case TFS_ELIMIT:
		return "if the file is sound, save it in smaller parts";
	case ENOENT:
		return "download it";
	case EACCES:
	case EPERM:
		return "check its permissions";
	case ESTALE:
		return "open it again";
	case ENOMEM:
		return "free some memory or lower cache_size";
	case EINTR:
		return "try again";
	default:
		return "check the storage and try again";
	}
}

void tfs_error_set(struct tfs_ctx *ctx, int code, const char *format, ...)
{
	va_list args;

	ctx->error.code = code;
	ctx->error.names_member = false;
	ctx->error.cure = usual_cure(code);
	ctx->error.file[0] = '\0';
	va_start(args, format);
	vsnprintf(ctx->error.cause, sizeof(ctx->error.cause), format, args);
	va_end(args);
}

int tfs_fail_errno(struct tfs_ctx *ctx, const char *action)
{
	int code = errno ? errno : EIO;
	char reason[128];

	tfs_error_set(ctx, code, "cannot %s: %s", action, strerror_r(code, reason, sizeof(reason)));
	/* A filesystem's own EBADMSG or ENODATA says nothing of the model. */
	if (tfs_is_damage(-code))
		ctx->error.code = code = EIO;
	return -code;
}

int tfs_fail_with(struct tfs_ctx *ctx, const struct tfs_error *error)
{
	ctx->error = *error;
	return -error->code;
}

void tfs_error_prefix(struct tfs_ctx *ctx, const char *format, ...)
{
	char *cause = ctx->error.cause;
	char inner[sizeof(ctx->error.cause)];
	va_list args;
	size_t used;

	memcpy(inner, cause, sizeof(inner));
	va_start(args, format);
	vsnprintf(cause, sizeof(inner) / 2, format, args);
	va_end(args);
	used = strlen(cause);
	snprintf(cause + used, sizeof(inner) - used, ": %.*s", (int)(sizeof(inner) - used - 3),
		 inner);
}

void tfs_error_set_file(struct tfs_ctx *ctx, const char *file)
{
	if (!ctx->error.file[0])
		snprintf(ctx->error.file, sizeof(ctx->error.file), "%s", file);
}

bool tfs_is_damage(int result)
{
	return result == -TFS_ECORRUPT || result == -TFS_ETRUNCATED ||
	       result == -TFS_EUNSUPPORTED || result == -TFS_ELIMIT;
}

int tfs_check_cancel(struct tfs_ctx *ctx)
{
	if (ctx->cancelled && ctx->cancelled(ctx->cancel_arg))
		return tfs_fail(ctx, EINTR, "interrupted");
	return 0;
}
