#include "config.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

#include "../support/support.h"
#include "base/bytes.h"
#include "tensor/convert.h"
#include "tensor/convert/kernel.h"

#define INPUT_BYTES (4 * 65536)
#define QUIET_NAN 0x7fc00000

/*
 * The CRC-32 of what each reference makes of make_input(). NumPy 2.4.6 and ml_dtypes 0.7.0 made
 * those of the plain types. dequantize_row_* of ggml d99724f made those of the block types, with
 * each NaN replaced by QUIET_NAN, since the sign of a computed NaN depends on the processor. ggml
 * has no routine for Q8_1, so that is its Q8_0 on the same blocks without their sums.
 */
static const struct {
	enum tfs_dtype_id id;
	uint32_t crc;
} known[] = {
	{TFS_BOOL, 0x0fb2ffec},	   {TFS_U8, 0x7f0a4bb2},	  {TFS_I8, 0xf2007922},
	{TFS_U16, 0xff1a67f8},	   {TFS_I16, 0x6b58cc04},	  {TFS_F16, 0x4d8e95e9},
	{TFS_BF16, 0x769dccca},	   {TFS_F8_E5M2, 0xae9ab6f4},	  {TFS_F8_E4M3, 0x27d24f6c},
	{TFS_F8_E8M0, 0xe74883cd}, {TFS_F8_E4M3FNUZ, 0xc56c4f98}, {TFS_F8_E5M2FNUZ, 0xb0edd56f},
	{TFS_F4, 0xfd9116b1},	   {TFS_Q4_0, 0x21f83de6},	  {TFS_Q4_1, 0xd58dbc3e},
	{TFS_Q5_0, 0xb124e33b},	   {TFS_Q5_1, 0xe4a673fa},	  {TFS_Q8_0, 0xfb78f890},
	{TFS_Q8_1, 0x2a7b03ab},	   {TFS_Q2_K, 0x1fc1f8aa},	  {TFS_Q3_K, 0xddc940e1},
	{TFS_Q4_K, 0xcbd84f19},	   {TFS_Q5_K, 0xf7e72d92},	  {TFS_Q6_K, 0x90bd6679},
	{TFS_Q8_K, 0x24a2217a},	   {TFS_IQ2_XXS, 0x57148655},	  {TFS_IQ2_XS, 0xbcc752a4},
	{TFS_IQ3_XXS, 0x2ec7841c}, {TFS_IQ1_S, 0xccc44664},	  {TFS_IQ4_NL, 0x505150ca},
	{TFS_IQ3_S, 0x08199d5a},   {TFS_IQ2_S, 0x2639ad52},	  {TFS_IQ4_XS, 0x14c18695},
	{TFS_IQ1_M, 0x8423bbe8},   {TFS_TQ1_0, 0x0b1bcd3c},	  {TFS_TQ2_0, 0xc0fc23dc},
	{TFS_MXFP4, 0x787a48c3},   {TFS_NVFP4, 0x15d54677},	  {TFS_Q1_0, 0xf68ef1fa},
	{TFS_Q2_0, 0x69d9e967},	   {TFS_I4, 0x67fcf33e},	  {TFS_U4, 0x4484fcac},
};

/* Every 16-bit number in order, and then as many bytes of noise. */
static const uint8_t *make_input(void)
{
	static uint8_t input[INPUT_BYTES];
	uint64_t seed = 1;

	for (size_t at = 0; at < INPUT_BYTES / 2; at += 2)
		tfs_store_le(input + at, at / 2, 2);
	for (size_t at = INPUT_BYTES / 2; at < INPUT_BYTES; at += 8)
		tfs_store_le(input + at, test_random(&seed), 8);
	return input;
}

static size_t out_bytes(const struct tfs_dtype *dtype, size_t blocks)
{
	return blocks * dtype->block_elements * sizeof(float);
}

static struct tfs_source *open_f32(const struct tfs_dtype *dtype, const void *input, size_t blocks)
{
	struct tfs_source *raw = test_source(input, blocks * dtype->block_bytes);
	struct tfs_source *f32 = tfs_f32_new(raw, dtype);

	tfs_source_put(raw);
	ck_assert_uint_eq(f32->size, out_bytes(dtype, blocks));
	return f32;
}

static void unify_nans(struct tfs_buf *values)
{
	for (size_t at = 0; at < values->len; at += sizeof(float))
		if ((tfs_le32(values->data + at) & INT32_MAX) > 0x7f800000)
			tfs_store_le(values->data + at, QUIET_NAN, sizeof(float));
}

START_TEST(good_values_equal_the_reference)
{
	const struct tfs_dtype *dtype = &tfs_dtypes[known[_i].id];
	struct tfs_source *f32 = open_f32(dtype, make_input(), INPUT_BYTES / dtype->block_bytes);
	struct tfs_buf values = {0};
	struct tfs_ctx ctx = {0};

	assert_ok(tfs_source_load_all(f32, &values, &ctx), &ctx);
	if (tfs_dtype_is_block(dtype))
		unify_nans(&values);
	ck_assert_msg(crc32(0, (const uint8_t *)values.data, (unsigned)values.len) == known[_i].crc,
		      "%s differs", dtype->name);
	tfs_buf_free(&values);
	tfs_source_put(f32);
}
END_TEST

