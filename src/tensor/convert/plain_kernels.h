/* Types without scales. Each function converts sixteen stored units. */
#ifndef TFS_TENSOR_CONVERT_PLAIN_KERNELS_H
#define TFS_TENSOR_CONVERT_PLAIN_KERNELS_H

#include "tensor/convert/lanes.h"

INLINE void decode_BOOL(const uint8_t *in, f32 *out)
{
	put(out, (lanes)(load(in) != 0) & 1, 1);
}

INLINE void decode_U8(const uint8_t *in, f32 *out)
{
	put_biased(out, load(in) - 128, 1, -128);
}

INLINE void decode_I8(const uint8_t *in, f32 *out)
{
	put(out, load(in), 1);
}

INLINE void decode_U16(const uint8_t *restrict in, f32 *restrict out)
{
	for (unsigned i = 0; i < LANES; i++)
		out[i] = tfs_le16(in + 2 * i);
}

INLINE void decode_I16(const uint8_t *restrict in, f32 *restrict out)
{
	for (unsigned i = 0; i < LANES; i++)
		out[i] = (int16_t)tfs_le16(in + 2 * i);
}

INLINE void decode_F16(const uint8_t *in, f32 *out)
{
	put_f16(out, in);
}

/* Copied as integers, since some processors quieten a signalling NaN that they only move. */
INLINE void decode_BF16(const uint8_t *restrict in, f32 *restrict out)
{
	for (unsigned i = 0; i < LANES; i++) {
		uint32_t bits = (uint32_t)tfs_le16(in + 2 * i) << 16;

		memcpy(out + i, &bits, sizeof(bits));
	}
}

INLINE void put_from_table(f32 *out, const uint8_t *in, const float *table)
{
	UNROLLED
	for (unsigned i = 0; i < LANES; i++)
		out[i] = table[in[i]];
}

INLINE void decode_F8_E5M2(const uint8_t *in, f32 *out)
{
	put_from_table(out, in, tfs_byte_tables.e5m2);
}

INLINE void decode_F8_E4M3(const uint8_t *in, f32 *out)
{
	put_from_table(out, in, tfs_byte_tables.e4m3);
}

INLINE void decode_F8_E8M0(const uint8_t *in, f32 *out)
{
	put_from_table(out, in, tfs_byte_tables.e8m0);
}

INLINE void decode_F8_E4M3FNUZ(const uint8_t *in, f32 *out)
{
	put_from_table(out, in, tfs_byte_tables.e4m3fnuz);
}

INLINE void decode_F8_E5M2FNUZ(const uint8_t *in, f32 *out)
{
	put_from_table(out, in, tfs_byte_tables.e5m2fnuz);
}

INLINE void decode_F4(const uint8_t *in, f32 *out)
{
	UNROLLED
	for (unsigned i = 0; i < LANES; i++)
		memcpy(out + 2 * i, tfs_byte_tables.e2m1_pairs[in[i]], 2 * sizeof(float));
}

INLINE void decode_I4(const uint8_t *restrict in, f32 *restrict out)
{
	for (unsigned i = 0; i < 2 * LANES; i++)
		out[i] = (float)((int)(packed(in, i, 4) ^ 8) - 8);
}

INLINE void decode_U4(const uint8_t *restrict in, f32 *restrict out)
{
	for (unsigned i = 0; i < 2 * LANES; i++)
		out[i] = (float)packed(in, i, 4);
}

#endif
