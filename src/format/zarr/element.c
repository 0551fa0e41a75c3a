/*
 * A fill value is a number, true or false, "NaN", "Infinity" or "-Infinity", a float's bits as
 * "0x7fc00123", or a pair of floats for a complex number.
 */
#include "config.h"

#include "format/zarr/element.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/math.h"

#define DOUBLE_FRACTION_BITS 52
#define DOUBLE_BIAS 1023
#define LARGEST_EXACT_DOUBLE 0x1p53

/* A binary format in the manner of IEEE 754. */
struct float_format {
	int exponent_bits, fraction_bits;
};

int tfs_zarr_unsupported(struct tfs_ctx *ctx, const char *what, struct tfs_json value)
{
	struct tfs_text text = tfs_json_text(value);

	if (!value.len)
		return tfs_corrupt(ctx, "the %s is missing", what);
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "the %s %.*s is not supported", what,
			TFS_QUOTE(text));
}

int tfs_zarr_parse_type(struct tfs_json value, struct tfs_zarr_type *type, struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = tfs_json_type(value) == TFS_JSON_STRING ? tfs_json_string(value, &name, ctx) : 0;

	type->dtype = tfs_dtype_described(tfs_text_in(&name), &type->big_endian);
	tfs_buf_free(&name);
	return rc || type->dtype ? rc : tfs_zarr_unsupported(ctx, "data type", value);
}

char tfs_zarr_kind(const struct tfs_dtype *dtype)
{
	/* The types that NumPy lacks are all floats. */
	return (dtype->numpy ? dtype->numpy : "<f")[1];
}

static int bad_fill(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "the fill value does not suit the data type");
}

/* Some writers give an integer as 0.0, or as false. */
static int parse_loose_integer(struct tfs_json value, int64_t *integer, struct tfs_ctx *ctx)
{
	double number;
	int rc;

	*integer = tfs_json_is_true(value);
	if (tfs_json_type(value) == TFS_JSON_BOOL || tfs_json_i64(value, integer))
		return 0;
	if (tfs_json_type(value) != TFS_JSON_NUMBER)
		return bad_fill(ctx);
	rc = tfs_json_double(value, &number, ctx);
	if (rc)
		return rc;
	if (!(fabs(number) <= LARGEST_EXACT_DOUBLE))
		return bad_fill(ctx);
	*integer = (int64_t)number;
	return (double)*integer == number ? 0 : bad_fill(ctx);
}

static int parse_integer(struct tfs_json value, char kind, size_t width, uint8_t *fill,
			 struct tfs_ctx *ctx)
{
	uint64_t most = kind == 'b' ? 1 : UINT64_MAX >> (64 - 8 * width + (kind == 'i')), bits;
	bool negative = false;

	if (!tfs_json_u64(value, &bits)) {
		int64_t integer;
		int rc = parse_loose_integer(value, &integer, ctx);

		if (rc)
			return rc;
		bits = (uint64_t)integer;
		negative = integer < 0;
	}
	if (negative ? kind != 'i' || ~bits > most : bits > most)
		return bad_fill(ctx);
	tfs_store_le(fill, bits, width);
	return 0;
}

