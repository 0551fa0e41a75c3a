/* Floats rounded to F16 and BF16. */
#ifndef TFS_TENSOR_CONVERT_NARROW_KERNELS_H
#define TFS_TENSOR_CONVERT_NARROW_KERNELS_H

#include <endian.h>

#include "source/source.h"
#include "tensor/convert/kernel.h"
#include "tensor/convert/lanes.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F16_INFINITY 0x7c00U
#define F16_DROPPED_BITS 13

/* The bits of the least floats that round to infinity. */
#define F16_OVERFLOW 0x477ff000U
#define BF16_OVERFLOW 0x7f7f8000U

/* At any address. */
typedef uint16_t u16 __attribute__((aligned(1), may_alias));

INLINE uint32_t round_off(uint32_t bits, unsigned dropped)
{
	return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

INLINE uint16_t f16_of(float value)
{
	uint32_t bits = tfs_bits_of_float(value);
	uint32_t sign = (bits & F32_SIGN) >> 16, rest = bits & ~F32_SIGN;

	if (rest > F32_INFINITY)
		return (uint16_t)(sign | F16_INFINITY | 0x200 | (rest >> F16_DROPPED_BITS & 0x3ff));
	/* Beside 0.5, the last bit of a float is worth as much as that of a subnormal F16. */
	if (rest < tfs_bits_of_float(0x1p-14F))
		return (uint16_t)(sign | (tfs_bits_of_float(tfs_float_of_bits(rest) + 0.5F) -
					  tfs_bits_of_float(0.5F)));
	return (uint16_t)(sign | tfs_min(round_off(rest - ((127 - 15) << 23), F16_DROPPED_BITS),
					 F16_INFINITY));
}

/* These two round sixteen floats. portable.c and avx2.c each supply the first. */
INLINE void encode_F16(const float *restrict in, u16 *restrict out);

INLINE void encode_BF16(const float *restrict in, u16 *restrict out)
{
	for (unsigned i = 0; i < LANES; i++) {
		uint32_t bits = tfs_bits_of_float(in[i]);
		bool is_nan = (int32_t)(bits & ~F32_SIGN) > (int32_t)F32_INFINITY;

		out[i] = (uint16_t)(is_nan ? bits >> 16 | 0x40 : round_off(bits, 16));
	}
}

/* Its sign bit is set if the value is finite and reaches the limit. */
INLINE uint32_t overflow_of(float value, uint32_t limit)
{
	uint32_t magnitude = tfs_bits_of_float(value) & ~F32_SIGN;

	return (limit - 1 - magnitude) & (magnitude - F32_INFINITY);
}

INLINE void encode(const float *in, void *out, enum tfs_dtype_id to)
{
	if (to == TFS_F16)
		encode_F16(in, out);
	else
		encode_BF16(in, out);
}

/* The last few floats go through a padded copy. */
INLINE size_t narrow(const float *in, uint8_t *out, size_t count, enum tfs_dtype_id to)
{
	uint32_t limit = to == TFS_F16 ? F16_OVERFLOW : BF16_OVERFLOW, overflows = 0;
	size_t whole = count & ~(size_t)(LANES - 1), first = 0;
	float last_in[LANES] = {0};
	uint16_t last_out[LANES];

	for (size_t at = 0; at < whole; at += LANES)
		encode(in + at, out + 2 * at, to);
	memcpy(last_in, in + whole, (count - whole) * sizeof(*last_in));
	encode(last_in, last_out, to);
	memcpy(out + 2 * whole, last_out, (count - whole) * sizeof(*last_out));
	if (BYTE_ORDER == BIG_ENDIAN)
		tfs_swap_bytes(out, out, count, sizeof(*last_out));
	for (size_t i = 0; i < whole; i++) /* with no early exit, this vectorises */
		overflows |= overflow_of(in[i], limit);
	if (!(overflows & F32_SIGN))
		first = whole;
	while (first < count && !(overflow_of(in[first], limit) & F32_SIGN))
		first++;
	return first;
}

static TARGET size_t narrow_F16(const float *in, uint8_t *out, size_t count)
{
	return narrow(in, out, count, TFS_F16);
}

static TARGET size_t narrow_BF16(const float *in, uint8_t *out, size_t count)
{
	return narrow(in, out, count, TFS_BF16);
}

#endif
