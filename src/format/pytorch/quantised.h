/* The parameters that turn the integers of a quantised tensor into its values. */
#ifndef TFS_FORMAT_PYTORCH_QUANTISED_H
#define TFS_FORMAT_PYTORCH_QUANTISED_H

#include "format/pytorch/view.h"

/* Makes the view one of the stored integers, as Tensor.int_repr() gives them, and adds it. */
int tfs_torch_add_quantised(struct tfs_model *model, struct tfs_text name,
			    struct tfs_torch_view *view, const struct tfs_py *parameters,
			    struct tfs_torch_storages *storages, struct tfs_ctx *ctx);

#endif
