/* The packed format: round trips, each kind of damage, and what a read costs. */
#include "config.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../support/support.h"
#include "base/bytes.h"
#include "stream/tfz/chunk.h"
#include "stream/tfz/planes.h"

#define SHIFT TFS_TFZ_MIN_SHIFT
#define CHUNK ((size_t)1 << SHIFT)
#define REAL_CHUNK (256 * TFS_KIB)
#define TWO_PAGES (TFS_TFZ_PAGE_CHUNKS + 40)
#define NONE SIZE_MAX

static const struct tfs_tfz_run bf16 = {0, {2, true}};
static const struct tfs_tfz_element elements[] = {{1, false}, {2, false}, {2, true},  {4, false},
						  {4, true},  {8, false}, {34, false}};

static struct tfs_runtime *runtime;
static struct tfs_ctx ctx;

static void start(void)
{
	runtime = test_runtime(TFS_MIB);
}

static void end(void)
{
	tfs_runtime_free(runtime);
}

/* Like BF16 weights: a random sign and mantissa, and one of a few exponents. */
static void fill_weights(char *bytes, size_t len, uint64_t seed)
{
	test_fill_random(bytes, len, seed);
	for (size_t i = 1; i < len; i += 2)
		bytes[i] = (char)((bytes[i] & 0x80) | (0x3d - (bytes[i] % 8 == 0)));
}

static struct tfs_buf weights(size_t len, uint64_t seed)
{
	struct tfs_buf bytes = {0};

	fill_weights(tfs_buf_extend(&bytes, len), len, seed);
	return bytes;
}

static struct tfs_buf pack(const struct tfs_buf *original, const struct tfs_tfz_run *runs,
			   size_t run_count, unsigned shift)
{
	struct tfs_tfz_plan plan = {test_source(original->data, original->len), runs, run_count,
				    shift};
	struct tfs_buf packed = {0};
	int fd = memfd_create("packed", MFD_CLOEXEC);
	uint64_t id, len;

	assert_ok(tfs_tfz_find_id(runtime, &plan, &id, &ctx), &ctx);
	assert_ok(tfs_tfz_write(runtime, &plan, id, fd, &len, &ctx), &ctx);
	ck_assert_int_eq(lseek(fd, 0, SEEK_END), (off_t)len);
	ck_assert_int_eq(pread(fd, tfs_buf_extend(&packed, len), len, 0), (ssize_t)len);
	close(fd);
	tfs_source_put(plan.original);
	return packed;
}

static struct tfs_source *open_packed(const struct tfs_buf *packed)
{
	struct tfs_source *input = test_source(packed->data, packed->len);
	struct tfs_source *source = tfs_tfz.open(runtime, input);

	tfs_source_put(input);
	return source;
}

/* Where a chunk starts in a sound file; for one past the last, where the file ends. */
static size_t start_of(const struct tfs_buf *packed, size_t index)
{
	size_t at = tfs_le64(packed->data + TFS_TFZ_HEADER_BYTES);

	while (index--)
		at += TFS_TFZ_CHUNK_HEADER_BYTES + tfs_le32(packed->data + at + 28);
	return at;
}

/* Exactly the chunks from `first` to `last` fail, the rest are right, and verifying fails. */
static void assert_loses(const struct tfs_buf *packed, const struct tfs_buf *original, size_t first,
			 size_t last)
{
	struct tfs_source *source = open_packed(packed);
	char got[CHUNK];

	for (size_t index = 0; index * CHUNK < original->len; index++) {
		size_t len = tfs_min(CHUNK, original->len - index * CHUNK);
		int rc = tfs_source_read(source, got, len, index * CHUNK, &ctx);
		bool right = index >= first && index <= last
				     ? tfs_is_damage(rc)
				     : !rc && !memcmp(got, original->data + index * CHUNK, len);

		if (!right)
			ck_abort_msg("chunk %zu gives %d: %s", index, rc, ctx.error.cause);
	}
	if (!tfs_is_damage(tfs_source_verify(source, &ctx)))
		ck_abort_msg("the damage passes");
	tfs_source_put(source);
}

