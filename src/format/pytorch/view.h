/* A tensor as torch keeps it: an offset, a shape and strides over a storage. */
#ifndef TFS_FORMAT_PYTORCH_VIEW_H
#define TFS_FORMAT_PYTORCH_VIEW_H

#include "format/pytorch/storage.h"

/* `layout` points into the view, so a view is not copied. */
struct tfs_torch_view {
	struct tfs_torch_type type;
	struct tfs_storage place; /* borrowed */
	struct tfs_layout layout;
	uint64_t shape[TFS_MAX_RANK], strides[TFS_MAX_RANK];
};

/* From arguments that start with (storage, offset, shape, strides). `dtype` may be NULL. */
int tfs_torch_view_parse(struct tfs_torch_view *view, const struct tfs_py *arguments,
			 const struct tfs_py *dtype, const struct tfs_torch_storages *storages,
			 struct tfs_ctx *ctx);

/* Fails unless the view lies within its storage. */
int tfs_torch_view_measure(const struct tfs_torch_view *view, uint64_t *nbytes,
			   struct tfs_ctx *ctx);

/* `attributes` is a JSON object, or NULL. */
int tfs_torch_view_add(const struct tfs_torch_view *view, struct tfs_model *model,
		       struct tfs_text name, const char *attributes, struct tfs_ctx *ctx);

#endif
