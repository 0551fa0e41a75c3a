/* Some of a tensor in the form that is asked for: sliced, converted and transposed. */
#ifndef TFS_VIEW_EXCERPT_H
#define TFS_VIEW_EXCERPT_H

#include "model/model.h"
#include "quant/quant.h"
#include "tensor/selection.h"

struct tfs_excerpt_request {
	const char *slice;	       /* as in NumPy; NULL for all */
	const struct tfs_dtype *dtype; /* the tensor's own, or a type of floats */
	bool transpose;		       /* the last two axes */
};

/* It points into itself, so it stays where it was opened. */
struct tfs_excerpt {
	struct tfs_tensor tensor; /* its `source` has the bytes */
	struct tfs_selection selection;
	uint64_t shape[TFS_MAX_RANK];
};

/* -EINVAL if the tensor has no such form. Close it after a failure too, and before the model. */
int tfs_excerpt_open(struct tfs_excerpt *excerpt, const struct tfs_model *model,
		     const struct tfs_tensor *whole, struct tfs_excerpt_request request,
		     struct tfs_ctx *ctx);
void tfs_excerpt_close(struct tfs_excerpt *excerpt);

/* Whether its values are known, and are real numbers. */
bool tfs_tensor_can_cast(const struct tfs_tensor *tensor);

/* The type that it is sliced in: its own, or F32 if its values do not each fill whole bytes. */
const struct tfs_dtype *tfs_tensor_element_type(const struct tfs_tensor *tensor);

/* All of it in its own type or, if it can be cast, in a type of floats. NULL if there is no memory.
 */
struct tfs_source *tfs_tensor_open_as(const struct tfs_model *model,
				      const struct tfs_tensor *tensor,
				      const struct tfs_dtype *dtype);

/* Fails with -EINVAL if the tensor is part of a quantised layer, and so holds no weights to cast.
 */
int tfs_refuse_codes(const struct tfs_quant_map *map, const struct tfs_tensor *tensor,
		     struct tfs_ctx *ctx);

#endif
