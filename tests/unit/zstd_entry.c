/* Reads of a zstd frame that was never decoded, in any order, against what libzstd was given. */
#include "config.h"

#include <stdlib.h>
#include <zstd.h>

#include "../support/recording.h"
#include "base/bytes.h"
#include "stream/internal.h"

#define READ_BYTES (100 * TFS_KIB)

static struct tfs_runtime *runtime;
static struct tfs_buf data, file;
static struct tfs_ctx ctx;
static bool verifies_first;

static struct tfs_source *open_stream(struct tfs_runtime_config config)
{
	static const struct tfs_file_version version = {.mtime_ns = 1, .ctime_ns = 1};
	struct tfs_source *input = test_source(file.data, file.len), *stream;

	config.cache_bytes = config.cache_bytes ? config.cache_bytes : 64 * TFS_MIB;
	config.threads = config.threads ? config.threads : 2;
	config.verify_at_end = !verifies_first;
	runtime = tfs_runtime_new(&config);
	stream = tfs_stream_new(runtime, &tfs_zstd, input, &version);
	tfs_source_put(input);
	return stream;
}

/* The stream recovers from a wrong piece, so a sound file must also have given it no cause to. */
static void close_stream(struct tfs_source *source, bool sound)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	tfs_pool_drain(runtime->pool);
	ck_assert(!sound || (!stream->generation && !stream->map.frames.items->needs_library));
	if (sound)
		assert_ok(tfs_stream_save_index(source, &ctx), &ctx);
	tfs_source_put(source);
	tfs_runtime_free(runtime);
}

static int read_at(struct tfs_source *stream, uint64_t offset)
{
	static uint8_t bytes[READ_BYTES];
	size_t len = tfs_min(sizeof(bytes), data.len - offset);
	int rc = tfs_source_read(stream, bytes, len, offset, &ctx);

	ck_assert_msg(rc || memcmp(bytes, data.data + offset, len) == 0, "wrong bytes at %zu",
		      (size_t)offset);
	return rc;
}

static void make_weights(size_t len, struct zstd_settings settings)
{
	data = test_data(DATA_BF16, len, 1);
	file = test_zstd(&data, settings);
}

/* Repeats rows and ties stretches to earlier ones, which makes chains of matches across pieces. */
static void add_copies(uint64_t *seed)
{
	static const size_t distances[] = {1, 2, 7, 4096, 70000, 600000, 1900000};

	for (uint64_t count = test_random(seed) % 40; count; count--) {
		size_t distance = PICK(seed, distances), len = test_random(seed) % (300 * TFS_KIB);
		size_t at = distance + test_random(seed) % (data.len - distance - len);

		for (size_t i = at; i < at + len; i++)
			data.data[i] = data.data[i - distance];
	}
}

START_TEST(good_any_settings_data_and_order)
{
	static const int levels[] = {-20, -1, 1, 2, 3, 3, 5, 7, 9, 12};
	static const int window_logs[] = {0, 0, 10, 13, 16, 18, 20, 24};
	static const size_t flushes[] = {0, 0, 3000, 200000};
	size_t entered = 0;

	for (uint64_t round = 0, seed = 1 + (uint64_t)_i; round < 2 * DATA_KINDS; round++) {
		struct zstd_settings settings = {.level = PICK(&seed, levels)};
		struct tfs_source *stream;

		settings.window_log = PICK(&seed, window_logs);
		settings.long_mode = test_random(&seed) % 4 == 0;
		settings.stated_size = test_random(&seed) % 2;
		settings.flush_bytes = PICK(&seed, flushes);
		data = test_data((enum data_kind)(round % DATA_KINDS),
				 7 * TFS_MIB + test_random(&seed) % TFS_MIB, seed);
		add_copies(&seed);
		file = test_zstd(&data, settings);
		stream = open_stream((struct tfs_runtime_config){
			.cache_bytes = (1 + round % 3 * 8 + round % 2 * 32) * TFS_MIB});
		assert_ok(read_at(stream, data.len - 2 * READ_BYTES), &ctx);
		entered += runtime->bytes_decoded < data.len - TFS_PIECE_BYTES;
		for (int i = 0; i < 12; i++)
			assert_ok(read_at(stream, test_random(&seed) % data.len), &ctx);
		assert_ok(tfs_source_verify(stream, &ctx), &ctx);
		for (size_t offset = 0; offset < data.len; offset += READ_BYTES)
			assert_ok(read_at(stream, offset), &ctx);
		close_stream(stream, true);
		tfs_buf_free(&data);
		tfs_buf_free(&file);
	}
	ck_assert_uint_ge(entered, 4);
}
END_TEST

