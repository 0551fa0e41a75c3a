/*
 * A seek index, little-endian:
 *
 *   header   "tensorfs", u32 version
 *   states   those of all restart points, back to back
 *   table    the key (3 u64), u8 ended, u64 note length, the note, u64 frame count, the frames,
 *            and from version 2 on the file's u64 ctime and a u64 CRC-64 of its frames' checksums
 *   trailer  u64 length of the table, u64 CRC-64 of the table
 *
 *   frame    u64 in_start, in_end, size and detail, u8 enum stored_state, u64 piece count, u64
 *            point count, the pieces and the points. Then in version 2 a u64, a u16 length and that
 *            many bytes, which are ignored. In version 3 a u32 length and the peeker's marks, and
 *            for a frame that is cut or corrupt a u16 length and the cause; and bit 7 of the state
 *            says that the note may rest on the frame's unverified bytes.
 *   piece    u32 length, u64 fingerprint. In version 2, bit 31 marks one that was never decoded.
 *   point    u64 start and end, u32 length and u32 CRC of its state, and from version 2 on u8 enum
 *            tfs_point_kind and the state's u48 offset. In version 1 each state follows the last.
 *            Kind 2, of version 2, needs the pieces before it and is ignored.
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
#include "stream/zstd/peek.h"

#define MAGIC "tensorfs"
#define MAGIC_BYTES 8
#define HEADER_BYTES 12
#define TRAILER_BYTES 16

/* The version changes with the layout, with any decoder's state, and with how pieces are cut. */
#define INDEX_VERSION 3

#define UNDECODED_BIT (UINT32_C(1) << 31)
#define PARSED_BIT 128
#define IGNORED_POINT_KIND 2

enum stored_state {
	STORED_UNFINISHED,
	STORED_SOUND,
	STORED_SKIMMED, /* version 2: its size is known, and it is unverified */
	STORED_CUT,
	STORED_CORRUPT,
};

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
	const struct tfs_index *index;
	const struct tfs_frame *frames;
	bool are_required;
	_Atomic uint64_t crc;
};

static int read_checksum(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct checksum_reader *reader = arg;
	const struct tfs_frame *frame = &reader->frames[index];
	size_t len = tfs_min(frame->in_end, CHECKSUM_BYTES);
	enum tfs_checksum kind = TFS_CHECKSUM_AT_END;
	uint8_t bytes[CHECKSUM_BYTES];
	int rc = tfs_source_read(reader->index->input, bytes, len, frame->in_end - len, ctx);

	if (!rc && reader->are_required)
		rc = tfs_find_checksum(reader->index->compression, reader->index->input, frame,
				       &kind, ctx);
	if (!rc && kind != TFS_CHECKSUM_AT_END)
		rc = tfs_corrupt(ctx, "a frame ends in no checksum");
	/* A sum does not depend on which thread is first. */
	if (!rc)
		reader->crc += lzma_crc64(bytes, len, frame->in_end) * (2 * index + 1);
	return rc;
}

/* One number for the last bytes of these frames, where their checksums may be `required` to be. */
static int sum_checksums(const struct tfs_index *index, const struct tfs_frame_list *frames,
			 bool required, uint64_t *crc, struct tfs_ctx *ctx)
{
	struct checksum_reader reader = {index, frames->ended.items, required, 0};
	int rc = tfs_pool_for_each(index->runtime->pool, frames->ended.count, read_checksum,
				   &reader, ctx);

	*crc = reader.crc;
	return rc;
}

/* False if there is no memory. */
static bool list_frames(const struct tfs_map *map, struct tfs_frame_list *frames)
{
	for (size_t i = 0; i < map->frames.count; i++) {
		struct tfs_frame *added;

		if (map->frames.items[i].frame.in_end == TFS_UNKNOWN)
			continue;
		added = TFS_PUSH(&frames->ended);
		if (!added)
			return false;
		*added = map->frames.items[i].frame;
	}
	return true;
}

