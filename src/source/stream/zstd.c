#include "config.h"

#include "source/stream/compression.h"

/* The decoder is not written yet. */
const struct tfs_compression tfs_zstd = {.name = "zstd", .suffix = ".zst"};
