/* Checks a file that is named by its content. */
#ifndef TFS_SOURCE_DIGEST_H
#define TFS_SOURCE_DIGEST_H

#include "source/source.h"

/* All of `inner`, whose `verify` compares its SHA-256 with `hex`. */
struct tfs_source *tfs_digested_new(struct tfs_source *inner, const char *hex);

#endif
