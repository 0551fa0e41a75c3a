/* xz blocks, found from the indexes or by walking forward. */
#include "config.h"

#include <lzma.h>

#include "../support/recording.h"
#include "base/bytes.h"

#define BLOCK_HEADER LZMA_STREAM_HEADER_SIZE /* the offset of the first */

static struct tfs_buf data, file;

static void clear(void)
{
	tfs_buf_free(&data);
	tfs_buf_free(&file);
}

/* Only the threaded encoder states a block's sizes in its header. */
static void start_encoder(lzma_stream *lzma, lzma_check check, bool sized)
{
	lzma_mt options = {.threads = 1, .check = check, .block_size = 4 * TFS_MIB};

	ck_assert((sized ? lzma_stream_encoder_mt(lzma, &options)
			 : lzma_easy_encoder(lzma, 0, check)) == LZMA_OK);
}

static void encode(lzma_stream *lzma, lzma_action action)
{
	lzma_ret status;

	do
		status = lzma_code(lzma, action);
	while (status == LZMA_OK);
	ck_assert(status == LZMA_STREAM_END);
}

static void add_stream(size_t blocks, size_t block_bytes, lzma_check check, bool sized)
{
	struct tfs_buf more = test_data(DATA_TEXT, blocks * block_bytes, file.len);
	lzma_stream lzma = LZMA_STREAM_INIT;

	start_encoder(&lzma, check, sized);
	lzma.next_in = (uint8_t *)more.data;
	lzma.avail_out = more.len + 4096;
	lzma.next_out = (uint8_t *)tfs_buf_extend(&file, lzma.avail_out);
	for (size_t i = 0; i < blocks; i++) {
		lzma.avail_in = block_bytes;
		encode(&lzma, LZMA_FULL_FLUSH);
	}
	encode(&lzma, LZMA_FINISH);
	tfs_buf_truncate(&file, file.len - lzma.avail_out);
	tfs_buf_add(&data, more.data, more.len);
	tfs_buf_free(&more);
	lzma_end(&lzma);
}

static void assert_good(size_t frames, bool listed)
{
	struct recording recording = assert_decodes(&tfs_xz, &file, &data);

	ck_assert_uint_eq(recording.frames.count, frames);
	ck_assert(recording.listed == listed);
	recording_free(&recording);
}

START_TEST(good_streams_with_padding_are_listed_or_walked)
{
	add_stream(3, 5000, LZMA_CHECK_CRC64, true);
	add_stream(0, 0, LZMA_CHECK_CRC32, false);
	tfs_buf_repeat(&file, 0, 8);
	add_stream(2, 700, LZMA_CHECK_SHA256, false);
	add_stream(1, 1, LZMA_CHECK_NONE, false);
	tfs_buf_repeat(&file, 0, 512);
	assert_good(6, true);
	tfs_buf_repeat(&file, _i % 2 ? 'x' : 0, _i < 2 ? 1 : 10000);
	assert_good(6, false);
}
END_TEST

START_TEST(good_empty_stream)
{
	add_stream(0, 0, LZMA_CHECK_CRC64, false);
	assert_good(0, false);
}
END_TEST

START_TEST(good_end_near_a_piece_boundary)
{
	add_stream(1, TFS_PIECE_BYTES - 1 + (size_t)_i, LZMA_CHECK_CRC64, false);
	assert_good(1, true);
}
END_TEST

START_TEST(good_stated_sizes_spare_decoding_when_walking)
{
	struct tfs_frame first, second;
	struct tfs_source *input;
	struct tfs_ctx ctx = {0};

	add_stream(2, 5000, LZMA_CHECK_CRC32, true);
	input = test_source(file.data, file.len - 100);
	assert_ok(tfs_xz.next_frame(input, NULL, &first, &ctx), &ctx);
	assert_ok(tfs_xz.next_frame(input, &first, &second, &ctx), &ctx);
	ck_assert(first.size == 5000 && second.size == 5000 && second.in_start == first.in_end);
	tfs_source_put(input);
}
END_TEST

