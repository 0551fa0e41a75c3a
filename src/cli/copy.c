#include "config.h"

#include <stdlib.h>

#include "cli/cli.h"

#define BATCH_BYTES (256 * 1024) /* stays in the processor's cache between read and write */

/* Writes from the cache where the bytes lie there, and else through `batch`. Shortens *len to
 * match. */
static int copy_range(struct tfs_source *source, uint64_t offset, size_t *len, char *batch, int fd,
		      bool *unwritable, struct tfs_ctx *ctx)
{
	struct tfs_chunk_ref ref;
	const void *bytes;
	int rc = tfs_source_borrow(source, offset, len, batch, &ref, &bytes, ctx);

	if (!rc) {
		rc = write_all(fd, bytes, *len, ctx);
		*unwritable = rc != 0;
	}
	tfs_chunk_put(ref.chunk);
	return rc;
}

int copy_source(struct tfs_readahead *readahead, int fd, bool *unwritable, struct tfs_ctx *ctx)
{
	uint64_t size = readahead->source->size;
	char *batch = malloc(BATCH_BYTES);
	int rc = batch ? 0 : tfs_no_memory(ctx);
	size_t len;

	*unwritable = false;
	tfs_readahead_read_all(readahead);
	for (uint64_t offset = 0, noted = 0; !rc && offset < size; offset += len) {
		if (offset == noted) {
			noted = tfs_min(offset + BATCH_BYTES, size);
			ctx->sequential = tfs_readahead_note(readahead, offset, noted - offset);
		}
		len = noted - offset;
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = copy_range(readahead->source, offset, &len, batch, fd, unwritable,
					ctx);
	}
	ctx->sequential = false;
	free(batch);
	return rc;
}
