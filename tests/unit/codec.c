/* The whole-buffer decoders, against each library's own encoder. */
#include "config.h"

#include <blosc.h>
#include <bzlib.h>
#include <lz4.h>
#include <lzma.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "../support/support.h"
#include "base/bytes.h"
#include "base/limits.h"
#include "codec/codec.h"

#define CODECS (TFS_CODEC_BLOSC + 1)
#define SMALL 3000
#define LARGE (9 * TFS_MIB) /* the output grows twice */
#define ROOM (LARGE + TFS_MIB)

static uint8_t plain[LARGE], packed[ROOM];
static struct tfs_ctx ctx;

static size_t pack_zstd(size_t len, bool with_size)
{
	ZSTD_CCtx *encoder = ZSTD_createCCtx();

	ZSTD_CCtx_setParameter(encoder, ZSTD_c_checksumFlag, 1);
	ZSTD_CCtx_setParameter(encoder, ZSTD_c_contentSizeFlag, with_size);
	len = ZSTD_compress2(encoder, packed, ROOM, plain, len);
	ZSTD_freeCCtx(encoder);
	return len;
}

static size_t pack_deflate(size_t len, int wrapper)
{
	z_stream stream = {
		.next_in = plain, .avail_in = (uInt)len, .next_out = packed, .avail_out = ROOM};

	ck_assert_int_eq(deflateInit2(&stream, 1, Z_DEFLATED, wrapper, 8, 0), Z_OK);
	ck_assert_int_eq(deflate(&stream, Z_FINISH), Z_STREAM_END);
	deflateEnd(&stream);
	return stream.total_out;
}

enum container {
	BARE,
	XZ,
	ALONE
};

static size_t pack_lzma(size_t len, enum container container)
{
	lzma_options_lzma options;
	const lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
	lzma_stream stream = {
		.next_in = plain, .avail_in = len, .next_out = packed, .avail_out = ROOM};
	lzma_ret started;

	lzma_lzma_preset(&options, 0);
	if (container == XZ)
		started = lzma_stream_encoder(&stream, filters, LZMA_CHECK_CRC32);
	else if (container == ALONE)
		started = lzma_alone_encoder(&stream, &options);
	else
		started = lzma_raw_encoder(&stream, filters);
	ck_assert_int_eq(started, LZMA_OK);
	if (container == XZ) { /* in two blocks */
		stream.avail_in = len - len / 2;
		ck_assert_int_eq(lzma_code(&stream, LZMA_FULL_FLUSH), LZMA_STREAM_END);
		stream.avail_in = len / 2;
	}
	ck_assert_int_eq(lzma_code(&stream, LZMA_FINISH), LZMA_STREAM_END);
	lzma_end(&stream);
	return (size_t)stream.total_out;
}

static size_t pack_lz4(size_t len)
{
	tfs_store_le(packed, len, 4);
	return 4 +
	       (size_t)LZ4_compress_default((char *)plain, (char *)packed + 4, (int)len, ROOM - 4);
}

static size_t pack_bzip2(size_t len)
{
	unsigned size = ROOM;

	ck_assert_int_eq(BZ2_bzBuffToBuffCompress((char *)packed, &size, (char *)plain,
						  (unsigned)len, 1, 0, 0),
			 BZ_OK);
	return size;
}

static size_t pack_blosc(size_t len, const char *inner, int shuffle, size_t block)
{
	int size = blosc_compress_ctx(5, shuffle, 4, len, plain, packed, ROOM, inner, block, 1);

	ck_assert_int_gt(size, 0);
	return (size_t)size;
}

/* Runs of random bytes, which every codec packs, and packs fast. */
static void fill(size_t len)
{
	uint64_t state = len;

	for (size_t at = 0, run; at < len; at += run) {
		run = (size_t)tfs_min(len - at, 1 + test_random(&state) % (1 + len / 200));
		memset(plain + at, (uint8_t)test_random(&state), run);
	}
}

