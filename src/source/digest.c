#include "config.h"

#include "source/digest.h"

#include <string.h>

#include "base/clock.h"
#include "base/sha256.h"
#include "source/readahead.h"

#define BATCH_BYTES 65536

enum verdict {
	UNREAD,
	HASHING,
	RIGHT,
	WRONG
};

struct digested {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	const char *origin;
	char hex[TFS_SHA256_HEX_BYTES + 1];
	pthread_mutex_t lock; /* guards the verdict */
	pthread_cond_t hashed;
	enum verdict verdict;
	char file[];
};

static int hash(struct digested *digested, char hex[TFS_SHA256_HEX_BYTES + 1], struct tfs_ctx *ctx)
{
	struct tfs_source *file = digested->source.inner;
	bool was_sequential = ctx->sequential;
	struct tfs_readahead ahead;
	uint8_t batch[BATCH_BYTES];
	struct sha256_ctx sha;
	uint64_t size;
	int rc = tfs_source_size(file, &size, ctx);

	if (rc)
		return rc;
	sha256_init(&sha);
	tfs_readahead_init(&ahead, digested->runtime, file);
	tfs_readahead_read_all(&ahead);
	for (uint64_t offset = 0; !rc && offset < size; offset += BATCH_BYTES) {
		size_t len = (size_t)tfs_min(BATCH_BYTES, size - offset);

		ctx->sequential = tfs_readahead_note(&ahead, offset, len);
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = tfs_source_read(file, batch, len, offset, ctx);
		if (!rc)
			sha256_update(&sha, len, batch);
	}
	tfs_readahead_end(&ahead);
	ctx->sequential = was_sequential;
	tfs_sha256_hex(&sha, hex);
	return rc;
}

static int digested_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct digested *digested = (struct digested *)source;
	char hex[TFS_SHA256_HEX_BYTES + 1];
	int rc = 0;

	pthread_mutex_lock(&digested->lock);
	while (!rc && digested->verdict == HASHING)
		rc = tfs_wait(&digested->hashed, &digested->lock, ctx);
	if (!rc && digested->verdict == UNREAD) {
		digested->verdict = HASHING;
		pthread_mutex_unlock(&digested->lock);
		rc = hash(digested, hex, ctx);
		pthread_mutex_lock(&digested->lock);
		digested->verdict = rc ? UNREAD : strcmp(hex, digested->hex) == 0 ? RIGHT : WRONG;
		pthread_cond_broadcast(&digested->hashed);
	}
	if (digested->verdict == WRONG)
		rc = tfs_corrupt(ctx, "its SHA-256 checksum is not the one %s", digested->origin);
	pthread_mutex_unlock(&digested->lock);
	if (rc)
		tfs_error_set_file(ctx, digested->file);
	return rc;
}

static void digested_destroy(struct tfs_source *source)
{
	struct digested *digested = (struct digested *)source;

	pthread_cond_destroy(&digested->hashed);
	pthread_mutex_destroy(&digested->lock);
}

static const struct tfs_source_ops ops = {.verify = digested_verify, .destroy = digested_destroy};

struct tfs_source *tfs_digest_new(struct tfs_runtime *runtime, struct tfs_source *inner,
				  const char *file, const char *hex, const char *origin)
{
	size_t file_bytes = strlen(file) + 1;
	struct digested *digested =
		tfs_source_alloc(sizeof(*digested) + file_bytes, &ops, inner, inner->size);

	if (!digested)
		return NULL;
	digested->runtime = runtime;
	digested->origin = origin;
	memcpy(digested->file, file, file_bytes);
	memcpy(digested->hex, hex, TFS_SHA256_HEX_BYTES);
	pthread_mutex_init(&digested->lock, NULL);
	pthread_cond_init(&digested->hashed, NULL);
	return &digested->source;
}

bool tfs_source_is_digested(const struct tfs_source *source)
{
	return source->ops == &ops;
}
