/*
 * A seek index, little-endian:
 *
 *   header   "tensorfs", u32 version
 *   states   those of all restart points, back to back
 *   table    the key (3 u64), u8 ended, u64 note length, the note, u64 frame count, the frames,
 *            and from version 2 on the file's u64 ctime and a u64 CRC-64 of its frames' checksums
 *   trailer  u64 length of the table, u64 CRC-64 of the table
 *
 *   frame    u64 in_start, in_end, size and detail, u8 complete, u64 piece count, u64 point count,
 *            the pieces, the points
 *   piece    u32 length, u64 fingerprint
 *   point    u64 start and end, u32 length and u32 CRC of its state
 *
 * Only the table is loaded. The states come first so that they keep their offsets when another
 * daemon replaces a partial index with a longer one.
 */
#include "config.h"

#include "stream/index.h"

#include <lzma.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "stream/point.h"

#define MAGIC "tensorfs"
#define MAGIC_BYTES 8
#define HEADER_BYTES 12
#define TRAILER_BYTES 16

/* The version changes with the layout, with any decoder's state, and with how pieces are cut. */
#define INDEX_VERSION 2

#define KEYED_END_BYTES (16 * TFS_KIB)
#define CHECKSUM_BYTES 32 /* the longest that ends a frame: SHA-256 in xz */
#define FRAMES_ALWAYS_COMPARED 1024

struct index_file {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	struct tfs_index_key key;
};

int tfs_index_key_of(struct tfs_source *input, uint64_t mtime_ns, struct tfs_index_key *key,
		     struct tfs_ctx *ctx)
{
	uint64_t size = input->size, len = tfs_min(size, KEYED_END_BYTES);
	struct tfs_buf ends = {0};
	int rc = tfs_source_load(input, 0, len, &ends, ctx);

	if (!rc)
		rc = tfs_source_load(input, size - len, len, &ends, ctx);
	*key = (struct tfs_index_key){size, mtime_ns, tfs_index_crc(&ends)};
	tfs_buf_free(&ends);
	return rc;
}

struct checksum_reader {
	struct tfs_source *input;
	const uint64_t *ends;
	_Atomic uint64_t crc;
};

static int read_checksum(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct checksum_reader *reader = arg;
	uint64_t end = reader->ends[index];
	size_t len = tfs_min(end, CHECKSUM_BYTES);
	uint8_t bytes[CHECKSUM_BYTES];
	int rc = tfs_source_read(reader->input, bytes, len, end - len, ctx);

	/* A sum does not depend on which thread is first. */
	if (!rc)
		reader->crc += lzma_crc64(bytes, len, end) * (2 * index + 1);
	return rc;
}

/* One number for the bytes before each of these offsets, where frames keep their checksums. */
static int sum_checksums(const struct tfs_index *index, const struct tfs_frame_ends *ends,
			 uint64_t *crc, struct tfs_ctx *ctx)
{
	struct checksum_reader reader = {.input = index->input, .ends = ends->list.items};
	int rc = tfs_pool_for_each(index->runtime->pool, ends->list.count, read_checksum, &reader,
				   ctx);

	*crc = reader.crc;
	return rc;
}

/* False if there is no memory. */
static bool list_frame_ends(const struct tfs_map *map, struct tfs_frame_ends *ends)
{
	for (size_t i = 0; i < map->frames.count; i++) {
		uint64_t end = map->frames.items[i].frame.in_end, *added;

		if (end == TFS_UNKNOWN) {
			ends->incomplete = true;
			continue;
		}
		added = TFS_PUSH(&ends->list);
		if (!added)
			return false;
		*added = end;
	}
	return true;
}

/*
 * The key covers only the file's ends, and a restart point holds decoded bytes. So after a rewrite
 * that keeps size and mtime, only the frames' checksums show that the index is stale. Where a
 * frame's end is not known, the ctime has to vouch for it.
 */
static bool describes_file(const struct tfs_index *index, const struct tfs_map *map,
			   uint64_t ctime_ns, uint64_t checksums_crc, struct tfs_ctx *ctx)
{
	struct tfs_frame_ends ends = {0};
	bool same = ctime_ns == index->ctime_ns;
	uint64_t crc;

	if (same && map->frames.count > FRAMES_ALWAYS_COMPARED)
		return true;
	same = list_frame_ends(map, &ends) && (same || !ends.incomplete) &&
	       !sum_checksums(index, &ends, &crc, ctx) && crc == checksums_crc;
	free(ends.list.items);
	return same;
}

/* Version 1 has only its key, which covers the checksum of a frame that ends the file. */
static bool key_suffices(const struct tfs_index *index, const struct tfs_map *map)
{
	uint64_t end = map->frames.count == 1 ? map->frames.items[0].frame.in_end : 0;

	return end &&
	       (end == TFS_UNKNOWN || end + KEYED_END_BYTES >= index->key.size + CHECKSUM_BYTES);
}

