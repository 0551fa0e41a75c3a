/* The stream engine: what it decodes, what it shares, and how it recovers. */
#include "config.h"

#include <stdlib.h>
#include <zstd.h>

#include "../support/support.h"
#include "stream/stream.h"

#define SIZE (16 * TFS_MIB)

static const struct tfs_file_version version = {.mtime_ns = 1, .ctime_ns = 1};
static uint8_t content[SIZE];
static struct tfs_runtime *runtime;
static struct tfs_buf packed;
static struct tfs_ctx ctx;
static bool verify_at_end;

static void pack(int level)
{
	ZSTD_CCtx *context = ZSTD_createCCtx();
	size_t room = ZSTD_compressBound(SIZE);

	test_fill_random(content, SIZE, 1);
	for (size_t i = 0; i < SIZE; i++)
		content[i] %= 48;
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
	tfs_buf_truncate(&packed, ZSTD_compress2(context, tfs_buf_extend(&packed, room), room,
						 content, SIZE));
	ZSTD_freeCCtx(context);
}

static struct tfs_source *open_stream(const char *cache_dir)
{
	struct tfs_source *input = test_source(packed.data, packed.len), *stream;

	runtime = tfs_runtime_new(&(struct tfs_runtime_config){.cache_bytes = 64 * TFS_MIB,
							       .threads = 2,
							       .cache_dir = cache_dir,
							       .verify_at_end = verify_at_end});
	stream = tfs_stream_new(runtime, &tfs_zstd, input, &version);
	tfs_source_put(input);
	return stream;
}

static void close_stream(struct tfs_source *stream)
{
	tfs_pool_drain(runtime->pool);
	tfs_source_put(stream);
	tfs_runtime_free(runtime);
}

static int read_byte(struct tfs_source *stream, uint64_t offset)
{
	uint8_t byte;
	int rc = tfs_source_read(stream, &byte, 1, offset, &ctx);

	ck_assert(rc || byte == content[offset]);
	return rc;
}

START_TEST(good_one_input_has_one_stream)
{
	struct tfs_source *stream, *again;

	pack(3);
	stream = open_stream(NULL);
	again = tfs_stream_new(runtime, &tfs_zstd, stream->inner, &version);
	ck_assert_ptr_eq(again, stream);
	tfs_source_put(again);
	close_stream(stream);
}
END_TEST

START_TEST(good_an_index_makes_any_byte_one_piece_away)
{
	const char *directory = test_directory();
	struct tfs_source *stream;

	pack(3);
	stream = open_stream(directory);
	assert_ok(tfs_source_verify(stream, &ctx), &ctx);
	close_stream(stream);
	stream = open_stream(directory);
	assert_ok(read_byte(stream, SIZE - 1), &ctx);
	ck_assert_uint_le(runtime->bytes_decoded, 4 * TFS_PIECE_BYTES);
	close_stream(stream);
}
END_TEST

START_TEST(bad_checksum_fails_all_of_the_frame_in_the_next_process_too)
{
	const char *directory = test_directory();
	struct tfs_source *stream;

	pack(3);
	packed.data[packed.len - 1] ^= 1;
	verify_at_end = _i;
	stream = open_stream(directory);
	if (verify_at_end)
		assert_ok(read_byte(stream, 0), &ctx);
	assert_fails(read_byte(stream, verify_at_end ? SIZE - 1 : 0), &ctx, TFS_ECORRUPT,
		     "checksum mismatch");
	assert_fails(read_byte(stream, 0), &ctx, TFS_ECORRUPT, "checksum mismatch");
	close_stream(stream);

	verify_at_end = true;
	stream = open_stream(directory);
	assert_fails(read_byte(stream, 0), &ctx, TFS_ECORRUPT, "checksum mismatch");
	ck_assert_uint_eq(runtime->bytes_decoded, 0);
	close_stream(stream);
}
END_TEST

