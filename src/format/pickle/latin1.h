/* Before protocol 3, Python 3 pickles bytes as a string with one character for each byte. */
#ifndef TFS_FORMAT_PICKLE_LATIN1_H
#define TFS_FORMAT_PICKLE_LATIN1_H

#include "source/source.h"

/* The bytes that such a string stands for. Reads all of `utf8` once, to index it. */
int tfs_latin1_open(struct tfs_source *utf8, struct tfs_source **bytes, struct tfs_ctx *ctx);

#endif
