#include "config.h"

#include "format/zarr/number.h"

#include <math.h>

#include "base/bytes.h"
#include "base/math.h"

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_BIAS 1023
#define DOUBLE_INFINITY UINT64_C(0x7ff0000000000000)
#define E8M0_BIAS 127
#define E8M0_NAN 0xff

/* A float of one or two bytes with a sign, an exponent and a fraction. */
static const struct small_float {
	int fraction_bits, bias;
	uint16_t sign;
	uint16_t overflow; /* infinity, or NaN where there is none */
	uint16_t nan;	   /* equal to `sign` where there is no -0.0 */
} small_floats[] = {
	[TFS_F16] = {10, 15, 0x8000, 0x7c00, 0x7e00}, [TFS_BF16] = {7, 127, 0x8000, 0x7f80, 0x7fc0},
	[TFS_F8_E5M2] = {2, 15, 0x80, 0x7c, 0x7e},    [TFS_F8_E4M3] = {3, 7, 0x80, 0x7f, 0x7f},
	[TFS_F8_E4M3FNUZ] = {3, 8, 0x80, 0x80, 0x80}, [TFS_F8_E5M2FNUZ] = {2, 16, 0x80, 0x80, 0x80},
};

char tfs_zarr_kind(const struct tfs_dtype *dtype)
{
	/* The types that NumPy lacks are all floats. */
	return (dtype->numpy ? dtype->numpy : "<f")[1];
}

static uint64_t bits_of(double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static uint64_t shift_to_nearest_even(uint64_t value, int shift)
{
	if (shift > 62)
		return 0;
	return (value + (UINT64_C(1) << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* Rounds once; a conversion by way of float would round twice. */
static uint64_t encode_small_float(double value, const struct small_float *format)
{
	uint64_t one = UINT64_C(1) << DOUBLE_FRACTION_BITS, bits = bits_of(fabs(value)), rounded;
	uint64_t sign = signbit(value) ? format->sign : 0;
	int shift = DOUBLE_FRACTION_BITS - format->fraction_bits;
	/* One less than the stored exponent, because the leading 1 of `rounded` is added to it. */
	int exponent = (int)(bits >> DOUBLE_FRACTION_BITS) - DOUBLE_BIAS + format->bias - 1;

	if (isnan(value))
		return sign | format->nan | bits % (one / 2) >> shift;
	rounded = shift_to_nearest_even(bits % one + one, exponent < 0 ? shift - exponent : shift);
	if (exponent > 0)
		rounded += (uint64_t)exponent << format->fraction_bits;
	if (!rounded && format->nan == format->sign)
		return 0;
	return sign | tfs_min(rounded, format->overflow);
}

/* E8M0 holds only powers of two: no sign, no zero and no infinity. A tie rounds up. */
static uint64_t encode_e8m0(double value)
{
	int exponent;

	if (!(value > 0) || isinf(value))
		return E8M0_NAN;
	if (frexp(value, &exponent) < 0.75)
		exponent--;
	exponent += E8M0_BIAS;
	return exponent < 0 ? 0 : tfs_min((uint64_t)exponent, E8M0_NAN);
}

static uint64_t encode_float(double value, const struct tfs_dtype *dtype)
{
	float single = (float)value;
	uint32_t single_bits;

	switch (dtype->id) {
	case TFS_F64:
		return bits_of(value);
	case TFS_F32:
		memcpy(&single_bits, &single, sizeof(single));
		return single_bits;
	case TFS_F8_E8M0:
		return encode_e8m0(value);
	default:
		return encode_small_float(value, &small_floats[dtype->id]);
	}
}

static double decode_half(uint64_t bits)
{
	const struct small_float *half = &small_floats[TFS_F16];
	uint64_t one = UINT64_C(1) << half->fraction_bits, fraction = bits % one;
	int exponent = (int)(bits % half->sign / one), scale = half->bias + half->fraction_bits;
	double magnitude;

	if ((bits & half->overflow) == half->overflow)
		magnitude = tfs_double_of_bits(
			DOUBLE_INFINITY | fraction << (DOUBLE_FRACTION_BITS - half->fraction_bits));
	else if (exponent)
		magnitude = ldexp((double)(one + fraction), exponent - scale);
	else
		magnitude = ldexp((double)fraction, 1 - scale);
	return bits & half->sign ? -magnitude : magnitude;
}

uint64_t tfs_zarr_load_integer(const uint8_t *bytes, const struct tfs_dtype *dtype)
{
	uint64_t sign =
		tfs_zarr_kind(dtype) == 'i' ? UINT64_C(1) << (8 * dtype->block_bytes - 1) : 0;

	if (dtype->id == TFS_BOOL)
		return *bytes != 0;
	return (tfs_load_uint(bytes, dtype->block_bytes, false) ^ sign) - sign;
}

double tfs_zarr_load_real(const uint8_t *bytes, const struct tfs_dtype *dtype)
{
	switch (dtype->id) {
	case TFS_F64:
		return tfs_double_of_bits(tfs_le64(bytes));
	case TFS_F32:
		return tfs_float_of_bits(tfs_le32(bytes));
	case TFS_F16:
		return decode_half(tfs_le16(bytes));
	case TFS_U64:
		return (double)tfs_le64(bytes);
	default:
		return (double)(int64_t)tfs_zarr_load_integer(bytes, dtype);
	}
}

static bool store_truncated(uint8_t *bytes, double value, size_t width, bool is_signed)
{
	double whole = trunc(value), end = ldexp(1, 8 * (int)width - is_signed);

	if (!(whole >= (is_signed ? -end : 0) && whole < end))
		return false;
	tfs_store_le(bytes, is_signed ? (uint64_t)(int64_t)whole : (uint64_t)whole, width);
	return true;
}

bool tfs_zarr_store_real(uint8_t *bytes, double value, const struct tfs_dtype *dtype)
{
	char kind = tfs_zarr_kind(dtype);

	if (kind == 'i' || kind == 'u')
		return store_truncated(bytes, value, dtype->block_bytes, kind == 'i');
	tfs_store_le(bytes, kind == 'b' ? value != 0 : encode_float(value, dtype),
		     dtype->block_bytes);
	return true;
}

double tfs_zarr_round(double value, const struct tfs_dtype *dtype)
{
	if (dtype->id == TFS_F16)
		return decode_half(encode_float(value, dtype));
	return dtype->id == TFS_F32 ? (float)value : value;
}
