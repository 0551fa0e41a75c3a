#include "config.h"

#include "tensor/convert.h"

#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/bytes.h"
#include "tensor/convert/kernel.h"

#define BATCH_BYTES (128 * 1024) /* of the input, in one read */
#define TILE_ELEMENTS 2048
#define NAME_BYTES 128

const struct tfs_kernel *tfs_fastest_kernels(void)
{
	const struct tfs_kernel *avx2 = tfs_avx2_kernels();

	return avx2 ? avx2 : tfs_portable_kernels();
}

bool tfs_converts_to_f32(const struct tfs_dtype *dtype)
{
	return dtype->id == TFS_F32 ||
	       (dtype->id != TFS_FOREIGN && tfs_portable_kernels()[dtype->id].run);
}

static void apply_kernel(const struct tfs_transform *map, const void *in, void *out, size_t blocks)
{
	const struct tfs_kernel *kernel = map->arg;

	kernel->run(in, out, blocks);
	if (BYTE_ORDER == BIG_ENDIAN)
		tfs_swap_bytes(out, out, blocks * map->out_bytes / sizeof(float), sizeof(float));
}

struct tfs_source *tfs_f32_new(struct tfs_source *raw, const struct tfs_dtype *dtype)
{
	struct tfs_transform map = {
		.in_bytes = dtype->block_bytes,
		.out_bytes = dtype->block_elements * sizeof(float),
		.apply = apply_kernel,
	};

	if (dtype->id == TFS_F32)
		return tfs_source_get(raw);
	tfs_prepare_tables();
	map.arg = &tfs_fastest_kernels()[dtype->id];
	return tfs_transformed_new(raw, map);
}

/*
 * A cast converts elements a tile at a time, which stays in the processor's nearest cache: first to
 * float32, then to the type that is wanted. Types that float32 cannot hold go one by one.
 */
struct cast {
	struct tfs_source source;
	const struct tfs_dtype *from, *to;
	char name[NAME_BYTES];
};

static const struct tfs_dtype *float_type_named(const char *name)
{
	static const char *const spellings[][5] = {
		[TFS_F16] = {"f16", "float16", "half", "f2", "<f2"},
		[TFS_BF16] = {"bf16", "bfloat16"},
		[TFS_F32] = {"f32", "float32", "single", "f4", "<f4"},
		[TFS_F64] = {"f64", "float64", "double", "f8", "<f8"},
	};

	for (size_t id = TFS_F16; id <= TFS_F64; id++)
		for (size_t i = 0; i < TFS_COUNT(spellings[id]) && spellings[id][i]; i++)
			if (strcasecmp(name, spellings[id][i]) == 0)
				return &tfs_dtypes[id];
	return NULL;
}

int tfs_float_type_choose(const char *name, bool for_npy, const struct tfs_dtype **dtype,
			  struct tfs_ctx *ctx)
{
	*dtype = float_type_named(name);
	if (!*dtype)
		return tfs_fail_usage(ctx, "--dtype takes f16, bf16, f32 or f64");
	if (for_npy && !(*dtype)->numpy)
		return tfs_fail_usage(ctx, "NumPy has no bfloat16, so npy takes f16, f32 or f64");
	return 0;
}

bool tfs_can_cast(const struct tfs_dtype *from)
{
	return from->id <= TFS_F64 || tfs_converts_to_f32(from);
}

static int fail_overflow(const struct cast *cast, double value, struct tfs_ctx *ctx)
{
	return tfs_cure(ctx,
			tfs_fail(ctx, TFS_ELIMIT,
				 "tensor %s holds %g, which would overflow to infinity as %s",
				 cast->name, value, cast->to->name),
			"choose a type with a wider range");
}

static long double wide_value_at(enum tfs_dtype_id id, const uint8_t *in, size_t index)
{
	switch (id) {
	case TFS_U32:
		return tfs_le32(in + 4 * index);
	case TFS_I32:
		return (int32_t)tfs_le32(in + 4 * index);
	case TFS_U64:
		return tfs_le64(in + 8 * index);
	case TFS_I64:
		return (int64_t)tfs_le64(in + 8 * index);
	default:
		return tfs_double_of_bits(tfs_le64(in + 8 * index));
	}
}

/* Of the two floats around an inexact value, the odd one: rounding that again is still right. */
static float round_to_odd(long double value)
{
	float nearest = (float)value;

	if (isnan(value) || nearest == value)
		return nearest;
	return tfs_float_of_bits((tfs_bits_of_float(nearest) - (fabsl(nearest) > fabsl(value))) |
				 1);
}

static void store_double(uint8_t *out, double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	bits = htole64(bits);
	memcpy(out, &bits, sizeof(bits));
}

