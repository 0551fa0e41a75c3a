#include "config.h"

#include "source/digest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sha256.h"

#define BATCH_BYTES 65536

struct digested {
	struct tfs_source source;
	struct tfs_source *inner;
	char hex[TFS_SHA256_HEX_BYTES + 1];
};

static struct tfs_source *inner_of(struct tfs_source *source)
{
	return ((struct digested *)source)->inner;
}

static int digested_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	return tfs_source_read(inner_of(source), buf, len, offset, ctx);
}

static int digested_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	char batch[BATCH_BYTES], hex[TFS_SHA256_HEX_BYTES + 1];
	struct tfs_sha256 sha;

	tfs_sha256_init(&sha);
	while (sha.len < source->size) {
		size_t len = tfs_min(sizeof(batch), source->size - sha.len);
		int rc = tfs_check_cancel(ctx);

		if (!rc)
			rc = digested_read(source, batch, len, sha.len, ctx);
		if (rc)
			return rc;
		tfs_sha256_add(&sha, batch, len);
	}
	tfs_sha256_hex(&sha, hex);
	if (strcmp(hex, ((struct digested *)source)->hex) != 0)
		return tfs_corrupt(ctx, "its SHA-256 checksum is not the one in its name");
	return 0;
}

static void digested_destroy(struct tfs_source *source)
{
	tfs_source_put(inner_of(source));
	free(source);
}

struct tfs_source *tfs_digested_new(struct tfs_source *inner, const char *hex)
{
	static const struct tfs_source_ops ops = {
		.read = digested_read, .destroy = digested_destroy, .verify = digested_verify};
	struct digested *digested = tfs_source_alloc(sizeof(*digested), &ops, inner->size);

	if (!digested)
		return NULL;
	digested->inner = tfs_source_get(inner);
	snprintf(digested->hex, sizeof(digested->hex), "%s", hex);
	return &digested->source;
}
