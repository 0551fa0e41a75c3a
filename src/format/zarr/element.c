/*
 * A fill value is a number, true or false, "NaN", "Infinity" or "-Infinity", a float's bits as
 * "0x7fc00123", a pair of floats for a complex number, or "NaT" for a time.
 */
#include "config.h"

#include "format/zarr/element.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "format/zarr/extension.h"
#include "format/zarr/number.h"

#define LARGEST_EXACT_DOUBLE 0x1p53
#define NOT_A_TIME (UINT64_C(1) << 63)

/* "M8" is a date and "m8" a duration. A unit may follow, as in "M8[ns]". */
static bool is_time_code(struct tfs_text code)
{
	return (tfs_text_starts(code, "M8") || tfs_text_starts(code, "m8")) &&
	       (code.len == 2 || (code.data[2] == '[' && tfs_text_ends(code, "]")));
}

/* A type code without a byte order is read as NumPy reads it on a little-endian machine. */
static struct tfs_zarr_type type_named(struct tfs_text name)
{
	struct tfs_zarr_type type = {.dtype = tfs_dtype_spelled(name)};
	bool big_endian = tfs_text_starts(name, ">");
	struct tfs_text code = name;
	uint64_t bytes;

	if (code.len && code.data[0] && strchr("<>|=", code.data[0]))
		code = (struct tfs_text){code.data + 1, code.len - 1};
	type.is_time = is_time_code(code) || tfs_text_is(name, "numpy.datetime64") ||
		       tfs_text_is(name, "numpy.timedelta64");
	if (type.is_time)
		type.dtype = &tfs_dtypes[TFS_I64];
	else if (code.len &&
		 tfs_text_to_u64((struct tfs_text){code.data + 1, code.len - 1}, &bytes))
		type.dtype = tfs_dtype_of_kind(code.data[0], bytes);
	type.big_endian = big_endian && type.dtype && type.dtype->block_bytes > 1;
	return type;
}

int tfs_zarr_parse_type(struct tfs_json value, struct tfs_zarr_type *type, struct tfs_ctx *ctx)
{
	struct tfs_zarr_extension extension = tfs_zarr_extension(value);
	struct tfs_buf name = {0};
	int rc = 0;

	if (tfs_json_type(extension.name) == TFS_JSON_STRING)
		rc = tfs_json_string(extension.name, &name, ctx);
	*type = type_named(tfs_text_in(&name));
	tfs_buf_free(&name);
	if (rc)
		return rc;
	if (!type->dtype)
		return tfs_zarr_unsupported(ctx, "data type",
					    extension.name.len ? extension.name : value);
	return tfs_zarr_check_settings(
		extension,
		type->is_time ? TFS_ZARR_KEYS("unit", "scale_factor") : TFS_ZARR_KEYS(NULL), ctx);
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

static int parse_float(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
		       struct tfs_ctx *ctx)
{
	double number;
	int rc;

	if (parse_hex(value, dtype->block_bytes, fill))
		return 0;
	rc = parse_double(value, &number, ctx);
	if (!rc)
		tfs_zarr_store_real(fill, number, dtype);
	return rc;
}

/* A pair, or only the real part. */
static int parse_complex(struct tfs_json value, const struct tfs_dtype *dtype, uint8_t *fill,
			 struct tfs_ctx *ctx)
{
	const struct tfs_dtype *half = tfs_dtype_of_kind('f', tfs_dtype_word_bytes(dtype));
	struct tfs_json_walk walk = tfs_json_items(value);
	struct tfs_json part;
	int rc = 0;

	if (tfs_json_count(value) != 2)
		return parse_float(value, half, fill, ctx);
	for (; !rc && tfs_json_next_item(&walk, &part); fill += half->block_bytes)
		rc = parse_float(part, half, fill, ctx);
	return rc;
}

int tfs_zarr_parse_fill(struct tfs_json value, struct tfs_zarr_type type, uint8_t *fill,
			struct tfs_ctx *ctx)
{
	char kind = tfs_zarr_kind(type.dtype);

	memset(fill, 0, type.dtype->block_bytes);
	if (type.is_time && (!tfs_zarr_is_given(value) || tfs_json_is(value, "NaT"))) {
		tfs_store_le(fill, NOT_A_TIME, type.dtype->block_bytes);
		return 0;
	}
	if (!tfs_zarr_is_given(value))
		return 0;
	if (kind == 'c')
		return parse_complex(value, type.dtype, fill, ctx);
	if (kind == 'f')
		return parse_float(value, type.dtype, fill, ctx);
	return parse_integer(value, kind, type.dtype->block_bytes, fill, ctx);
}
