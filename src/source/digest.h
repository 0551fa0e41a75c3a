/* The check of a file whose SHA-256 is known from elsewhere. */
#ifndef TFS_SOURCE_DIGEST_H
#define TFS_SOURCE_DIGEST_H

#include "cache/runtime.h"
#include "source/source.h"

/*
 * All of `inner`, whose `verify` compares its SHA-256 with `hex`, once. `file` is copied, for
 * errors. `origin` is static, and ends the message "its SHA-256 checksum is not the one ...".
 */
struct tfs_source *tfs_digest_new(struct tfs_runtime *runtime, struct tfs_source *inner,
				  const char *file, const char *hex, const char *origin);

bool tfs_source_is_digested(const struct tfs_source *source);

#endif
