/*
 * A function that can fail returns 0 or a negative errno, and explains itself in the context that
 * its caller passed. A constructor that can only run out of memory returns NULL instead.
 */
#ifndef TFS_BASE_ERROR_H
#define TFS_BASE_ERROR_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#define TFS_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* What can be wrong with the data itself. Any other code is the system's, and may pass. */
#define TFS_ECORRUPT EBADMSG
#define TFS_ETRUNCATED ENODATA
#define TFS_EUNSUPPORTED ENOTSUP
#define TFS_ELIMIT EFBIG

/* For JSON that people may have edited, where a new download is not the obvious cure. */
#define TFS_CURE_JSON "correct the JSON, or restore the original file"

/* The text may quote a file's bytes; whoever shows it escapes it. */
struct tfs_error {
	int code;
	bool names_member; /* the cause starts with the member of a zip file that is at fault */
	const char *cure;  /* static; follows from the code, unless tfs_cure() gave another */
	char file[320];
	char cause[512];
};

/* Goes with one request on one thread. All zeros is a random read that is never cancelled. */
struct tfs_ctx {
	struct tfs_error error;
	bool (*cancelled)(void *arg); /* thread-safe */
	void *cancel_arg;
	bool sequential;	 /* the reader goes in order, and is being read ahead of */
	bool listing;		 /* a parser reads, not a user, so the limits on inflation apply */
	uint64_t waited_ns;	 /* for slow storage, so far */
	struct tfs_holds *holds; /* if set, files that are revalidated stay open; see disk/disk.h */
};

/* The same request, for another thread. */
static inline struct tfs_ctx tfs_ctx_fork(const struct tfs_ctx *ctx)
{
	return (struct tfs_ctx){.cancelled = ctx->cancelled,
				.cancel_arg = ctx->cancel_arg,
				.sequential = ctx->sequential,
				.listing = ctx->listing};
}

/* Records a cause, such as "tensor 12 has rank 70", and evaluates to -code. */
#define tfs_fail(ctx, code, ...) (tfs_error_set(ctx, code, __VA_ARGS__), -(code))
#define tfs_corrupt(ctx, ...) tfs_fail(ctx, TFS_ECORRUPT, __VA_ARGS__)
#define tfs_no_memory(ctx) tfs_fail(ctx, ENOMEM, "out of memory")

void tfs_error_set(struct tfs_ctx *ctx, int code, const char *format, ...) TFS_PRINTF(3, 4);

static inline int tfs_fail_too_many(struct tfs_ctx *ctx, const char *things, int limit)
{
	return tfs_fail(ctx, TFS_ELIMIT, "more %s than the limit of %d", things, limit);
}

/* Fails with errno: "cannot ACTION: REASON". */
int tfs_fail_errno(struct tfs_ctx *ctx, const char *action);

/* Fails again with an error that was recorded earlier. */
int tfs_fail_with(struct tfs_ctx *ctx, const struct tfs_error *error);

/* Gives the recorded error another cure, or NULL. Returns `rc`, so it can wrap tfs_fail(). */
static inline int tfs_cure(struct tfs_ctx *ctx, int rc, const char *cure)
{
	ctx->error.cure = cure;
	return rc;
}

#define tfs_fail_usage(ctx, ...) tfs_cure(ctx, tfs_fail(ctx, EINVAL, __VA_ARGS__), NULL)

/* Puts "PLACE: " before the recorded cause. */
void tfs_error_prefix(struct tfs_ctx *ctx, const char *format, ...) TFS_PRINTF(2, 3);

/* Names the file at fault, unless a deeper layer did. */
void tfs_error_set_file(struct tfs_ctx *ctx, const char *file);

/* Whether a result says that the data is at fault, so that trying again cannot help. */
bool tfs_is_damage(int result);

/* Whether a result ends the whole request, where other failures would spoil only one file. */
static inline bool tfs_ends_request(int result)
{
	return result == -EINTR || result == -ENOMEM;
}

/* Fails with -EINTR if the request was cancelled. Long loops call it. */
int tfs_check_cancel(struct tfs_ctx *ctx);

#endif
