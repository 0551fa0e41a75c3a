/*
 * The loops are written once, in batches of a fixed length that the compiler turns into vectors,
 * and compiled twice: for any processor, and for AVX2.
 */
#include "config.h"

#include "stream/tfz/planes.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define BATCH 256

/* The planes do not overlap, which no compiler can see. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define UNROLLED
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* Rotating left by one, each byte takes the top bit of the byte below it, in a ring. */
INLINE void split_range(const uint8_t *restrict elements, uint8_t *restrict planes, size_t stride,
			size_t count, size_t width, bool rotated)
{
	INDEPENDENT
	for (size_t i = 0; i < count; i++) {
		const uint8_t *element = elements + i * width;

		UNROLLED
		for (size_t k = 0; k < width; k++)
			planes[k * stride + i] =
				(uint8_t)(rotated ? element[k] << 1 |
							    element[(k + width - 1) % width] >> 7
						  : element[k]);
	}
}

INLINE void join_range(const uint8_t *restrict planes, uint8_t *restrict elements, size_t stride,
		       size_t count, size_t width, bool rotated)
{
	INDEPENDENT
	for (size_t i = 0; i < count; i++) {
		UNROLLED
		for (size_t k = 0; k < width; k++)
			elements[i * width + k] =
				(uint8_t)(rotated ? planes[k * stride + i] >> 1 |
							    planes[(k + 1) % width * stride + i]
								    << 7
						  : planes[k * stride + i]);
	}
}

INLINE void move_range(const uint8_t *in, uint8_t *out, size_t first, size_t count, size_t total,
		       size_t width, bool rotated, bool joining)
{
	if (joining)
		join_range(in + first, out + first * width, total, count, width, rotated);
	else
		split_range(in + first * width, out + first, total, count, width, rotated);
}

INLINE void move_batches(const uint8_t *in, uint8_t *out, size_t count, size_t width, bool rotated,
			 bool joining)
{
	size_t done = 0;

	for (; count - done >= BATCH; done += BATCH)
		move_range(in, out, done, BATCH, count, width, rotated, joining);
	move_range(in, out, done, count - done, count, width, rotated, joining);
}

/* Each common element gets loops of its own, in which it is a constant. */
INLINE void move(const uint8_t *in, uint8_t *out, size_t count, struct tfs_tfz_element element,
		 bool joining)
{
	if (element.width == 1)
		memcpy(out, in, count);
	else if (element.width == 2 && element.rotated)
		move_batches(in, out, count, 2, true, joining);
	else if (element.width == 2)
		move_batches(in, out, count, 2, false, joining);
	else if (element.width == 4 && element.rotated)
		move_batches(in, out, count, 4, true, joining);
	else if (element.width == 4)
		move_batches(in, out, count, 4, false, joining);
	else if (element.width == 8)
		move_batches(in, out, count, 8, false, joining);
	else
		move_batches(in, out, count, element.width, false, joining);
}

static void split(const uint8_t *elements, uint8_t *planes, size_t count,
		  struct tfs_tfz_element element)
{
	move(elements, planes, count, element, false);
}

static void join(const uint8_t *planes, uint8_t *elements, size_t count,
		 struct tfs_tfz_element element)
{
	move(planes, elements, count, element, true);
}

const struct tfs_plane_kernels tfs_portable_plane_kernels = {split, join};

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2")))

static AVX2 void split_avx2(const uint8_t *elements, uint8_t *planes, size_t count,
			    struct tfs_tfz_element element)
{
	move(elements, planes, count, element, false);
}

static AVX2 void join_avx2(const uint8_t *planes, uint8_t *elements, size_t count,
			   struct tfs_tfz_element element)
{
	move(planes, elements, count, element, true);
}

const struct tfs_plane_kernels *tfs_fastest_plane_kernels(void)
{
	static const struct tfs_plane_kernels avx2 = {split_avx2, join_avx2};

	return __builtin_cpu_supports("avx2") ? &avx2 : &tfs_portable_plane_kernels;
}

#else

const struct tfs_plane_kernels *tfs_fastest_plane_kernels(void)
{
	return &tfs_portable_plane_kernels;
}

#endif
