/* The kernels for x86-64 processors with AVX2. */
#include "config.h"

#include "quant/kernels/kernels.h"
#include "tensor/convert/kernel.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#include "quant/kernels/steps.h"

INLINE void pick_levels(const uint8_t *codes, const float *levels, enum tfs_level_kind kind,
			floats *out)
{
	__m256i indexes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)codes));

	if (kind == TFS_INTEGER_LEVELS)
		*out = _mm256_cvtepi32_ps(indexes) + levels[0];
	else if (kind == TFS_FEW_LEVELS) /* the sign bit chooses between the halves */
		*out = _mm256_blendv_ps(
			_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), indexes),
			_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + LANES), indexes),
			(__m256)_mm256_slli_epi32(indexes, 28));
	else
		*out = EACH_LANE(LEVEL);
}

INLINE __m256 repeat_pair(const struct tfs_term_pair *pair)
{
	double both;

	memcpy(&both, pair, sizeof(both));
	return (__m256)_mm256_set1_pd(both);
}

/* The pairs of groups 0, 1, 4 and 5. Loads and blends are faster than gather instructions. */
INLINE __m256 pick_four_pairs(const uint32_t *groups, const struct tfs_term_pair *pairs)
{
	return _mm256_blend_ps(_mm256_blend_ps(repeat_pair(pairs + groups[0]),
					       repeat_pair(pairs + groups[1]), 0x0c),
			       _mm256_blend_ps(repeat_pair(pairs + groups[4]),
					       repeat_pair(pairs + groups[5]), 0xc0),
			       0xf0);
}

INLINE void pick_pairs(const uint32_t *groups, const struct tfs_term_pair *pairs, floats *zeros,
		       floats *scales)
{
	__m256 first = pick_four_pairs(groups, pairs), second = pick_four_pairs(groups + 2, pairs);

	*zeros = _mm256_shuffle_ps(first, second, _MM_SHUFFLE(2, 0, 2, 0));
	*scales = _mm256_shuffle_ps(first, second, _MM_SHUFFLE(3, 1, 3, 1));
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
