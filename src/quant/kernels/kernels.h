/*
 * The steps from packed codes to values, each over part of a row. They are written once, in
 * steps.h, which portable.c and avx2.c both compile. The two give the same bits for every number.
 */
#ifndef TFS_QUANT_KERNELS_KERNELS_H
#define TFS_QUANT_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Unpacking works in batches, so it may read and write this many bytes past the end. */
#define TFS_UNPACK_SLACK_BYTES 128

/* A float at any address. */
typedef float tfs_any_float __attribute__((aligned(1), may_alias));

enum tfs_level_kind {
	TFS_ANY_LEVELS,
	TFS_FEW_LEVELS,	    /* codes are below 16, and so many levels can be read */
	TFS_INTEGER_LEVELS, /* each is one more than the last */
};

/* Part of a row: a byte for each code, and room for its value. */
struct tfs_strip {
	const uint8_t *codes;
	tfs_any_float *out;
	size_t count;
	const float *levels;
	enum tfs_level_kind kind;
};

/* A value is (level - zero) * scale * factor + bias. The arrays have an item for each group. */
struct tfs_row_terms {
	const float *zeros, *scales, *biases;
	float factor;
};

/* No scheme with scattered groups has a factor or biases. */
struct tfs_term_pair {
	float zero, scale;
};

struct tfs_quant_kernels {
	/* Fields of fewer than 8 bits that follow one another, from the lowest bit up. */
	void (*unpack_stream)(const uint8_t *in, uint8_t *codes, size_t count, unsigned bits);
	void (*unpack_high_nibble_first)(const uint8_t *in, uint8_t *codes, size_t count);
	/* The same field of each 32-bit word. */
	void (*unpack_words)(const uint8_t *in, uint8_t *codes, size_t count, unsigned shift,
			     unsigned bits);

	/* These write a strip's levels, or its values. `first` is its first column. */
	void (*look_up)(const struct tfs_strip *strip);
	void (*scale_groups)(const struct tfs_strip *strip, size_t first, size_t group_columns,
			     const struct tfs_row_terms *terms);
	void (*scale_columns)(const struct tfs_strip *strip, const float *scales);
	void (*scale_scattered)(const struct tfs_strip *strip, const uint32_t *groups,
				const struct tfs_term_pair *pairs);
};

extern const struct tfs_quant_kernels tfs_portable_quant_kernels;

const struct tfs_quant_kernels *tfs_fastest_quant_kernels(void);

#endif
