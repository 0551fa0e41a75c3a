/* A small file that takes reading a whole tensor to make, and whose size is known beforehand. */
#ifndef TFS_VIEW_COMPUTED_H
#define TFS_VIEW_COMPUTED_H

#include "view/view.h"

/* Appends exactly as many bytes as the view's `size` gives. */
typedef int tfs_compute_fn(const struct tfs_model *model, const struct tfs_tensor *tensor,
			   struct tfs_buf *out, struct tfs_ctx *ctx);

struct tfs_computation {
	enum {
		TFS_COMPUTED_PICTURE,
		TFS_COMPUTED_STATISTICS,
		TFS_COMPUTED_KINDS
	} kind;
	const struct tfs_view *view;
	tfs_compute_fn *compute;
};

/* It is made at the first read, once for all readers, and is kept in the cache. */
int tfs_open_computed(const struct tfs_computation *computation, struct tfs_model *model,
		      size_t item, struct tfs_source **source, struct tfs_ctx *ctx);

#endif