/* Puts `added` in place of so many bytes of a copy. */
static void assert_edit_loses(const struct tfs_buf *packed, const struct tfs_buf *original,
			      size_t at, size_t removed, struct tfs_text added, size_t first,
			      size_t last)
{
	struct tfs_buf edited = {0};

	tfs_buf_add(&edited, packed->data, at);
	tfs_buf_add(&edited, added.data, added.len);
	tfs_buf_add(&edited, packed->data + at + removed, packed->len - at - removed);
	assert_loses(&edited, original, first, last);
	tfs_buf_free(&edited);
}

static void assert_round_trip(const struct tfs_buf *packed, const struct tfs_buf *original)
{
	struct tfs_source *source = open_packed(packed);
	struct tfs_buf got = {0};

	assert_ok(tfs_source_load_all(source, &got, &ctx), &ctx);
	ck_assert(tfs_text_equal(tfs_text_in(&got), tfs_text_in(original)));
	assert_ok(tfs_source_verify(source, &ctx), &ctx);
	assert_fails(tfs_source_read(source, &(char){0}, 1, original->len, &ctx), &ctx,
		     TFS_ETRUNCATED, "truncated");
	tfs_source_put(source);
	tfs_buf_free(&got);
}

START_TEST(good_kernels_follow_the_specification)
{
	const struct tfs_plane_kernels *all[] = {&tfs_portable_plane_kernels,
						 tfs_fastest_plane_kernels()};
	static uint8_t in[34 * 700], expected[sizeof(in)], planes[sizeof(in)], back[sizeof(in)];
	struct tfs_tfz_element element = elements[_i];
	size_t width = element.width;

	test_fill_random(in, sizeof(in), width);
	for (size_t count = 0; count < 700; count += 61) {
		for (size_t i = 0; i < count * width; i++) {
			uint64_t value =
				tfs_load_uint(in + i / width * width, tfs_min(width, 4), false);

			value = value << 1 | value >> (8 * tfs_min(width, 4) - 1);
			expected[i % width * count + i / width] =
				(uint8_t)(element.rotated ? value >> 8 * (i % width) : in[i]);
		}
		for (size_t k = 0; k < TFS_COUNT(all); k++) {
			all[k]->split(in, planes, count, element);
			all[k]->join(planes, back, count, element);
			ck_assert(!memcmp(planes, expected, count * width));
			ck_assert(!memcmp(back, in, count * width));
		}
	}
}
END_TEST

START_TEST(good_any_content_under_any_plan)
{
	for (uint64_t seed = 0; seed < 150; seed++) {
		uint64_t state = seed, offset = 0;
		size_t len = seed < 4 ? seed * CHUNK : test_random(&state) % (6 * CHUNK);
		struct tfs_buf original = weights(len, seed), packed;
		struct tfs_tfz_run runs[400];
		size_t run_count = seed % 3 ? seed % 7 : TFS_COUNT(runs);

		if (seed % 5 == 1)
			test_fill_random(original.data, len / 2, seed);
		if (seed % 5 == 2)
			memset(original.data + len / 3, 0, len / 2);
		for (size_t i = 0; i < run_count; i++) {
			offset += test_random(&state) % (2 * len / run_count + 1);
			runs[i] = (struct tfs_tfz_run){
				offset, elements[test_random(&state) % TFS_COUNT(elements)]};
		}
		packed = pack(&original, runs, run_count, SHIFT + (unsigned)(seed % 2));
		assert_round_trip(&packed, &original);
		tfs_buf_free(&packed);
		tfs_buf_free(&original);
	}
}
END_TEST

static void fill_kind(char *bytes, size_t len, int kind)
{
	uint64_t state = 1;

	fill_weights(bytes, len, 7);
	for (size_t i = 0; i < len; i++) {
		if (kind == 1)
			bytes[i] = (char)test_random(&state);
		if (kind == 2) /* what a rotation spoils */
			bytes[i] =
				(char)(test_random(&state) % 2 * 0xff ^ test_random(&state) % 16);
		if (kind == 3 && i >= 50000 && i / 5000 % 4 == 0) /* rows that repeat */
			bytes[i] = bytes[i - 45000];
		if (kind == 4 && i % 1001 == 0) /* elements that lose their alignment */
			memmove(bytes + i + 1, bytes + i, tfs_min(999, len - i - 1));
		if (kind == 5 && i / (REAL_CHUNK / 2) % 2)
			bytes[i] = (char)('a' + test_random(&state) % 20);
		if (kind == 6 && i % 4096 > 400)
			bytes[i] = 0;
	}
}