static uint64_t shift_to_nearest_even(uint64_t value, int shift)
{
	if (shift > 62)
		return 0;
	return (value + (UINT64_C(1) << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* Rounds once, which a detour through float would not. NaN becomes the positive quiet one. */
static uint64_t round_float(double number, struct float_format format)
{
	uint64_t one = UINT64_C(1) << DOUBLE_FRACTION_BITS, bits, sign, rounded;
	uint64_t infinity = ((UINT64_C(1) << format.exponent_bits) - 1) << format.fraction_bits;
	int shift = DOUBLE_FRACTION_BITS - format.fraction_bits, exponent;

	if (isnan(number))
		return infinity | UINT64_C(1) << (format.fraction_bits - 1);
	memcpy(&bits, &number, sizeof(bits));
	if (!shift)
		return bits;
	sign = bits >> 63 << (format.exponent_bits + format.fraction_bits);
	/* Counted from that of the smallest normal number. The leading one carries into it. */
	exponent = (int)(bits << 1 >> (DOUBLE_FRACTION_BITS + 1)) - DOUBLE_BIAS +
		   (1 << (format.exponent_bits - 1)) - 2;
	rounded = shift_to_nearest_even(bits % one + one, exponent < 0 ? shift - exponent : shift);
	if (exponent > 0)
		rounded += (uint64_t)exponent << format.fraction_bits;
	return sign | tfs_min(rounded, infinity);
}

/* All zeros for the 8-bit types that have rules of their own. */
static struct float_format format_of(const struct tfs_dtype *dtype)
{
	switch (dtype->id) {
	case TFS_F8_E5M2:
		return (struct float_format){5, 2};
	case TFS_F16:
		return (struct float_format){5, 10};
	case TFS_BF16:
		return (struct float_format){8, 7};
	case TFS_F32:
	case TFS_C64:
		return (struct float_format){8, 23};
	case TFS_F64:
	case TFS_C128:
		return (struct float_format){11, 52};
	default:
		return (struct float_format){0};
	}
}

static bool parse_hex(struct tfs_json value, size_t width, uint8_t *fill)
{
	static const char prefix[] = "\"0x";
	const char *digits;

	if (!tfs_text_starts(tfs_json_text(value), prefix))
		return false;
	/* The closing quote ends both scans. */
	digits = value.text + strlen(prefix);
	if (strspn(digits, "0123456789abcdefABCDEF") != 2 * width || digits[2 * width] != '"')
		return false;
	tfs_store_le(fill, strtoull(digits, NULL, 16), width);
	return true;
}

static int parse_double(struct tfs_json value, double *number, struct tfs_ctx *ctx)
{
	if (tfs_json_type(value) == TFS_JSON_NUMBER)
		return tfs_json_double(value, number, ctx);
	if (tfs_json_is(value, "NaN"))
		*number = NAN;
	else if (tfs_json_is(value, "Infinity"))
		*number = INFINITY;
	else if (tfs_json_is(value, "-Infinity"))
		*number = -INFINITY;
	else
		return bad_fill(ctx);
	return 0;
}

/* A float, or half of a complex number. */
static int parse_float(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
		       struct tfs_ctx *ctx)
{
	struct float_format format = format_of(dtype);
	size_t width = tfs_dtype_word_bytes(dtype);
	double number;
	int rc;

	if (parse_hex(value, width, fill))
		return 0;
	rc = parse_double(value, &number, ctx);
	if (rc)
		return rc;
	if (format.exponent_bits)
		tfs_store_le(fill, round_float(number, format), width);
	else if (number != 0 || signbit(number) || dtype->id == TFS_F8_E8M0)
		return tfs_zarr_unsupported(ctx, "8-bit fill value", value);
	return 0;
}

static int parse_complex(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
			 struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_items(value);
	struct tfs_json part;
	int rc = tfs_json_count(value) == 2 ? 0 : bad_fill(ctx);

	for (; !rc && tfs_json_next_item(&walk, &part); fill += tfs_dtype_word_bytes(dtype))
		rc = parse_float(part, dtype, fill, ctx);
	return rc;
}

int tfs_zarr_parse_fill(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
			struct tfs_ctx *ctx)
{
	enum tfs_json_type type = tfs_json_type(value);
	char kind = tfs_zarr_kind(dtype);

	memset(fill, 0, dtype->block_bytes);
	if (type == TFS_JSON_ABSENT || type == TFS_JSON_NULL)
		return 0;
	if (kind == 'c' && type == TFS_JSON_ARRAY)
		return parse_complex(value, dtype, fill, ctx);
	if (kind == 'c' || kind == 'f')
		return parse_float(value, dtype, fill, ctx);
	return parse_integer(value, kind, dtype->block_bytes, fill, ctx);
}
