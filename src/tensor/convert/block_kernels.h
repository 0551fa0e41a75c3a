/*
 * ggml's block types that store each value's code by itself. Each function converts one block,
 * and its comment lists the block's fields with their sizes in bytes. A "row" is sixteen values.
 */
#ifndef TFS_TENSOR_CONVERT_BLOCK_KERNELS_H
#define TFS_TENSOR_CONVERT_BLOCK_KERNELS_H

#include <math.h>

#include "tensor/convert/lanes.h"

static const signed_lanes iq4_levels = {-127, -104, -83, -65, -49, -35, -22, -10,
					1,    13,   25,	 38,  53,  69,	89,  113};
static const signed_lanes doubled_e2m1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* Sixteen bytes hold two rows: the first in their low nibbles. */
INLINE lanes nibbles(const uint8_t *in, unsigned row)
{
	return field(in, 4 * row, 4);
}

/* In blocks of 256, each 32 bytes hold a pair of rows in each of their `width`-bit fields. */
INLINE lanes paired_row(const uint8_t *in, unsigned row, unsigned width)
{
	unsigned bit = row / 2 * width;

	return field(in + bit / 8 * 32 + row % 2 * LANES, bit % 8, width);
}

/*
 * The bias that adds a stored minimum. Of two NaNs a sum may give either, as the compiler orders
 * them, but a difference gives the first.
 */
INLINE float bias_adding(float minimum)
{
	return isnan(minimum) ? minimum : -minimum;
}

/* scale 2, nibbles 16 */
INLINE void decode_Q4_0(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in);

	UNROLLED
	for (unsigned row = 0; row < 2; row++)
		put(out + row * LANES, nibbles(in + 2, row) - 8, scale);
}

/* scale 2, minimum 2, nibbles 16 */
INLINE void decode_Q4_1(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in), bias = bias_adding(scale_at(in + 2));

	UNROLLED
	for (unsigned row = 0; row < 2; row++)
		put_biased(out + row * LANES, nibbles(in + 4, row), scale, bias);
}

/* fifth bits 4, nibbles 16 */
INLINE lanes five_bits(const uint8_t *in, unsigned row)
{
	return nibbles(in + 4, row) | (bit_mask(in + 2 * row) & 16);
}

/* scale 2, codes 20 */
INLINE void decode_Q5_0(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in);

	UNROLLED
	for (unsigned row = 0; row < 2; row++)
		put(out + row * LANES, five_bits(in + 2, row) - 16, scale);
}

/* scale 2, minimum 2, codes 20 */
INLINE void decode_Q5_1(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in), bias = bias_adding(scale_at(in + 2));

	UNROLLED
	for (unsigned row = 0; row < 2; row++)
		put_biased(out + row * LANES, five_bits(in + 4, row), scale, bias);
}

INLINE void put_bytes(f32 *out, const uint8_t *codes, unsigned count, float scale)
{
	UNROLLED
	for (unsigned at = 0; at < count; at += LANES)
		put(out + at, load(codes + at), scale);
}

/* scale 2, codes 32 */
INLINE void decode_Q8_0(const uint8_t *in, f32 *out)
{
	put_bytes(out, in + 2, 32, scale_at(in));
}

/* scale 2, sum 2, codes 32 */
INLINE void decode_Q8_1(const uint8_t *in, f32 *out)
{
	put_bytes(out, in + 4, 32, scale_at(in));
}

/* F32 scale 4, codes 256, sums 32 */
INLINE void decode_Q8_K(const uint8_t *in, f32 *out)
{
	put_bytes(out, in + 4, 256, tfs_float_of_bits(tfs_le32(in)));
}

/* a scale and a bias for each row 16, codes 64, scale 2, scale of the biases 2 */
INLINE void decode_Q2_K(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in + 80), bias = scale_at(in + 82);

	UNROLLED
	for (unsigned row = 0; row < 16; row++)
		put_biased(out + row * LANES, paired_row(in + 16, row, 2),
			   scale * (float)(in[row] & 15), bias * (float)(in[row] >> 4));
}

/* third bits 32, low bits 64, the rows' scales: low nibbles 8 and high bits 4, scale 2 */
INLINE void decode_Q3_K(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in + 108);

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		lanes codes = paired_row(in + 32, row, 2) | paired_row(in, row, 1) << 2;
		unsigned low = packed(in + 96 + row % 8, row / 8, 4);
		unsigned high = packed(in + 104 + row % 4, row / 4, 2);

		put(out + row * LANES, codes - 4, scale * (float)((int)(low | high << 4) - 32));
	}
}

/*
 * Twelve bytes hold a 6-bit scale (`which` is 0) and bias (1) for each of eight pairs of rows. The
 * first four of each have a byte; the others have its two spare bits, and a nibble at the end.
 */
INLINE float six_bits(const uint8_t *in, unsigned pair, unsigned which)
{
	unsigned own = in[4 * which + pair % 4];

	return (float)(pair < 4 ? own & 63 : packed(in + 4 + pair, which, 4) | own >> 6 << 4);
}

/* scale 2, scale of the biases 2, six_bits() 12, then fifth bits 32 if it has them, nibbles 128 */
INLINE void put_q4_k(f32 *restrict out, const uint8_t *restrict in, bool has_fifth_bits)
{
	float scale = scale_at(in), bias = scale_at(in + 2);

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		lanes codes = paired_row(in + (has_fifth_bits ? 48 : 16), row, 4);

		if (has_fifth_bits)
			codes |= paired_row(in + 16, row, 1) << 4;
		put_biased(out + row * LANES, codes, scale * six_bits(in + 4, row / 2, 0),
			   bias * six_bits(in + 4, row / 2, 1));
	}
}

