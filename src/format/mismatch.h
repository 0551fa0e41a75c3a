/* Explains a file that is not of the format that it should be. */
#ifndef TFS_FORMAT_MISMATCH_H
#define TFS_FORMAT_MISMATCH_H

#include "format/format.h"

/* Fails with what a file that starts with `head` is instead. `expected` names the format. */
int tfs_fail_mismatch(struct tfs_text head, const char *expected, struct tfs_ctx *ctx);

/* Whether it starts as what a failed download leaves: a Git LFS pointer, or a web page. */
bool tfs_is_placeholder(struct tfs_text head);

/* Fails if the start or the name is that of a format that we know of, and do not read. */
int tfs_fail_if_unsupported(struct tfs_text head, struct tfs_text name, struct tfs_ctx *ctx);

/* Fails in that way unless the format bids for the file. */
int tfs_expect_format(const struct tfs_format *format, struct tfs_runtime *runtime,
		      const struct tfs_model_file *file, struct tfs_ctx *ctx);

#endif