/* The buffers are misaligned, and end where the data does, for the sanitizers to watch. */
static void compare_paths(const struct tfs_dtype *dtype, const uint8_t *input, size_t blocks)
{
	size_t in_len = blocks * dtype->block_bytes, len = out_bytes(dtype, blocks);
	uint8_t *in = malloc(in_len + 1), *portable = malloc(len + 1), *fastest = malloc(len + 3);

	if (!in || !portable || !fastest)
		abort();
	memcpy(in + 1, input, in_len);
	tfs_prepare_tables();
	tfs_portable_kernels()[dtype->id].run(in + 1, portable + 1, blocks);
	tfs_fastest_kernels()[dtype->id].run(in + 1, fastest + 3, blocks);
	ck_assert_msg(memcmp(portable + 1, fastest + 3, len) == 0, "%zu blocks of %s differ",
		      blocks, dtype->name);
	free(in);
	free(portable);
	free(fastest);
}

START_TEST(good_paths_agree)
{
	const struct tfs_dtype *dtype = &tfs_dtypes[known[_i].id];
	const uint8_t *input = make_input();

	compare_paths(dtype, input, INPUT_BYTES / dtype->block_bytes);
	for (size_t blocks = 0; blocks < 35; blocks++)
		compare_paths(dtype, input + INPUT_BYTES / 2 + blocks, blocks);
}
END_TEST

START_TEST(good_paths_agree_on_zeros_infinities_and_nans)
{
	static const uint8_t special[] = {0x00, 0x00, 0x01, 0x7c, 0x7d, 0x7f, 0x80, 0xfc, 0xff};
	const struct tfs_dtype *dtype = &tfs_dtypes[known[_i].id];
	static uint8_t input[INPUT_BYTES / 4];
	uint64_t seed = 2;

	for (size_t at = 0; at < sizeof(input); at++)
		input[at] = special[test_random(&seed) % sizeof(special)];
	compare_paths(dtype, input, sizeof(input) / dtype->block_bytes);
}
END_TEST

START_TEST(good_reads_at_any_offset)
{
	const struct tfs_dtype *dtype = &tfs_dtypes[known[_i].id];
	struct tfs_source *f32 =
		open_f32(dtype, make_input() + INPUT_BYTES / 2, 4000 / dtype->block_bytes);
	struct tfs_buf whole = {0};
	struct tfs_ctx ctx = {0};
	uint64_t seed = 3;
	char part[3000];

	assert_ok(tfs_source_load_all(f32, &whole, &ctx), &ctx);
	for (int round = 0; round < 100; round++) {
		size_t offset = test_random(&seed) % whole.len;
		size_t len = tfs_min(test_random(&seed) % sizeof(part), whole.len - offset);

		assert_ok(tfs_source_read(f32, part, len, offset, &ctx), &ctx);
		ck_assert_msg(memcmp(part, whole.data + offset, len) == 0, "%s differs at %zu",
			      dtype->name, offset);
	}
	tfs_buf_free(&whole);
	tfs_source_put(f32);
}
END_TEST

START_TEST(good_f32_is_its_own_view)
{
	struct tfs_source *raw = test_source("abcd", 4);
	struct tfs_source *f32 = tfs_f32_new(raw, &tfs_dtypes[TFS_F32]);

	ck_assert_ptr_eq(f32, raw);
	tfs_source_put(f32);
	tfs_source_put(raw);
}
END_TEST

START_TEST(unsupported_types_are_those_without_a_reference)
{
	const struct tfs_dtype foreign = {TFS_FOREIGN, "99", 1, 1, NULL};
	bool converts[TFS_FOREIGN] = {[TFS_F32] = true};

	for (size_t i = 0; i < TFS_COUNT(known); i++)
		converts[known[i].id] = true;
	for (size_t id = 0; id < TFS_FOREIGN; id++)
		ck_assert_msg(tfs_converts_to_f32(&tfs_dtypes[id]) == converts[id], "%s",
			      tfs_dtypes[id].name);
	ck_assert(!tfs_converts_to_f32(&foreign));
}
END_TEST

/* All the ways to end a float's upper half, which hold every tie, and both sides of each. */
START_TEST(good_paths_agree_on_rounding)
{
	static const uint16_t endings[] = {0,	   1,	   0xfff,  0x1000, 0x1001, 0x3000,
					   0x7fff, 0x8000, 0x8001, 0xefff, 0xf000, 0xffff};
	enum tfs_dtype_id id = _i ? TFS_BF16 : TFS_F16;
	float limit = _i ? 0x1.ffp127F : 65520.0F;

	for (uint32_t upper = 0; upper <= UINT16_MAX; upper++) {
		float in[2 * TFS_COUNT(endings)];
		uint8_t portable[sizeof(in) / 2], fastest[sizeof(in) / 2];
		size_t count = TFS_COUNT(in), overflow = count;

		for (size_t i = count; i--;) {
			in[i] = tfs_float_of_bits(upper << 16 | endings[i / 2]);
			if (isfinite(in[i]) && fabsf(in[i]) >= limit)
				overflow = i;
		}
		if (tfs_portable_kernels()[id].narrow(in, portable, count) != overflow ||
		    tfs_fastest_kernels()[id].narrow(in, fastest, count) != overflow ||
		    memcmp(portable, fastest, sizeof(portable)) != 0)
			ck_abort_msg("%s differs at %04x", tfs_dtypes[id].name, upper);
	}
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_values_equal_the_reference, 0, TFS_COUNT(known));
	tcase_add_loop_test(tests, good_paths_agree, 0, TFS_COUNT(known));
	tcase_add_loop_test(tests, good_paths_agree_on_zeros_infinities_and_nans, 0,
			    TFS_COUNT(known));
	tcase_add_loop_test(tests, good_reads_at_any_offset, 0, TFS_COUNT(known));
	tcase_add_loop_test(tests, good_paths_agree_on_rounding, 0, 2);
	tcase_add_test(tests, good_f32_is_its_own_view);
	tcase_add_test(tests, unsupported_types_are_those_without_a_reference);
}
