/*
 * Sixteen values at a time. Nearly every type is small signed integers ("codes") times a scale that
 * sixteen neighbours share, so a kernel unpacks codes with the compiler's vector arithmetic and
 * hands them to put(). The file that includes this one first defines TARGET, the attributes of
 * every function, and then the operations that are only declared here.
 */
#ifndef TFS_TENSOR_CONVERT_LANES_H
#define TFS_TENSOR_CONVERT_LANES_H

#include "base/bytes.h"
#include "tensor/convert/tables.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 16")
#define LANES 16

typedef uint8_t lanes __attribute__((vector_size(LANES)));
typedef int8_t signed_lanes __attribute__((vector_size(LANES)));
typedef uint32_t quarters __attribute__((vector_size(LANES)));
typedef uint64_t halves __attribute__((vector_size(LANES)));

/* A float at any address. */
typedef float f32 __attribute__((aligned(1), may_alias));

/* A little-endian F16 scale. Whether a signalling NaN stays one is left open. */
INLINE float scale_at(const uint8_t *in);

/* out = scale * code */
INLINE void put(f32 *out, lanes codes, float scale);

/* out = scale * code - bias */
INLINE void put_biased(f32 *out, lanes codes, float scale, float bias);

/* Sixteen F16 values, as put_each_f16() gives them. */
INLINE void put_f16(f32 *out, const uint8_t *in);

/* Each index is below 16. */
INLINE lanes look_up(signed_lanes table, lanes indexes);

/* A NaN keeps its payload, and stays signalling if it was, as in NumPy. */
INLINE uint32_t f16_bits(uint32_t half)
{
	uint32_t rest = half & 0x7fff, rebias = (127 - 15) << 23, small_bits;
	uint32_t is_small = -(uint32_t)(rest < 0x400), is_special = -(uint32_t)(rest >= 0x7c00);
	uint32_t large_bits = (rest << 13) + rebias + (rebias & is_special);
	float small = (float)(int32_t)rest * 0x1p-24F;

	memcpy(&small_bits, &small, sizeof(small));
	return (half ^ rest) << 16 | (small_bits & is_small) | (large_bits & ~is_small);
}

INLINE void put_each_f16(f32 *restrict out, const uint8_t *restrict in)
{
	for (unsigned i = 0; i < LANES; i++) {
		uint32_t bits = f16_bits(tfs_le16(in + 2 * i));

		memcpy(out + i, &bits, sizeof(bits));
	}
}

INLINE lanes load(const uint8_t *in)
{
	lanes bytes;

	memcpy(&bytes, in, sizeof(bytes));
	return bytes;
}

/* The `width` bits from `shift` up, of each of sixteen bytes. */
INLINE lanes field(const uint8_t *in, unsigned shift, unsigned width)
{
	return load(in) >> shift & (uint8_t)((1U << width) - 1);
}

/* Field number `index` of an array of 1-, 2- or 4-bit fields, the lowest bits first. */
INLINE unsigned packed(const uint8_t *in, unsigned index, unsigned width)
{
	return (unsigned)in[index * width / 8] >> index * width % 8 & ((1U << width) - 1);
}

/* 0xff in each lane whose bit is set in two bytes, the lowest bit first. */
INLINE lanes bit_mask(const uint8_t *in)
{
	return (lanes)(halves){tfs_byte_tables.bit_masks[in[0]], tfs_byte_tables.bit_masks[in[1]]};
}

INLINE lanes negate_where(lanes mask, lanes codes)
{
	return (codes ^ mask) - mask;
}

#endif
