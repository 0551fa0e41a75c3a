/* zstd frames: finding them, their ends, the seek table, and damage. */
#include "config.h"

#include <stdlib.h>
#include <xxhash.h>
#include <zstd.h>

#include "../support/recording.h"
#include "base/bytes.h"
#include "stream/zstd/frames.h"

#define EMPTY_LAST_BLOCK 1

static struct tfs_buf data, file, table;

static void clear(void)
{
	tfs_buf_free(&data);
	tfs_buf_free(&file);
	tfs_buf_free(&table);
}

static void add_entry(size_t compressed_bytes, size_t decoded_bytes)
{
	tfs_buf_le(&table, compressed_bytes, 4);
	tfs_buf_le(&table, decoded_bytes, 4);
	tfs_buf_le(&table, 0, 4);
}

/* The frame has a checksum, and ends in an empty block. */
static void add_frame(enum data_kind kind, size_t len, bool sized)
{
	struct tfs_buf more = test_data(kind, len, file.len);
	ZSTD_CCtx *context = ZSTD_createCCtx();
	ZSTD_outBuffer out = {tfs_buf_extend(&file, len + 1024), len + 1024, 0};
	ZSTD_inBuffer in = {more.data, len, 0};

	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	if (sized)
		ZSTD_CCtx_setPledgedSrcSize(context, len);
	ck_assert(ZSTD_compressStream2(context, &out, &in, ZSTD_e_flush) == 0);
	ck_assert(ZSTD_compressStream2(context, &out, &in, ZSTD_e_end) == 0);
	tfs_buf_truncate(&file, file.len - out.size + out.pos);
	tfs_buf_add(&data, more.data, len);
	add_entry(out.pos, len);
	tfs_buf_free(&more);
	ZSTD_freeCCtx(context);
}

static void add_skippable(size_t len)
{
	tfs_buf_le(&file, ZSTD_MAGIC_SKIPPABLE_START + len % 16, 4);
	tfs_buf_le(&file, len, 4);
	tfs_buf_repeat(&file, 's', len);
	add_entry(8 + len, 0);
}

static void add_table(void)
{
	tfs_buf_le(&file, ZSTD_MAGIC_SKIPPABLE_START + 14, 4);
	tfs_buf_le(&file, table.len + 9, 4);
	tfs_buf_add(&file, table.data, table.len);
	tfs_buf_le(&file, table.len / 12, 4);
	tfs_buf_le(&file, 0x80, 1);
	tfs_buf_le(&file, 0x8f92eab1, 4);
}

static void add_header(const char *fields, size_t len)
{
	tfs_buf_le(&file, ZSTD_MAGICNUMBER, 4);
	tfs_buf_add(&file, fields, len);
}

static void add_rle_block(size_t len)
{
	tfs_buf_le(&file, len << 3 | TFS_ZSTD_RLE << 1, TFS_ZSTD_BLOCK_HEADER_BYTES);
	tfs_buf_putc(&file, 'r');
	tfs_buf_repeat(&data, 'r', len);
}

static void end_blocks(void)
{
	tfs_buf_le(&file, EMPTY_LAST_BLOCK, TFS_ZSTD_BLOCK_HEADER_BYTES);
}

static void assert_good(size_t frames, bool listed)
{
	struct recording recording = assert_decodes(&tfs_zstd, &file, &data);

	ck_assert_uint_eq(recording.frames.count, frames);
	ck_assert(recording.listed == listed);
	recording_free(&recording);
}

/* Finds all frames without decoding any. */
static int walk(size_t len, uint64_t *size, struct tfs_ctx *ctx)
{
	struct tfs_source *input = test_source(file.data, len);
	struct tfs_frame frame, previous;
	int rc = tfs_zstd.next_frame(input, NULL, &frame, ctx);

	for (*size = 0; !rc && frame.in_start != TFS_UNKNOWN;) {
		*size += frame.size;
		previous = frame;
		rc = tfs_zstd.next_frame(input, &previous, &frame, ctx);
	}
	tfs_source_put(input);
	return rc;
}

START_TEST(good_frames_skippable_frames_and_trailing_bytes)
{
	struct tfs_ctx ctx = {0};
	uint64_t size;

	add_skippable(4);
	add_frame(DATA_TEXT, 100, true);
	add_frame(DATA_TEXT, 0, true);
	add_skippable(0);
	add_skippable(70001);
	add_frame(DATA_NOISE, 300, true);
	add_frame(DATA_MIXED, 2 * TFS_MIB, true);
	add_skippable(1);
	tfs_buf_repeat(&file, _i % 2 ? 'x' : 0, _i < 2 ? 1 : 512);
	assert_good(4, false);
	assert_ok(walk(file.len, &size, &ctx), &ctx);
	ck_assert_uint_eq(size, data.len);
}
END_TEST

START_TEST(good_end_near_a_piece_boundary)
{
	add_frame(DATA_BF16, 2 * TFS_PIECE_BYTES - 1 + (size_t)_i / 2, _i % 2);
	assert_good(1, false);
}
END_TEST

