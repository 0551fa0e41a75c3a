/* The kernels for x86-64 processors with AVX2. */
#include "config.h"

#include "quant/kernels/kernels.h"
#include "tensor/convert/kernel.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#include "quant/kernels/steps.h"

INLINE void look_up_nibbles(const uint8_t *restrict codes, tfs_any_float *restrict out,
			    const float *restrict levels)
{
	__m256i indexes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)codes));
	__m256 low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), indexes);
	__m256 high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + LANES), indexes);

	/* The sign bit chooses. */
	*(floats *)out = _mm256_blendv_ps(low, high, (__m256)_mm256_slli_epi32(indexes, 28));
}

const struct tfs_quant_kernels *tfs_fastest_quant_kernels(void)
{
	static const struct tfs_quant_kernels kernels = KERNELS;

	return tfs_avx2_kernels() ? &kernels : &tfs_portable_quant_kernels;
}

#else

const struct tfs_quant_kernels *tfs_fastest_quant_kernels(void)
{
	return &tfs_portable_quant_kernels;
}

#endif
