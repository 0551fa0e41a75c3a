#include "config.h"

#include "format/format.h"

/* The reader is not written yet. */
const struct tfs_format tfs_vxz = {.name = "vxz"};