/*
 * The key covers only the file's ends, and a restart point holds decoded bytes. So after a rewrite
 * that keeps size and mtime, only the frames' checksums show that the index is stale. Where one is
 * lacking or has not passed, the ctime has to vouch for it.
 */
static bool describes_file(const struct tfs_index *index, const struct tfs_map *map,
			   uint64_t ctime_ns, uint64_t checksums_crc, struct tfs_ctx *ctx)
{
	struct tfs_frame_list frames = {0};
	bool untouched = ctime_ns == index->ctime_ns, same;
	uint64_t crc;

	if (untouched && map->frames.count > FRAMES_ALWAYS_COMPARED)
		return true;
	same = list_frames(map, &frames) && (untouched || map->sound_frames == map->frames.count) &&
	       !sum_checksums(index, &frames, !untouched, &crc, ctx) && crc == checksums_crc;
	free(frames.ended.items);
	return same;
}

/* Version 1 has only its key, which covers the checksum of a frame that ends the file. */
static bool key_suffices(const struct tfs_index *index, const struct tfs_map *map,
			 struct tfs_ctx *ctx)
{
	const struct tfs_frame *frame = map->frames.count == 1 ? &map->frames.items[0].frame : NULL;
	enum tfs_checksum kind;

	return frame &&
	       (frame->in_end == TFS_UNKNOWN ||
		frame->in_end + KEYED_END_BYTES >= index->key.size + CHECKSUM_BYTES) &&
	       !tfs_find_checksum(index->compression, index->input, frame, &kind, ctx) &&
	       kind == TFS_CHECKSUM_AT_END;
}

/* What is only unsupported is not stored as damage: a later release may read it. */
static enum stored_state stored_state_of(const struct tfs_map_frame *mapped)
{
	if (mapped->state == TFS_FRAME_CUT)
		return STORED_CUT;
	if (mapped->state == TFS_FRAME_BAD && mapped->fault->code == TFS_ECORRUPT)
		return STORED_CORRUPT;
	return mapped->state == TFS_FRAME_SOUND ? STORED_SOUND : STORED_UNFINISHED;
}

