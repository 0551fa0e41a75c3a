/* The block scanner, the restart points and the decoder of weights, against libzstd. */
#include "config.h"

#include <stdlib.h>
#include <zstd.h>

#include "../support/recording.h"
#include "stream/zstd/blocks.h"
#include "stream/zstd/frames.h"
#include "stream/zstd/huffman.h"
#include "stream/zstd/span.h"

static struct recording round_trip(struct tfs_buf data, struct zstd_settings settings)
{
	struct tfs_buf file = test_zstd(&data, settings);
	struct recording recording = assert_decodes(&tfs_zstd, &file, &data);

	ck_assert_uint_eq(recording.library_frames, 0);
	tfs_buf_free(&file);
	tfs_buf_free(&data);
	return recording;
}

static uint64_t covered_bytes(const struct recording *recording)
{
	const struct recorded_frame *frame = recording->frames.items;
	uint64_t bytes = 0;

	for (size_t i = 0; i < frame->points.count; i++)
		bytes += tfs_min(frame->points.items[i].end, frame->frame.size) -
			 frame->points.items[i].start;
	return bytes;
}

/* What the scanner met, to show that the tests reach it. */
struct census {
	const char *content;
	uint64_t position; /* of the block */
	uint64_t at;	   /* after the last match */
	size_t matches;
	unsigned repeated, rle, repeated_rle;
};

static void check_match(void *arg, struct tfs_zstd_sequence sequence)
{
	struct census *census = arg;
	const char *match = census->content + (census->at += sequence.literals);

	census->matches++;
	if (sequence.offset > census->at ||
	    memcmp(match, match - sequence.offset, sequence.len) != 0)
		ck_abort_msg("a false match in the block at %zu", (size_t)census->position);
	census->at += sequence.len;
}

static size_t decoded_size(ZSTD_DCtx *context, struct tfs_input *in, size_t len)
{
	static char block[TFS_ZSTD_BLOCK_BYTES];
	ZSTD_outBuffer out = {block, sizeof(block), 0};
	ZSTD_inBuffer given = {tfs_input_at(in), len, 0};

	ck_assert(!ZSTD_isError(ZSTD_decompressStream(context, &out, &given)));
	in->offset += len;
	return out.pos;
}

/* Scans each block: its size and every match must be what libzstd made. */
static struct census scan_all(const struct recording *recording)
{
	struct tfs_input in = tfs_compressed_input("zstd", recording->input, 0, TFS_UNKNOWN);
	struct census census = {.content = recording->content.data};
	ZSTD_DCtx *context = ZSTD_createDCtx();
	struct tfs_zstd_scanner scanner;
	struct tfs_zstd_header header;
	struct tfs_ctx ctx = {0};

	tfs_zstd_scanner_init(&scanner);
	ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, 30);
	assert_ok(tfs_input_need(&in, recording->input->size, &ctx), &ctx);
	assert_ok(tfs_zstd_peek_header(&in, &header, &ctx), &ctx);
	decoded_size(context, &in, header.len);
	for (struct tfs_zstd_block block = {0}; !block.last;) {
		struct tfs_zstd_scan scan = {.sequence = check_match, .arg = &census};
		struct tfs_cursor body = {.at = tfs_input_at(&in) + TFS_ZSTD_BLOCK_HEADER_BYTES};

		assert_ok(tfs_zstd_peek_block(&in, &block, &ctx), &ctx);
		body.left = block.body_len;
		scan.max_bytes =
			decoded_size(context, &in, TFS_ZSTD_BLOCK_HEADER_BYTES + body.left);
		ck_assert(block.type != TFS_ZSTD_COMPRESSED ||
			  (tfs_zstd_scan_block(&scanner, body, &scan) &&
			   scan.decoded_bytes == scan.max_bytes));
		census.at = census.position += scan.max_bytes;
		census.repeated |= scan.repeated;
		census.rle |= scanner.rle;
		census.repeated_rle |= scan.repeated & scanner.rle;
	}
	ZSTD_freeDCtx(context);
	tfs_input_free(&in);
	return census;
}

