#include "config.h"

#include "tensor/convert/tables.h"

#include <math.h>
#include <pthread.h>

#include "tensor/convert/kernel.h"

struct tfs_byte_tables tfs_byte_tables;

/* The value of an exponent above a fraction, with subnormals but no infinity or NaN. */
static float magnitude(unsigned bits, int fraction_bits, int bias)
{
	unsigned one = 1U << fraction_bits, fraction = bits % one;
	int exponent = (int)(bits / one);

	if (!exponent)
		return ldexpf((float)fraction, 1 - bias - fraction_bits);
	return ldexpf((float)(one + fraction), exponent - bias - fraction_bits);
}

static float e2m1(unsigned nibble)
{
	return copysignf(magnitude(nibble & 7, 1, 1), nibble & 8 ? -1 : 1);
}

/* Every NaN is the quiet one with the stored sign, as in the ml_dtypes package. */
static void fill_floats(struct tfs_byte_tables *tables, unsigned byte)
{
	unsigned rest = byte & 0x7f;
	float sign = byte & 0x80 ? -1 : 1, e5m2_special = rest == 0x7c ? INFINITY : NAN;

	tables->e5m2[byte] = copysignf(rest >= 0x7c ? e5m2_special : magnitude(rest, 2, 15), sign);
	tables->e4m3[byte] = copysignf(rest == 0x7f ? NAN : magnitude(rest, 3, 7), sign);
	tables->e5m2fnuz[byte] = copysignf(byte == 0x80 ? NAN : magnitude(rest, 2, 16), sign);
	tables->e4m3fnuz[byte] = copysignf(byte == 0x80 ? NAN : magnitude(rest, 3, 8), sign);
	tables->e8m0[byte] = byte == 0xff ? NAN : ldexpf(1, (int)byte - 127);
	tables->e2m1_pairs[byte][0] = e2m1(byte & 15);
	tables->e2m1_pairs[byte][1] = e2m1(byte >> 4);
	/* ggml has no NaN in these two. */
	tables->mxfp4_scales[byte] = ldexpf(1, (int)byte - 128);
	tables->nvfp4_scales[byte] = byte == 0x7f ? 0 : magnitude(rest, 3, 7) / 2;
}

static void fill_masks(struct tfs_byte_tables *tables, unsigned byte)
{
	uint8_t *mask = (uint8_t *)&tables->bit_masks[byte];

	for (unsigned bit = 0; bit < 8; bit++)
		mask[bit] = byte >> bit & 1 ? 0xff : 0;
	if (!__builtin_parity(byte))
		tables->even_masks[byte & 0x7f] = tables->bit_masks[byte];
}

static void fill_tables(void)
{
	for (unsigned byte = 0; byte < 256; byte++) {
		fill_floats(&tfs_byte_tables, byte);
		fill_masks(&tfs_byte_tables, byte);
	}
	tfs_expand_codebooks();
}

void tfs_prepare_tables(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_tables);
}
