/* Values in another type of floats, rounded to the nearest, and on a tie to the even one. */
#ifndef TFS_TENSOR_CAST_H
#define TFS_TENSOR_CAST_H

#include "source/source.h"
#include "tensor/dtype.h"

/* Finds F16, BF16, F32 or F64 by that name, or NumPy's or torch's, as a user gives it. */
int tfs_float_type_choose(const char *name, bool for_npy, const struct tfs_dtype **dtype,
			  struct tfs_ctx *ctx);

/* Whether the type holds real numbers whose values are known. */
bool tfs_can_cast(const struct tfs_dtype *from);

/*
 * `elements` are of a type that can be cast and has one in each block. A NaN stays one. A read
 * fails with TFS_ELIMIT, and gives the tensor's `name`, if a finite value would become infinite.
 */
struct tfs_source *tfs_cast_new(struct tfs_source *elements, const struct tfs_dtype *from,
				const struct tfs_dtype *to, struct tfs_text name);

#endif
