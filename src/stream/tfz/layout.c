#include "config.h"

#include "stream/tfz/layout.h"

#include <inttypes.h>

#ifdef HAVE_XXH3_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

#include "base/bytes.h"
#include "base/limits.h"

#define CHECKSUM_BYTES 8

uint64_t tfs_tfz_checksum(const void *bytes, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(bytes, len, seed);
}

uint64_t tfs_tfz_table_end(const struct tfs_tfz_file *file)
{
	uint64_t chunks = tfs_tfz_chunk_count(file), rest = chunks % TFS_TFZ_PAGE_CHUNKS;

	return tfs_tfz_page_offset(chunks / TFS_TFZ_PAGE_CHUNKS) +
	       (rest ? TFS_TFZ_PAGE_BYTES(rest) : 0);
}

static uint8_t *put(uint8_t *at, uint64_t value, size_t width)
{
	tfs_store_le(at, value, width);
	return at + width;
}

/* Every record ends in the checksum of its other bytes. */
static void put_checksum(const uint8_t *record, uint8_t *at, uint64_t seed)
{
	put(at, tfs_tfz_checksum(record, (size_t)(at - record), seed), CHECKSUM_BYTES);
}

static bool is_sound(const uint8_t *record, size_t len, uint64_t seed)
{
	len -= CHECKSUM_BYTES;
	return tfs_le64(record + len) == tfs_tfz_checksum(record, len, seed);
}

static uint8_t *put_file(uint8_t *at, const char *magic, const struct tfs_tfz_file *file)
{
	at = mempcpy(at, magic, TFS_TFZ_MAGIC_BYTES);
	at = put(at, TFS_TFZ_VERSION, 2);
	at = put(at, file->chunk_shift, 2);
	at = put(at, file->size, 8);
	return put(at, file->id, 8);
}

/* The start of both kinds of header. The cursor holds the whole record. */
static int take_file(struct tfs_cursor *cursor, const char *magic, struct tfs_tfz_file *file,
		     struct tfs_ctx *ctx)
{
	uint64_t version;

	if (memcmp(cursor->at, magic, TFS_TFZ_MAGIC_BYTES) != 0 ||
	    !is_sound(cursor->at, cursor->left, 0))
		return tfs_corrupt(ctx, "its header is damaged");
	tfs_take(cursor, TFS_TFZ_MAGIC_BYTES);
	version = tfs_take_le(cursor, 2);
	if (version != TFS_TFZ_VERSION)
		return tfs_cure(ctx,
				tfs_fail(ctx, TFS_EUNSUPPORTED,
					 "version %" PRIu64 " of the tfz format is not supported",
					 version),
				"use a newer tensorfs");
	file->chunk_shift = (unsigned)tfs_take_le(cursor, 2);
	file->size = tfs_take_le(cursor, 8);
	file->id = tfs_take_le(cursor, 8);
	if (file->chunk_shift < TFS_TFZ_MIN_SHIFT || file->chunk_shift > TFS_TFZ_MAX_SHIFT ||
	    tfs_tfz_chunk_count(file) > TFS_TFZ_MAX_CHUNKS)
		return tfs_corrupt(ctx, "its header gives a size that is out of range");
	return 0;
}

void tfs_tfz_format_header(uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t packed_bytes)
{
	put_checksum(bytes, put(put_file(bytes, TFS_TFZ_MAGIC, file), packed_bytes, 8), 0);
}

int tfs_tfz_parse_header(const uint8_t *bytes, struct tfs_tfz_file *file, uint64_t *packed_bytes,
			 struct tfs_ctx *ctx)
{
	struct tfs_cursor cursor = {.at = bytes, .left = TFS_TFZ_HEADER_BYTES};
	int rc = take_file(&cursor, TFS_TFZ_MAGIC, file, ctx);

	*packed_bytes = tfs_take_le(&cursor, 8);
	if (!rc && (*packed_bytes < tfs_tfz_table_end(file) || *packed_bytes > TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "its header gives a size that is out of range");
	return rc;
}

void tfs_tfz_format_page(uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t page,
			 const struct tfs_tfz_place *places)
{
	uint8_t *at = put(bytes, places[0].offset, 8);

	for (size_t i = 0; i < tfs_tfz_page_chunks(file, page); i++)
		at = put(at, places[i].len, 4);
	put_checksum(bytes, at, file->id + page);
}

int tfs_tfz_parse_page(const uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t page,
		       struct tfs_tfz_place *places, struct tfs_ctx *ctx)
{
	size_t count = tfs_tfz_page_chunks(file, page);
	struct tfs_cursor cursor = {.at = bytes, .left = TFS_TFZ_PAGE_BYTES(count)};
	bool sound = is_sound(bytes, cursor.left, file->id + page);
	uint64_t offset = tfs_take_le(&cursor, 8);

	for (size_t i = 0; sound && i < count; i++) {
		uint32_t len = (uint32_t)tfs_take_le(&cursor, 4);

		sound = len > TFS_TFZ_CHUNK_HEADER_BYTES && len <= tfs_tfz_max_stored(file) &&
			tfs_fits(offset, len, TFS_MAX_FILE_BYTES);
		places[i] = (struct tfs_tfz_place){offset, len};
		offset += len;
	}
	return sound ? 0 : tfs_corrupt(ctx, "page %" PRIu64 " of its table is damaged", page);
}

void tfs_tfz_format_chunk_header(uint8_t *bytes, const struct tfs_tfz_chunk_header *header)
{
	uint8_t *at = put_file(bytes, TFS_TFZ_CHUNK_MAGIC, &header->file);

	at = put(at, header->index, 4);
	at = put(at, header->body_bytes, 4);
	at = put(at, header->content_checksum, 8);
	at = put(at, header->body_checksum, 8);
	put_checksum(bytes, at, 0);
}

int tfs_tfz_parse_chunk_header(const uint8_t *bytes, struct tfs_tfz_chunk_header *header,
			       struct tfs_ctx *ctx)
{
	struct tfs_cursor cursor = {.at = bytes, .left = TFS_TFZ_CHUNK_HEADER_BYTES};
	int rc = take_file(&cursor, TFS_TFZ_CHUNK_MAGIC, &header->file, ctx);

	if (rc)
		return rc;
	header->index = (uint32_t)tfs_take_le(&cursor, 4);
	header->body_bytes = (uint32_t)tfs_take_le(&cursor, 4);
	header->content_checksum = tfs_take_le(&cursor, 8);
	header->body_checksum = tfs_take_le(&cursor, 8);
	if (header->index >= tfs_tfz_chunk_count(&header->file) ||
	    header->body_bytes > tfs_tfz_max_stored(&header->file) - TFS_TFZ_CHUNK_HEADER_BYTES)
		return tfs_corrupt(ctx, "its header gives a size that is out of range");
	return 0;
}
