#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "source/source.h"

struct memory {
	struct tfs_source source;
	char *bytes;
};

static int memory_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	(void)ctx;
	memcpy(buf, ((struct memory *)source)->bytes + offset, len);
	return 0;
}

static void memory_destroy(struct tfs_source *source)
{
	free(((struct memory *)source)->bytes);
}

static int parsed_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	int rc = ctx->listing ? 0 : tfs_source_confirm(source->inner, ctx);

	return rc ? rc : memory_read(source, buf, len, offset, ctx);
}

static struct tfs_source *memory_new(const struct tfs_source_ops *ops, struct tfs_buf *bytes,
				     struct tfs_source *origin)
{
	struct memory *memory =
		bytes->failed ? NULL : tfs_source_alloc(sizeof(*memory), ops, origin, bytes->len);

	if (!memory) {
		tfs_buf_free(bytes);
		return NULL;
	}
	memory->bytes = bytes->data;
	*bytes = (struct tfs_buf){0};
	return &memory->source;
}

struct tfs_source *tfs_memory_new(struct tfs_buf *bytes)
{
	static const struct tfs_source_ops ops = {.read = memory_read, .destroy = memory_destroy};

	return memory_new(&ops, bytes, NULL);
}

struct tfs_source *tfs_parsed_values_new(struct tfs_buf *bytes, struct tfs_source *origin)
{
	static const struct tfs_source_ops ops = {.read = parsed_read, .destroy = memory_destroy};

	return memory_new(&ops, bytes, origin);
}