/* Gives the point's span to our own decoder, with `changes` random bytes changed. */
static bool decodes_as_weights(const struct recording *recording, const struct tfs_restart *point,
			       int changes, uint64_t *seed)
{
	struct tfs_zstd_dictionary dictionary = {0};
	struct tfs_zstd_span span;
	struct tfs_ctx ctx = {0};
	uint8_t *blocks, *out;
	size_t len;
	bool taken;

	assert_ok(tfs_zstd_span_load(point, &span, &dictionary, &ctx), &ctx);
	len = span.in_end - span.in_start;
	blocks = malloc(len);
	out = malloc(span.size);
	assert_ok(tfs_source_read(recording->input, blocks, len, span.in_start, &ctx), &ctx);
	/* Half of them go near the start, where the headers and the table are. */
	for (int i = 0; i < changes; i++)
		blocks[test_random(seed) % tfs_min(len, test_random(seed) % 2 ? 100 : len)] =
			(uint8_t)test_random(seed);
	taken = tfs_zstd_decode_blocks(&span, &dictionary,
				       (struct tfs_cursor){.at = blocks, .left = len}, out);
	ck_assert(!taken || changes ||
		  memcmp(out, recording->content.data + point->start, span.size) == 0);
	free(dictionary.bytes);
	free(blocks);
	free(out);
	return taken;
}

/* Tries every span, whatever its data. What our decoder does not leave to libzstd must be right. */
static size_t count_decoded_as_weights(const struct recording *recording)
{
	const struct recorded_frame *frame = recording->frames.items;
	size_t count = 0;

	for (size_t i = 0; i < frame->points.count; i++)
		count += decodes_as_weights(recording, &frame->points.items[i], 0, NULL);
	return count;
}

#define ALL_TABLES ((1U << TFS_ZSTD_TABLES) - 1)

START_TEST(good_any_settings_and_data)
{
	static const int levels[] = {-20, -1, 1, 2, 3, 3, 5, 7, 9, 12};
	static const int window_logs[] = {0, 0, 10, 13, 16, 18, 20, 24};
	static const size_t flushes[] = {0, 0, 3000, 200000};
	struct census total = {0};
	size_t points = 0, as_weights = 0;

	for (uint64_t round = 0, seed = 1; round < 4 * DATA_KINDS; round++) {
		struct zstd_settings settings = {.level = PICK(&seed, levels)};
		size_t len = 3 * TFS_MIB + test_random(&seed) % TFS_MIB;
		struct recording recording;
		struct census census;

		settings.window_log = PICK(&seed, window_logs);
		settings.long_mode = test_random(&seed) % 4 == 0;
		settings.stated_size = test_random(&seed) % 2;
		settings.flush_bytes = PICK(&seed, flushes);
		recording = round_trip(test_data((enum data_kind)(round % DATA_KINDS), len, seed),
				       settings);
		census = scan_all(&recording);
		total.matches += census.matches;
		total.repeated |= census.repeated;
		total.rle |= census.rle;
		points += recording.point_count;
		as_weights += count_decoded_as_weights(&recording);
		recording_free(&recording);
	}
	ck_assert_uint_gt(points, 50);
	ck_assert_uint_gt(as_weights, 25);
	ck_assert_uint_gt(total.matches, 10000);
	ck_assert_uint_eq(total.repeated, ALL_TABLES);
	ck_assert_uint_eq(total.rle, ALL_TABLES & ~(1U << TFS_ZSTD_HUFFMAN));
}
END_TEST

START_TEST(good_high_levels)
{
	struct recording recording =
		round_trip(test_data(_i == 19 ? DATA_BF16 : DATA_MIXED, 2 * TFS_MIB, 5),
			   (struct zstd_settings){.level = _i, .window_log = 16});

	ck_assert_uint_gt(scan_all(&recording).matches, 0);
	ck_assert_uint_gt(recording.point_count, 0);
	recording_free(&recording);
}
END_TEST

