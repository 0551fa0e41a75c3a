/* The kernels for x86-64 processors with AVX2 and F16C. */
#include "config.h"

#include "tensor/convert/kernel.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <pthread.h>

#define TARGET __attribute__((target("avx2,f16c")))
#include "tensor/convert/all_kernels.h"

INLINE float scale_at(const uint8_t *in)
{
	return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(tfs_le16(in))));
}

/* Of the first eight codes, or the last. */
INLINE __m256 products(lanes codes, bool last, float scale)
{
	__m128i eight = last ? _mm_unpackhi_epi64((__m128i)codes, (__m128i)codes) : (__m128i)codes;

	return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(eight)) * scale;
}

INLINE void store(f32 *out, __m256 first, __m256 last)
{
	_mm256_storeu_ps((void *)out, first);
	_mm256_storeu_ps((void *)(out + 8), last);
}

INLINE void put(f32 *out, lanes codes, float scale)
{
	store(out, products(codes, false, scale), products(codes, true, scale));
}

INLINE void put_biased(f32 *out, lanes codes, float scale, float bias)
{
	store(out, products(codes, false, scale) - bias, products(codes, true, scale) - bias);
}

INLINE void put_f16(f32 *out, const uint8_t *in)
{
	__m256 first = _mm256_cvtph_ps((__m128i)load(in));
	__m256 last = _mm256_cvtph_ps((__m128i)load(in + LANES));

	/* The instruction quietens a signalling NaN. */
	if (_mm256_movemask_ps(_mm256_cmp_ps(first, last, _CMP_UNORD_Q)))
		put_each_f16(out, in);
	else
		store(out, first, last);
}

INLINE void encode_F16(const float *restrict in, u16 *restrict out)
{
	__m128i first = _mm256_cvtps_ph(_mm256_loadu_ps(in), _MM_FROUND_TO_NEAREST_INT);
	__m128i last = _mm256_cvtps_ph(_mm256_loadu_ps(in + 8), _MM_FROUND_TO_NEAREST_INT);

	_mm256_storeu_si256((void *)out, _mm256_set_m128i(last, first));
}

INLINE lanes look_up(signed_lanes table, lanes indexes)
{
	return (lanes)_mm_shuffle_epi8((__m128i)table, (__m128i)indexes);
}

static bool supported;

/* Asked once, because a virtual machine takes long to answer. Not every compiler knows F16C. */
static void detect(void)
{
	unsigned eax, ebx, ecx, edx;

	supported = __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
		    (ecx & bit_F16C);
}

const struct tfs_kernel *tfs_avx2_kernels(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, detect);
	return supported ? kernels : NULL;
}

#else

const struct tfs_kernel *tfs_avx2_kernels(void)
{
	return NULL;
}

#endif
