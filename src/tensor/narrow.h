/* Floats in a narrower type, rounded to the nearest, and on a tie to the even one. */
#ifndef TFS_TENSOR_NARROW_H
#define TFS_TENSOR_NARROW_H

#include "source/source.h"
#include "tensor/dtype.h"

/* From F32 or F64 to BF16, F16 or F32. A NaN stays one, and what is too large becomes infinite. */
struct tfs_source *tfs_narrowed_new(struct tfs_source *floats, enum tfs_dtype_id from,
				    enum tfs_dtype_id to);

#endif