START_TEST(good_weights_get_a_point_for_each_piece)
{
	struct recording recording =
		round_trip(test_data(_i ? DATA_F32 : DATA_BF16, 6 * TFS_MIB, 2),
			   (struct zstd_settings){.level = 3});

	ck_assert_uint_eq(recording.point_count, recording.piece_count - 1);
	ck_assert_uint_lt(recording.index_bytes, recording.input->size / 200);
	ck_assert_uint_eq(count_decoded_as_weights(&recording), recording.point_count);
	assert_damaged_states(&recording);
	recording_free(&recording);
}
END_TEST

START_TEST(good_dense_matches_widen_the_spans)
{
	struct recording recording =
		round_trip(test_data(DATA_BF16, 8 * TFS_MIB, 3),
			   (struct zstd_settings){.level = 9, .window_log = 21});

	ck_assert_uint_gt(recording.point_count, 1);
	ck_assert_uint_lt(recording.point_count, recording.piece_count / 2);
	ck_assert_uint_eq(covered_bytes(&recording),
			  recording.content.len - recording.frames.items->pieces.items[0]);
	assert_damaged_states(&recording);
	recording_free(&recording);
}
END_TEST

/* Few excerpts and many are sorted in different ways, and far ones take more passes. */
START_TEST(good_a_state_keeps_excerpts_of_any_number_and_distance)
{
	static const size_t counts[] = {2, 64, 65, 20000}, reaches[] = {4000, 1 << 23, 1 << 25};
	size_t count = counts[_i % 4], reach = reaches[_i / 4];
	struct tfs_zstd_span span = {.size = 1, .window_log = 25};
	struct tfs_restart point = {.start = reach};
	struct tfs_zstd_excerpts excerpts = {0};
	struct tfs_zstd_dictionary dictionary = {0};
	struct tfs_buf window = test_data(DATA_NOISE, reach, 1);
	const uint8_t *end = (uint8_t *)window.data + reach;
	struct tfs_ctx ctx = {0};
	uint64_t seed = 1;

	for (size_t i = 0; i < count; i++) {
		size_t distance = 20 + test_random(&seed) % (reach - 20);

		tfs_zstd_add_excerpt(&excerpts, distance, end - distance, 1 + i % 20);
	}
	assert_ok(tfs_zstd_span_save(&span, &excerpts, &point.state, &ctx), &ctx);
	assert_ok(tfs_zstd_span_load(&point, &span, &dictionary, &ctx), &ctx);
	seed = 1;
	for (size_t i = 0; i < count; i++) {
		size_t distance = 20 + test_random(&seed) % (reach - 20);

		ck_assert_uint_le(distance, dictionary.content_len);
		ck_assert_mem_eq(dictionary.bytes + dictionary.len - distance, end - distance,
				 1 + i % 20);
	}
	free(dictionary.bytes);
	tfs_buf_free(&point.state);
	tfs_buf_free(&excerpts.list);
	tfs_buf_free(&excerpts.bytes);
	tfs_buf_free(&window);
}
END_TEST

START_TEST(good_matches_from_far_back)
{
	struct tfs_buf data = test_data(DATA_NOISE, 14 * TFS_MIB, 4);
	struct recording recording;

	for (size_t at = 10 * TFS_MIB; at < data.len; at += TFS_PIECE_BYTES)
		memcpy(data.data + at, data.data + at - 10 * TFS_MIB, 5000);
	recording = round_trip(
		data, (struct zstd_settings){.level = 1, .window_log = 30, .long_mode = true});
	ck_assert_uint_lt(recording.input->size, recording.content.len - 30000);
	ck_assert_uint_eq(count_decoded_as_weights(&recording), recording.point_count);
	ck_assert_uint_eq(covered_bytes(&recording), recording.content.len - TFS_PIECE_BYTES);
	recording_free(&recording);
}
END_TEST