INLINE void decode_Q4_K(const uint8_t *in, f32 *out)
{
	put_q4_k(out, in, false);
}

INLINE void decode_Q5_K(const uint8_t *in, f32 *out)
{
	put_q4_k(out, in, true);
}

/* nibbles 128 (in two runs of 64), high bits 64, the rows' scales 16, scale 2 */
INLINE void decode_Q6_K(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in + 208);

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		lanes low = nibbles(in + row / 8 * 64 + row % 4 * LANES, row / 4 % 2);
		lanes high = paired_row(in + 128, row, 2);

		put(out + row * LANES, (low | high << 4) - 32,
		    scale * (float)(int8_t)in[192 + row]);
	}
}

INLINE void put_levels(f32 *out, const uint8_t *in, signed_lanes levels, float scale)
{
	put(out, look_up(levels, nibbles(in, 0)), scale);
	put(out + LANES, look_up(levels, nibbles(in, 1)), scale);
}

/* scale 2, nibbles 16 */
INLINE void decode_IQ4_NL(const uint8_t *in, f32 *out)
{
	put_levels(out, in + 2, iq4_levels, scale_at(in));
}

/* scale 2, the pairs' scales: high bits 2 and low nibbles 4, nibbles 128 */
INLINE void decode_IQ4_XS(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in);

	UNROLLED
	for (unsigned pair = 0; pair < 8; pair++) {
		int own = (int)(packed(in + 4, pair, 4) | packed(in + 2, pair, 2) << 4) - 32;

		put_levels(out + 32 * pair, in + 8 + 16 * pair, iq4_levels, scale * (float)own);
	}
}

/* E8M0 scale 1, nibbles 16 */
INLINE void decode_MXFP4(const uint8_t *in, f32 *out)
{
	put_levels(out, in + 1, doubled_e2m1, tfs_byte_tables.mxfp4_scales[in[0]]);
}

/* the rows' E4M3 scales 4, nibbles 32: each row is the low nibbles of 8 bytes, then the high */
INLINE void decode_NVFP4(const uint8_t *in, f32 *out)
{
	UNROLLED
	for (unsigned row = 0; row < 4; row++) {
		uint64_t bytes;

		memcpy(&bytes, in + 4 + 8 * row, sizeof(bytes));
		put(out + row * LANES,
		    look_up(doubled_e2m1, (lanes)(halves){bytes, bytes >> 4} & 15),
		    tfs_byte_tables.nvfp4_scales[in[row]]);
	}
}

/* A byte is a fraction of 256, and this is its first digit in base 3, less one. */
INLINE lanes first_trit(lanes fractions)
{
	return (lanes)((fractions < 86) - (fractions > 170));
}

/* five digits in each of 32 and then 16 bytes, four digits in each of 4 bytes, scale 2 */
INLINE void decode_TQ1_0(const uint8_t *in, f32 *out)
{
	static const lanes powers = {1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
	float scale = scale_at(in + 52);
	uint32_t last;

	UNROLLED
	for (unsigned run = 0; run < 3; run++) {
		unsigned row = run < 2 ? run : 10, step = run < 2 ? 2 : 1;
		lanes fractions = load(in + run * LANES);

		UNROLLED
		for (unsigned digit = 0; digit < 5; digit++, fractions *= 3)
			put(out + (row + digit * step) * LANES, first_trit(fractions), scale);
	}
	memcpy(&last, in + 48, sizeof(last));
	put(out + 15 * LANES, first_trit((lanes)(quarters){last, last, last, last} * powers),
	    scale);
}

/* codes 64, scale 2 */
INLINE void decode_TQ2_0(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in + 64);

	UNROLLED
	for (unsigned row = 0; row < 16; row++)
		put(out + row * LANES, paired_row(in, row, 2) - 1, scale);
}

/* scale 2, a bit for each value 16, clear where the scale is negated */
INLINE void decode_Q1_0(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in);

	UNROLLED
	for (unsigned row = 0; row < 8; row++)
		put(out + row * LANES, (bit_mask(in + 2 + 2 * row) & 2) - 1, scale);
	/* Negation changes the sign of a NaN, and multiplication does not. */
	for (unsigned i = 0; isnan(scale) && i < 128; i++)
		if (!packed(in + 2, i, 1))
			out[i] = -out[i];
}

/* scale 2, codes 16: four neighbours in each byte */
INLINE void decode_Q2_0(const uint8_t *in, f32 *out)
{
	static const lanes low = {1, 4, 16, 64, 1, 4, 16, 64, 1, 4, 16, 64, 1, 4, 16, 64};
	const uint32_t four_times = 0x01010101;
	float scale = scale_at(in);

	UNROLLED
	for (unsigned row = 0; row < 4; row++) {
		const uint8_t *at = in + 2 + 4 * row;
		lanes bytes = (lanes)((quarters){at[0], at[1], at[2], at[3]} * four_times);

		/* A comparison gives -1 where it holds. */
		put(out + row * LANES,
		    (lanes)(((bytes & low) == 0) + (((bytes & (low + low)) != 0) & 2)), scale);
	}
}

#endif
