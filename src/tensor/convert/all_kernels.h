/* Wraps each type's function in a loop, and lists the loops as `kernels`. */
#ifndef TFS_TENSOR_CONVERT_ALL_KERNELS_H
#define TFS_TENSOR_CONVERT_ALL_KERNELS_H

#include "tensor/convert/block_kernels.h"
#include "tensor/convert/codebook_kernels.h"
#include "tensor/convert/kernel.h"
#include "tensor/convert/narrow_kernels.h"
#include "tensor/convert/plain_kernels.h"

/* clang-format off */
#define PLAIN_TYPES(X) \
	X(BOOL) X(U8) X(I8) X(U16) X(I16) X(F4) X(I4) X(U4) \
	X(F8_E5M2) X(F8_E4M3) X(F8_E8M0) X(F8_E4M3FNUZ) X(F8_E5M2FNUZ)
#define BLOCK_TYPES(X) \
	X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q8_1) X(Q1_0) X(Q2_0) \
	X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(Q8_K) X(TQ1_0) X(TQ2_0) X(MXFP4) X(NVFP4) \
	X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(IQ4_NL) X(IQ4_XS)
/* clang-format on */

/* A plain type's last few units go through a padded copy. None has over two bytes or values. */
#define PLAIN_LOOP(type) \
	static TARGET void run_##type(const uint8_t *restrict in, void *restrict to, size_t units) \
	{ \
		size_t bytes = tfs_dtypes[TFS_##type].block_bytes; \
		size_t values = tfs_dtypes[TFS_##type].block_elements; \
		uint8_t last_in[2 * LANES] = {0}; \
		f32 last_out[2 * LANES], *out = to; \
\
		for (; units >= LANES; units -= LANES, in += LANES * bytes, out += LANES * values) \
			decode_##type(in, out); \
		memcpy(last_in, in, (units * bytes)); \
		decode_##type(last_in, last_out); \
		memcpy(out, last_out, (units * values) * sizeof(float)); \
	}

#define BLOCK_LOOP(type) \
	static TARGET void run_##type(const uint8_t *restrict in, void *restrict to, \
				      size_t blocks) \
	{ \
		size_t bytes = tfs_dtypes[TFS_##type].block_bytes; \
		size_t values = tfs_dtypes[TFS_##type].block_elements; \
\
		for (f32 *out = to; blocks--; in += bytes, out += values) \
			decode_##type(in, out); \
	}

#define LIST(type) [TFS_##type] = {.run = run_##type},

PLAIN_LOOP(F16)
PLAIN_LOOP(BF16)
PLAIN_TYPES(PLAIN_LOOP)
BLOCK_TYPES(BLOCK_LOOP)

static const struct tfs_kernel kernels[TFS_FOREIGN] = {[TFS_F16] = {run_F16, narrow_F16},
						       [TFS_BF16] = {run_BF16, narrow_BF16},
						       PLAIN_TYPES(LIST) BLOCK_TYPES(LIST)};

#endif
