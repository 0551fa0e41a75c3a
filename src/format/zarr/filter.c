/*
 * Arithmetic on F16 and F32 is done in double and rounded after each operation. A double has over
 * twice their precision, so the result is that of the narrow operation.
 */
#include "config.h"

#include "format/zarr/filter.h"

#include "base/bytes.h"
#include "base/math.h"
#include "format/zarr/number.h"

static bool is_integer(const struct tfs_dtype *dtype)
{
	return tfs_zarr_kind(dtype) == 'i' || tfs_zarr_kind(dtype) == 'u';
}

static bool is_float(const struct tfs_dtype *dtype)
{
	return dtype->numpy && tfs_zarr_kind(dtype) == 'f';
}

static bool accepts(const struct tfs_zarr_filter *filter, const struct tfs_dtype *dtype)
{
	return is_integer(dtype) || is_float(dtype) ||
	       (dtype->id == TFS_BOOL && filter->kind == TFS_ZARR_CAST);
}

bool tfs_zarr_filter_is_supported(const struct tfs_zarr_filter *filter)
{
	return accepts(filter, filter->decoded) && accepts(filter, filter->stored);
}

/* A cast or a delta that needs no float. Both wrap around. */
static void decode_integers(const struct tfs_zarr_filter *filter, const uint8_t *in, uint8_t *out,
			    size_t count)
{
	const struct tfs_dtype *from = filter->stored, *to = filter->decoded;
	uint64_t kept = filter->kind == TFS_ZARR_DELTA ? UINT64_MAX : 0;

	for (uint64_t value = 0; count--; in += from->block_bytes, out += to->block_bytes) {
		value = (value & kept) + tfs_zarr_load_integer(in, from);
		tfs_store_le(out, value, to->block_bytes);
	}
}

/* The size of the float that NumPy promotes the type to. */
static uint64_t float_bytes(const struct tfs_dtype *dtype)
{
	return is_float(dtype) ? dtype->block_bytes : tfs_min(2 * dtype->block_bytes, 8);
}

static bool sum_reals(const struct tfs_dtype *from, const struct tfs_dtype *to, const uint8_t *in,
		      uint8_t *out, size_t count)
{
	const struct tfs_dtype *precision =
		tfs_dtype_of_kind('f', tfs_max(float_bytes(from), float_bytes(to)));
	double sum = -0.0; /* adding +0.0 would lose the sign of a first -0.0 */

	for (; count--; in += from->block_bytes, out += to->block_bytes) {
		sum = tfs_zarr_round(sum + tfs_zarr_load_real(in, from), precision);
		if (!tfs_zarr_store_real(out, sum, to))
			return false;
	}
	return true;
}

static bool unscale(const struct tfs_zarr_filter *filter, const uint8_t *in, uint8_t *out,
		    size_t count)
{
	const struct tfs_dtype *from = filter->stored, *to = filter->decoded;
	const struct tfs_dtype *precision = is_float(from) ? from : &tfs_dtypes[TFS_F64];
	double scale = tfs_zarr_round(filter->scale, precision);
	double offset = tfs_zarr_round(filter->offset, precision);

	for (; count--; in += from->block_bytes, out += to->block_bytes) {
		double quotient = tfs_zarr_round(tfs_zarr_load_real(in, from) / scale, precision);

		if (!tfs_zarr_store_real(out, tfs_zarr_round(quotient + offset, precision), to))
			return false;
	}
	return true;
}

/* A 64-bit integer goes straight to F32, since by way of double it would be rounded twice. */
static double load_for_cast(const uint8_t *in, const struct tfs_dtype *from,
			    const struct tfs_dtype *to)
{
	if (to->id == TFS_F32 && from->id == TFS_I64)
		return (float)(int64_t)tfs_le64(in);
	if (to->id == TFS_F32 && from->id == TFS_U64)
		return (float)tfs_le64(in);
	return tfs_zarr_load_real(in, from);
}

static bool cast_reals(const struct tfs_dtype *from, const struct tfs_dtype *to, const uint8_t *in,
		       uint8_t *out, size_t count)
{
	for (; count--; in += from->block_bytes, out += to->block_bytes)
		if (!tfs_zarr_store_real(out, load_for_cast(in, from, to), to))
			return false;
	return true;
}

bool tfs_zarr_filter_decode(const struct tfs_zarr_filter *filter, const uint8_t *in, uint8_t *out,
			    size_t count)
{
	if (filter->kind == TFS_ZARR_SCALE)
		return unscale(filter, in, out, count);
	if (is_integer(filter->decoded) && !is_float(filter->stored)) {
		decode_integers(filter, in, out, count);
		return true;
	}
	if (filter->kind == TFS_ZARR_DELTA)
		return sum_reals(filter->stored, filter->decoded, in, out, count);
	return cast_reals(filter->stored, filter->decoded, in, out, count);
}

void tfs_zarr_unshuffle(const uint8_t *in, uint8_t *out, size_t count, size_t width)
{
	for (size_t byte = 0; count && byte < width; byte++, in += count)
		for (size_t i = 0; i < count; i++)
			out[i * width + byte] = in[i];
}

void tfs_zarr_unpack_bits(const uint8_t *in, uint8_t *out, size_t count)
{
	for (size_t i = 0; i < count; i++)
		out[i] = in[i / 8] >> (7 - i % 8) & 1;
}