START_TEST(good_size_is_within_a_hundredth_of_zstd)
{
	size_t len = 2 * REAL_CHUNK, limit = 0;
	struct tfs_buf original = weights(len, 0);
	static struct tfs_tfz_run tiny[2 * REAL_CHUNK / 301];
	char *room = malloc(len);

	fill_kind(original.data, len, _i);
	for (size_t at = 0; at < len; at += REAL_CHUNK)
		limit += ZSTD_compress(room, len, original.data + at, REAL_CHUNK, 1);
	for (size_t i = 0; i < TFS_COUNT(tiny); i++)
		tiny[i] = (struct tfs_tfz_run){i * 301, elements[i % TFS_COUNT(elements)]};
	for (size_t i = 0; i <= TFS_COUNT(elements); i++) {
		struct tfs_buf packed =
			i < TFS_COUNT(elements)
				? pack(&original, &(struct tfs_tfz_run){i % 2, elements[i]}, 1, 0)
				: pack(&original, tiny, TFS_COUNT(tiny), 0);

		ck_assert_uint_le(packed.len, limit + limit / 100);
		if (_i == 0 && i == 2)
			ck_assert_uint_le(packed.len, limit * 9 / 10);
		tfs_buf_free(&packed);
	}
	free(room);
	tfs_buf_free(&original);
}
END_TEST

START_TEST(bad_any_flipped_bit_costs_at_most_its_chunk)
{
	struct tfs_buf original = weights(2 * CHUNK + 301, 1),
		       packed = pack(&original, &bf16, 1, SHIFT);
	size_t starts[] = {start_of(&packed, 0), start_of(&packed, 1), start_of(&packed, 2)};

	/* Every byte but for most of those that are stored as they are. */
	for (size_t at = 0; at < packed.len;
	     at += at < starts[0] + 99 || at > starts[2] - 999 ? 1 : 13) {
		size_t lost = at < starts[0] ? NONE : (size_t)(at >= starts[1]) + (at >= starts[2]);
		char flipped = (char)(packed.data[at] ^ 1 << at % 8);

		assert_edit_loses(&packed, &original, at, 1, (struct tfs_text){&flipped, 1}, lost,
				  lost);
	}
	tfs_buf_free(&packed);
	tfs_buf_free(&original);
}
END_TEST

START_TEST(bad_cut_file_serves_the_chunks_before)
{
	struct tfs_buf original = weights(3 * CHUNK, 2), packed = pack(&original, &bf16, 1, SHIFT);

	for (size_t index = 0; index < 3; index++) {
		size_t at = start_of(&packed, index);
		size_t cuts[] = {at, at + 3, at + 56, start_of(&packed, index + 1) - 1, index * 25};

		for (size_t i = 0; i < TFS_COUNT(cuts); i++) {
			assert_edit_loses(&packed, &original, cuts[i], packed.len - cuts[i],
					  tfs_text_of(""), cuts[i] < at ? 0 : index, NONE);
			ck_assert_int_eq(ctx.error.code, TFS_ETRUNCATED);
		}
	}
	tfs_buf_free(&packed);
	tfs_buf_free(&original);
}
END_TEST