static int widen(const struct cast *cast, const uint8_t *in, float *floats, size_t count,
		 struct tfs_ctx *ctx)
{
	enum tfs_dtype_id from = cast->from->id;

	if (from == TFS_F32 && BYTE_ORDER == BIG_ENDIAN) {
		tfs_swap_bytes(in, floats, count, sizeof(float));
	} else if (from == TFS_F32) {
		memcpy(floats, in, count * sizeof(float));
	} else if (tfs_converts_to_f32(cast->from)) {
		tfs_fastest_kernels()[from].run(in, floats, count);
	} else {
		for (size_t i = 0; i < count; i++) {
			long double value = wide_value_at(from, in, i);

			if (isfinite(value) && isinf((float)value))
				return fail_overflow(cast, (double)value, ctx);
			floats[i] = cast->to->id == TFS_F32 ? (float)value : round_to_odd(value);
		}
	}
	return 0;
}

static int narrow(const struct cast *cast, const float *floats, uint8_t *out, size_t count,
		  struct tfs_ctx *ctx)
{
	size_t done = tfs_fastest_kernels()[cast->to->id].narrow(floats, out, count);

	return done == count ? 0 : fail_overflow(cast, floats[done], ctx);
}

static int cast_tile(const struct cast *cast, const uint8_t *in, uint8_t *out, size_t count,
		     struct tfs_ctx *ctx)
{
	float floats[TILE_ELEMENTS];
	int rc;

	if (cast->to->id == TFS_F64 && !tfs_converts_to_f32(cast->from)) {
		for (size_t i = 0; i < count; i++)
			store_double(out + 8 * i, (double)wide_value_at(cast->from->id, in, i));
		return 0;
	}
	rc = widen(cast, in, floats, count, ctx);
	if (rc || cast->to->block_bytes == 2)
		return rc ? rc : narrow(cast, floats, out, count, ctx);
	for (size_t i = 0; i < count; i++)
		if (cast->to->id == TFS_F64)
			store_double(out + 8 * i, floats[i]);
		else
			tfs_store_le(out + 4 * i, tfs_bits_of_float(floats[i]), 4);
	return 0;
}

/* No more than a batch. */
static int read_elements(const struct cast *cast, uint8_t *out, uint64_t first, size_t count,
			 struct tfs_ctx *ctx)
{
	size_t in_bytes = cast->from->block_bytes, out_bytes = cast->to->block_bytes;
	uint8_t in[BATCH_BYTES];
	int rc = tfs_source_read(cast->source.inner, in, count * in_bytes, first * in_bytes, ctx);

	for (size_t done = 0; !rc && done < count; done += TILE_ELEMENTS)
		rc = cast_tile(cast, in + done * in_bytes, out + done * out_bytes,
			       tfs_min(count - done, TILE_ELEMENTS), ctx);
	return rc;
}

static int cast_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	const struct cast *cast = (struct cast *)source;
	size_t width = cast->to->block_bytes;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		size_t skip = (offset + done) % width;
		size_t count = tfs_min((len - done) / width, BATCH_BYTES / cast->from->block_bytes);
		bool partial = skip || !count;
		uint8_t element[sizeof(double)];

		rc = read_elements(cast, partial ? element : (uint8_t *)buf + done,
				   (offset + done) / width, partial ? 1 : count, ctx);
		step = partial ? tfs_min(width - skip, len - done) : count * width;
		if (!rc && partial)
			memcpy((char *)buf + done, element + skip, step);
	}
	return rc;
}

static uint64_t cast_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct cast *cast = (struct cast *)source;
	size_t in_bytes = cast->from->block_bytes, out_bytes = cast->to->block_bytes;
	uint64_t first = offset / out_bytes, end = (offset + len) / out_bytes;
	uint64_t unit_bytes =
		tfs_source_prefetch(source->inner, first * in_bytes, (end - first) * in_bytes);

	return tfs_min(unit_bytes, TFS_COARSE) / in_bytes * out_bytes;
}

struct tfs_source *tfs_cast_new(struct tfs_source *elements, const struct tfs_dtype *from,
				const struct tfs_dtype *to, struct tfs_text name)
{
	static const struct tfs_source_ops ops = {.read = cast_read, .prefetch = cast_prefetch};
	struct cast *cast;

	if (from == to)
		return tfs_source_get(elements);
	if (to->id == TFS_F32 && tfs_converts_to_f32(from))
		return tfs_f32_new(elements, from);
	cast = tfs_source_alloc(sizeof(*cast), &ops, elements,
				elements->size / from->block_bytes * to->block_bytes);
	if (!cast)
		return NULL;
	tfs_prepare_tables();
	cast->from = from;
	cast->to = to;
	snprintf(cast->name, sizeof(cast->name), "%.*s", TFS_QUOTE(name));
	return &cast->source;
}