static int read_index_file(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			   struct tfs_ctx *ctx)
{
	struct index_file *file = (struct index_file *)source;

	return tfs_index_read(file->runtime, &file->key, buf, len, offset)
		       ? 0
		       : tfs_corrupt(ctx, "its index is gone");
}

/* Returns the version, or 0 if the file is not a whole index. */
static uint32_t load_table(struct tfs_source *file, struct tfs_buf *table)
{
	uint8_t head[HEADER_BYTES], trailer[TRAILER_BYTES];
	uint64_t end = file->size - TRAILER_BYTES;
	struct tfs_ctx ctx = {0};
	bool whole =
		file->size >= HEADER_BYTES + TRAILER_BYTES &&
		!tfs_source_read(file, head, sizeof(head), 0, &ctx) &&
		memcmp(head, MAGIC, MAGIC_BYTES) == 0 &&
		!tfs_source_read(file, trailer, sizeof(trailer), end, &ctx) &&
		tfs_le64(trailer) <= end &&
		!tfs_source_load(file, end - tfs_le64(trailer), tfs_le64(trailer), table, &ctx) &&
		tfs_index_crc(table) == tfs_le64(trailer + 8);

	return whole ? tfs_le32(head + MAGIC_BYTES) : 0;
}

/* `point` carries the holder and the offset of the next state from frame to frame. */
static bool parse_frame(struct tfs_cursor *table, struct tfs_map *map, struct tfs_point *point)
{
	struct tfs_map_frame *mapped;
	struct tfs_ctx ctx = {0};
	struct tfs_frame frame;
	uint64_t pieces, points;
	bool complete;

	frame.in_start = tfs_take_le(table, 8);
	frame.in_end = tfs_take_le(table, 8);
	frame.size = tfs_take_le(table, 8);
	frame.detail = tfs_take_le(table, 8);
	complete = tfs_take_le(table, 1);
	pieces = tfs_take_le(table, 8);
	points = tfs_take_le(table, 8);
	if (table->overrun || tfs_map_add_frame(map, &frame, &ctx))
		return false;
	mapped = &map->frames.items[map->frames.count - 1];
	while (pieces--) {
		size_t len = tfs_take_le(table, 4);

		if (len > TFS_PIECE_BYTES ||
		    tfs_map_add_piece(map, mapped, len, tfs_take_le(table, 8), false, &ctx))
			return false;
	}
	while (points--) {
		point->start = tfs_take_le(table, 8);
		point->end = tfs_take_le(table, 8);
		point->state_len = (uint32_t)tfs_take_le(table, 4);
		point->state_crc = (uint32_t)tfs_take_le(table, 4);
		if (!tfs_map_add_point(mapped, point))
			return false;
		point->state_offset += point->state_len;
	}
	return !complete || !tfs_map_add_piece(map, mapped, 0, 0, true, &ctx);
}

static bool parse_map(struct tfs_cursor *table, struct index_file *file, struct tfs_map *map)
{
	struct tfs_point point = {.holder = &file->source, .state_offset = HEADER_BYTES};
	uint64_t note_len, frames;
	const uint8_t *note;

	if (tfs_take_le(table, 8) != file->key.size ||
	    tfs_take_le(table, 8) != file->key.mtime_ns ||
	    tfs_take_le(table, 8) != file->key.ends_crc)
		return false;
	map->ended = tfs_take_le(table, 1);
	note_len = tfs_take_le(table, 8);
	note = tfs_take(table, note_len);
	if (note && note_len)
		tfs_buf_add(&map->note, note, note_len);
	for (frames = tfs_take_le(table, 8); frames > 0; frames--)
		if (!parse_frame(table, map, &point))
			return false;
	return !map->note.failed && (!map->ended || tfs_map_size(map) != TFS_UNKNOWN);
}

static bool parse_table(const struct tfs_index *index, struct index_file *file, struct tfs_map *map,
			struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	uint32_t version = load_table(&file->source, &bytes);
	struct tfs_cursor table = {(const uint8_t *)tfs_buf_text(&bytes), bytes.len, false};
	bool usable = version && version <= INDEX_VERSION && parse_map(&table, file, map);
	uint64_t ctime_ns = version > 1 ? tfs_take_le(&table, 8) : 0;
	uint64_t checksums_crc = version > 1 ? tfs_take_le(&table, 8) : 0;

	tfs_buf_free(&bytes);
	if (!usable || table.overrun || table.left)
		return false;
	return version > 1 ? describes_file(index, map, ctime_ns, checksums_crc, ctx)
			   : key_suffices(index, map);
}