/* libzstd never repeats a table in RLE mode, so these frames are put together here. */

enum {
	DEFINES_RLE = 0x54,
	REPEATS = 0xfc,
	PREDEFINED = 0
};

static void add_block(struct tfs_buf *file, enum tfs_zstd_block_type type,
		      const struct tfs_buf *body)
{
	tfs_buf_le(file, body->len << 3 | type << 1, TFS_ZSTD_BLOCK_HEADER_BYTES);
	tfs_buf_add(file, body->data, body->len);
}

/* 128 KiB: raw literals and one sequence. With RLE tables it copies 8 bytes from 1021 back. */
static void add_sequence_block(struct tfs_buf *file, int modes, bool rle, uint64_t seed)
{
	struct tfs_buf noise = test_data(DATA_NOISE, TFS_ZSTD_BLOCK_BYTES - 12, seed), body = {0};

	add_block(file, TFS_ZSTD_RAW, &noise);
	tfs_buf_le(&body, 4 << 3, 1);
	tfs_buf_le(&body, seed, 4);
	tfs_buf_le(&body, 1, 1);
	tfs_buf_le(&body, (uint64_t)modes, 1);
	if (modes == DEFINES_RLE)
		tfs_buf_add(&body, (uint8_t[]){4, 10, 5}, 3);
	if (rle)
		tfs_buf_le(&body, 1 << 10, 2);
	else
		tfs_buf_le(&body, 1 << 17, 3); /* the first state of each table */
	add_block(file, TFS_ZSTD_COMPRESSED, &body);
	tfs_buf_free(&noise);
	tfs_buf_free(&body);
}

/* A letter for each block: d defines RLE tables, r repeats the tables, p takes the predefined. */
static struct recording crafted(const char *plan)
{
	struct tfs_buf file = {0}, content = {0};
	size_t room = strlen(plan) * TFS_ZSTD_BLOCK_BYTES, len;
	struct recording recording;
	bool rle = false;

	tfs_buf_le(&file, ZSTD_MAGICNUMBER, 4);
	tfs_buf_le(&file, 10 << 11, 2);
	for (size_t i = 0; plan[i]; i++) {
		if (plan[i] != 'r')
			rle = plan[i] == 'd';
		add_sequence_block(&file,
				   plan[i] == 'r' ? REPEATS
				   : rle	  ? DEFINES_RLE
						  : PREDEFINED,
				   rle, i);
	}
	tfs_buf_le(&file, 1, TFS_ZSTD_BLOCK_HEADER_BYTES);
	len = ZSTD_decompress(tfs_buf_extend(&content, room), room, file.data, file.len);
	ck_assert(!ZSTD_isError(len));
	tfs_buf_truncate(&content, len);
	recording = assert_decodes(&tfs_zstd, &file, &content);
	tfs_buf_free(&file);
	tfs_buf_free(&content);
	return recording;
}

START_TEST(good_rle_tables_that_are_not_repeated_cost_no_points)
{
	struct recording recording = crafted("dddddddddddddddd");

	ck_assert_uint_ne(scan_all(&recording).rle, 0);
	ck_assert_uint_eq(recording.point_count, recording.piece_count - 1);
	recording_free(&recording);
}
END_TEST

/* A dictionary cannot give such a table. */
START_TEST(good_a_piece_that_inherits_an_rle_table_is_left_to_libzstd)
{
	struct recording recording = crafted("drrrrrrrprrrrrrr");

	ck_assert_uint_ne(scan_all(&recording).repeated_rle, 0);
	ck_assert_uint_eq(recording.library_frames, 1);
	recording_free(&recording);
}
END_TEST

static void check_bounds(void *arg, struct tfs_zstd_sequence sequence)
{
	size_t *left = arg;

	if (!tfs_fits(sequence.literals, sequence.len, *left) || !sequence.offset)
		ck_abort_msg("a match leaves its block");
	*left -= sequence.literals + sequence.len;
}

