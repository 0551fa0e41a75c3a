/*
 * A seek index, little-endian:
 *
 *   header   "tensorfs", u32 version
 *   states   those of all restart points, back to back
 *   table    the key (3 u64), u8 ended, u64 note length, the note, u64 frame count, the frames,
 *            and from version 2 on the file's u64 ctime and a u64 CRC-64 of its frames' checksums
 *   trailer  u64 length of the table, u64 CRC-64 of the table
 *
 *   frame    u64 in_start, in_end, size and detail, u8 enum tfs_frame_progress, u64 piece count,
 *            u64 point count, the pieces, the points, and from version 2 on where to skim on: a u64
 *            decoded offset, a u16 length and that many bytes
 *   piece    u32 length, u64 fingerprint. From version 2 on, bit 31 marks one that is only skimmed.
 *   point    u64 start and end, u32 length and u32 CRC of its state, and from version 2 on u8 enum
 *            tfs_point_kind and the state's u48 offset. In version 1 each state follows the last.
 *
 * Only the table is loaded. An index that replaces a partial one starts with all of that one's
 * states, so that they keep their offsets for every daemon that still uses them.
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

#define SKIMMED_BIT (UINT32_C(1) << 31)

#define KEYED_END_BYTES (16 * TFS_KIB)
#define CHECKSUM_BYTES 32 /* the longest that ends a frame: SHA-256 in xz */
#define FRAMES_ALWAYS_COMPARED 1024

struct index_file {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	struct tfs_index_key key;
	uint64_t states_end;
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

static bool parse_pieces(struct tfs_cursor *table, uint64_t count, struct tfs_map *map,
			 struct tfs_map_frame *frame)
{
	while (count--) {
		uint64_t word = tfs_take_le(table, 4), len = word & ~SKIMMED_BIT,
			 fingerprint = tfs_take_le(table, 8);
		struct tfs_piece *piece;

		if (len > TFS_PIECE_BYTES ||
		    tfs_map_add_piece(map, frame, len, &(struct tfs_ctx){0}))
			return false;
		if (word & SKIMMED_BIT)
			continue;
		piece = &frame->pieces.items[frame->pieces.count - 1];
		tfs_map_see_piece(map, piece, fingerprint);
		piece->state = TFS_PIECE_INDEXED;
	}
	return true;
}

/* `point` carries the holder and the offset of the next state from frame to frame. */
static bool parse_points(struct tfs_cursor *table, uint64_t count, uint32_t version,
			 struct tfs_map_frame *frame, struct tfs_point *point)
{
	for (uint64_t previous = 0; count--; previous = point->start) {
		point->start = tfs_take_le(table, 8);
		point->end = tfs_take_le(table, 8);
		point->state_len = (uint32_t)tfs_take_le(table, 4);
		point->state_crc = (uint32_t)tfs_take_le(table, 4);
		if (version > 1) {
			point->kind = (enum tfs_point_kind)tfs_take_le(table, 1);
			point->state_offset = tfs_take_le(table, 6);
		}
		if (point->start <= previous || point->kind > TFS_POINT_ENTRY ||
		    !tfs_map_add_point(frame, point))
			return false;
		point->state_offset += point->state_len;
	}
	return true;
}

static bool parse_resume(struct tfs_cursor *table, struct tfs_map_frame *frame)
{
	uint64_t skimmed = tfs_take_le(table, 8);
	struct tfs_cursor resume = tfs_take_cursor(table, tfs_take_le(table, 2));

	if (!resume.left)
		return true;
	if (!tfs_map_entering(frame))
		return false;
	frame->entering->skimmed = skimmed;
	tfs_buf_add(&frame->entering->resume, resume.at, resume.left);
	return !frame->entering->resume.failed &&
	       tfs_map_piece_start(frame, tfs_map_piece_at(frame, skimmed)) == skimmed;
}

static bool parse_frame(struct tfs_cursor *table, uint32_t version, struct tfs_map *map,
			struct tfs_point *point)
{
	struct tfs_map_frame *mapped;
	struct tfs_ctx ctx = {0};
	struct tfs_frame frame;
	uint64_t progress, pieces, points;

	frame.in_start = tfs_take_le(table, 8);
	frame.in_end = tfs_take_le(table, 8);
	frame.size = tfs_take_le(table, 8);
	frame.detail = tfs_take_le(table, 8);
	progress = tfs_take_le(table, 1);
	pieces = tfs_take_le(table, 8);
	points = tfs_take_le(table, 8);
	if (table->overrun || progress > TFS_FRAME_SKIMMED ||
	    (progress == TFS_FRAME_SKIMMED && !pieces) || tfs_map_add_frame(map, &frame, &ctx))
		return false;
	mapped = &map->frames.items[map->frames.count - 1];
	return parse_pieces(table, pieces, map, mapped) &&
	       parse_points(table, points, version, mapped, point) &&
	       (version == 1 || parse_resume(table, mapped)) &&
	       (progress == TFS_FRAME_OPEN ||
		!tfs_map_end_frame(map, mapped, frame.in_end, (enum tfs_frame_progress)progress,
				   &ctx));
}

static bool parse_map(struct tfs_cursor *table, uint32_t version, struct index_file *file,
		      struct tfs_map *map)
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
		if (!parse_frame(table, version, map, &point))
			return false;
	return !map->note.failed && (!map->ended || tfs_map_size(map) != TFS_UNKNOWN);
}

