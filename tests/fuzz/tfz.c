/*
 * A packed file. It is read as it is, and again with its checksums mended, since they would keep
 * every mutation from the parsers. Then the input itself is packed, and must come back. Last, it
 * steers damage to a plane that is long enough for our own decoder, which must agree with libzstd.
 */
#include "config.h"

#include "base/bytes.h"
#include "stream/tfz/chunk.h"
#include "stream/tfz/frames.h"
#include "target.h"

#define MOST_CHUNKS 8
#define PLANE_BYTES 16400

static struct tfs_runtime *runtime;

static void read_packed(const uint8_t *data, size_t size)
{
	struct tfs_source *input = source_of(data, size), *source = tfs_tfz.open(runtime, input);
	struct tfs_ctx ctx = {0};
	bool all_read = true;
	uint64_t len;
	char bytes[64];

	if (!tfs_source_size(source, &len, &ctx)) {
		for (uint64_t i = 0; len && i <= MOST_CHUNKS; i++) {
			uint64_t offset = (len - 1) / MOST_CHUNKS * i;

			all_read &= !tfs_source_read(
				source, bytes, tfs_min(sizeof(bytes), len - offset), offset, &ctx);
		}
		if (!tfs_source_verify(source, &ctx) && !all_read)
			abort();
	}
	tfs_source_put(source);
	tfs_source_put(input);
}

static void mend(uint8_t *checksum, const uint8_t *bytes, size_t len, uint64_t seed)
{
	tfs_store_le(checksum, tfs_tfz_checksum(bytes, len, seed), 8);
}

static void mend_checksums(uint8_t *data, size_t size)
{
	struct tfs_tfz_file file;

	if (size < TFS_TFZ_HEADER_BYTES)
		return;
	mend(data + 32, data, 32, 0);
	if (!tfs_tfz_parse_header(data, &file, &(uint64_t){0}, &(struct tfs_ctx){0})) {
		size_t len = TFS_TFZ_PAGE_BYTES(tfs_tfz_page_chunks(&file, 0)) - 8;

		if (tfs_fits(TFS_TFZ_HEADER_BYTES, len + 8, size))
			mend(data + TFS_TFZ_HEADER_BYTES + len, data + TFS_TFZ_HEADER_BYTES, len,
			     file.id);
	}
	for (size_t at = 0; at + TFS_TFZ_CHUNK_HEADER_BYTES <= size; at++) {
		uint8_t *chunk = data + at;

		if (memcmp(chunk, TFS_TFZ_CHUNK_MAGIC, TFS_TFZ_MAGIC_BYTES) != 0)
			continue;
		mend(chunk + 40, chunk + 56, tfs_min(tfs_le32(chunk + 28), size - at - 56), 0);
		mend(chunk + 48, chunk, 48, 0);
	}
}

static void pack_first_chunk(const uint8_t *data, size_t size)
{
	static struct tfs_tfz_encoder encoder;
	static uint8_t back[1 << TFS_TFZ_MIN_SHIFT];
	struct tfs_tfz_file file = {.chunk_shift = TFS_TFZ_MIN_SHIFT, .size = size};
	struct tfs_tfz_run runs[] = {{data[0], {2, true}},
				     {256 + size / 2, {(uint16_t)(1 + data[size - 1]), false}}};
	struct tfs_tfz_plan plan = {source_of(data, size), runs, TFS_COUNT(runs), 0};
	struct tfs_ctx ctx = {0};

	if (tfs_tfz_encode(&encoder, &plan, &file, 0, &ctx) ||
	    tfs_tfz_decode(encoder.stored, encoder.stored_len, &file, 0, back, &ctx) ||
	    memcmp(back, data, tfs_tfz_chunk_len(&file, 0)) != 0)
		abort();
	tfs_source_put(plan.original);
}

/* The frame of a chunk whose bytes are mostly few, as exponents are, and now and then any. */
static struct tfs_cursor sound_plane(void)
{
	static struct tfs_tfz_encoder encoder;
	static uint8_t plane[PLANE_BYTES];
	struct tfs_tfz_file file = {.chunk_shift = 15, .size = sizeof(plane)};
	size_t skipped = TFS_TFZ_CHUNK_HEADER_BYTES + 2;

	if (!encoder.stored) {
		struct tfs_tfz_plan plan = {0};

		for (uint32_t i = 0; i < sizeof(plane); i++) {
			uint64_t random = tfs_tfz_checksum(&i, sizeof(i), 0);

			plane[i] = (uint8_t)(i % 99 ? random % 5 + (random >> 8) % 5 : random);
		}
		plan.original = source_of(plane, sizeof(plane));
		if (tfs_tfz_encode(&encoder, &plan, &file, 0, &(struct tfs_ctx){0}))
			abort();
		tfs_source_put(plan.original);
	}
	return (struct tfs_cursor){encoder.stored + skipped, encoder.stored_len - skipped, false};
}

static void decode_damaged_plane(const uint8_t *data, size_t size)
{
	struct tfs_cursor frame = sound_plane();
	uint8_t *damaged = memcpy(malloc(frame.left), frame.at, frame.left);
	uint8_t *ours = malloc(PLANE_BYTES), *theirs = malloc(PLANE_BYTES);
	uint64_t edits = tfs_tfz_checksum(data, size, 0);

	/* The first edit is among the headers and the code's table. */
	for (size_t span = 128; edits % 4; edits >>= 22, span = frame.left)
		damaged[(edits >> 5) % span] ^= (uint8_t)(1U << (edits >> 2) % 8);
	frame.at = damaged;
	if (!tfs_tfz_decode_frames(frame, ours, PLANE_BYTES, &(struct tfs_ctx){0}) &&
	    (ZSTD_decompress(theirs, PLANE_BYTES, damaged, frame.left) != PLANE_BYTES ||
	     memcmp(ours, theirs, PLANE_BYTES) != 0))
		abort();
	free(theirs);
	free(ours);
	free(damaged);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *mended;

	if (!size)
		return 0;
	if (!runtime)
		runtime = tfs_runtime_new(&(struct tfs_runtime_config){.cache_bytes = TFS_MIB});
	read_packed(data, size);
	mended = memcpy(malloc(size), data, size);
	mend_checksums(mended, size);
	read_packed(mended, size);
	free(mended);
	pack_first_chunk(data, size);
	decode_damaged_plane(data, size);
	return 0;
}