uint64_t tfs_index_progress(const struct tfs_map *map)
{
	uint64_t pieces = map->piece_count;

	for (size_t i = 0; i < map->frames.count; i++) {
		const struct tfs_map_frame *frame = &map->frames.items[i];

		if (stored_state_of(frame) == STORED_CORRUPT)
			pieces += UINT32_MAX;
		if (frame->peeker && frame->state != TFS_FRAME_SOUND)
			pieces += tfs_peeker_known_end(frame->peeker) / TFS_PIECE_BYTES / 2;
	}
	return pieces;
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

struct parser {
	struct tfs_cursor table;
	uint32_t version;
	const struct tfs_index *index;
	struct tfs_map *map;
	struct tfs_point point; /* carries the holder and the offset of the next state */
};

/* Keeps those before the first that was never decoded. */
static bool parse_pieces(struct parser *parser, uint64_t count, struct tfs_map_frame *frame)
{
	for (bool is_decoded = true; count--;) {
		uint64_t word = tfs_take_le(&parser->table, 4), len = word & ~UNDECODED_BIT;
		uint64_t fingerprint = tfs_take_le(&parser->table, 8);

		is_decoded &= word == len;
		if (!len || len > TFS_PIECE_BYTES ||
		    (is_decoded &&
		     tfs_map_add_piece(parser->map, frame, len, fingerprint, &(struct tfs_ctx){0})))
			return false;
	}
	frame->is_remembered = frame->pieces.count > 0;
	return true;
}

static bool parse_points(struct parser *parser, uint64_t count, struct tfs_map_frame *frame)
{
	struct tfs_cursor *table = &parser->table;
	struct tfs_point *point = &parser->point;

	for (uint64_t kind = TFS_POINT_SPAN; count--; point->state_offset += point->state_len) {
		point->start = tfs_take_le(table, 8);
		point->end = tfs_take_le(table, 8);
		point->state_len = (uint32_t)tfs_take_le(table, 4);
		point->state_crc = (uint32_t)tfs_take_le(table, 4);
		if (parser->version > 1) {
			kind = tfs_take_le(table, 1);
			point->state_offset = tfs_take_le(table, 6);
		}
		if (table->overrun || kind > IGNORED_POINT_KIND)
			return false;
		if (kind == IGNORED_POINT_KIND || point->start >= tfs_map_frontier(frame))
			continue;
		point->kind = (enum tfs_point_kind)kind;
		if (!tfs_map_add_point(frame, point))
			return false;
	}
	return true;
}

static bool parse_marks(struct parser *parser, struct tfs_map_frame *frame)
{
	const struct tfs_index *index = parser->index;
	struct tfs_cursor marks = {0};

	if (parser->version == 2) {
		tfs_take(&parser->table, 8);
		tfs_take(&parser->table, tfs_take_le(&parser->table, 2));
	} else if (parser->version > 2) {
		marks = tfs_take_cursor(&parser->table, tfs_take_le(&parser->table, 4));
	}
	if (!marks.left)
		return true;
	frame->peeker = tfs_peeker_new(index->runtime, index->input, &frame->frame);
	return frame->peeker && tfs_peeker_load(frame->peeker, marks);
}

static bool parse_state(struct parser *parser, uint64_t stored, struct tfs_map_frame *frame)
{
	enum tfs_frame_state state = frame->pieces.count ? TFS_FRAME_PASSING : TFS_FRAME_NEW;
	struct tfs_ctx ctx = {0};

	if (stored == STORED_CUT || stored == STORED_CORRUPT) {
		struct tfs_cursor cause =
			tfs_take_cursor(&parser->table, tfs_take_le(&parser->table, 2));

		if (!cause.left)
			return false;
		tfs_error_set(&ctx, stored == STORED_CUT ? TFS_ETRUNCATED : TFS_ECORRUPT, "%.*s",
			      (int)cause.left, (const char *)cause.at);
		state = stored == STORED_CUT ? TFS_FRAME_CUT : TFS_FRAME_BAD;
	}
	return stored <= STORED_CORRUPT &&
	       !tfs_map_set_state(parser->map, frame,
				  stored == STORED_SOUND ? TFS_FRAME_SOUND : state, &ctx);
}

static bool parse_frame(struct parser *parser, bool is_last)
{
	struct tfs_cursor *table = &parser->table;
	struct tfs_map *map = parser->map;
	struct tfs_map_frame *mapped;
	uint64_t stored, pieces, points;
	struct tfs_frame frame;
	bool was_parsed;

	frame.in_start = tfs_take_le(table, 8);
	frame.in_end = tfs_take_le(table, 8);
	frame.size = tfs_take_le(table, 8);
	frame.detail = tfs_take_le(table, 8);
	stored = tfs_take_le(table, 1);
	was_parsed = parser->version < 3 || stored & PARSED_BIT;
	stored %= PARSED_BIT;
	pieces = tfs_take_le(table, 8);
	points = tfs_take_le(table, 8);
	/* A size from a skim must not place the next frame. */
	if (stored == STORED_SKIMMED && is_last && !map->ended)
		frame.size = TFS_UNKNOWN;
	if (table->overrun || tfs_map_add_frame(map, &frame, &(struct tfs_ctx){0}))
		return false;
	mapped = &map->frames.items[map->frames.count - 1];
	mapped->was_parsed = was_parsed && map->note.len;
	return parse_pieces(parser, pieces, mapped) && parse_points(parser, points, mapped) &&
	       parse_marks(parser, mapped) && parse_state(parser, stored, mapped);
}

static bool parse_map(struct parser *parser)
{
	const struct tfs_index_key *key = &parser->index->key;
	struct tfs_cursor *table = &parser->table;
	struct tfs_map *map = parser->map;
	struct tfs_cursor note;

	if (tfs_take_le(table, 8) != key->size || tfs_take_le(table, 8) != key->mtime_ns ||
	    tfs_take_le(table, 8) != key->ends_crc)
		return false;
	map->ended = tfs_take_le(table, 1);
	note = tfs_take_cursor(table, tfs_take_le(table, 8));
	if (note.left)
		tfs_buf_add(&map->note, note.at, note.left);
	for (uint64_t frames = tfs_take_le(table, 8); frames > 0; frames--)
		if (!parse_frame(parser, frames == 1))
			return false;
	return !map->note.failed && (!map->ended || tfs_map_size(map) != TFS_UNKNOWN);
}

static bool parse_table(const struct tfs_index *index, struct index_file *file, struct tfs_map *map,
			struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	uint32_t version = load_table(&file->source, &bytes);
	struct parser parser = {
		.table = {(const uint8_t *)tfs_buf_text(&bytes), bytes.len, false},
		.version = version,
		.index = index,
		.map = map,
		.point = {.holder = &file->source, .state_offset = HEADER_BYTES},
	};
	bool usable = version && version <= INDEX_VERSION && parse_map(&parser);
	uint64_t ctime_ns = version > 1 ? tfs_take_le(&parser.table, 8) : 0;
	uint64_t checksums_crc = version > 1 ? tfs_take_le(&parser.table, 8) : 0;

	file->states_end = file->source.size - TRAILER_BYTES - bytes.len;
	tfs_buf_free(&bytes);
	if (!usable || parser.table.overrun || parser.table.left)
		return false;
	return version > 1 ? describes_file(index, map, ctime_ns, checksums_crc, ctx)
			   : key_suffices(index, map, ctx);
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
	if (file->source.size && !tfs_source_is(index->input, TFS_PUBLIC))
		tfs_index_make_private(index->runtime, &index->key);
	tfs_source_put(&file->source);
	return usable;
}

/* A state that the old index holds stays where it is; any other goes after those. */
static void copy_point(struct tfs_index_copy *copy, const struct tfs_point *point)
{
	bool is_new = point->holder != copy->old;
	struct tfs_point *added = is_new ? TFS_PUSH(&copy->points) : NULL;

	tfs_buf_le(&copy->table, point->start, 8);
	tfs_buf_le(&copy->table, point->end, 8);
	tfs_buf_le(&copy->table, point->state_len, 4);
	tfs_buf_le(&copy->table, point->state_crc, 4);
	tfs_buf_le(&copy->table, point->kind, 1);
	tfs_buf_le(&copy->table, is_new ? copy->states_end : point->state_offset, 6);
	copy->table.failed |= is_new && !added;
	if (!added)
		return;
	*added = *point;
	tfs_source_get(point->holder);
	copy->states_end += point->state_len;
}

static void copy_marks(struct tfs_buf *table, const struct tfs_map_frame *mapped)
{
	struct tfs_buf marks = {0};

	if (mapped->peeker && mapped->state != TFS_FRAME_SOUND)
		tfs_peeker_save(mapped->peeker, &marks);
	tfs_buf_le(table, marks.len, 4);
	tfs_buf_add(table, marks.data, marks.len);
	table->failed |= marks.failed || marks.len > UINT32_MAX;
	tfs_buf_free(&marks);
}

static void copy_frame(struct tfs_index_copy *copy, const struct tfs_map_frame *mapped,
		       bool has_note)
{
	enum stored_state stored = stored_state_of(mapped);
	struct tfs_buf *table = &copy->table;

	tfs_buf_le(table, mapped->frame.in_start, 8);
	tfs_buf_le(table, mapped->frame.in_end, 8);
	tfs_buf_le(table, mapped->frame.size, 8);
	tfs_buf_le(table, mapped->frame.detail, 8);
	tfs_buf_le(table,
		   stored | (has_note && mapped->was_parsed && stored != STORED_SOUND ? PARSED_BIT
										      : 0),
		   1);
	tfs_buf_le(table, mapped->pieces.count, 8);
	tfs_buf_le(table, mapped->points.count, 8);
	for (size_t i = 0; i < mapped->pieces.count; i++) {
		tfs_buf_le(table, mapped->pieces.items[i].end - tfs_map_piece_start(mapped, i), 4);
		tfs_buf_le(table, mapped->pieces.items[i].fingerprint, 8);
	}
	for (size_t i = 0; i < mapped->points.count; i++)
		copy_point(copy, &mapped->points.items[i]);
	copy_marks(table, mapped);
	if (stored < STORED_CUT)
		return;
	tfs_buf_le(table, strlen(mapped->fault->cause), 2);
	tfs_buf_puts(table, mapped->fault->cause);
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

static uint64_t old_states_end(const struct tfs_index_copy *copy)
{
	return copy->old ? ((const struct index_file *)copy->old)->states_end : HEADER_BYTES;
}

void tfs_index_copy(struct tfs_index_copy *copy, const struct tfs_index_key *key,
		    const struct tfs_map *map)
{
	copy->old = find_old_index(map);
	copy->states_end = old_states_end(copy);
	tfs_buf_le(&copy->table, key->size, 8);
	tfs_buf_le(&copy->table, key->mtime_ns, 8);
	tfs_buf_le(&copy->table, key->ends_crc, 8);
	tfs_buf_le(&copy->table, map->ended, 1);
	tfs_buf_le(&copy->table, map->note.len, 8);
	tfs_buf_add(&copy->table, map->note.data, map->note.len);
	tfs_buf_le(&copy->table, map->frames.count, 8);
	for (size_t i = 0; i < map->frames.count; i++)
		copy_frame(copy, &map->frames.items[i], map->note.len);
	copy->table.failed |= !list_frames(map, &copy->frames);
}

/* If another daemon has put other states there meanwhile, their CRCs fail when they are used. */
static int copy_old_states(const struct tfs_index_copy *copy, FILE *file, struct tfs_ctx *ctx)
{
	char batch[64 * TFS_KIB];
	int rc = 0;

	for (uint64_t at = HEADER_BYTES, len; !rc && at < old_states_end(copy); at += len) {
		len = tfs_min(sizeof(batch), old_states_end(copy) - at);
		rc = tfs_source_read(copy->old, batch, len, at, ctx);
		if (!rc)
			fwrite(batch, 1, len, file);
	}
	return rc;
}

static int write_copy(void *arg, FILE *file, struct tfs_ctx *ctx)
{
	const struct tfs_index_copy *copy = arg;
	uint8_t header[HEADER_BYTES] = MAGIC, trailer[TRAILER_BYTES];
	int rc;

	tfs_store_le(header + MAGIC_BYTES, INDEX_VERSION, 4);
	fwrite(header, 1, sizeof(header), file);
	rc = copy_old_states(copy, file, ctx);
	for (size_t i = 0; !rc && i < copy->points.count; i++) {
		struct tfs_restart restart = {0};

		rc = tfs_point_load(&copy->points.items[i], &restart, ctx);
		fwrite(tfs_buf_text(&restart.state), 1, restart.state.len, file);
		tfs_buf_free(&restart.state);
	}
	tfs_store_le(trailer, copy->table.len, 8);
	tfs_store_le(trailer + 8, tfs_index_crc(&copy->table), 8);
	fwrite(copy->table.data, 1, copy->table.len, file);
	fwrite(trailer, 1, sizeof(trailer), file);
	return rc;
}

int tfs_index_save(const struct tfs_index *index, struct tfs_index_copy *copy, struct tfs_ctx *ctx)
{
	uint64_t checksums_crc;
	int rc = sum_checksums(index, &copy->frames, false, &checksums_crc, ctx);

	tfs_buf_le(&copy->table, index->ctime_ns, 8);
	tfs_buf_le(&copy->table, checksums_crc, 8);
	if (!rc)
		rc = tfs_buf_check(&copy->table, ctx);
	return rc ? rc
		  : tfs_index_write(index->runtime, &index->key,
				    tfs_source_is(index->input, TFS_PUBLIC), write_copy, copy, ctx);
}

void tfs_index_copy_free(struct tfs_index_copy *copy)
{
	for (size_t i = 0; i < copy->points.count; i++)
		tfs_source_put(copy->points.items[i].holder);
	tfs_source_put(copy->old);
	free(copy->points.items);
	free(copy->frames.ended.items);
	tfs_buf_free(&copy->table);
}