static size_t pack(int codec, size_t len)
{
	fill(len);
	switch (codec) {
	case TFS_CODEC_ZSTD:
		return pack_zstd(len, true);
	case TFS_CODEC_DEFLATE:
		return pack_deflate(len, -MAX_WBITS);
	case TFS_CODEC_ZLIB:
		return pack_deflate(len, MAX_WBITS);
	case TFS_CODEC_GZIP:
		return pack_deflate(len, MAX_WBITS + 16);
	case TFS_CODEC_XZ:
		return pack_lzma(len, XZ);
	case TFS_CODEC_LZMA2:
		return pack_lzma(len, BARE);
	case TFS_CODEC_LZ4:
		return pack_lz4(len);
	case TFS_CODEC_BZIP2:
		return pack_bzip2(len);
	case TFS_CODEC_BLOSC:
		return pack_blosc(len, "lz4", BLOSC_SHUFFLE, 0);
	default:
		memcpy(packed, plain, len);
		return len;
	}
}

/* Decodes from a buffer of the exact size, so that a sanitizer sees any read past it. */
static int decode(int codec, size_t packed_len, size_t limit, struct tfs_bytes *out)
{
	void *input = malloc(packed_len ? packed_len : 1);
	int rc;

	memcpy(input, packed, packed_len);
	rc = tfs_codec_decode((enum tfs_codec)codec, input, packed_len, limit, out, &ctx);
	free(input);
	return rc;
}

static void assert_decodes(int codec, size_t packed_len, size_t limit, size_t len)
{
	struct tfs_bytes out;

	assert_ok(decode(codec, packed_len, limit, &out), &ctx);
	ck_assert_uint_eq(out.len, len);
	ck_assert(out.data && memcmp(out.data, plain, len) == 0);
	free(out.data);
}

static void assert_refused(int codec, size_t packed_len, size_t limit, int code, const char *words)
{
	struct tfs_bytes out;

	assert_fails(decode(codec, packed_len, limit, &out), &ctx, code, words);
	ck_assert_ptr_null(out.data);
}

START_TEST(good_sizes_and_limits)
{
	static const size_t sizes[] = {0, 1, SMALL, LARGE};

	for (size_t i = 0; i < TFS_COUNT(sizes); i++) {
		size_t len = pack(_i, sizes[i]);

		assert_decodes(_i, len, sizes[i], sizes[i]);
		assert_decodes(_i, len, SIZE_MAX, sizes[i]);
		if (sizes[i])
			assert_refused(_i, len, sizes[i] - 1, TFS_ECORRUPT, "holds more than");
		if (sizes[i])
			assert_refused(_i, len, sizes[i] / 2, TFS_ECORRUPT, "holds more than");
	}
}
END_TEST

START_TEST(bad_cut_anywhere_or_followed)
{
	size_t len = pack(_i, SMALL);

	for (size_t cut = 0; cut < len; cut++)
		assert_refused(_i, cut, SMALL, TFS_ECORRUPT, " data ");
	memset(packed + len, 'x', 20);
	assert_refused(_i, len + 20, SMALL, TFS_ECORRUPT, "is damaged");
}
END_TEST

/* With a checksum, a flipped bit is refused or changes nothing. Without, it does no harm. */
START_TEST(bad_flipped_bits)
{
	const bool checked = _i != TFS_CODEC_DEFLATE && _i != TFS_CODEC_LZMA2 &&
			     _i != TFS_CODEC_LZ4 && _i != TFS_CODEC_BLOSC;
	size_t len = pack(_i, SMALL);

	for (size_t at = 0; at < len; at++) {
		struct tfs_bytes out;
		int rc;

		packed[at] ^= (uint8_t)(1 << at % 8);
		rc = decode(_i, len, SMALL, &out);
		packed[at] ^= (uint8_t)(1 << at % 8);
		ck_assert(rc ? tfs_is_damage(rc) : out.len <= SMALL);
		if (!rc && checked)
			ck_assert(out.len == SMALL && memcmp(out.data, plain, SMALL) == 0);
		free(out.data);
	}
}
END_TEST

