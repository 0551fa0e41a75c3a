#include "config.h"

#include "tensor/boxes.h"

#include <stdlib.h>

#include "../support/support.h"
#include "base/limits.h"

#define MOST_AXES 4
#define MOST_BOXES 40
#define WIDTH 3

struct array {
	struct tfs_box_shape shape;
	uint64_t extents[MOST_AXES], starts[MOST_BOXES][MOST_AXES], sizes[MOST_BOXES][MOST_AXES];
	struct tfs_box boxes[MOST_BOXES];
	size_t count, len;
	uint8_t *bytes;
};

static uint64_t below(uint64_t limit, uint64_t *seed)
{
	return limit ? test_random(seed) % limit : 0;
}

/* Cuts boxes in two at random, which soon leaves no grid. */
static void cut_up(struct array *array, uint64_t *seed)
{
	memcpy(array->sizes[0], array->extents, sizeof(array->extents));
	array->count = 1;
	for (size_t cuts = test_random(seed) % MOST_BOXES; cuts--;) {
		size_t box = below(array->count, seed), added = array->count;
		size_t axis = below(array->shape.rank, seed);
		uint64_t kept = below(array->sizes[box][axis], seed);

		if (!kept)
			continue;
		memcpy(array->starts[added], array->starts[box], sizeof(array->extents));
		memcpy(array->sizes[added], array->sizes[box], sizeof(array->extents));
		array->starts[added][axis] += kept;
		array->sizes[added][axis] -= kept;
		array->sizes[box][axis] = kept;
		array->count++;
	}
}

static void append_box(const struct array *array, size_t box, size_t axis, uint64_t index,
		       struct tfs_buf *out)
{
	uint64_t first = index * array->extents[axis] + array->starts[box][axis];

	if (axis == array->shape.rank - 1)
		tfs_buf_add(out, array->bytes + first * WIDTH, array->sizes[box][axis] * WIDTH);
	for (uint64_t i = 0; axis < array->shape.rank - 1 && i < array->sizes[box][axis]; i++)
		append_box(array, box, axis + 1, first + i, out);
}

/* Each is a few bands long. */
static void make_array(struct array *array, uint64_t seed)
{
	static const uint64_t sides[MOST_AXES] = {500000, 700, 80, 26};

	*array = (struct array){.shape = {1 + seed % MOST_AXES, array->extents, WIDTH},
				.len = WIDTH};
	for (size_t i = 0; i < array->shape.rank; i++) {
		array->extents[i] = sides[array->shape.rank - 1] + test_random(&seed) % 5;
		array->len *= array->extents[i];
	}
	array->bytes = malloc(array->len);
	test_fill_random(array->bytes, array->len, seed);
	cut_up(array, &seed);
	for (size_t n = 0; n < array->count; n++) {
		struct tfs_buf own = {0};

		append_box(array, n, 0, 0, &own);
		array->boxes[n] =
			(struct tfs_box){array->starts[n], array->sizes[n], tfs_memory_new(&own)};
	}
}

static void free_array(struct array *array)
{
	for (size_t n = 0; n < array->count; n++)
		tfs_source_put(array->boxes[n].source);
	free(array->bytes);
}

START_TEST(good_any_tiling_gives_the_array)
{
	struct tfs_runtime *runtime = test_runtime(4 * TFS_MIB);
	struct tfs_source *joined;
	struct tfs_buf read = {0};
	struct tfs_ctx ctx = {0};
	struct array array;

	make_array(&array, (uint64_t)_i);
	assert_ok(tfs_boxes_join(runtime, &array.shape, array.boxes, array.count, &joined, &ctx),
		  &ctx);
	assert_ok(tfs_source_load_all(joined, &read, &ctx), &ctx);
	ck_assert_uint_eq(read.len, array.len);
	ck_assert(memcmp(read.data, array.bytes, array.len) == 0);
	tfs_buf_free(&read);
	tfs_source_put(joined);
	free_array(&array);
	tfs_runtime_free(runtime);
}
END_TEST

/* Moving a box keeps the total size, so the overlap and the gap cancel out. */
START_TEST(bad_a_moved_box_is_refused)
{
	struct tfs_source *joined;
	struct tfs_ctx ctx = {0};
	struct array array;

	make_array(&array, (uint64_t)_i);
	for (size_t n = 0; n < array.count; n++) {
		for (size_t axis = 0; axis < array.shape.rank; axis++) {
			array.starts[n][axis]++;
			ck_assert_int_eq(tfs_boxes_join(NULL, &array.shape, array.boxes,
							array.count, &joined, &ctx),
					 -TFS_ECORRUPT);
			array.starts[n][axis]--;
		}
	}
	assert_fails(
		tfs_boxes_join(NULL, &array.shape, array.boxes + 1, array.count - 1, &joined, &ctx),
		&ctx, TFS_ECORRUPT, "gap");
	free_array(&array);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_any_tiling_gives_the_array, 0, 24);
	tcase_add_loop_test(tests, bad_a_moved_box_is_refused, 0, 8);
}