/* Matches of three bytes with no literals between. All have this offset code, and random bits after
 * it. */
static void add_block_of_matches(unsigned count, unsigned offset_code, uint64_t *seed)
{
	const uint8_t head[] = {
		0, (uint8_t)(128 + count / 256), (uint8_t)count, 0x54, 0, (uint8_t)offset_code, 0};
	unsigned bits = count * offset_code, top = 1U << bits % 8;

	tfs_buf_le(&file, (sizeof(head) + bits / 8 + 1) << 3 | 4, 3);
	tfs_buf_add(&file, head, sizeof(head));
	for (unsigned i = 0; i < bits / 8; i++)
		tfs_buf_le(&file, test_random(seed), 1);
	tfs_buf_le(&file, top | test_random(seed) % top, 1);
}

/* Codes 0 and 1 only move the repeat offsets or subtract one, so those pass through many blocks. */
START_TEST(good_repeat_offsets_pass_through_skimmed_blocks)
{
	static const unsigned counts[] = {1, 1, 2, 5, 3000};
	struct tfs_buf noise = test_data(DATA_NOISE, 8 * TFS_MIB, 1);
	const size_t step = 64 * TFS_KIB;
	struct tfs_source *stream;
	uint64_t seed = 1;
	size_t len;

	tfs_buf_add(&file, "\x28\xb5\x2f\xfd\x00\x58", 6);
	for (size_t at = 0; at < noise.len; at += step) {
		tfs_buf_le(&file, step << 3 | (at + step == noise.len), 3);
		tfs_buf_add(&file, noise.data + at, step);
		if (at == TFS_MIB)
			add_block_of_matches(3, 19, &seed);
		if (at >= TFS_MIB && at + step < noise.len)
			add_block_of_matches(PICK(&seed, counts), test_random(&seed) % 2, &seed);
	}
	len = ZSTD_decompress(tfs_buf_extend(&data, 2 * noise.len), 2 * noise.len, file.data,
			      file.len);
	ck_assert(!ZSTD_isError(len));
	tfs_buf_truncate(&data, len);
	stream = open_stream((struct tfs_runtime_config){0});
	assert_ok(read_at(stream, len - 2 * READ_BYTES), &ctx);
	ck_assert_uint_lt(runtime->bytes_decoded, len - TFS_MIB);
	for (size_t end = len; end > READ_BYTES; end -= READ_BYTES)
		assert_ok(read_at(stream, end - READ_BYTES), &ctx);
	close_stream(stream, true);
	tfs_buf_free(&noise);
}
END_TEST

START_TEST(good_a_first_read_decodes_only_a_lead_in)
{
	static const int levels[] = {-5, 1, 3, 16};
	struct tfs_source *stream;

	make_weights(16 * TFS_MIB, (struct zstd_settings){.level = levels[_i], .window_log = 20});
	stream = open_stream((struct tfs_runtime_config){0});
	assert_ok(read_at(stream, data.len - TFS_MIB), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, 5 * TFS_MIB);
	close_stream(stream, true);
}
END_TEST

START_TEST(good_a_triangular_mask_is_entered)
{
	const size_t side = 1024, start = 24 * TFS_MIB;
	struct tfs_source *stream;

	data = test_data(DATA_F32, 32 * TFS_MIB, 1);
	for (size_t i = 0; i < side * side; i++)
		tfs_store_le((uint8_t *)data.data + start + 4 * i,
			     i % side <= i / side ? 0x3f800000 : 0, 4);
	file = test_zstd(&data, (struct zstd_settings){.level = 3});
	stream = open_stream((struct tfs_runtime_config){0});
	assert_ok(read_at(stream, start + 4 * side * side - READ_BYTES), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, 10 * TFS_MIB);
	close_stream(stream, true);
}
END_TEST

/*
 * Weights with a short match in each 24 bytes, as a high level finds. Chained matches copy from
 * anywhere in the last MiB, which makes lead-ins long. The others copy only literals nearby.
 */
