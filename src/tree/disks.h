/* From SOURCE to the disk that holds it. */
#ifndef TFS_TREE_DISKS_H
#define TFS_TREE_DISKS_H

#include "disk/disk.h"

/* Opens SOURCE with the kind of disk that its start names. The caller frees place->disk. */
tfs_disk_open_fn tfs_disk_open;

#endif
