/* gzip members, raw deflate, and their restart points. */
#include "config.h"

#define ZLIB_CONST
#include <zlib.h>

#include "../support/recording.h"

enum {
	RAW = -MAX_WBITS,
	GZIP = MAX_WBITS + 16
};

/* Appends a member. It is flushed every `flush_bytes` and before its end, unless that is 0. */
static void add_member(struct tfs_buf *file, const struct tfs_buf *data, int wrapper, int level,
		       size_t flush_bytes)
{
	size_t room = 2 * data->len + 1024;
	z_stream zlib = {.next_in = (const Bytef *)data->data, .avail_out = (uInt)room};

	zlib.next_out = (Bytef *)tfs_buf_extend(file, room);
	ck_assert(deflateInit2(&zlib, level, Z_DEFLATED, wrapper, 8, Z_DEFAULT_STRATEGY) == Z_OK);
	while (flush_bytes && zlib.total_in < data->len) {
		zlib.avail_in = (uInt)tfs_min(flush_bytes, data->len - zlib.total_in);
		ck_assert(deflate(&zlib, flush_bytes % 2 ? Z_PARTIAL_FLUSH : Z_SYNC_FLUSH) == Z_OK);
	}
	zlib.avail_in = (uInt)(data->len - zlib.total_in);
	ck_assert(deflate(&zlib, Z_FINISH) == Z_STREAM_END);
	tfs_buf_truncate(file, file->len - zlib.avail_out);
	deflateEnd(&zlib);
}

static struct tfs_buf data, file;

static void make(enum data_kind kind, size_t len, int level, size_t flush_bytes)
{
	data = test_data(kind, len, len);
	add_member(&file, &data, GZIP, level, flush_bytes);
}

static void clear(void)
{
	tfs_buf_free(&data);
	tfs_buf_free(&file);
}

/* Returns the number of points. */
static size_t assert_good(size_t frames)
{
	struct recording recording = assert_decodes(&tfs_gzip, &file, &data);
	size_t points = recording.point_count;

	ck_assert_uint_eq(recording.frames.count, frames);
	recording_free(&recording);
	return points;
}

START_TEST(good_any_level_and_data)
{
	static const int levels[] = {0, 1, 1, 4, 6};
	static const size_t flushes[] = {0, 0, 3001, TFS_PIECE_BYTES};
	size_t points = 0;

	for (uint64_t round = 0, seed = 1; round < 2 * DATA_KINDS; round++) {
		size_t len = 2 * TFS_MIB + test_random(&seed) % TFS_MIB;
		int level = levels[test_random(&seed) % TFS_COUNT(levels)];

		make((enum data_kind)(round % DATA_KINDS), len, level,
		     flushes[test_random(&seed) % TFS_COUNT(flushes)]);
		points += assert_good(1);
		clear();
	}
	ck_assert_uint_gt(points, 20);
}
END_TEST

START_TEST(good_weights_get_a_point_for_each_mebibyte)
{
	struct recording recording;

	make(DATA_BF16, 4 * TFS_MIB, 1, 0);
	recording = assert_decodes(&tfs_gzip, &file, &data);
	ck_assert_uint_eq(recording.point_count, 4);
	ck_assert_uint_eq(recording.piece_count, 9);
	assert_damaged_states(&recording);
	recording_free(&recording);
}
END_TEST

START_TEST(good_windows_too_dear_for_the_index_widen_the_spans)
{
	make(DATA_PERIODIC, 32 * TFS_MIB, 4, 100000);
	ck_assert_uint_eq(assert_good(1), 2);
}
END_TEST

START_TEST(good_end_near_a_piece_boundary)
{
	make(DATA_TEXT, TFS_PIECE_BYTES - 1 + (size_t)_i / 2, 1, (size_t)_i % 2 * TFS_PIECE_BYTES);
	assert_good(1);
}
END_TEST

START_TEST(good_end_where_a_point_would_be)
{
	make(DATA_NOISE, 2 * TFS_PIECE_BYTES - 128 * TFS_KIB, 1, 128 * TFS_KIB);
	ck_assert_uint_eq(assert_good(1), 0);
}
END_TEST

START_TEST(good_members_and_trailing_bytes)
{
	struct tfs_buf more = test_data(DATA_BF16, 2 * TFS_MIB, 1);

	make(DATA_TEXT, 5000, 6, 0);
	add_member(&file, &(struct tfs_buf){0}, GZIP, 6, 0);
	add_member(&file, &more, GZIP, 1, 0);
	tfs_buf_add(&data, more.data, more.len);
	tfs_buf_repeat(&file, _i % 2 ? 'x' : 0, _i < 2 ? 1 : 512);
	ck_assert_uint_eq(assert_good(3), 2);
	tfs_buf_free(&more);
}
END_TEST

START_TEST(good_safetensors_length_is_not_taken_for_the_magic)
{
	ck_assert(!tfs_gzip.recognise((const uint8_t *)"\x1f\x8b\x08\0\0\0\0\0{\"a\":{\"d", 16));
	ck_assert(!tfs_gzip.recognise((const uint8_t *)"\x1f\x8b", 2));
	ck_assert(tfs_gzip.recognise((const uint8_t *)"\x1f\x8b\x08", 3));
}
END_TEST