static void make_dense_weights(size_t len, bool chained)
{
	uint64_t seed = 1;

	data = test_data(DATA_BF16, len, 1);
	for (size_t at = 2 * TFS_MIB; at + 24 <= data.len; at += 24) {
		uint64_t random = test_random(&seed);
		size_t distance = chained ? 8 + random % TFS_MIB : 12 + random % 4096 * 24;

		memcpy(data.data + at, data.data + at - distance, 6 + at % 3);
	}
	file = test_zstd(&data,
			 (struct zstd_settings){.level = 7, .window_log = 21, .stated_size = true});
}

START_TEST(good_dense_matches_read_backward_are_decoded_at_most_twice)
{
	const bool spills = _i & 1, chained = _i & 2;
	struct tfs_source *stream;

	make_dense_weights(44 * TFS_MIB, chained);
	verifies_first = true;
	stream = open_stream((struct tfs_runtime_config){.cache_bytes = 32 * TFS_MIB,
							 .cache_dir = test_directory(),
							 .spill_bytes = spills ? 64 * TFS_MIB : 0});
	for (size_t end = data.len; end >= TFS_MIB; end -= TFS_MIB)
		assert_ok(read_at(stream, end - READ_BYTES), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, 2 * data.len);
	close_stream(stream, true);
}
END_TEST

/* Noise in which a row recurs, each time as a copy of the last, so no lead-in ever ends. */
static void make_chain(void)
{
	const size_t step = 300 * TFS_KIB;

	data = test_data(DATA_NOISE, 32 * TFS_MIB, 1);
	for (size_t at = step; at + 8 * TFS_KIB <= data.len; at += step)
		memcpy(data.data + at, data.data + at - step, 8 * TFS_KIB);
	file = test_zstd(&data, (struct zstd_settings){.level = 7, .window_log = 20});
}

START_TEST(good_a_lead_in_that_never_ends_is_left_to_the_pass)
{
	struct tfs_source *stream;

	make_chain();
	stream = open_stream((struct tfs_runtime_config){.cache_bytes = 8 * TFS_MIB});
	assert_ok(read_at(stream, data.len - TFS_MIB), &ctx);
	ck_assert(((struct tfs_stream *)stream)->map.frames.items->defies_peeking);
	ck_assert_uint_le(runtime->bytes_decoded, data.len + 10 * TFS_MIB);
	for (size_t end = data.len; end >= TFS_MIB; end -= TFS_MIB)
		assert_ok(read_at(stream, end - READ_BYTES), &ctx);
	close_stream(stream, true);
}
END_TEST

/* The second process has the first one's marks, and so skims little. */
START_TEST(good_a_frame_with_no_checksum_is_entered_at_once)
{
	struct tfs_runtime_config config = {.cache_dir = test_directory()};

	make_weights(40 * TFS_MIB, (struct zstd_settings){.level = 3, .no_checksum = true});
	verifies_first = true;
	for (int i = 0; i < 2; i++) {
		struct tfs_source *stream = open_stream(config);

		assert_ok(read_at(stream, 0), &ctx);
		ck_assert_int_eq(((struct tfs_stream *)stream)->map.frames.items->peeker != NULL,
				 i);
		assert_ok(read_at(stream, data.len - READ_BYTES), &ctx);
		ck_assert_uint_le(runtime->bytes_decoded, 6 * TFS_MIB);
		close_stream(stream, true);
	}
}
END_TEST

/* As if memory had run short of room for points. */
START_TEST(good_a_verified_piece_with_no_point_is_entered)
{
	struct tfs_source *stream;

	make_weights(24 * TFS_MIB, (struct zstd_settings){.level = 3});
	verifies_first = true;
	stream = open_stream((struct tfs_runtime_config){.cache_bytes = 8 * TFS_MIB});
	runtime->state_bytes = TFS_GIB;
	assert_ok(tfs_source_verify(stream, &ctx), &ctx);
	ck_assert_uint_eq(((struct tfs_stream *)stream)->map.frames.items->points.count, 0);
	assert_ok(read_at(stream, data.len - TFS_MIB), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, data.len + 5 * TFS_MIB);
	close_stream(stream, true);
}
END_TEST