START_TEST(good_streams_in_a_row)
{
	static const int codecs[] = {TFS_CODEC_ZSTD, TFS_CODEC_GZIP, TFS_CODEC_XZ, TFS_CODEC_BZIP2};

	for (size_t i = 0; i < TFS_COUNT(codecs); i++) {
		size_t len = pack(codecs[i], SMALL);

		memcpy(packed + len, packed, len);
		memcpy(plain + SMALL, plain, SMALL);
		assert_decodes(codecs[i], 2 * len, 2 * SMALL, 2 * SMALL);
	}
}
END_TEST

START_TEST(good_variants)
{
	static const char *const inner[] = {"blosclz", "lz4", "lz4hc", "zlib", "zstd"};

	fill(LARGE);
	assert_decodes(TFS_CODEC_ZSTD, pack_zstd(LARGE, false), SIZE_MAX, LARGE);
	assert_refused(TFS_CODEC_ZSTD, pack_zstd(LARGE, false), SMALL, TFS_ECORRUPT, "more than");
	assert_decodes(TFS_CODEC_BLOSC, pack_blosc(LARGE, "zstd", 1, LARGE), LARGE, LARGE);
	fill(SMALL);
	assert_decodes(TFS_CODEC_XZ, pack_lzma(SMALL, ALONE), SMALL, SMALL);
	for (size_t i = 0; i < TFS_COUNT(inner); i++)
		for (int shuffle = BLOSC_NOSHUFFLE; shuffle <= BLOSC_BITSHUFFLE; shuffle++)
			assert_decodes(TFS_CODEC_BLOSC, pack_blosc(SMALL, inner[i], shuffle, 0),
				       SMALL, SMALL);
}
END_TEST

START_TEST(good_dictionary_of_any_size)
{
	uint8_t *block = packed + LZMA_STREAM_HEADER_SIZE;
	size_t len = pack(TFS_CODEC_XZ, SMALL);

	ck_assert_uint_eq(block[2], LZMA_FILTER_LZMA2);
	block[4] = 40; /* 4 GiB */
	tfs_store_le(block + 8, lzma_crc32(block, 8, 0), 4);
	memset(packed + len, 0, 8); /* padding */
	assert_decodes(TFS_CODEC_XZ, len + 8, SMALL, SMALL);
	len = pack_lzma(SMALL, ALONE);
	tfs_store_le(packed + 1, 3 * TFS_GIB, 4);
	assert_decodes(TFS_CODEC_XZ, len, SMALL, SMALL);
	assert_refused(TFS_CODEC_XZ, len - 1, SMALL, TFS_ECORRUPT, "ends early");
}
END_TEST

START_TEST(bad_declared_sizes)
{
	static const uint8_t zstd_frame[] = {0x28, 0xB5, 0x2F, 0xFD, 0xE0, 0,	 0, 0,
					     0,	   0,	 0,    0,    0x10, 0x01, 0, 0};
	size_t len = pack(TFS_CODEC_LZ4, SMALL);

	tfs_store_le(packed, TFS_GIB, 4);
	assert_refused(TFS_CODEC_LZ4, len, SIZE_MAX, TFS_ECORRUPT, "too short for the size");
	tfs_store_le(packed, UINT32_MAX, 4);
	assert_refused(TFS_CODEC_LZ4, len, SIZE_MAX, TFS_ECORRUPT, "larger than a block");
	len = pack(TFS_CODEC_BLOSC, SMALL);
	tfs_store_le(packed + 4, TFS_GIB, 4);
	assert_refused(TFS_CODEC_BLOSC, len, SIZE_MAX, TFS_ECORRUPT, "too short for the size");
	memcpy(packed, zstd_frame, sizeof(zstd_frame));
	assert_refused(TFS_CODEC_ZSTD, sizeof(zstd_frame), SIZE_MAX, TFS_ECORRUPT, "too short");
}
END_TEST