static bool parse_table(const struct tfs_index *index, struct index_file *file, struct tfs_map *map,
			struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	uint32_t version = load_table(&file->source, &bytes);
	struct tfs_cursor table = {(const uint8_t *)tfs_buf_text(&bytes), bytes.len, false};
	bool usable = version && version <= INDEX_VERSION && parse_map(&table, version, file, map);
	uint64_t ctime_ns = version > 1 ? tfs_take_le(&table, 8) : 0;
	uint64_t checksums_crc = version > 1 ? tfs_take_le(&table, 8) : 0;

	file->states_end = file->source.size - TRAILER_BYTES - bytes.len;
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

/* A state that the old index holds stays where it is; any other goes after those. */
static void draft_point(struct tfs_index_draft *draft, const struct tfs_point *point)
{
	bool is_new = point->holder != draft->old;
	struct tfs_point *added = is_new ? TFS_PUSH(&draft->points) : NULL;

	tfs_buf_le(&draft->table, point->start, 8);
	tfs_buf_le(&draft->table, point->end, 8);
	tfs_buf_le(&draft->table, point->state_len, 4);
	tfs_buf_le(&draft->table, point->state_crc, 4);
	tfs_buf_le(&draft->table, point->kind, 1);
	tfs_buf_le(&draft->table, is_new ? draft->states_end : point->state_offset, 6);
	draft->table.failed |= is_new && !added;
	if (!added)
		return;
	*added = *point;
	tfs_source_get(point->holder);
	draft->states_end += point->state_len;
}

static void draft_frame(struct tfs_index_draft *draft, const struct tfs_map_frame *mapped)
{
	const struct tfs_entering *entering =
		mapped->progress == TFS_FRAME_OPEN ? mapped->entering : NULL;
	struct tfs_buf *table = &draft->table;

	tfs_buf_le(table, mapped->frame.in_start, 8);
	tfs_buf_le(table, mapped->frame.in_end, 8);
	tfs_buf_le(table, mapped->frame.size, 8);
	tfs_buf_le(table, mapped->frame.detail, 8);
	tfs_buf_le(table, mapped->progress, 1);
	tfs_buf_le(table, mapped->pieces.count, 8);
	tfs_buf_le(table, mapped->points.count, 8);
	for (size_t i = 0; i < mapped->pieces.count; i++) {
		const struct tfs_piece *piece = &mapped->pieces.items[i];

		tfs_buf_le(table,
			   (piece->end - tfs_map_piece_start(mapped, i)) |
				   (piece->state == TFS_PIECE_SKIMMED ? SKIMMED_BIT : 0),
			   4);
		tfs_buf_le(table, piece->fingerprint, 8);
	}
	for (size_t i = 0; i < mapped->points.count; i++)
		draft_point(draft, &mapped->points.items[i]);
	tfs_buf_le(table, entering ? entering->skimmed : 0, 8);
	tfs_buf_le(table, entering ? entering->resume.len : 0, 2);
	if (entering)
		tfs_buf_add(table, entering->resume.data, entering->resume.len);
}

/* The index file that some of the map's states lie in, or NULL. */
static struct tfs_source *find_old_index(const struct tfs_map *map)
{
	for (size_t i = 0; i < map->frames.count; i++)
		for (size_t k = 0; k < map->frames.items[i].points.count; k++)
			if (map->frames.items[i].points.items[k].holder->ops->read ==
			    read_index_file)
				return tfs_source_get(map->frames.items[i].points.items[k].holder);
	return NULL;
}

static uint64_t old_states_end(const struct tfs_index_draft *draft)
{
	return draft->old ? ((const struct index_file *)draft->old)->states_end : HEADER_BYTES;
}

void tfs_index_draft(struct tfs_index_draft *draft, const struct tfs_index_key *key,
		     const struct tfs_map *map)
{
	draft->old = find_old_index(map);
	draft->states_end = old_states_end(draft);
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

/* If another daemon has put other states there meanwhile, their CRCs fail when they are used. */
static int copy_old_states(const struct tfs_index_draft *draft, FILE *file, struct tfs_ctx *ctx)
{
	char batch[64 * TFS_KIB];
	int rc = 0;

	for (uint64_t at = HEADER_BYTES, len; !rc && at < old_states_end(draft); at += len) {
		len = tfs_min(sizeof(batch), old_states_end(draft) - at);
		rc = tfs_source_read(draft->old, batch, len, at, ctx);
		if (!rc)
			fwrite(batch, 1, len, file);
	}
	return rc;
}

static int write_draft(void *arg, FILE *file, struct tfs_ctx *ctx)
{
	const struct tfs_index_draft *draft = arg;
	uint8_t header[HEADER_BYTES] = MAGIC, trailer[TRAILER_BYTES];
	int rc;

	tfs_store_le(header + MAGIC_BYTES, INDEX_VERSION, 4);
	fwrite(header, 1, sizeof(header), file);
	rc = copy_old_states(draft, file, ctx);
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
	tfs_source_put(draft->old);
	free(draft->points.items);
	free(draft->ends.list.items);
	tfs_buf_free(&draft->table);
}