START_TEST(good_an_unstated_size_needs_no_decoding)
{
	struct tfs_source *stream;
	uint64_t size;

	make_weights(8 * TFS_MIB + 5, (struct zstd_settings){.level = 3});
	stream = open_stream((struct tfs_runtime_config){0});
	assert_ok(tfs_source_size(stream, &size, &ctx), &ctx);
	ck_assert_uint_eq(size, data.len);
	ck_assert_uint_eq(runtime->bytes_decoded, 0);
	close_stream(stream, true);
}
END_TEST

START_TEST(good_reading_in_order_verifies_for_nothing)
{
	struct tfs_source *stream;

	make_weights(16 * TFS_MIB, (struct zstd_settings){.level = 3});
	stream = open_stream((struct tfs_runtime_config){.cache_bytes = 8 * TFS_MIB});
	for (size_t offset = 0; offset < data.len; offset += READ_BYTES)
		assert_ok(read_at(stream, offset), &ctx);
	ck_assert(!tfs_source_is(stream, TFS_UNCHECKED));
	ck_assert_uint_eq(runtime->bytes_decoded, data.len);
	close_stream(stream, true);
}
END_TEST

START_TEST(good_a_pass_on_many_threads_decodes_once_and_keeps_little)
{
	struct tfs_source *stream;

	make_weights(48 * TFS_MIB, (struct zstd_settings){.level = 3});
	stream =
		open_stream((struct tfs_runtime_config){.threads = 8, .cache_bytes = 16 * TFS_MIB});
	assert_ok(tfs_source_verify(stream, &ctx), &ctx);
	tfs_pool_drain(runtime->pool);
	ck_assert_uint_eq(runtime->bytes_decoded, data.len);
	ck_assert_uint_le(tfs_cache_stats(runtime->cache).bytes, 6 * TFS_MIB);
	close_stream(stream, true);
}
END_TEST

START_TEST(good_the_index_remembers_the_verifying_pass)
{
	struct tfs_runtime_config config = {.cache_dir = test_directory()};
	struct tfs_source *stream;

	make_weights(16 * TFS_MIB, (struct zstd_settings){.level = 3});
	stream = open_stream(config);
	assert_ok(read_at(stream, data.len - 1), &ctx);
	ck_assert_uint_ge(runtime->bytes_decoded, data.len);
	close_stream(stream, true);
	verifies_first = _i;
	stream = open_stream(config);
	assert_ok(read_at(stream, data.len - 1), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, TFS_PIECE_BYTES);
	close_stream(stream, true);
}
END_TEST

START_TEST(bad_literal_in_a_skipped_block_is_found_at_the_last_byte)
{
	struct tfs_source *stream;

	data = test_data(DATA_NOISE, 16 * TFS_MIB, 1);
	file = test_zstd(&data, (struct zstd_settings){.level = 3});
	file.data[4 * TFS_MIB + 5000] ^= 1;
	stream = open_stream((struct tfs_runtime_config){0});
	assert_ok(read_at(stream, 14 * TFS_MIB), &ctx);
	assert_fails(read_at(stream, data.len - 1), &ctx, TFS_ECORRUPT, "checksum mismatch");
	assert_fails(read_at(stream, 14 * TFS_MIB), &ctx, TFS_ECORRUPT, "checksum mismatch");
	close_stream(stream, false);

	verifies_first = true;
	stream = open_stream((struct tfs_runtime_config){0});
	assert_fails(read_at(stream, 0), &ctx, TFS_ECORRUPT, "checksum mismatch");
	close_stream(stream, false);
}
END_TEST

/* The offset in the file of the block that starts this far into a frame of raw blocks. */
static size_t raw_block_at(size_t header_len, size_t offset)
{
	return header_len + offset / (128 * TFS_KIB) * (128 * TFS_KIB + 3);
}

START_TEST(bad_size_of_one_frame_does_not_shift_the_next)
{
	static const uint8_t first[] = "\x28\xb5\x2f\xfd\x04\x58", zeros[] = {2, 0, 0x10, 0},
			     last[] = {3, 1, 0, 0};
	struct tfs_buf second;
	struct tfs_source *stream;

	data = test_data(DATA_NOISE, 4 * TFS_MIB, 1);
	second = test_zstd(&data, (struct zstd_settings){.level = 3, .stated_size = true});
	tfs_buf_add(&file, first, sizeof(first) - 1);
	for (int i = 0; i < 24; i++)
		tfs_buf_add(&file, zeros, sizeof(zeros));
	tfs_buf_add(&file, last, sizeof(last));
	tfs_buf_le(&file, 0, 4); /* the checksum of other content */
	tfs_buf_add(&file, second.data, second.len);
	stream = open_stream((struct tfs_runtime_config){0});
	for (int i = 0; i < 2; i++)
		assert_fails(read_at(stream, 3 * TFS_MIB + 99), &ctx, TFS_ECORRUPT,
			     "checksum mismatch");
	close_stream(stream, false);
	tfs_buf_free(&second);
}
END_TEST

