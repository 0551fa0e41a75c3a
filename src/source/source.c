#include "config.h"

#include "source/source.h"

#include <stdlib.h>

#include "base/limits.h"
#include "base/text.h"
#include "cache/cache.h"

#define FIRST_LOAD_BYTES TFS_MIB

struct deferred {
	struct tfs_job job;
	struct tfs_source *source; /* a reference */
	tfs_range_fn *work;
	uint64_t offset, len;
};

void *tfs_source_alloc(size_t record_bytes, const struct tfs_source_ops *ops,
		       struct tfs_source *inner, uint64_t size)
{
	struct tfs_source *source = calloc(1, record_bytes);

	if (source) {
		source->ops = ops;
		source->inner = inner ? tfs_source_get(inner) : NULL;
		atomic_init(&source->size, size);
		atomic_init(&source->refs, 1);
	}
	return source;
}

struct tfs_source *tfs_source_get(struct tfs_source *source)
{
	source->refs++;
	return source;
}

void tfs_source_put(struct tfs_source *source)
{
	if (!source || --source->refs)
		return;
	if (source->ops->destroy)
		source->ops->destroy(source);
	tfs_source_put(source->inner);
	free(source);
}

int tfs_fail_truncated(struct tfs_ctx *ctx, uint64_t missing_bytes)
{
	return tfs_fail(ctx, TFS_ETRUNCATED, "truncated, %s missing",
			tfs_size_text(missing_bytes).text);
}

int tfs_fail_ends_after(struct tfs_ctx *ctx, uint64_t size)
{
	return tfs_fail(ctx, TFS_ETRUNCATED, "truncated after %s", tfs_size_text(size).text);
}

static int check_range(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	uint64_t size = source->size, end;

	if (!tfs_add(offset, len, &end) || end > TFS_MAX_FILE_BYTES)
		return tfs_corrupt(ctx, "an offset lies past the end of any file");
	if (end > size)
		return tfs_fail_ends_after(ctx, size);
	return 0;
}

struct tfs_source *tfs_source_unwrap(struct tfs_source *source)
{
	while (!source->ops->read && !source->ops->pin && source->inner)
		source = source->inner;
	return source;
}

static int read_chunks(struct tfs_source *source, char *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t done = 0; !rc && done < len;) {
		struct tfs_chunk_ref ref = {0};

		rc = source->ops->pin(source, offset + done, len - done, &ref, ctx);
		if (!rc)
			rc = tfs_chunk_read(ref.chunk, buf + done, ref.len, ref.offset, ctx);
		tfs_chunk_put(ref.chunk);
		done += ref.len;
	}
	return rc;
}

int tfs_source_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		    struct tfs_ctx *ctx)
{
	int rc = len ? check_range(source, offset, len, ctx) : 0;

	if (rc || !len)
		return rc;
	source = tfs_source_unwrap(source);
	return source->ops->read ? source->ops->read(source, buf, len, offset, ctx)
				 : read_chunks(source, buf, len, offset, ctx);
}

int tfs_source_pin(struct tfs_source *source, uint64_t offset, size_t len,
		   struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	int rc = check_range(source, offset, len, ctx);

	*ref = (struct tfs_chunk_ref){0};
	source = tfs_source_unwrap(source);
	return rc || !len || !source->ops->pin ? rc
					       : source->ops->pin(source, offset, len, ref, ctx);
}

int tfs_source_borrow(struct tfs_source *source, uint64_t offset, size_t *len, void *room,
		      struct tfs_chunk_ref *ref, const void **bytes, struct tfs_ctx *ctx)
{
	int rc = tfs_source_pin(source, offset, *len, ref, ctx);

	*bytes = room;
	if (rc || !ref->chunk)
		return rc ? rc : tfs_source_read(source, room, *len, offset, ctx);
	*len = ref->len;
	if (!tfs_chunk_data(ref->chunk))
		return tfs_chunk_read(ref->chunk, room, ref->len, ref->offset, ctx);
	*bytes = (const char *)tfs_chunk_data(ref->chunk) + ref->offset;
	return 0;
}

int tfs_source_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		     struct tfs_ctx *ctx)
{
	uint64_t size;

	source = tfs_source_unwrap(source);
	size = source->size;
	*have = 0;
	if (size == TFS_UNKNOWN)
		return wanted ? source->ops->reach(source, wanted, have, ctx) : 0;
	*have = tfs_min(wanted, size);
	return 0;
}

int tfs_source_size(struct tfs_source *source, uint64_t *size, struct tfs_ctx *ctx)
{
	return tfs_source_reach(source, TFS_UNKNOWN, size, ctx);
}