START_TEST(good_empty_blocks_after_a_full_piece)
{
	add_header("\0\x38", 2);
	for (size_t i = 0; i < 4; i++)
		add_rle_block(TFS_ZSTD_BLOCK_BYTES);
	add_rle_block(0);
	tfs_buf_le(&file, 3 << 3 | TFS_ZSTD_COMPRESSED << 1, TFS_ZSTD_BLOCK_HEADER_BYTES);
	tfs_buf_add(&file, "\x01x", 3); /* no copies of a literal, and no sequences */
	end_blocks();
	assert_good(1, false);
}
END_TEST

/* A compressed block of no bytes breaks the format, but libzstd lets it pass when streaming. */
START_TEST(good_decoding_goes_on_where_the_scanner_cannot_follow)
{
	struct recording recording;

	add_header("\0\x38", 2);
	for (size_t i = 0; i < 100; i++) {
		add_rle_block(TFS_ZSTD_BLOCK_BYTES);
		if (i == 41)
			tfs_buf_le(&file, TFS_ZSTD_COMPRESSED << 1, TFS_ZSTD_BLOCK_HEADER_BYTES);
	}
	end_blocks();
	recording = assert_decodes(&tfs_zstd, &file, &data);
	ck_assert_uint_eq(recording.library_frames, 1);
	recording_free(&recording);
}
END_TEST

START_TEST(good_seek_table)
{
	add_frame(DATA_TEXT, 5000, false);
	add_frame(DATA_BF16, 5000, false);
	add_skippable(3);
	add_frame(DATA_TEXT, 700, true);
	add_frame(DATA_TEXT, 0, true);
	add_frame(DATA_TEXT, 300, false);
	add_table();
	assert_good(4, true);
	tfs_buf_putc(&file, 0);
	assert_good(5, false);
}
END_TEST

/* Small and large, so that both decoders compare it. */
START_TEST(bad_checksum_that_only_the_seek_table_has)
{
	data = test_data(DATA_BF16, _i ? 3 * TFS_PIECE_BYTES : 5000, 1);
	file = test_zstd(&data, (struct zstd_settings){.level = 1, .no_checksum = true});
	add_entry(file.len, data.len);
	tfs_store_le((uint8_t *)table.data + 8, XXH64(data.data, data.len, 0), 4);
	add_table();
	assert_good(1, true);
	file.data[file.len - 10] ^= 1;
	assert_refused(&tfs_zstd, &file, TFS_ECORRUPT, "checksum mismatch");
}
END_TEST

START_TEST(unsupported_patch)
{
	struct tfs_buf old = test_data(DATA_NOISE, 200000, 1);
	ZSTD_CCtx *context = ZSTD_createCCtx();

	tfs_buf_add(&data, old.data + 1, old.len - 1);
	ZSTD_CCtx_refPrefix(context, old.data, old.len);
	tfs_buf_truncate(&file, ZSTD_compress2(context, tfs_buf_extend(&file, TFS_MIB), TFS_MIB,
					       data.data, data.len));
	assert_refused(&tfs_zstd, &file, TFS_EUNSUPPORTED, "patch");
	ZSTD_freeCCtx(context);
	tfs_buf_free(&old);
}
END_TEST

START_TEST(bad_seek_table_is_ignored)
{
	for (size_t i = 0; i < 4; i++)
		add_frame(DATA_TEXT, 500, false);
	table.data[_i] ^= 16; /* the first entry's compressed or decoded size */
	add_table();
	assert_good(4, false);
}
END_TEST

START_TEST(bad_cuts)
{
	size_t first;

	add_frame(_i ? DATA_NOISE : DATA_TEXT, 1500, _i);
	ck_assert_uint_eq(assert_cuts(&tfs_zstd, &file, &data, 1, 1), data.len);
	first = file.len;
	add_skippable(5);
	ck_assert_uint_eq(assert_cuts(&tfs_zstd, &file, &data, first + 1, 1), data.len);
	first = file.len;
	add_frame(DATA_TEXT, 100, _i);
	ck_assert_uint_eq(assert_cuts(&tfs_zstd, &file, &data, first + 1, 1), data.len);
	clear();
	add_frame(_i ? DATA_NOISE : DATA_BF16, 3 * TFS_PIECE_BYTES, _i);
	ck_assert_uint_gt(assert_cuts(&tfs_zstd, &file, &data, 1, 70000), 2 * TFS_PIECE_BYTES);
}
END_TEST

START_TEST(bad_cuts_when_walking)
{
	struct tfs_ctx ctx = {0};
	uint64_t size;

	add_frame(DATA_TEXT, 500, true);
	for (size_t len = 1; len < file.len; len++)
		assert_fails(walk(len, &size, &ctx), &ctx, TFS_ETRUNCATED,
			     "truncated in the middle of its zstd data");
}
END_TEST

