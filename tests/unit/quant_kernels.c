/* The tests of the schemes run only the fastest kernels. These hold the portable ones to them. */
#include "config.h"

#include "../support/support.h"
#include "quant/kernels/kernels.h"

#define MOST_VALUES 300
#define GROUPS 7

struct results {
	uint8_t codes[3][MOST_VALUES];
	float values[4][MOST_VALUES];
};

static void run(const struct tfs_quant_kernels *kernels, size_t count, unsigned bits,
		struct results *out)
{
	uint8_t in[4 * MOST_VALUES + TFS_UNPACK_SLACK_BYTES];
	uint8_t codes[MOST_VALUES + TFS_UNPACK_SLACK_BYTES];
	float numbers[2 * MOST_VALUES];
	struct tfs_row_terms terms = {numbers + 1, numbers + 2, numbers + 3, 0.3F};
	struct tfs_term_pair pairs[GROUPS];
	uint32_t groups[MOST_VALUES];
	float integers[256];
	struct tfs_strip strip = {codes, out->values[0], count, numbers,
				  bits <= 4 ? TFS_FEW_LEVELS : TFS_ANY_LEVELS};
	uint64_t state = bits;

	test_fill_random(in, sizeof(in), count);
	for (size_t i = 0; i < TFS_COUNT(numbers); i++)
		numbers[i] = (float)(test_random(&state) % 9999) / 77 - 50;
	for (size_t i = 0; i < MOST_VALUES; i++)
		groups[i] = in[i] % GROUPS;
	memcpy(pairs, numbers, sizeof(pairs));

	kernels->unpack_high_nibble_first(in, codes, count);
	memcpy(out->codes[0], codes, count);
	kernels->unpack_stream(in, codes, count, bits < 8 ? bits : 7);
	memcpy(out->codes[1], codes, count);
	kernels->unpack_words(in, codes, count, (unsigned)(count % 24), bits);
	memcpy(out->codes[2], codes, count);
	for (size_t i = 0; i < TFS_COUNT(integers); i++)
		integers[i] = (float)i - 8;
	if (count % 2) {
		strip.levels = integers;
		strip.kind = TFS_INTEGER_LEVELS;
	}
	kernels->look_up(&strip);
	strip.out = out->values[1];
	kernels->scale_columns(&strip, numbers + 5);
	strip.out = out->values[2];
	kernels->scale_groups(&strip, 5, 1 + count % 40, &terms);
	strip.out = out->values[3];
	kernels->scale_scattered(&strip, groups, pairs);
}

START_TEST(good_portable_kernels_give_the_same_bits)
{
	for (size_t count = 1; count <= MOST_VALUES; count++) {
		struct results portable = {0}, fastest = {0};
		unsigned bits = 2 + (unsigned)(count % 7);

		run(&tfs_portable_quant_kernels, count, bits, &portable);
		run(tfs_fastest_quant_kernels(), count, bits, &fastest);
		ck_assert_mem_eq(&portable, &fastest, sizeof(portable));
	}
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_portable_kernels_give_the_same_bits);
}
