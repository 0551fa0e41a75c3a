#include "config.h"

#include "tensor/narrow.h"

#include <math.h>

#include "base/bytes.h"

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7f800000U
#define F16_INFINITY 0x7c00U
#define F16_DROPPED_BITS 13

static uint32_t bits_of(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static uint32_t round_off(uint32_t bits, unsigned dropped)
{
	return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint32_t to_bf16(uint32_t bits)
{
	return (bits & ~F32_SIGN) > F32_INFINITY ? bits >> 16 | 0x40 : round_off(bits, 16);
}

static uint32_t to_f16(uint32_t bits)
{
	uint32_t sign = (bits & F32_SIGN) >> 16, rest = bits & ~F32_SIGN;

	if (rest > F32_INFINITY)
		return sign | F16_INFINITY | 0x200 | (rest >> F16_DROPPED_BITS & 0x3ff);
	/* Beside 0.5, the last bit of a float is worth as much as that of a subnormal F16. */
	if (rest < bits_of(0x1p-14F))
		return sign | (bits_of(tfs_float_of_bits(rest) + 0.5F) - bits_of(0.5F));
	return sign | (uint32_t)tfs_min(round_off(rest - ((127 - 15) << 23), F16_DROPPED_BITS),
					F16_INFINITY);
}

/* Of the two floats around an inexact value, the odd one: rounding that again is still right. */
static uint32_t round_to_odd(double value)
{
	float nearest = (float)value;

	if (isnan(value) || (double)nearest == value)
		return bits_of(nearest);
	return (bits_of(nearest) - (fabs((double)nearest) > fabs(value))) | 1;
}

static void narrow(const struct tfs_transform *transform, const void *in, void *out, size_t count)
{
	enum tfs_dtype_id to = ((const struct tfs_dtype *)transform->arg)->id;
	bool from_double = transform->in_bytes == sizeof(double);
	const char *from = in;

	for (size_t i = 0; to == TFS_F32 && i < count; i++)
		tfs_store_le((char *)out + 4 * i,
			     bits_of((float)tfs_double_of_bits(tfs_le64(from + 8 * i))), 4);
	for (size_t i = 0; to != TFS_F32 && i < count; i++) {
		uint32_t bits = from_double
					? round_to_odd(tfs_double_of_bits(tfs_le64(from + 8 * i)))
					: tfs_le32(from + 4 * i);

		tfs_store_le((char *)out + 2 * i, to == TFS_BF16 ? to_bf16(bits) : to_f16(bits), 2);
	}
}

struct tfs_source *tfs_narrowed_new(struct tfs_source *floats, enum tfs_dtype_id from,
				    enum tfs_dtype_id to)
{
	if (from == to)
		return tfs_source_get(floats);
	return tfs_transformed_new(floats, (struct tfs_transform){tfs_dtypes[from].block_bytes,
								  tfs_dtypes[to].block_bytes,
								  narrow, &tfs_dtypes[to]});
}
