/* Writes files under one directory and nowhere else, each whole or not at all. */
#ifndef TFS_CLI_OUTPUT_FILE_H
#define TFS_CLI_OUTPUT_FILE_H

#include "source/readahead.h"

/*
 * Copies the source of `readahead` to `path`, which has no "..", under `root_fd`. It follows no
 * link, and unless `replace` fails with -EEXIST. *unwritable tells whether the destination is at
 * fault.
 */
int write_output_file(int root_fd, const char *path, bool replace, struct tfs_readahead *readahead,
		      bool *unwritable, struct tfs_ctx *ctx);

/* Removes a file that write_output_file() wrote. */
void remove_output_file(int root_fd, const char *path);

#endif
