/* Stored values as little-endian float32, bit for bit what each type's reference gives. */
#ifndef TFS_TENSOR_CONVERT_H
#define TFS_TENSOR_CONVERT_H

#include "source/source.h"
#include "tensor/dtype.h"

bool tfs_converts_to_f32(const struct tfs_dtype *dtype);

/* `raw` holds whole blocks of a type that converts, and the result's size does not overflow. */
struct tfs_source *tfs_f32_new(struct tfs_source *raw, const struct tfs_dtype *dtype);

#endif
