#include "config.h"

#include <stdlib.h>

#include "cli/cli.h"

#define BATCH_BYTES (256 * 1024) /* stays in the processor's cache between read and write */

int copy_source(struct tfs_readahead *readahead, int fd, bool *unwritable, struct tfs_ctx *ctx)
{
	uint64_t size = readahead->source->size;
	char *batch = malloc(BATCH_BYTES);
	int rc = batch ? 0 : tfs_no_memory(ctx);

	*unwritable = false;
	tfs_readahead_read_all(readahead);
	for (uint64_t offset = 0; !rc && offset < size; offset += BATCH_BYTES) {
		size_t len = tfs_min(size - offset, BATCH_BYTES);

		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = tfs_readahead_read(readahead, batch, len, offset, ctx);
		if (!rc) {
			rc = write_all(fd, batch, len, ctx);
			*unwritable = rc != 0;
		}
	}
	free(batch);
	return rc;
}
