/* Takes the reading of input off the thread of a first decode, which cannot be shared out. */
#ifndef TFS_STREAM_SUPPLY_H
#define TFS_STREAM_SUPPLY_H

#include "cache/runtime.h"
#include "source/source.h"

/* All of `input`. Once it has been read in order for a while, workers read ahead of the reader. */
struct tfs_source *tfs_supply_new(struct tfs_runtime *runtime, struct tfs_source *input);

#endif
