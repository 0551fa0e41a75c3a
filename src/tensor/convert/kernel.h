/*
 * The routines that turn stored values into floats. Each type is written once, in the *_kernels.h
 * files, over the few operations of lanes.h. portable.c and avx2.c each supply those operations and
 * compile all the types with them. The two give the same bits for every input.
 */
#ifndef TFS_TENSOR_CONVERT_KERNEL_H
#define TFS_TENSOR_CONVERT_KERNEL_H

#include "tensor/dtype.h"

struct tfs_kernel {
	/* Writes floats in the host's byte order. The buffers are unaligned and do not overlap. */
	void (*run)(const uint8_t *in, void *out, size_t blocks);
	/*
	 * For F16 and BF16: the reverse, little-endian. Returns the position of the first finite
	 * value that became infinite, or `count`.
	 */
	size_t (*narrow)(const float *in, uint8_t *out, size_t count);
};

static inline uint32_t tfs_bits_of_float(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

/* Call before running a kernel. Thread-safe, and cheap after the first time. */
void tfs_prepare_tables(void);

/* These are indexed by dtype. `run` is NULL for F32, and for a type that does not convert. */
const struct tfs_kernel *tfs_portable_kernels(void);
const struct tfs_kernel *tfs_avx2_kernels(void); /* NULL if the processor cannot run them */
const struct tfs_kernel *tfs_fastest_kernels(void);

#endif
