/*
 * A file on a server as a source. Each request fills one chunk of the cache, and every reply must
 * show the size and the ETag of the first, or else the read fails with -ESTALE.
 */
#ifndef TFS_HTTP_FILE_H
#define TFS_HTTP_FILE_H

#include <time.h>

#include "http/client.h"
#include "source/source.h"

/* A file that the Hub has listed. Asks nothing yet. `sha256` is borrowed, and may be NULL. */
struct tfs_source *tfs_listed_file_new(struct tfs_runtime *runtime, struct tfs_client *client,
				       const char *url, uint64_t size, const char *sha256);

/*
 * Asks the server about any other file. *mtime is left as it is unless the server gives one.
 * *refused says whether a failure is the server's word that we cannot have the file.
 */
int tfs_remote_file_open(struct tfs_runtime *runtime, struct tfs_client *client, const char *url,
			 struct tfs_source **file, time_t *mtime, bool *refused,
			 struct tfs_ctx *ctx);

#endif
