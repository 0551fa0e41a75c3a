/* The record table that an AlphaFold 3 model keeps with its stream. */
#include "config.h"

#include <zstd.h>

#include "../support/support.h"
#include "format/format.h"
#include "stream/stream.h"

#define TEXT(literal) literal, sizeof(literal) - 1

/* The header of a scalar int8 in the scope "s", with a name of one letter. */
#define HEADER(name) "\1\0\0\0\1\0\0\0\4\0\0\0\0\0\0\0\1\0\0\0s" name "int8"

static const char records[] = HEADER("a") "1" HEADER("b") "2";

static const struct {
	struct tfs_text note;
	const char *last_name; /* "s/b" shows that the stream was walked */
} cases[] = {
	{{TEXT(HEADER("a") HEADER("z"))}, "s/z"},
	{{TEXT(HEADER("z"))}, "s/b"},
	{{TEXT(HEADER("a") HEADER("y") HEADER("z"))}, "s/b"},
	{{TEXT(HEADER("a") HEADER("z") "\1")}, "s/b"},
	{{TEXT(HEADER("a") HEADER(""))}, "s/b"},
};

START_TEST(good_note_is_used_only_if_it_fits)
{
	uint8_t packed[256];
	size_t len = ZSTD_compress(packed, sizeof(packed), records, sizeof(records) - 1, 1);
	struct tfs_runtime *runtime = test_runtime(1 << 20);
	struct tfs_source *input = test_source(packed, len);
	struct tfs_source *file =
		tfs_stream_new(runtime, tfs_compression_of(packed, len), input, NULL);
	struct tfs_model *model = tfs_model_new(runtime);
	struct tfs_ctx ctx = {0};
	uint64_t size;

	assert_ok(tfs_source_size(file, &size, &ctx), &ctx);
	tfs_stream_set_note(file, cases[_i].note);
	assert_ok(tfs_model_add_file(model, &(struct tfs_model_file){"m", "m", "zstd", file, NULL},
				     &ctx),
		  &ctx);
	assert_ok(tfs_af3.read(model, file, &ctx), &ctx);
	ck_assert_uint_eq(model->tensors.count, 2);
	ck_assert_str_eq(model->tensors.items[1].name.data, cases[_i].last_name);
	tfs_model_free(model);
	tfs_source_put(file);
	tfs_source_put(input);
	tfs_runtime_free(runtime);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_note_is_used_only_if_it_fits, 0, TFS_COUNT(cases));
}