bool tfs_index_load(const struct tfs_index *index, struct tfs_map *map, struct tfs_ctx *ctx)
{
	static const struct tfs_source_ops ops = {.read = read_index_file};
	struct index_file *file = tfs_source_alloc(sizeof(*file), &ops, NULL,
						   tfs_index_size(index->runtime, &index->key));
	bool usable;

	if (!file)
		return false;
	file->runtime = index->runtime;
	file->key = index->key;
	usable = parse_table(index, file, map, ctx);
	if (!usable)
		tfs_map_free(map);
	tfs_source_put(&file->source);
	return usable;
}

static void draft_frame(struct tfs_index_draft *draft, const struct tfs_map_frame *mapped)
{
	struct tfs_buf *table = &draft->table;

	tfs_buf_le(table, mapped->frame.in_start, 8);
	tfs_buf_le(table, mapped->frame.in_end, 8);
	tfs_buf_le(table, mapped->frame.size, 8);
	tfs_buf_le(table, mapped->frame.detail, 8);
	tfs_buf_le(table, mapped->complete, 1);
	tfs_buf_le(table, mapped->pieces.count, 8);
	tfs_buf_le(table, mapped->points.count, 8);
	for (size_t i = 0; i < mapped->pieces.count; i++) {
		tfs_buf_le(table, mapped->pieces.items[i].end - tfs_map_piece_start(mapped, i), 4);
		tfs_buf_le(table, mapped->pieces.items[i].fingerprint, 8);
	}
	for (size_t i = 0; i < mapped->points.count; i++) {
		struct tfs_point *point = TFS_PUSH(&draft->points);

		if (!point) {
			table->failed = true;
			return;
		}
		*point = mapped->points.items[i];
		tfs_source_get(point->holder);
		tfs_buf_le(table, point->start, 8);
		tfs_buf_le(table, point->end, 8);
		tfs_buf_le(table, point->state_len, 4);
		tfs_buf_le(table, point->state_crc, 4);
	}
}

void tfs_index_draft(struct tfs_index_draft *draft, const struct tfs_index_key *key,
		     const struct tfs_map *map)
{
	tfs_buf_le(&draft->table, key->size, 8);
	tfs_buf_le(&draft->table, key->mtime_ns, 8);
	tfs_buf_le(&draft->table, key->ends_crc, 8);
	tfs_buf_le(&draft->table, map->ended, 1);
	tfs_buf_le(&draft->table, map->note.len, 8);
	tfs_buf_add(&draft->table, map->note.data, map->note.len);
	tfs_buf_le(&draft->table, map->frames.count, 8);
	for (size_t i = 0; i < map->frames.count; i++)
		draft_frame(draft, &map->frames.items[i]);
	draft->table.failed |= !list_frame_ends(map, &draft->ends);
}

static int write_draft(void *arg, FILE *file, struct tfs_ctx *ctx)
{
	const struct tfs_index_draft *draft = arg;
	uint8_t header[HEADER_BYTES] = MAGIC, trailer[TRAILER_BYTES];
	int rc = 0;

	tfs_store_le(header + MAGIC_BYTES, INDEX_VERSION, 4);
	fwrite(header, 1, sizeof(header), file);
	for (size_t i = 0; !rc && i < draft->points.count; i++) {
		struct tfs_restart restart = {0};

		rc = tfs_point_load(&draft->points.items[i], &restart, ctx);
		fwrite(tfs_buf_text(&restart.state), 1, restart.state.len, file);
		tfs_buf_free(&restart.state);
	}
	tfs_store_le(trailer, draft->table.len, 8);
	tfs_store_le(trailer + 8, tfs_index_crc(&draft->table), 8);
	fwrite(draft->table.data, 1, draft->table.len, file);
	fwrite(trailer, 1, sizeof(trailer), file);
	return rc;
}

int tfs_index_save(const struct tfs_index *index, struct tfs_index_draft *draft,
		   struct tfs_ctx *ctx)
{
	uint64_t checksums_crc;
	int rc = sum_checksums(index, &draft->ends, &checksums_crc, ctx);

	tfs_buf_le(&draft->table, index->ctime_ns, 8);
	tfs_buf_le(&draft->table, checksums_crc, 8);
	if (!rc)
		rc = tfs_buf_check(&draft->table, ctx);
	return rc ? rc : tfs_index_write(index->runtime, &index->key, write_draft, draft, ctx);
}

void tfs_index_draft_free(struct tfs_index_draft *draft)
{
	for (size_t i = 0; i < draft->points.count; i++)
		tfs_source_put(draft->points.items[i].holder);
	free(draft->points.items);
	free(draft->ends.list.items);
	tfs_buf_free(&draft->table);
}
