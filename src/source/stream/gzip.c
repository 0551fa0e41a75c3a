#include "config.h"

#include "source/stream/compression.h"

/* The decoder is not written yet. */
const struct tfs_compression tfs_gzip = {.name = "gzip", .suffix = ".gz"};
const struct tfs_compression tfs_deflate = {.name = "deflate"};