int tfs_source_read_some(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 size_t *got, struct tfs_ctx *ctx)
{
	int rc;

	*got = 0;
	if (offset > TFS_MAX_FILE_BYTES - len)
		return 0;
	/* A stream may claim a size, and learn only from the read that it is cut off before. */
	do {
		uint64_t have;

		rc = tfs_source_reach(source, offset + len, &have, ctx);
		if (rc && rc != -TFS_ETRUNCATED)
			return rc;
		have = have > offset ? have - offset : 0;
		if (*got && have >= *got)
			return -TFS_ETRUNCATED; /* as the read has just explained */
		*got = (size_t)have;
		rc = tfs_source_read(source, buf, *got, offset, ctx);
	} while (rc == -TFS_ETRUNCATED);
	return rc;
}

int tfs_source_load(struct tfs_source *source, uint64_t offset, uint64_t len, struct tfs_buf *out,
		    struct tfs_ctx *ctx)
{
	int rc = check_range(source, offset, len, ctx);

	if (!rc && ctx->listing && len > TFS_SMALL_HEADER_BYTES)
		rc = tfs_source_check_inflation(source, len, ctx);
	for (uint64_t done = 0, step; !rc && done < len; done += step) {
		char *room;

		step = tfs_min(len - done, tfs_max(done, FIRST_LOAD_BYTES));
		room = tfs_buf_extend(out, (size_t)step);
		rc = room ? tfs_source_read(source, room, (size_t)step, offset + done, ctx)
			  : tfs_no_memory(ctx);
	}
	return rc;
}

int tfs_source_load_header(struct tfs_source *source, uint64_t offset, uint64_t len,
			   struct tfs_buf *out, struct tfs_ctx *ctx)
{
	if (len > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a header of %s is over the limit of %s",
				tfs_size_text(len).text, tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	return tfs_source_load(source, offset, len, out, ctx);
}

int tfs_source_load_all(struct tfs_source *source, struct tfs_buf *out, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_reach(source, TFS_MAX_HEADER_BYTES + 1, &size, ctx);

	if (rc)
		return rc;
	if (size > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "larger than the header limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	return tfs_source_load(source, 0, size, out, ctx);
}

uint64_t tfs_source_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	uint64_t size = tfs_min(source->size, TFS_MAX_FILE_BYTES);

	source = tfs_source_unwrap(source);
	if (!source->ops->prefetch || !len || offset >= size)
		return 0;
	return source->ops->prefetch(source, offset, tfs_min(len, size - offset));
}

static void run_deferred(struct tfs_job *job, struct tfs_ctx *ctx)
{
	struct deferred *deferred = TFS_CONTAINER(job, struct deferred, job);

	deferred->work(deferred->source, deferred->offset, deferred->len, ctx);
	tfs_source_put(deferred->source);
	free(deferred);
}

void tfs_source_defer(struct tfs_source *source, struct tfs_pool *pool, tfs_range_fn *work,
		      uint64_t offset, uint64_t len)
{
	struct deferred *deferred = malloc(sizeof(*deferred));

	if (!deferred)
		return;
	*deferred =
		(struct deferred){{.run = run_deferred}, tfs_source_get(source), work, offset, len};
	if (tfs_pool_submit(pool, &deferred->job))
		return;
	tfs_source_put(source);
	free(deferred);
}

int tfs_source_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	while (source && !source->ops->verify)
		source = source->inner;
	return source ? source->ops->verify(source, ctx) : 0;
}

int tfs_source_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	while (source && !source->ops->revalidate)
		source = source->inner;
	return source ? source->ops->revalidate(source, ctx) : 0;
}

int tfs_source_check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx)
{
	while (source && !source->ops->check_inflation)
		source = source->inner;
	return source ? source->ops->check_inflation(source, len, ctx) : 0;
}

int tfs_source_check_whole(struct tfs_source *source, struct tfs_ctx *ctx)
{
	while (source && !source->ops->check_whole)
		source = source->inner;
	return source ? source->ops->check_whole(source, ctx) : 0;
}

int tfs_source_header_bytes(struct tfs_source *source, uint64_t *bytes, struct tfs_ctx *ctx)
{
	*bytes = 0;
	while (source && !source->ops->header_bytes)
		source = source->inner;
	return source ? source->ops->header_bytes(source, bytes, ctx) : 0;
}

/* A user's read of the last byte does just that. */
int tfs_source_confirm(struct tfs_source *source, struct tfs_ctx *ctx)
{
	bool was_listing = ctx->listing;
	uint64_t size;
	int rc = tfs_source_size(source, &size, ctx);

	ctx->listing = false;
	if (!rc && size)
		rc = tfs_source_read(source, &(char){0}, 1, size - 1, ctx);
	ctx->listing = was_listing;
	return rc;
}

bool tfs_source_is(struct tfs_source *source, enum tfs_trait trait)
{
	for (; source; source = source->inner)
		if (source->ops->is && source->ops->is(source, trait))
			return true;
	return false;
}

int tfs_fail_inflation(struct tfs_ctx *ctx)
{
	int rc =
		tfs_fail(ctx, TFS_ELIMIT, "a large header inflates more than the limit of %d times",
			 TFS_MAX_HEADER_RATIO);

	return tfs_cure(ctx, rc, "if the file is sound, decompress it");
}
