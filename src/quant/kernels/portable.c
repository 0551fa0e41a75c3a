/* The kernels for any processor. The compiler turns their loops into what vectors it has. */
#include "config.h"

#define TARGET
#include "quant/kernels/steps.h"

INLINE void look_up_nibbles(const uint8_t *restrict codes, tfs_any_float *restrict out,
			    const float *restrict levels)
{
	look_up_bytes(codes, out, levels);
}

const struct tfs_quant_kernels tfs_portable_quant_kernels = KERNELS;