START_TEST(bad_stated_size_that_ends_a_piece)
{
	struct tfs_source *stream;

	data = test_data(DATA_NOISE, 9 * TFS_MIB, 1);
	file = test_zstd(&data, (struct zstd_settings){.level = 3, .stated_size = true});
	ck_assert_uint_eq(tfs_le32((uint8_t *)file.data + 6), data.len);
	tfs_store_le((uint8_t *)file.data + 6, 8 * TFS_MIB, 4);
	tfs_buf_truncate(&data, 8 * TFS_MIB);
	stream = open_stream((struct tfs_runtime_config){0});
	assert_fails(read_at(stream, data.len - 1), &ctx, TFS_ECORRUPT, "size");
	close_stream(stream, false);
}
END_TEST

START_TEST(bad_last_block_in_an_indexed_frame)
{
	struct tfs_runtime_config config = {.cache_dir = test_directory()};
	struct tfs_source *stream;

	data = test_data(DATA_NOISE, 9 * TFS_MIB, 1);
	file = test_zstd(&data, (struct zstd_settings){.level = 3});
	stream = open_stream(config);
	assert_ok(tfs_source_verify(stream, &ctx), &ctx);
	close_stream(stream, true);
	file.data[raw_block_at(6, 4 * TFS_MIB + (size_t)_i * 128 * TFS_KIB)] |= 1;
	stream = open_stream(config);
	ck_assert(tfs_is_damage(tfs_source_verify(stream, &ctx)));
	close_stream(stream, false);
}
END_TEST

START_TEST(bad_endless_zeros_are_skimmed_only_so_far)
{
	static const uint8_t header[] = "\x28\xb5\x2f\xfd\x00\x58", zeros[] = {2, 0, 0x10, 0};
	struct tfs_source *stream;
	uint64_t size;

	tfs_buf_add(&file, header, sizeof(header) - 1);
	for (int i = 0; i < 1000000; i++)
		tfs_buf_add(&file, zeros, sizeof(zeros));
	stream = open_stream((struct tfs_runtime_config){0});
	ctx.listing = true;
	assert_fails(tfs_source_size(stream, &size, &ctx), &ctx, TFS_ELIMIT, "inflates");
	ck_assert_uint_le(runtime->bytes_decoded, TFS_PIECE_BYTES);
	close_stream(stream, false);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_any_settings_data_and_order, 0, 3);
	tcase_add_test(tests, good_repeat_offsets_pass_through_skimmed_blocks);
	tcase_add_loop_test(tests, good_a_first_read_decodes_only_a_lead_in, 0, 4);
	tcase_add_test(tests, good_a_triangular_mask_is_entered);
	tcase_add_loop_test(tests, good_dense_matches_read_backward_are_decoded_at_most_twice, 0,
			    4);
	tcase_add_test(tests, good_a_lead_in_that_never_ends_is_left_to_the_pass);
	tcase_add_test(tests, good_a_frame_with_no_checksum_is_entered_at_once);
	tcase_add_test(tests, good_a_verified_piece_with_no_point_is_entered);
	tcase_add_test(tests, good_an_unstated_size_needs_no_decoding);
	tcase_add_test(tests, good_reading_in_order_verifies_for_nothing);
	tcase_add_test(tests, good_a_pass_on_many_threads_decodes_once_and_keeps_little);
	tcase_add_loop_test(tests, good_the_index_remembers_the_verifying_pass, 0, 2);
	tcase_add_test(tests, bad_literal_in_a_skipped_block_is_found_at_the_last_byte);
	tcase_add_test(tests, bad_size_of_one_frame_does_not_shift_the_next);
	tcase_add_test(tests, bad_stated_size_that_ends_a_piece);
	tcase_add_loop_test(tests, bad_last_block_in_an_indexed_frame, 2, 4);
	tcase_add_test(tests, bad_endless_zeros_are_skimmed_only_so_far);
}
