#include "config.h"

#include <string.h>

#include "base/limits.h"
#include "source/source.h"

struct slice {
	struct tfs_source source;
	uint64_t offset;
	const char *file;
	char label[];
};

static int name_file(const struct slice *slice, int rc, struct tfs_ctx *ctx)
{
	if (rc && slice->file)
		tfs_error_set_file(ctx, slice->file);
	return rc;
}

static int slice_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	struct slice *slice = (struct slice *)source;

	return name_file(
		slice, tfs_source_read(source->inner, buf, len, slice->offset + offset, ctx), ctx);
}

static int slice_pin(struct tfs_source *source, uint64_t offset, size_t len,
		     struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct slice *slice = (struct slice *)source;

	return name_file(slice,
			 tfs_source_pin(source->inner, slice->offset + offset, len, ref, ctx), ctx);
}

/* Only a slice of the whole has no size of its own. */
static int slice_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		       struct tfs_ctx *ctx)
{
	struct slice *slice = (struct slice *)source;
	int rc = tfs_source_reach(source->inner, wanted, have, ctx);

	source->size = source->inner->size;
	return name_file(slice, rc, ctx);
}

static uint64_t slice_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct slice *slice = (struct slice *)source;

	return tfs_source_prefetch(source->inner, slice->offset + offset, len);
}

static int slice_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return name_file((struct slice *)source, tfs_source_revalidate(source->inner, ctx), ctx);
}

static const struct tfs_source_ops ops = {
	.read = slice_read,
	.reach = slice_reach,
	.pin = slice_pin,
	.prefetch = slice_prefetch,
	.revalidate = slice_revalidate,
};

struct tfs_source *tfs_labelled_new(struct tfs_source *inner, const char *file)
{
	size_t file_bytes = strlen(file) + 1;
	struct slice *slice =
		tfs_source_alloc(sizeof(*slice) + file_bytes, &ops, inner, inner->size);

	if (!slice)
		return NULL;
	slice->file = memcpy(slice->label, file, file_bytes);
	return &slice->source;
}

const char *tfs_label_of(const struct tfs_source *labelled)
{
	return ((const struct slice *)labelled)->label;
}

struct tfs_source *tfs_named_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len,
				       const char *file)
{
	struct slice *slice = tfs_source_alloc(sizeof(*slice), &ops, inner,
					       len == TFS_UNKNOWN ? inner->size : len);

	if (!slice)
		return NULL;
	/* No source reaches this far, so nothing is lost, and no sum of offsets can wrap. */
	slice->offset = tfs_min(offset, TFS_MAX_FILE_BYTES);
	slice->file = file;
	return &slice->source;
}

struct tfs_source *tfs_slice_new(struct tfs_source *inner, uint64_t offset, uint64_t len)
{
	return tfs_named_slice_new(inner, offset, tfs_min(len, TFS_MAX_FILE_BYTES), NULL);
}
