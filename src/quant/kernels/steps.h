/*
 * The text of the kernels. The file that includes this one first defines TARGET, the attributes of
 * every function, and then the operations that are only declared here. KERNELS is their table.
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

typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(1), may_alias));

/* levels[codes[i]], and pairs[groups[i]], for LANES of i. */
INLINE void pick_levels(const uint8_t *codes, const float *levels, enum tfs_level_kind kind,
			floats *out);
INLINE void pick_pairs(const uint32_t *groups, const struct tfs_term_pair *pairs, floats *zeros,
		       floats *scales);

/* The items of a vector, from a macro that takes their position. */
#define EACH_LANE(item) \
	((floats){item(0), item(1), item(2), item(3), item(4), item(5), item(6), item(7)})
#define LEVEL(i) levels[codes[i]]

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

static TARGET void look_up(const struct tfs_strip *from)
{
	struct tfs_strip strip = *from;
	size_t i = 0;

	for (; i + LANES <= strip.count; i += LANES)
		pick_levels(strip.codes + i, strip.levels, strip.kind, (floats *)&strip.out[i]);
	for (; i < strip.count; i++)
		strip.out[i] = strip.levels[strip.codes[i]];
}

static TARGET void scale_columns(const struct tfs_strip *from, const float *scales)
{
	struct tfs_strip strip = *from;
	size_t i = 0;

	for (floats levels; i + LANES <= strip.count; i += LANES) {
		pick_levels(strip.codes + i, strip.levels, strip.kind, &levels);
		*(floats *)&strip.out[i] = levels * *(const floats *)&scales[i];
	}
	for (; i < strip.count; i++)
		strip.out[i] = strip.levels[strip.codes[i]] * scales[i];
}

/* For floats and for vectors of them. Each operation is rounded: none is fused. */
#define VALUE(level) ((((level)-zero) * scale) * terms.factor + bias)

static TARGET void scale_groups(const struct tfs_strip *from, size_t first, size_t group_columns,
				const struct tfs_row_terms *row)
{
	struct tfs_strip strip = *from;
	struct tfs_row_terms terms = *row;
	size_t group = first / group_columns, end = group_columns - first % group_columns;

	for (size_t i = 0; i < strip.count; group++, end += group_columns) {
		float zero = terms.zeros[group], scale = terms.scales[group],
		      bias = terms.biases[group];

		end = tfs_min(end, strip.count);
		for (floats levels; i + LANES <= end; i += LANES) {
			pick_levels(strip.codes + i, strip.levels, strip.kind, &levels);
			*(floats *)&strip.out[i] = VALUE(levels);
		}
		for (; i < end; i++)
			strip.out[i] = VALUE(strip.levels[strip.codes[i]]);
	}
}

static TARGET void scale_scattered(const struct tfs_strip *from, const uint32_t *groups,
				   const struct tfs_term_pair *pairs)
{
	struct tfs_strip strip = *from;
	size_t i = 0;

	for (floats levels, zeros, scales; i + LANES <= strip.count; i += LANES) {
		pick_levels(strip.codes + i, strip.levels, strip.kind, &levels);
		pick_pairs(groups + i, pairs, &zeros, &scales);
		*(floats *)&strip.out[i] = (levels - zeros) * scales;
	}
	for (; i < strip.count; i++)
		strip.out[i] = (strip.levels[strip.codes[i]] - pairs[groups[i]].zero) *
			       pairs[groups[i]].scale;
}

#define KERNELS \
	{ \
		.unpack_stream = unpack_stream, \
		.unpack_high_nibble_first = unpack_high_nibble_first, \
		.unpack_words = unpack_words, .look_up = look_up, .scale_groups = scale_groups, \
		.scale_columns = scale_columns, .scale_scattered = scale_scattered, \
	}

#endif