START_TEST(bad_cuts)
{
	size_t first;

	add_stream(3, 400, LZMA_CHECK_CRC64, _i);
	ck_assert_uint_eq(assert_cuts(&tfs_xz, &file, &data, 1, 1), data.len);
	first = file.len;
	add_stream(1, 100, LZMA_CHECK_CRC32, _i);
	ck_assert_uint_eq(assert_cuts(&tfs_xz, &file, &data, first + 1, 1), data.len);
	clear();
	add_stream(1, 3 * TFS_PIECE_BYTES, LZMA_CHECK_CRC64, _i);
	ck_assert_uint_gt(assert_cuts(&tfs_xz, &file, &data, 1, 70000), 2 * TFS_PIECE_BYTES);
}
END_TEST

START_TEST(bad_flipped_bits)
{
	add_stream(2, 400, LZMA_CHECK_CRC64, _i);
	add_stream(1, 100, LZMA_CHECK_CRC32, _i);
	assert_flips(&tfs_xz, &file, &data, 0);
}
END_TEST

START_TEST(bad_check_withholds_the_last_piece)
{
	struct recording recording = {.compression = &tfs_xz};
	struct tfs_ctx ctx = {0};

	add_stream(1, 2 * TFS_PIECE_BYTES, LZMA_CHECK_CRC64, false);
	file.data[file.len - LZMA_STREAM_HEADER_SIZE -
		  4 * (tfs_le32(file.data + file.len - 8) + 1) - 1] ^= 1;
	assert_fails(record_file(&recording, file.data, file.len, &ctx), &ctx, TFS_ECORRUPT,
		     "a block is damaged or fails its checksum");
	ck_assert_uint_eq(recording.content.len, TFS_PIECE_BYTES);
	recording_free(&recording);
}
END_TEST

START_TEST(bad_index_leaves_the_blocks_readable)
{
	struct recording recording = {.compression = &tfs_xz};
	struct tfs_ctx ctx = {0};

	add_stream(3, 400, LZMA_CHECK_CRC64, false);
	file.data[file.len - LZMA_STREAM_HEADER_SIZE - 1] ^= 1;
	assert_fails(record_file(&recording, file.data, file.len, &ctx), &ctx, TFS_ECORRUPT,
		     "an index is damaged");
	assert_recording(&recording, &data);
	recording_free(&recording);
}
END_TEST

/* Changes a byte among `len` that a CRC-32 follows. */
static void patch(size_t start, size_t len, size_t at, int value)
{
	uint8_t *bytes = (uint8_t *)file.data + start;

	bytes[at] = (uint8_t)value;
	tfs_store_le(bytes + len, lzma_crc32(bytes, len, 0), 4);
}

START_TEST(unsupported_options)
{
	add_stream(1, 400, LZMA_CHECK_CRC32, false);
	patch(BLOCK_HEADER, 8, 4,
	      38); /* the dictionary: 2 GiB, which a small block does not reserve */
	assert_good(1, true);
	patch(BLOCK_HEADER, 8, 4, 39);
	assert_refused(&tfs_xz, &file, TFS_ELIMIT, "over the window limit of 2");
	patch(BLOCK_HEADER, 8, 2, 0x7e); /* the filter */
	assert_refused(&tfs_xz, &file, TFS_EUNSUPPORTED, "unsupported xz filter");
	patch(6, 2, 1, 2); /* the check */
	assert_refused(&tfs_xz, &file, TFS_EUNSUPPORTED, "xz checksum is unsupported");
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, NULL, clear);
	tcase_add_loop_test(tests, good_streams_with_padding_are_listed_or_walked, 0, 4);
	tcase_add_test(tests, good_empty_stream);
	tcase_add_loop_test(tests, good_end_near_a_piece_boundary, 0, 3);
	tcase_add_test(tests, good_stated_sizes_spare_decoding_when_walking);
	tcase_add_loop_test(tests, bad_cuts, 0, 2);
	tcase_add_loop_test(tests, bad_flipped_bits, 0, 2);
	tcase_add_test(tests, bad_check_withholds_the_last_piece);
	tcase_add_test(tests, bad_index_leaves_the_blocks_readable);
	tcase_add_test(tests, unsupported_options);
}
