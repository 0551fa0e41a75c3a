#include "config.h"

#include "source/stream/compression.h"

/* The decoder is not written yet. */
const struct tfs_compression tfs_xz = {.name = "xz", .suffix = ".xz"};