START_TEST(bad_cuts)
{
	size_t first;

	make(DATA_TEXT, 1500, 6, 700);
	ck_assert_uint_eq(assert_cuts(&tfs_gzip, &file, &data, 1, 1), data.len);
	first = file.len;
	add_member(&file, &(struct tfs_buf){0}, GZIP, 6, 0);
	ck_assert_uint_eq(assert_cuts(&tfs_gzip, &file, &data, first + 1, 1), data.len);
	clear();
	make(DATA_BF16, 3 * TFS_PIECE_BYTES, 1, 0);
	ck_assert_uint_gt(assert_cuts(&tfs_gzip, &file, &data, 1, 100000), 2 * TFS_PIECE_BYTES);
}
END_TEST

START_TEST(bad_flipped_bits)
{
	struct tfs_buf first;

	make(DATA_TEXT, 1500, 6, 700);
	first = test_data(DATA_TEXT, 300, 1);
	add_member(&file, &first, GZIP, 6, 0);
	tfs_buf_add(&data, first.data, first.len);
	assert_flips(&tfs_gzip, &file, &data, 0);
	tfs_buf_free(&first);
}
END_TEST

START_TEST(bad_checksum_withholds_the_last_piece)
{
	struct recording recording = {.compression = &tfs_gzip};
	struct tfs_ctx ctx = {0};

	make(DATA_TEXT, 2 * TFS_PIECE_BYTES, 1, TFS_PIECE_BYTES);
	file.data[file.len - 6] ^= 1;
	assert_fails(record_file(&recording, file.data, file.len, &ctx), &ctx, TFS_ECORRUPT,
		     "corrupt gzip data: checksum mismatch");
	ck_assert_uint_lt(recording.content.len, data.len);
	recording_free(&recording);
}
END_TEST

START_TEST(bad_start)
{
	tfs_buf_puts(&file, "something else");
	assert_refused(&tfs_gzip, &file, TFS_ECORRUPT, "no header");
}
END_TEST

static struct tfs_frame make_deflate(size_t len)
{
	data = test_data(DATA_BF16, len, 1);
	tfs_buf_puts(&file, "before");
	add_member(&file, &data, RAW, 1, 0);
	return (struct tfs_frame){6, file.len, len, crc32(0, (Bytef *)data.data, (uInt)len)};
}

START_TEST(good_deflate)
{
	struct recording recording = {.compression = &tfs_deflate};
	struct tfs_frame frame = make_deflate(2 * TFS_MIB);
	struct tfs_ctx ctx = {0};

	if (_i) {
		frame.detail = TFS_UNKNOWN;
		frame.in_end += 2;
		tfs_buf_puts(&file, "after");
	}
	assert_ok(record_frame(&recording, file.data, file.len, frame, &ctx), &ctx);
	assert_recording(&recording, &data);
	ck_assert_uint_eq(recording.point_count, 2);
	recording_free(&recording);
}
END_TEST

static void assert_bad_deflate(struct tfs_frame frame, size_t len, int code, const char *words)
{
	struct recording recording = {.compression = &tfs_deflate};
	struct tfs_ctx ctx = {0};

	assert_fails(record_frame(&recording, file.data, len, frame, &ctx), &ctx, code, words);
	ck_assert_uint_lt(recording.content.len, frame.size);
	recording_free(&recording);
}

START_TEST(bad_deflate)
{
	struct tfs_frame good = make_deflate(TFS_PIECE_BYTES + 1), bad = good;

	assert_bad_deflate(good, file.len / 2, TFS_ETRUNCATED, "middle of its deflate data");
	bad.detail ^= 1;
	assert_bad_deflate(bad, file.len, TFS_ECORRUPT, "corrupt deflate data: checksum mismatch");
	bad = good;
	bad.size--;
	assert_bad_deflate(bad, file.len, TFS_ECORRUPT, "stated size");
	bad.size += 2;
	assert_bad_deflate(bad, file.len, TFS_ECORRUPT, "stated size");
	bad = good;
	bad.in_end--;
	assert_bad_deflate(bad, file.len, TFS_ECORRUPT, "past its stated end");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, clear);
	tcase_add_test(tests, good_any_level_and_data);
	tcase_add_test(tests, good_weights_get_a_point_for_each_mebibyte);
	tcase_add_test(tests, good_windows_too_dear_for_the_index_widen_the_spans);
	tcase_add_loop_test(tests, good_end_near_a_piece_boundary, 0, 6);
	tcase_add_test(tests, good_end_where_a_point_would_be);
	tcase_add_loop_test(tests, good_members_and_trailing_bytes, 0, 4);
	tcase_add_test(tests, good_safetensors_length_is_not_taken_for_the_magic);
	tcase_add_test(tests, bad_cuts);
	tcase_add_test(tests, bad_flipped_bits);
	tcase_add_test(tests, bad_checksum_withholds_the_last_piece);
	tcase_add_test(tests, bad_start);
	tcase_add_loop_test(tests, good_deflate, 0, 2);
	tcase_add_test(tests, bad_deflate);
}