START_TEST(bad_cut_serves_only_a_header_or_salvage)
{
	const char *directory = test_directory();
	struct tfs_source *stream;

	pack(3);
	tfs_buf_truncate(&packed, packed.len / 2);
	stream = open_stream(directory);
	assert_fails(read_byte(stream, 0), &ctx, TFS_ETRUNCATED, "truncated");
	ck_assert_ptr_nonnull(strstr(ctx.error.cure, "-o verify=end"));
	ctx.listing = true;
	assert_ok(read_byte(stream, 0), &ctx);
	ctx.listing = false;
	close_stream(stream);

	verify_at_end = true;
	stream = open_stream(_i ? directory : NULL);
	assert_fails(read_byte(stream, SIZE - 1), &ctx, TFS_ETRUNCATED, "truncated");
	assert_ok(read_byte(stream, SIZE / 3), &ctx);
	close_stream(stream);
}
END_TEST

START_TEST(bad_frame_that_holds_the_header_fails_the_values_after_it)
{
	struct tfs_source *stream;
	struct tfs_buf sound = {0};

	pack(3);
	tfs_buf_add(&sound, packed.data, packed.len);
	packed.data[packed.len - 1] ^= 1;
	tfs_buf_add(&packed, sound.data, sound.len);
	stream = open_stream(NULL);
	assert_ok(tfs_source_read(stream, &(char){0}, 1, SIZE, &ctx), &ctx);
	ctx.listing = true;
	assert_ok(read_byte(stream, 0), &ctx);
	ctx.listing = false;
	assert_fails(tfs_source_read(stream, &(char){0}, 1, SIZE, &ctx), &ctx, TFS_ECORRUPT,
		     "checksum");
	close_stream(stream);
	tfs_buf_free(&sound);
}
END_TEST

static bool is_half_decoded(void *unused)
{
	(void)unused;
	return runtime->bytes_decoded > SIZE / 2;
}

START_TEST(good_a_pass_that_is_cancelled_goes_on_and_is_the_only_decoding)
{
	struct tfs_ctx impatient = {.cancelled = is_half_decoded};
	struct tfs_source *stream;

	pack(3);
	stream = open_stream(NULL);
	ck_assert_int_eq(tfs_source_read(stream, &(char){0}, 1, 0, &impatient), -EINTR);
	ck_assert(tfs_source_is(stream, TFS_UNCHECKED));
	ck_assert_uint_eq(runtime->verifying_bytes + runtime->verified_bytes, 0);
	for (uint64_t back = 1; back < SIZE; back += TFS_PIECE_BYTES / 2)
		assert_ok(read_byte(stream, SIZE - back), &ctx);
	ck_assert(!tfs_source_is(stream, TFS_UNCHECKED));
	ck_assert_uint_eq(runtime->bytes_decoded, SIZE);
	close_stream(stream);
}
END_TEST

START_TEST(bad_inflation_is_seen_through_any_wrapper_but_only_by_a_listing)
{
	size_t len = 2 * TFS_SMALL_HEADER_BYTES;
	struct tfs_source *stream, *slice;
	struct tfs_buf header = {0};
	void *zeros = calloc(1, len);

	tfs_buf_truncate(&packed,
			 ZSTD_compress(tfs_buf_extend(&packed, TFS_MIB), TFS_MIB, zeros, len, 1));
	stream = open_stream(NULL);
	slice = tfs_slice_new(stream, 1, len - 1);
	assert_ok(tfs_source_load(slice, 0, len - 1, &header, &ctx), &ctx);
	ctx.listing = true;
	assert_fails(tfs_source_load(slice, 0, len - 1, &header, &ctx), &ctx, TFS_ELIMIT,
		     "inflates");
	free(zeros);
	tfs_buf_free(&header);
	tfs_source_put(slice);
	close_stream(stream);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_one_input_has_one_stream);
	tcase_add_test(tests, good_an_index_makes_any_byte_one_piece_away);
	tcase_add_test(tests, good_a_pass_that_is_cancelled_goes_on_and_is_the_only_decoding);
	tcase_add_loop_test(tests, bad_checksum_fails_all_of_the_frame_in_the_next_process_too, 0,
			    2);
	tcase_add_loop_test(tests, bad_cut_serves_only_a_header_or_salvage, 0, 2);
	tcase_add_test(tests, bad_frame_that_holds_the_header_fails_the_values_after_it);
	tcase_add_test(tests, bad_inflation_is_seen_through_any_wrapper_but_only_by_a_listing);
}