/* libzstd reports matches that no block can hold as a lack of room, however much there is. */
START_TEST(bad_zstd_block_that_no_room_satisfies)
{
	static const uint8_t frame[] =
		"\x28\xB5\x2F\xFD\x00\x58\x65\x00\x00" /* frame and block headers */
		"\x11\x61\x02\x54\x01\x00\x34\xFF\xFF\xFF\xFF\x01";

	memcpy(packed, frame, sizeof(frame));
	assert_refused(TFS_CODEC_ZSTD, sizeof(frame) - 1, SIZE_MAX, TFS_ECORRUPT, "is damaged");
}
END_TEST

START_TEST(unsupported_features)
{
	static const uint8_t zlib_head[] = {0x78, 0x20, 0, 0, 0, 1};
	static const uint8_t zstd_frame[] = {0x28, 0xB5, 0x2F, 0xFD, 0x21, 7, 0, 0x01, 0, 0};
	size_t len = pack(TFS_CODEC_BLOSC, SMALL);

	packed[2] |= 0xE0; /* the inner codec */
	assert_refused(TFS_CODEC_BLOSC, len, SMALL, TFS_EUNSUPPORTED, "codec that this c-blosc");
	len = pack(TFS_CODEC_XZ, SMALL);
	packed[7] = 2; /* the kind of checksum */
	tfs_store_le(packed + 8, lzma_crc32(packed + 6, 2, 0), 4);
	assert_refused(TFS_CODEC_XZ, len, SMALL, TFS_EUNSUPPORTED, "unknown filter or checksum");
	memcpy(packed, zlib_head, sizeof(zlib_head));
	assert_refused(TFS_CODEC_ZLIB, sizeof(zlib_head), SMALL, TFS_EUNSUPPORTED, "dictionary");
	memcpy(packed, zstd_frame, sizeof(zstd_frame));
	assert_refused(TFS_CODEC_ZSTD, sizeof(zstd_frame), SMALL, TFS_EUNSUPPORTED, "dictionary");
}
END_TEST

START_TEST(good_stated_sizes)
{
	size_t len, at = 0, packet;
	uint64_t total = 0;

	fill(LARGE);
	test_fill_random(plain, 200000, 1); /* for packets that are stored */
	len = pack_lzma(LARGE, BARE);
	while ((packet = tfs_lzma2_packet(packed + at, len - at, &total)))
		at += packet;
	ck_assert_uint_eq(at, len - 1);
	ck_assert_uint_eq(total, LARGE);
	pack_zstd(SMALL, true);
	ck_assert_uint_eq(tfs_zstd_stated_size(packed, TFS_CODEC_HEAD_BYTES), SMALL);
	ck_assert_uint_eq(tfs_zstd_stated_size(packed, 3), TFS_UNKNOWN);
}
END_TEST

static bool always(void *arg)
{
	(void)arg;
	return true;
}

START_TEST(good_cancelled)
{
	ctx.cancelled = always;
	assert_refused(TFS_CODEC_XZ, pack(TFS_CODEC_XZ, SMALL), SMALL, EINTR, "");
	ctx.cancelled = NULL;
}
END_TEST

void add_tests(TCase *tests)
{
	tcase_add_loop_test(tests, good_sizes_and_limits, TFS_CODEC_NONE, CODECS);
	tcase_add_loop_test(tests, bad_cut_anywhere_or_followed, TFS_CODEC_ZSTD, CODECS);
	tcase_add_loop_test(tests, bad_flipped_bits, TFS_CODEC_ZSTD, CODECS);
	tcase_add_test(tests, good_streams_in_a_row);
	tcase_add_test(tests, good_variants);
	tcase_add_test(tests, good_dictionary_of_any_size);
	tcase_add_test(tests, bad_declared_sizes);
	tcase_add_test(tests, bad_zstd_block_that_no_room_satisfies);
	tcase_add_test(tests, unsupported_features);
	tcase_add_test(tests, good_stated_sizes);
	tcase_add_test(tests, good_cancelled);
}
