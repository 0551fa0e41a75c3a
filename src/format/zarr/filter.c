#include "config.h"

#include "format/zarr/filter.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "base/math.h"

/* A transpose works on bands this wide, so that the input lines in use stay in the cache. */
#define BAND_ELEMENTS 64

struct transpose {
	const uint64_t *shape;
	size_t last_axis;
	size_t width;
	uint64_t in_strides[TFS_MAX_RANK], out_strides[TFS_MAX_RANK];
};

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
		return (union {
			       uint64_t bits;
			       double value;
		       }){tfs_le64(bytes)}
			.value;
	if (dtype->id == TFS_F32)
		return (union {
			       uint32_t bits;
			       float value;
		       }){tfs_le32(bytes)}
			.value;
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

/* Inlined with a constant width, this is one load and one store for each element. */
static inline void gather_each(const uint8_t *in, uint8_t *out, uint64_t stride, uint64_t count,
			       size_t width)
{
	for (uint64_t i = 0; i < count; i++)
		memcpy(out + i * width, in + i * stride, width);
}

static void gather(const uint8_t *in, uint8_t *out, uint64_t stride, uint64_t count, size_t width)
{
	switch (width) {
	case 1:
		gather_each(in, out, stride, count, 1);
		break;
	case 2:
		gather_each(in, out, stride, count, 2);
		break;
	case 4:
		gather_each(in, out, stride, count, 4);
		break;
	case 8:
		gather_each(in, out, stride, count, 8);
		break;
	default:
		gather_each(in, out, stride, count, width);
	}
}

/* Moves `count` elements of each line that lies under this axis. */
static void move_band(const struct transpose *transpose, const uint8_t *in, uint8_t *out,
		      size_t axis, uint64_t count)
{
	if (axis == transpose->last_axis)
		gather(in, out, transpose->in_strides[axis], count, transpose->width);
	else
		for (uint64_t i = 0; i < transpose->shape[axis]; i++)
			move_band(transpose, in + i * transpose->in_strides[axis],
				  out + i * transpose->out_strides[axis], axis + 1, count);
}

void tfs_zarr_untranspose(const uint8_t *in, uint8_t *out, const uint64_t *shape,
			  const uint8_t *order, size_t rank, size_t width)
{
	struct transpose transpose = {.shape = shape, .last_axis = rank - 1, .width = width};
	uint64_t in_stride = width, out_stride = width, line = shape[rank - 1];

	for (size_t i = rank; i--;) {
		transpose.in_strides[order[i]] = in_stride;
		transpose.out_strides[i] = out_stride;
		in_stride *= shape[order[i]];
		out_stride *= shape[i];
	}
	for (uint64_t at = 0; at < line; at += BAND_ELEMENTS)
		move_band(&transpose, in + at * transpose.in_strides[rank - 1], out + at * width, 0,
			  tfs_min(BAND_ELEMENTS, line - at));
}
