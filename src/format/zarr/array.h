/* One array of a store as a source. */
#ifndef TFS_FORMAT_ZARR_ARRAY_H
#define TFS_FORMAT_ZARR_ARRAY_H

#include "cache/runtime.h"
#include "format/zarr/layout.h"
#include "source/store.h"

/*
 * `metadata_path` is the file that the layout was read from, when it had this stamp; the chunks
 * lie beside it. Takes over the layout, even on failure.
 */
struct tfs_source *tfs_zarr_array_new(struct tfs_runtime *runtime, struct tfs_store *store,
				      const char *metadata_path, uint64_t stamp,
				      struct tfs_zarr_layout *layout);

#endif
