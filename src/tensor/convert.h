/* Stored values as little-endian floats. Float32 is bit for bit what each type's reference gives.
 */
#ifndef TFS_TENSOR_CONVERT_H
#define TFS_TENSOR_CONVERT_H

#include "source/source.h"
#include "tensor/dtype.h"

bool tfs_converts_to_f32(const struct tfs_dtype *dtype);

/* `raw` holds whole blocks of a type that converts, and the result's size does not overflow. */
struct tfs_source *tfs_f32_new(struct tfs_source *raw, const struct tfs_dtype *dtype);

/* Finds F16, BF16, F32 or F64 by that name, or NumPy's or torch's, as a user gives it. */
int tfs_float_type_choose(const char *name, bool for_npy, const struct tfs_dtype **dtype,
			  struct tfs_ctx *ctx);

/* Whether the type holds real numbers whose values are known. */
bool tfs_can_cast(const struct tfs_dtype *from);

/*
 * Rounds to the nearest, and on a tie to the even one. `elements` are of a type that can be cast
 * and has one in each block. A NaN stays one. A read fails with TFS_ELIMIT, and gives the tensor's
 * `name`, if a finite value would become infinite.
 */
struct tfs_source *tfs_cast_new(struct tfs_source *elements, const struct tfs_dtype *from,
				const struct tfs_dtype *to, struct tfs_text name);

#endif