START_TEST(bad_blocks_stay_within_bounds)
{
	struct tfs_buf data = test_data(DATA_TEXT, 4000, 6);
	struct tfs_buf file = test_zstd(&data, (struct zstd_settings){.level = 3});
	size_t skip = 6 + TFS_ZSTD_BLOCK_HEADER_BYTES, refusals = 0;
	size_t len = tfs_load_uint(file.data + 6, TFS_ZSTD_BLOCK_HEADER_BYTES, false) >> 3;

	for (uint64_t round = 0, seed = 1; round < 20000; round++) {
		size_t left = data.len;
		struct tfs_zstd_scan scan = {
			.max_bytes = left, .sequence = check_bounds, .arg = &left};
		size_t kept = round % 8 == 7 ? 1 + test_random(&seed) % len : len;
		uint8_t *body = memcpy(malloc(kept), file.data + skip, kept);
		struct tfs_zstd_scanner scanner;

		if (round)
			body[test_random(&seed) % kept] = (uint8_t)test_random(&seed);
		tfs_zstd_scanner_init(&scanner);
		refusals += !tfs_zstd_scan_block(&scanner, (struct tfs_cursor){body, kept, false},
						 &scan);
		ck_assert(round || !refusals);
		free(body);
	}
	ck_assert_uint_gt(refusals, 2000);
	tfs_buf_free(&file);
	tfs_buf_free(&data);
}
END_TEST

/* From a few literals with short codes, to all of them with codes of the greatest length. */
START_TEST(good_huffman_tables_of_any_shape)
{
	static const unsigned alphabets[] = {9, 12, 17, 100, 129, 255};
	struct tfs_buf data = {0};
	struct recording recording;
	uint64_t seed = 1;

	while (data.len < 3 * TFS_PIECE_BYTES) {
		uint64_t most = 1 + test_random(&seed) % alphabets[_i];

		tfs_buf_putc(&data, (char)(test_random(&seed) % most));
	}
	recording = round_trip(data, (struct zstd_settings){.level = 1, .window_log = 12});
	ck_assert_uint_gt(count_decoded_as_weights(&recording), 0);
	recording_free(&recording);
}
END_TEST

/* A short block ends before the long one that it runs beside, and must leave that one's bytes. */
START_TEST(good_blocks_of_any_length_and_kind_side_by_side)
{
	static const enum data_kind kinds[] = {DATA_BF16, DATA_BF16, DATA_F32, DATA_TEXT,
					       DATA_NOISE};
	static const size_t longest[] = {20, 300, 2000, 20000, TFS_ZSTD_BLOCK_BYTES};
	struct tfs_zstd_span span = {.window_log = 21, .entropy.repeats = {1, 4, 8}};
	ZSTD_outBuffer file = {malloc(4 * TFS_MIB), 4 * TFS_MIB, 0};
	ZSTD_CCtx *context = ZSTD_createCCtx();
	struct tfs_buf data = {0};
	struct tfs_cursor blocks;
	uint64_t seed = 1 + (uint64_t)_i;
	uint8_t *out;

	while (data.len < 2 * TFS_MIB) {
		size_t len = PICK(&seed, longest);
		struct tfs_buf part;

		len = 1 + test_random(&seed) % len;
		part = test_data(PICK(&seed, kinds), len, data.len);
		tfs_buf_add(&data, part.data, part.len);
		ck_assert_uint_eq(ZSTD_compressStream2(context, &file,
						       &(ZSTD_inBuffer){part.data, part.len, 0},
						       ZSTD_e_flush),
				  0);
		tfs_buf_free(&part);
	}
	span.size = data.len;
	out = malloc(data.len);
	blocks = (struct tfs_cursor){.at = file.dst, .left = file.pos};
	tfs_take(&blocks, 6); /* the frame's header */
	ck_assert(tfs_zstd_decode_blocks(&span, &(struct tfs_zstd_dictionary){0}, blocks, out));
	ck_assert(memcmp(out, data.data, data.len) == 0);
	ZSTD_freeCCtx(context);
	tfs_buf_free(&data);
	free(file.dst);
	free(out);
}
END_TEST