START_TEST(bad_chunk_of_another_place_or_file)
{
	struct tfs_buf original = {0}, packed, other;
	size_t at, len;

	/* Noise gives chunks of one length, and the two files differ only in their last byte. */
	test_fill_random(tfs_buf_extend(&original, 4 * CHUNK), 4 * CHUNK, 3);
	other = pack(&original, NULL, 0, SHIFT);
	original.data[original.len - 1] ^= 1;
	packed = pack(&original, NULL, 0, SHIFT);
	at = start_of(&packed, 1);
	len = start_of(&packed, 2) - at;

	assert_edit_loses(&packed, &original, at, len,
			  (struct tfs_text){packed.data + at + len, len}, 1, 1);
	ck_assert_str_eq(ctx.error.cause, "chunk 1: chunk 2 is in its place");
	assert_edit_loses(&packed, &original, at, len, (struct tfs_text){other.data + at, len}, 1,
			  1);
	ck_assert_str_eq(ctx.error.cause, "chunk 1: a chunk of another file is in its place");
	assert_edit_loses(&packed, &original, at + 56, len - 56,
			  (struct tfs_text){packed.data + at + len + 56, len - 56}, 1, 1);
	assert_edit_loses(&packed, &original, 40, 32, (struct tfs_text){other.data + 40, 32}, NONE,
			  NONE);
	tfs_buf_free(&other);
	tfs_buf_free(&packed);
	tfs_buf_free(&original);
}
END_TEST

START_TEST(bad_header_table_or_length_costs_only_what_it_touches)
{
	struct tfs_buf original = weights(TWO_PAGES * CHUNK, 4);
	struct tfs_buf packed = pack(&original, &bf16, 1, SHIFT);
	size_t first = start_of(&packed, 0), far = start_of(&packed, 900) + 9,
	       middle = start_of(&packed, 1023) + 99;
	char *zeros = calloc(1, far);
	const struct {
		size_t at, removed, added, first, last;
	} edits[] = {
		{0, first, first, NONE, NONE},
		{0, first, 0, NONE, NONE},
		{0, far, far, 0, 900},
		{first - 9, 8, 8, NONE, NONE},
		{middle, 1, 0, 1023, 1023},
		{middle, 0, 5, 1023, 1023},
		{middle, start_of(&packed, 1026) - middle, 0, 1023, 1025},
		{packed.len, 0, 7, NONE, NONE},
	};

	assert_round_trip(&packed, &original);
	for (size_t i = 0; i < TFS_COUNT(edits); i++)
		assert_edit_loses(&packed, &original, edits[i].at, edits[i].removed,
				  (struct tfs_text){zeros, edits[i].added}, edits[i].first,
				  edits[i].last);
	free(zeros);
	tfs_buf_free(&packed);
	tfs_buf_free(&original);
}
END_TEST

static void assert_refused(const struct tfs_buf *packed, int code, const char *words)
{
	struct tfs_source *source = open_packed(packed);

	assert_fails(tfs_source_read(source, &(char){0}, 1, 0, &ctx), &ctx, code, words);
	tfs_source_put(source);
}

/* Changes two bytes of the only chunk's body, and mends the checksums over what is stored. */
static void forge(struct tfs_buf *packed, size_t offset, uint16_t value)
{
	char *chunk = packed->data + start_of(packed, 0);

	tfs_store_le(chunk + 56 + offset, value, 2);
	tfs_store_le(chunk + 40, tfs_tfz_checksum(chunk + 56, tfs_le32(chunk + 28), 0), 8);
	tfs_store_le(chunk + 48, tfs_tfz_checksum(chunk, 48, 0), 8);
}

START_TEST(unsupported_versions_and_methods_are_named)
{
	struct tfs_buf original = weights(CHUNK, 5), packed = pack(&original, &bf16, 1, SHIFT);

	forge(&packed, 8, 7);
	assert_refused(&packed, TFS_EUNSUPPORTED, "method 7");
	forge(&packed, 8, TFS_TFZ_PLANES);
	assert_refused(&packed, TFS_ECORRUPT, "checksum of its content");
	forge(&packed, 6, 3);
	assert_refused(&packed, TFS_ECORRUPT, "a part is malformed");
	forge(&packed, 0, UINT16_MAX);
	assert_refused(&packed, TFS_ECORRUPT, "a part is malformed");
	packed.data[4] = 2;
	tfs_store_le(packed.data + 32, tfs_tfz_checksum(packed.data, 32, 0), 8);
	assert_refused(&packed, TFS_EUNSUPPORTED, "version 2");
	assert_refused(&original, TFS_ECORRUPT, "neither the header nor a chunk");
	tfs_buf_free(&packed);
	tfs_buf_free(&original);
}
END_TEST

