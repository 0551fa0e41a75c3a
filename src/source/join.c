#include "config.h"

#include "base/search.h"
#include "source/source.h"

struct part {
	struct tfs_source *source;
	uint64_t start;
	uint64_t end;
};

struct join {
	struct tfs_source source;
	atomic_bool has_unconfirmed_header; /* in the first part */
	size_t count;
	struct part parts[];
};

/* The part that holds this byte. */
static const struct part *part_at(const struct tfs_source *source, uint64_t offset)
{
	const struct join *join = (const struct join *)source;

	return &join->parts[TFS_COUNT_UP_TO(join->parts, join->count - 1, end, offset)];
}

/* A header in the first part places the values of the others. */
static int mind_header(struct join *join, const struct part *part, struct tfs_ctx *ctx)
{
	int rc;

	if (ctx->listing && part == join->parts)
		join->has_unconfirmed_header = true;
	if (ctx->listing || part == join->parts || !join->has_unconfirmed_header)
		return 0;
	rc = tfs_source_confirm(join->parts[0].source, ctx);
	join->has_unconfirmed_header = rc != 0;
	return rc;
}

static int join_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	const struct part *part = part_at(source, offset);
	int rc = mind_header((struct join *)source, part, ctx);

	for (size_t done = 0, step; !rc && done < len; done += step, part++) {
		step = tfs_min(len - done, part->end - (offset + done));
		rc = tfs_source_read(part->source, (char *)buf + done, step,
				     offset + done - part->start, ctx);
	}
	return rc;
}

static int join_pin(struct tfs_source *source, uint64_t offset, size_t len,
		    struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	const struct part *part = part_at(source, offset);
	int rc = mind_header((struct join *)source, part, ctx);

	return rc ? rc
		  : tfs_source_pin(part->source, offset - part->start,
				   tfs_min(len, part->end - offset), ref, ctx);
}

static uint64_t join_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct part *part = part_at(source, offset);
	uint64_t unit_bytes = 0;

	for (uint64_t end = offset + len; offset < end; offset = part++->end) {
		uint64_t own =
			tfs_source_prefetch(part->source, offset - part->start, end - offset);

		unit_bytes = tfs_max(unit_bytes, own);
	}
	return unit_bytes;
}

static int join_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct join *join = (struct join *)source;
	int rc = 0;

	for (size_t i = 0; !rc && i < join->count; i++)
		rc = tfs_source_revalidate(join->parts[i].source, ctx);
	return rc;
}

/* It is public only if all its parts are. One part is enough for any other trait. */
static bool join_is(struct tfs_source *source, enum tfs_trait trait)
{
	struct join *join = (struct join *)source;
	bool needs_all = trait == TFS_PUBLIC;

	for (size_t i = 0; i < join->count; i++)
		if (tfs_source_is(join->parts[i].source, trait) != needs_all)
			return !needs_all;
	return needs_all;
}

static void join_destroy(struct tfs_source *source)
{
	struct join *join = (struct join *)source;

	for (size_t i = 0; i < join->count; i++)
		tfs_source_put(join->parts[i].source);
}

struct tfs_source *tfs_join_new(struct tfs_source *const *parts, size_t count)
{
	static const struct tfs_source_ops ops = {
		.read = join_read,
		.pin = join_pin,
		.destroy = join_destroy,
		.prefetch = join_prefetch,
		.revalidate = join_revalidate,
		.is = join_is,
	};
	struct join *join =
		tfs_source_alloc(sizeof(*join) + count * sizeof(struct part), &ops, NULL, 0);
	uint64_t size = 0;

	if (!join)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		join->parts[i] =
			(struct part){tfs_source_get(parts[i]), size, size + parts[i]->size};
		size = join->parts[i].end;
	}
	join->count = count;
	join->source.size = size;
	return &join->source;
}
