/* The kernels for any processor. The compiler turns these loops into what vectors it has. */
#include "config.h"

#define TARGET
#include "tensor/convert/all_kernels.h"

INLINE float scale_at(const uint8_t *in)
{
	return tfs_float_of_bits(f16_bits(tfs_le16(in)));
}

INLINE void put(f32 *out, lanes codes, float scale)
{
	int8_t code[LANES];

	memcpy(code, &codes, sizeof(code));
	for (unsigned i = 0; i < LANES; i++)
		out[i] = scale * (float)code[i];
}

INLINE void put_biased(f32 *out, lanes codes, float scale, float bias)
{
	int8_t code[LANES];

	memcpy(code, &codes, sizeof(code));
	for (unsigned i = 0; i < LANES; i++)
		out[i] = scale * (float)code[i] - bias;
}

INLINE void put_f16(f32 *out, const uint8_t *in)
{
	put_each_f16(out, in);
}

INLINE void encode_F16(const float *restrict in, u16 *restrict out)
{
	for (unsigned i = 0; i < LANES; i++)
		out[i] = f16_of(in[i]);
}

INLINE lanes look_up(signed_lanes table, lanes indexes)
{
	lanes found = {0};

	UNROLLED
	for (unsigned i = 0; i < LANES; i++)
		found[i] = (uint8_t)table[indexes[i]];
	return found;
}

const struct tfs_kernel *tfs_portable_kernels(void)
{
	return kernels;
}
