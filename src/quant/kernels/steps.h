/*
 * The text of the kernels. The file that includes this one first defines TARGET, the attributes of
 * every function, and then the operation that is only declared here. KERNELS is their table.
 */
#ifndef TFS_QUANT_KERNELS_STEPS_H
#define TFS_QUANT_KERNELS_STEPS_H

#include "base/bytes.h"
#include "base/math.h"
#include "quant/kernels/kernels.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 8")
#define LANES 8
#define BATCH 32 /* codes; a loop of fixed length is one that compilers vectorise */
#define PICKED_PAIRS 128

typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(1), may_alias));

/* out[i] = levels[codes[i]], for LANES codes below 16. */
INLINE void look_up_nibbles(const uint8_t *restrict codes, tfs_any_float *restrict out,
			    const float *restrict levels);

INLINE void look_up_bytes(const uint8_t *restrict codes, tfs_any_float *restrict out,
			  const float *restrict levels)
{
	UNROLLED
	for (size_t i = 0; i < LANES; i++)
		out[i] = levels[codes[i]];
}

INLINE void split_bytes(const uint8_t *restrict in, uint8_t *restrict codes, size_t count,
			size_t low_at)
{
	for (size_t done = 0; done < count; done += BATCH, in += BATCH / 2, codes += BATCH) {
		for (size_t i = 0; i < BATCH / 2; i++) {
			codes[2 * i + low_at] = in[i] & 15;
			codes[2 * i + 1 - low_at] = in[i] >> 4;
		}
	}
}

static TARGET void unpack_stream(const uint8_t *restrict in, uint8_t *restrict codes, size_t count,
				 unsigned bits)
{
	if (bits == 4) {
		split_bytes(in, codes, count, 0);
		return;
	}
	for (size_t done = 0; done < count; done += 8, in += bits) {
		uint64_t fields = tfs_le64(in);

		UNROLLED
		for (size_t i = 0; i < 8; i++, fields >>= bits)
			codes[done + i] = (uint8_t)(fields & ((1U << bits) - 1));
	}
}

static TARGET void unpack_high_nibble_first(const uint8_t *restrict in, uint8_t *restrict codes,
					    size_t count)
{
	split_bytes(in, codes, count, 1);
}

static TARGET void unpack_words(const uint8_t *restrict in, uint8_t *restrict codes, size_t count,
				unsigned shift, unsigned bits)
{
	uint32_t mask = (1U << bits) - 1;

	for (size_t done = 0; done < count;
	     done += BATCH, in += sizeof(mask) * BATCH, codes += BATCH)
		for (size_t i = 0; i < BATCH; i++)
			codes[i] = (uint8_t)(tfs_le32(in + sizeof(mask) * i) >> shift & mask);
}

static TARGET void look_up(const uint8_t *restrict codes, tfs_any_float *restrict out, size_t count,
			   const float *restrict levels, unsigned bits)
{
	size_t i = 0;

	for (; bits <= 4 && i + LANES <= count; i += LANES)
		look_up_nibbles(codes + i, out + i, levels);
	for (; i + LANES <= count; i += LANES)
		look_up_bytes(codes + i, out + i, levels);
	for (; i < count; i++)
		out[i] = levels[codes[i]];
}

/* For floats and for vectors of them. Each operation is rounded: none is fused. */
#define VALUE(level, zero, scale, factor, bias) (((level) - (zero)) * (scale) * (factor) + (bias))

static TARGET void scale_columns(tfs_any_float *out, size_t count, const float *scales)
{
	size_t i = 0;

	for (; i + LANES <= count; i += LANES)
		*(floats *)&out[i] *= *(const floats *)&scales[i];
	for (; i < count; i++)
		out[i] *= scales[i];
}

static TARGET void scale_groups(tfs_any_float *out, size_t count, size_t first,
				size_t group_columns, const struct tfs_row_terms *row)
{
	struct tfs_row_terms terms = *row;
	size_t group = first / group_columns, left = group_columns - first % group_columns;

	for (; count; group++, left = group_columns) {
		float zero = terms.zeros[group], scale = terms.scales[group],
		      bias = terms.biases[group];

		left = tfs_min(left, count);
		count -= left;
		for (; left >= LANES; left -= LANES, out += LANES)
			*(floats *)out = VALUE(*(floats *)out, zero, scale, terms.factor, bias);
		for (; left; left--, out++)
			*out = VALUE(*out, zero, scale, terms.factor, bias);
	}
}

/* Picking whole pairs and then doing the arithmetic is faster than gather instructions. */
static TARGET void scale_scattered(tfs_any_float *restrict out, size_t count,
				   const uint32_t *restrict groups,
				   const struct tfs_term_pair *restrict pairs)
{
	struct tfs_term_pair picked[PICKED_PAIRS];

	for (; count >= PICKED_PAIRS;
	     count -= PICKED_PAIRS, out += PICKED_PAIRS, groups += PICKED_PAIRS) {
		UNROLLED
		for (size_t i = 0; i < PICKED_PAIRS; i++)
			picked[i] = pairs[groups[i]];
		for (size_t i = 0; i < PICKED_PAIRS; i++)
			out[i] = (out[i] - picked[i].zero) * picked[i].scale;
	}
	for (size_t i = 0; i < count; i++)
		out[i] = (out[i] - pairs[groups[i]].zero) * pairs[groups[i]].scale;
}

#define KERNELS \
	{ \
		.unpack_stream = unpack_stream, \
		.unpack_high_nibble_first = unpack_high_nibble_first, \
		.unpack_words = unpack_words, .look_up = look_up, .scale_groups = scale_groups, \
		.scale_columns = scale_columns, .scale_scattered = scale_scattered, \
	}

#endif