/* A sound stream runs short of input before it runs short of room. This one never does. */
START_TEST(bad_surplus_input_writes_nothing_past_the_literals)
{
	static const uint8_t two_literals[] = {128, 0x10};
	uint8_t streams[6 + 4 * 200] = {200, 0, 200, 0, 200, 0}, out[100];
	struct tfs_huffman_input input = {
		.description = {two_literals, sizeof(two_literals), false},
		.streams = {streams, sizeof(streams), false}};

	memset(streams + 6, 0xff, sizeof(streams) - 6);
	for (input.count = 6; input.count < sizeof(out); input.count++) {
		struct tfs_huffman huffman = {0};
		size_t slot;

		memset(out, 'x', sizeof(out));
		ck_assert(tfs_huffman_start(&huffman, 0, input, out));
		ck_assert(!tfs_huffman_finish_one(&huffman, &slot));
		ck_assert_uint_eq(out[input.count], 'x');
	}
}
END_TEST

/* Literals 0 and 1, with codes of one bit, in four streams of a byte each. */
static bool starts_decoding(uint8_t weight, size_t count)
{
	const uint8_t table[] = {128, (uint8_t)(weight << 4)};
	const uint8_t streams[] = {1, 0, 1, 0, 1, 0, 5, 5, 5, 1};
	struct tfs_huffman_input input = {.count = count,
					  .description = {table, sizeof(table), false},
					  .streams = {streams, sizeof(streams), false}};
	uint8_t out[6];

	return tfs_huffman_start(&(struct tfs_huffman){0}, 0, input, out);
}

/* Four streams take six literals or more, and the longest codes have weight 1. */
START_TEST(bad_literals_that_the_format_forbids_are_refused)
{
	ck_assert(starts_decoding(1, 6));
	ck_assert(!starts_decoding(1, 5));
	ck_assert(!starts_decoding(2, 6));
}
END_TEST

START_TEST(bad_weights_stay_within_bounds)
{
	struct recording recording = round_trip(test_data(DATA_BF16, TFS_PIECE_BYTES + 200000, 7),
						(struct zstd_settings){.level = 3});
	size_t refusals = 0;

	ck_assert_uint_eq(count_decoded_as_weights(&recording), 1);
	for (uint64_t round = 0, seed = 1; round < 600; round++)
		refusals += !decodes_as_weights(&recording, recording.frames.items->points.items,
						1 + (int)(round % 3), &seed);
	ck_assert_uint_gt(refusals, 300);
	recording_free(&recording);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_test(tests, good_any_settings_and_data);
	tcase_add_loop_test(tests, good_high_levels, 16, 20);
	tcase_add_loop_test(tests, good_weights_get_a_point_for_each_piece, 0, 2);
	tcase_add_test(tests, good_dense_matches_widen_the_spans);
	tcase_add_loop_test(tests, good_a_state_keeps_excerpts_of_any_number_and_distance, 0, 12);
	tcase_add_test(tests, good_matches_from_far_back);
	tcase_add_test(tests, good_rle_tables_that_are_not_repeated_cost_no_points);
	tcase_add_test(tests, good_a_piece_that_inherits_an_rle_table_is_left_to_libzstd);
	tcase_add_loop_test(tests, good_huffman_tables_of_any_shape, 0, 6);
	tcase_add_loop_test(tests, good_blocks_of_any_length_and_kind_side_by_side, 0, 8);
	tcase_add_test(tests, bad_blocks_stay_within_bounds);
	tcase_add_test(tests, bad_surplus_input_writes_nothing_past_the_literals);
	tcase_add_test(tests, bad_literals_that_the_format_forbids_are_refused);
	tcase_add_test(tests, bad_weights_stay_within_bounds);
}
