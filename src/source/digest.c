/* Checks a file that is named by its content. */
#include "config.h"

#include <string.h>

#include "base/sha256.h"
#include "source/source.h"

#define BATCH_BYTES 65536

struct digested {
	struct tfs_source source;
	char hex[TFS_SHA256_HEX_BYTES + 1];
};

static int digested_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	char hex[TFS_SHA256_HEX_BYTES + 1];
	uint8_t batch[BATCH_BYTES];
	struct sha256_ctx sha;

	sha256_init(&sha);
	for (uint64_t offset = 0, len = BATCH_BYTES; len == BATCH_BYTES; offset += len) {
		int rc = tfs_check_cancel(ctx);
		size_t got;

		if (!rc)
			rc = tfs_source_read_some(source->inner, batch, BATCH_BYTES, offset, &got,
						  ctx);
		if (rc)
			return rc;
		sha256_update(&sha, len = got, batch);
	}
	tfs_sha256_hex(&sha, hex);
	if (strcmp(hex, ((struct digested *)source)->hex) != 0)
		return tfs_corrupt(ctx, "its SHA-256 checksum is not the one in its name");
	return 0;
}

struct tfs_source *tfs_digested_new(struct tfs_source *inner, const char *hex)
{
	static const struct tfs_source_ops ops = {.verify = digested_verify};
	struct digested *digested = tfs_source_alloc(sizeof(*digested), &ops, inner, inner->size);

	if (!digested)
		return NULL;
	memcpy(digested->hex, hex, TFS_SHA256_HEX_BYTES);
	return &digested->source;
}
