#include "config.h"

#include "format/zarr/filter.h"

#include "base/bytes.h"

static bool is_integer(const struct tfs_dtype *dtype)
{
	return tfs_zarr_kind(dtype) == 'i' || tfs_zarr_kind(dtype) == 'u';
}

bool tfs_zarr_can_sum(const struct tfs_zarr_delta *delta)
{
	const struct tfs_dtype *sum = delta->sum.dtype, *difference = delta->difference.dtype;

	if (is_integer(sum))
		return is_integer(difference);
	if (sum->id != TFS_F32 && sum->id != TFS_F64)
		return false;
	/* Only differences that the sum's type holds exactly. */
	return difference == sum || ((is_integer(difference) || difference->id == TFS_F32) &&
				     difference->block_bytes < sum->block_bytes);
}

/* Extends the sign of a signed type. */
static uint64_t load_integer(const uint8_t *bytes, size_t width, bool is_signed)
{
	uint64_t sign = is_signed && width < 8 ? (UINT64_C(1) << 8 * width) / 2 : 0;

	return (tfs_load_uint(bytes, width, false) ^ sign) - sign;
}

static double load_real(const uint8_t *bytes, const struct tfs_dtype *dtype)
{
	if (dtype->id == TFS_F64)
		return tfs_double_of_bits(tfs_le64(bytes));
	if (dtype->id == TFS_F32)
		return tfs_float_of_bits(tfs_le32(bytes));
	return (double)(int64_t)load_integer(bytes, dtype->block_bytes,
					     tfs_zarr_kind(dtype) == 'i');
}

/* Returns the value as it was stored. */
static double store_real(uint8_t *bytes, double value, const struct tfs_dtype *dtype)
{
	float narrow = (float)value;
	uint32_t narrow_bits;
	uint64_t bits;

	memcpy(&narrow_bits, &narrow, sizeof(narrow));
	memcpy(&bits, &value, sizeof(value));
	tfs_store_le(bytes, dtype->id == TFS_F32 ? narrow_bits : bits, dtype->block_bytes);
	return dtype->id == TFS_F32 ? narrow : value;
}

/* A double is wide enough that a sum of two floats, rounded again, is their float sum. */
static void sum_reals(const struct tfs_dtype *from, const struct tfs_dtype *to, const uint8_t *in,
		      uint8_t *out, size_t count)
{
	double sum = -0.0; /* adding +0.0 would lose the sign of a first -0.0 */

	for (; count--; in += from->block_bytes, out += to->block_bytes)
		sum = store_real(out, sum + load_real(in, from), to);
}

static void sum_integers(const struct tfs_dtype *from, const struct tfs_dtype *to,
			 const uint8_t *in, uint8_t *out, size_t count)
{
	size_t in_width = from->block_bytes, out_width = to->block_bytes;
	bool is_signed = tfs_zarr_kind(from) == 'i';

	for (uint64_t sum = 0; count--; in += in_width, out += out_width) {
		sum += load_integer(in, in_width, is_signed);
		tfs_store_le(out, sum, out_width);
	}
}

void tfs_zarr_sum(const struct tfs_zarr_delta *delta, const uint8_t *in, uint8_t *out, size_t count)
{
	if (is_integer(delta->sum.dtype))
		sum_integers(delta->difference.dtype, delta->sum.dtype, in, out, count);
	else
		sum_reals(delta->difference.dtype, delta->sum.dtype, in, out, count);
}

void tfs_zarr_unshuffle(const uint8_t *in, uint8_t *out, size_t count, size_t width)
{
	for (size_t byte = 0; count && byte < width; byte++, in += count)
		for (size_t i = 0; i < count; i++)
			out[i * width + byte] = in[i];
}