START_TEST(bad_flipped_bits)
{
	add_frame(DATA_TEXT, 1500, false);
	add_frame(DATA_NOISE, 100, true);
	add_frame(DATA_TEXT, 300, true);
	if (_i)
		add_table();
	assert_flips(&tfs_zstd, &file, &data, 0);
}
END_TEST

START_TEST(bad_checksum_withholds_the_last_piece)
{
	struct recording recording = {.compression = &tfs_zstd};
	struct tfs_ctx ctx = {0};

	add_frame(DATA_BF16, 2 * TFS_PIECE_BYTES, _i);
	file.data[file.len - 1] ^= 1;
	assert_fails(record_file(&recording, file.data, file.len, &ctx), &ctx, TFS_ECORRUPT,
		     "corrupt zstd data: checksum mismatch");
	ck_assert_uint_lt(recording.content.len, data.len);
	recording_free(&recording);
}
END_TEST

START_TEST(bad_content_size)
{
	static const uint64_t sizes[] = {1000, 1999, 2001, UINT64_C(1) << 60};
	struct tfs_ctx ctx = {0};
	uint64_t size;

	add_header("\xc0\x38", 2);
	tfs_buf_le(&file, sizes[_i], 8);
	add_rle_block(1000);
	add_rle_block(1000);
	end_blocks();
	assert_refused(&tfs_zstd, &file, TFS_ECORRUPT, "corrupt zstd data");
	assert_fails(walk(file.len, &size, &ctx), &ctx, TFS_ECORRUPT, "stated size");
	ck_assert(size != sizes[3]);
}
END_TEST

START_TEST(bad_content_size_does_not_shift_later_frames)
{
	struct tfs_ctx ctx = {0};
	uint64_t size;

	add_frame(DATA_TEXT, 300000, true);
	add_frame(DATA_TEXT, 1000, true);
	assert_ok(walk(file.len, &size, &ctx), &ctx);
	ck_assert_uint_eq(tfs_le32(file.data + 5), 300000);
	file.data[5 + _i / 8] = (char)(file.data[5 + _i / 8] ^ 1 << _i % 8);
	assert_fails(walk(file.len, &size, &ctx), &ctx, TFS_ECORRUPT, "stated size");
}
END_TEST

START_TEST(bad_start)
{
	add_skippable(4);
	assert_refused(&tfs_zstd, &file, TFS_ETRUNCATED, "truncated");
	tfs_buf_puts(&file, "something else");
	assert_refused(&tfs_zstd, &file, TFS_ECORRUPT, "a frame header is damaged");
}
END_TEST

START_TEST(unsupported_dictionary)
{
	add_header("\x01\x38\x07", 3);
	end_blocks();
	assert_refused(&tfs_zstd, &file, TFS_EUNSUPPORTED, "compressed with a zstd dictionary");
}
END_TEST

START_TEST(unsupported_window)
{
	add_header("\x80\xa8\x0a\0\0\0", 6); /* 2 GiB, and a size of 10 */
	add_rle_block(10);
	end_blocks();
	assert_good(1, false);
	file.data[5]++;
	assert_refused(&tfs_zstd, &file, TFS_ELIMIT, "over the window limit of 2");
}
END_TEST

static bool always(void *arg)
{
	(void)arg;
	return true;
}

START_TEST(good_cancelling)
{
	struct tfs_ctx ctx = {.cancelled = always};
	uint64_t size;

	add_frame(DATA_TEXT, 500, true);
	assert_fails(walk(file.len, &size, &ctx), &ctx, EINTR, "interrupted");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, clear);
	tcase_add_loop_test(tests, good_frames_skippable_frames_and_trailing_bytes, 0, 4);
	tcase_add_loop_test(tests, good_end_near_a_piece_boundary, 0, 6);
	tcase_add_test(tests, good_empty_blocks_after_a_full_piece);
	tcase_add_test(tests, good_decoding_goes_on_where_the_scanner_cannot_follow);
	tcase_add_test(tests, good_seek_table);
	tcase_add_loop_test(tests, bad_checksum_that_only_the_seek_table_has, 0, 2);
	tcase_add_test(tests, unsupported_patch);
	tcase_add_test(tests, good_cancelling);
	tcase_add_loop_test(tests, bad_seek_table_is_ignored, 0, 8);
	tcase_add_loop_test(tests, bad_cuts, 0, 2);
	tcase_add_test(tests, bad_cuts_when_walking);
	tcase_add_loop_test(tests, bad_flipped_bits, 0, 2);
	tcase_add_loop_test(tests, bad_checksum_withholds_the_last_piece, 0, 2);
	tcase_add_loop_test(tests, bad_content_size, 0, 4);
	tcase_add_loop_test(tests, bad_content_size_does_not_shift_later_frames, 0, 20);
	tcase_add_test(tests, bad_start);
	tcase_add_test(tests, unsupported_dictionary);
	tcase_add_test(tests, unsupported_window);
}
