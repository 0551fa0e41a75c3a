#include "config.h"

#include <math.h>

#include "../support/support.h"
#include "base/json_writer.h"
#include "base/limits.h"

static struct tfs_ctx ctx;

static struct tfs_json parse(const char *document)
{
	struct tfs_json root;

	assert_ok(tfs_json_parse(tfs_text_of(document), &root, &ctx), &ctx);
	return root;
}

static const char *const bad_documents[] = {
	"",   "{",	 "[1,]",   "{\"a\" 1}", "{1:2}",       "01",	 "1.",	"-.5",	 "+1",
	"1e", "{} junk", "\"\t\"", "\"\\x\"",	"\"\\u12g4\"", "\"open", "nul", "[1 2]",
};

START_TEST(bad_syntax)
{
	struct tfs_json root;

	assert_fails(tfs_json_parse(tfs_text_of(bad_documents[_i]), &root, &ctx), &ctx,
		     TFS_ECORRUPT, "invalid JSON");
}
END_TEST

START_TEST(bad_nesting_names_the_limit)
{
	struct tfs_buf text = {0};
	struct tfs_json root;

	tfs_buf_repeat(&text, '[', TFS_MAX_NESTING + 1);
	tfs_buf_repeat(&text, ']', TFS_MAX_NESTING + 1);
	assert_fails(tfs_json_parse(tfs_text_in(&text), &root, &ctx), &ctx, TFS_ELIMIT,
		     "limit of 128");
	assert_ok(tfs_json_parse((struct tfs_text){text.data + 1, text.len - 2}, &root, &ctx),
		  &ctx);
	tfs_buf_free(&text);
}
END_TEST

START_TEST(good_integers_keep_every_digit)
{
	uint64_t big;
	int64_t small;

	ck_assert(tfs_json_u64(parse("18446744073709551615"), &big) && big == UINT64_MAX);
	ck_assert(tfs_json_i64(parse("-9223372036854775808"), &small) && small == INT64_MIN);
	ck_assert(!tfs_json_u64(parse("18446744073709551616"), &big));
	ck_assert(!tfs_json_i64(parse("9223372036854775808"), &small));
	ck_assert(!tfs_json_u64(parse("1.0"), &big) && !tfs_json_u64(parse("-1"), &big));
}
END_TEST

START_TEST(good_reals)
{
	double number;

	assert_ok(tfs_json_double(parse("-2.5e-1"), &number, &ctx), &ctx);
	ck_assert(number == -0.25);
	assert_ok(tfs_json_double(parse("-Infinity"), &number, &ctx), &ctx);
	ck_assert(number == -INFINITY);
	assert_fails(tfs_json_double(parse("\"1\""), &number, &ctx), &ctx, TFS_ECORRUPT, "number");
}
END_TEST

START_TEST(good_strings_keep_nul_and_lone_surrogates)
{
	struct tfs_buf text = {0};

	assert_ok(tfs_json_string(parse("\"a\\u0000\\\\u0000\\ud83d\\ude00\\u0000\""), &text, &ctx),
		  &ctx);
	ck_assert_uint_eq(text.len, 13);
	ck_assert_mem_eq(text.data, "a\0\\u0000\xf0\x9f\x98\x80\0", 13);
	assert_ok(tfs_json_string(parse("\"\\udce9\\ud800\\ud83d\\ude00\\udbff\""), &text, &ctx),
		  &ctx);
	ck_assert_str_eq(text.data, "\xed\xb3\xa9\xed\xa0\x80\xf0\x9f\x98\x80\xed\xaf\xbf");
	tfs_buf_free(&text);
}
END_TEST

START_TEST(good_the_last_member_wins)
{
	struct tfs_json object = parse(
		"\xef\xbb\xbf{\"a/\": 1,\r\n\"A/\": \"}\\\\\", \"\\u0061\\/\" : [3, {\"a/\": 4}]}");

	ck_assert_uint_eq(tfs_json_count(tfs_json_get(object, "a/")), 2);
	ck_assert_int_eq(tfs_json_type(tfs_json_get(object, "a")), TFS_JSON_ABSENT);
}
END_TEST

START_TEST(good_output_is_valid_whatever_goes_in)
{
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text};

	tfs_json_begin_object(&out);
	tfs_json_put_text(tfs_json_key(&out, "text"),
			  (struct tfs_text){"\0\"\xff\xc2\x9b\xed\xa0\x80é", 10});
	tfs_json_put_value(tfs_json_key(&out, "copy"), parse("[NaN,1E400,{}]"));
	tfs_json_put_double(tfs_json_key(&out, "exact"), 0.1 + 0.2);
	tfs_json_put_double(tfs_json_key(&out, "whole"), 3);
	tfs_json_put_i64(tfs_json_key(&out, "least"), INT64_MIN);
	tfs_json_end_object(&out);
	ck_assert_str_eq(text.data,
			 "{\n"
			 "  \"text\": \"\\u0000\\\"\\ufffd\\u009b\\ufffd\\ufffd\\ufffdé\",\n"
			 "  \"copy\": [\"NaN\", 1E400, {}],\n"
			 "  \"exact\": 0.30000000000000004,\n"
			 "  \"whole\": 3.0,\n"
			 "  \"least\": -9223372036854775808\n"
			 "}\n");
	tfs_buf_free(&text);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, bad_syntax, 0, TFS_COUNT(bad_documents));
	tcase_add_test(tests, bad_nesting_names_the_limit);
	tcase_add_test(tests, good_integers_keep_every_digit);
	tcase_add_test(tests, good_reals);
	tcase_add_test(tests, good_strings_keep_nul_and_lone_surrogates);
	tcase_add_test(tests, good_the_last_member_wins);
	tcase_add_test(tests, good_output_is_valid_whatever_goes_in);
}
