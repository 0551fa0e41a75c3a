/*
 * ggml's block types that store 256 values as indexes into a codebook of groups of 8 or 4, with
 * signs apart. Comments are as in block_kernels.h. Every product of scales here is exact in a
 * float, so the order of the factors does not matter.
 */
#ifndef TFS_TENSOR_CONVERT_CODEBOOK_KERNELS_H
#define TFS_TENSOR_CONVERT_CODEBOOK_KERNELS_H

#include "tensor/convert/lanes.h"

INLINE lanes two_groups(const uint64_t *codebook, unsigned first, unsigned second)
{
	return (lanes)(halves){codebook[first], codebook[second]};
}

/* Bit N of `ninth_bits` is the top of index N. */
INLINE lanes four_groups(const uint32_t *codebook, const uint8_t *indexes, unsigned ninth_bits)
{
	return (lanes)(quarters){codebook[indexes[0] | (ninth_bits & 1) << 8],
				 codebook[indexes[1] | (ninth_bits & 2) << 7],
				 codebook[indexes[2] | (ninth_bits & 4) << 6],
				 codebook[indexes[3] | (ninth_bits & 8) << 5]};
}

/* Seven signs for each eight values; the eighth makes the number of negatives even. */
INLINE lanes even_signs(unsigned first, unsigned second)
{
	return two_groups(tfs_byte_tables.even_masks, first & 127, second & 127);
}

/* A row's own scale is stored as n, and means 2n + 1. */
INLINE float odd_times(float scale, unsigned n)
{
	return scale * (float)(int)(2 * n + 1);
}

/* A pair of rows shares a u32: four times seven signs, then its scale. */
INLINE void put_with_word(f32 *out, lanes codes, const uint8_t *word, unsigned row, float scale)
{
	uint32_t bits = tfs_le32(word), signs = bits >> 14 * (row % 2);

	put(out, negate_where(even_signs(signs, signs >> 7), codes), odd_times(scale, bits >> 28));
}

/* scale 2, then for each pair of rows: indexes 4, word 4 */
INLINE void decode_IQ2_XXS(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in) / 8;

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		const uint8_t *pair = in + 2 + row / 2 * 8, *indexes = pair + row % 2 * 2;

		put_with_word(out + row * LANES,
			      two_groups(tfs_codebooks.iq2_xxs, indexes[0], indexes[1]), pair + 4,
			      row, scale);
	}
}

/* scale 2, a u16 of a 9-bit index and seven signs for each group 64, the rows' scales 8 */
INLINE void decode_IQ2_XS(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in) / 8;

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		unsigned first = tfs_le16(in + 2 + 4 * row), second = tfs_le16(in + 4 + 4 * row);
		lanes codes = two_groups(tfs_codebooks.iq2_xs, first & 511, second & 511);

		put(out + row * LANES, negate_where(even_signs(first >> 9, second >> 9), codes),
		    odd_times(scale, packed(in + 66, row, 4)));
	}
}

/* scale 2, indexes 32, signs 32, the indexes' two high bits 8, the rows' scales 8 */
INLINE void decode_IQ2_S(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in) / 8;

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		unsigned first = in[2 + 2 * row] | packed(in + 66, 2 * row, 2) << 8;
		unsigned second = in[3 + 2 * row] | packed(in + 66, 2 * row + 1, 2) << 8;
		lanes codes = two_groups(tfs_codebooks.iq2_s, first, second);

		put(out + row * LANES, negate_where(bit_mask(in + 34 + 2 * row), codes),
		    odd_times(scale, packed(in + 74, row, 4)));
	}
}

/* scale 2, indexes 64, a word for each pair of rows 32 */
INLINE void decode_IQ3_XXS(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in) / 4;

	UNROLLED
	for (unsigned row = 0; row < 16; row++)
		put_with_word(out + row * LANES,
			      four_groups(tfs_codebooks.iq3_xxs, in + 2 + 4 * row, 0),
			      in + 66 + row / 2 * 4, row, scale);
}

/* scale 2, indexes 64, their ninth bits 8, signs 32, the pairs' scales 4 */
INLINE void decode_IQ3_S(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in);

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		lanes codes =
			four_groups(tfs_codebooks.iq3_s, in + 2 + 4 * row, packed(in + 66, row, 4));

		put(out + row * LANES, negate_where(bit_mask(in + 74 + 2 * row), codes),
		    odd_times(scale, packed(in + 106, row / 2, 4)));
	}
}

/*
 * Eight of -1, 0 and 1, all moved up by an eighth; in eighths. `nibble` is the top three bits of
 * the index, under a bit that moves them down instead.
 */
INLINE lanes shifted_trits(const uint8_t *indexes, unsigned first_nibble, unsigned second_nibble)
{
	lanes codes = two_groups(tfs_codebooks.iq1, indexes[0] | (first_nibble & 7) << 8,
				 indexes[1] | (second_nibble & 7) << 8);
	halves down = {-(uint64_t)(first_nibble >> 3), -(uint64_t)(second_nibble >> 3)};

	return codes + ((lanes)down | 1);
}

/* scale 2, indexes 32, a u16 for each pair of rows 16: four indexes' tops, a scale, the move */
INLINE void decode_IQ1_S(const uint8_t *in, f32 *out)
{
	float scale = scale_at(in) / 8;

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		unsigned word = tfs_le16(in + 34 + row / 2 * 2);
		unsigned tops = word >> 6 * (row % 2), down = word >> 12 & 8;

		put(out + row * LANES,
		    shifted_trits(in + 2 + 2 * row, (tops & 7) | down, (tops >> 3 & 7) | down),
		    odd_times(scale, word >> 12 & 7));
	}
}

/* indexes 32, their nibbles 16, u16s of four rows' 3-bit scales under a nibble of the scale 8 */
INLINE void decode_IQ1_M(const uint8_t *in, f32 *out)
{
	const uint8_t *words = in + 48;
	const uint8_t gathered[] = {(uint8_t)(words[1] >> 4 | (words[3] & 0xf0)),
				    (uint8_t)(words[5] >> 4 | (words[7] & 0xf0))};
	float scale = scale_at(gathered) / 8;

	UNROLLED
	for (unsigned row = 0; row < 16; row++) {
		unsigned word = tfs_le16(words + row / 4 * 2), both = in[32 + row];

		put(out + row * LANES, shifted_trits(in + 2 * row, both & 15, both >> 4),
		    odd_times(scale, word >> 3 * (row % 4) & 7));
	}
}

#endif