/* A packed file of zeros, whose records are made as they are read. */
static struct {
	struct tfs_tfz_file file;
	struct tfs_tfz_encoder encoder;
	struct tfs_tfz_plan plan;
	size_t reads, bytes;
} huge = {.file = {.chunk_shift = 18, .size = 500 * TFS_GIB}};

static int read_zeros(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *unused)
{
	(void)source, (void)offset, (void)unused;
	memset(buf, 0, len);
	return 0;
}

static int read_huge(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *request)
{
	uint64_t chunks_at = tfs_tfz_table_end(&huge.file), stored = huge.encoder.stored_len;
	struct tfs_tfz_place places[TFS_TFZ_PAGE_CHUNKS];

	huge.reads++;
	huge.bytes += len;
	if (!offset) {
		tfs_tfz_format_header(buf, &huge.file, source->size);
	} else if (offset < chunks_at) {
		uint64_t page = offset / TFS_TFZ_PAGE_BYTES(TFS_TFZ_PAGE_CHUNKS);

		for (size_t i = 0; i < TFS_COUNT(places); i++)
			places[i] = (struct tfs_tfz_place){
				chunks_at + (page * TFS_COUNT(places) + i) * stored,
				(uint32_t)stored};
		tfs_tfz_format_page(buf, &huge.file, page, places);
	} else {
		assert_ok(tfs_tfz_encode(&huge.encoder, &huge.plan, &huge.file,
					 (uint32_t)((offset - chunks_at) / stored), request),
			  request);
		memcpy(buf, huge.encoder.stored, len);
	}
	return 0;
}

START_TEST(good_first_read_of_a_huge_file_takes_three_small_reads)
{
	static const struct tfs_source_ops zero_ops = {.read = read_zeros},
					   huge_ops = {.read = read_huge};
	struct tfs_source *input, *source;
	char got[4096];

	huge.plan.original = tfs_source_alloc(sizeof(*input), &zero_ops, NULL, huge.file.size);
	assert_ok(tfs_tfz_encode(&huge.encoder, &huge.plan, &huge.file, 0, &ctx), &ctx);
	input = tfs_source_alloc(sizeof(*input), &huge_ops, NULL,
				 tfs_tfz_table_end(&huge.file) +
					 tfs_tfz_chunk_count(&huge.file) * huge.encoder.stored_len);
	source = tfs_tfz.open(runtime, input);
	assert_ok(tfs_source_read(source, got, sizeof(got), 333 * TFS_GIB + 5, &ctx), &ctx);
	assert_ok(tfs_source_check_whole(source, &ctx), &ctx);
	ck_assert_uint_eq(huge.reads, 3);
	ck_assert_uint_lt(huge.bytes, 5000);
	ck_assert_uint_eq(runtime->bytes_decoded, REAL_CHUNK);
	ck_assert_uint_lt(tfs_cache_stats(runtime->cache).bytes, 2 * REAL_CHUNK);
	tfs_source_put(source);
	tfs_source_put(input);
	tfs_source_put(huge.plan.original);
	tfs_tfz_encoder_free(&huge.encoder);
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, start, end);
	tcase_add_loop_test(tests, good_kernels_follow_the_specification, 0, TFS_COUNT(elements));
	tcase_add_test(tests, good_any_content_under_any_plan);
	tcase_add_loop_test(tests, good_size_is_within_a_hundredth_of_zstd, 0, 7);
	tcase_add_test(tests, bad_any_flipped_bit_costs_at_most_its_chunk);
	tcase_add_test(tests, bad_cut_file_serves_the_chunks_before);
	tcase_add_test(tests, bad_chunk_of_another_place_or_file);
	tcase_add_test(tests, bad_header_table_or_length_costs_only_what_it_touches);
	tcase_add_test(tests, unsupported_versions_and_methods_are_named);
	tcase_add_test(tests, good_first_read_of_a_huge_file_takes_three_small_reads);
}
