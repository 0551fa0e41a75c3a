/*
 * A tar file is a row of 512-byte blocks: for each member a header and then its data, padded to a
 * whole block, and two blocks of zeros at the end. A header's numbers are octal text, or, as GNU
 * writes those that do not fit, big-endian after a first byte of 0x80.
 *
 * What a header cannot hold comes before it, as the data of an *extension* header: in GNU's format
 * a long path or link target, and in pax any number of records "LENGTH KEY=VALUE\n".
 *
 * The note of a compressed file is the tar file without the data of its members.
 */
#include "config.h"

#include "archive/tar.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "source/input.h"
#include "stream/stream.h"

#define BLOCK_BYTES TFS_TAR_BLOCK_BYTES
#define MAX_EXTENSION_BYTES (16 * TFS_MIB)
#define MAX_HEADERS (3 * TFS_MAX_MEMBERS) /* each member may have two extensions */
#define MAX_TRAILING_BYTES (4 * TFS_MIB)  /* writers pad to a record, usually of 10 KiB */
#define MAX_NOTE_BYTES TFS_SMALL_HEADER_BYTES
#define DATA_WORTH_A_NOTE (4 * TFS_MIB)
#define END 1 /* a result: the archive has ended */

/* Where a sparse file's header, and each further block of its map, says that another follows. */
#define HEADER_CONTINUES_AT 482
#define MAP_CONTINUES_AT 504

struct field {
	size_t at, len;
};

static const struct field name_field = {0, 100}, mode_field = {100, 8}, size_field = {124, 12},
			  mtime_field = {136, 12}, checksum_field = {148, 8}, type_field = {156, 1},
			  target_field = {157, 100}, magic_field = {257, 6},
			  prefix_field = {345, 155}, sparse_size_field = {483, 12};

/* What extensions say of the next member. Texts are empty and numbers TFS_UNKNOWN until they do. */
struct overrides {
	struct tfs_buf path, target, sparse_path;
	uint64_t size, mtime, sparse_size;
	bool sparse;
};

struct reader {
	struct tfs_input input;
	struct tfs_table *table;
	struct overrides next;
	uint64_t header_offset; /* in the archive */
	uint64_t extension_bytes;
	uint64_t omitted;     /* the data that a note lacks before the input's offset */
	struct tfs_buf *note; /* gets all that is read; NULL if the input is a note */
};

static struct tfs_text text_in(const uint8_t *header, struct field field)
{
	const char *start = (const char *)header + field.at;

	return (struct tfs_text){start, strnlen(start, field.len)};
}

/* TFS_UNKNOWN if the field holds no number, or a negative or huge one. */
static uint64_t number_in(const uint8_t *header, struct field field)
{
	const uint8_t *at = header + field.at, *end = at + field.len;
	uint64_t value = 0;

	if (*at == 0x80) {
		while (++at < end && value <= TFS_MAX_FILE_BYTES >> 8)
			value = value << 8 | *at;
		return at == end ? value : TFS_UNKNOWN;
	}
	while (at < end && *at == ' ')
		at++;
	for (; at < end && *at >= '0' && *at <= '7'; at++)
		value = value * 8 + (uint64_t)(*at - '0');
	return at == end || *at == ' ' || !*at ? value : TFS_UNKNOWN;
}

/* The sum counts its own field as spaces. Some old writers summed signed bytes. */
static bool checksum_matches(const uint8_t *header)
{
	uint64_t stated = number_in(header, checksum_field), sum = 0, high_bytes = 0;

	for (size_t i = 0; i < BLOCK_BYTES; i++) {
		uint8_t byte = i - checksum_field.at < checksum_field.len ? ' ' : header[i];

		sum += byte;
		high_bytes += byte >> 7;
	}
	return stated != TFS_UNKNOWN && (stated == sum || stated + 256 * high_bytes == sum);
}

static bool is_zeros(const uint8_t *bytes, size_t len)
{
	return !len || (!bytes[0] && memcmp(bytes, bytes + 1, len - 1) == 0);
}

bool tfs_tar_recognise(const uint8_t *head, size_t len)
{
	if (len >= magic_field.at + magic_field.len &&
	    (tfs_text_is(text_in(head, magic_field), "ustar") ||
	     tfs_text_is(text_in(head, magic_field), "ustar ")))
		return true;
	return len >= BLOCK_BYTES && head[0] && checksum_matches(head);
}

static int damaged(const struct reader *reader, struct tfs_ctx *ctx)
{
	return tfs_corrupt(
		ctx, "the tar header at byte %" PRIu64 " is damaged, and hides all later members",
		reader->header_offset);
}

static uint64_t padded(uint64_t size)
{
	return tfs_div_up(size, BLOCK_BYTES) * BLOCK_BYTES;
}

static int take(struct reader *reader, uint64_t len, const uint8_t **bytes, struct tfs_ctx *ctx)
{
	int rc = tfs_input_take(&reader->input, len, bytes, ctx);

	if (!rc && reader->note && reader->input.taken <= MAX_NOTE_BYTES)
		tfs_buf_add(reader->note, *bytes, len);
	return rc;
}

static int skip_data(struct reader *reader, uint64_t size, struct tfs_ctx *ctx)
{
	if (!tfs_fits(reader->input.offset + reader->omitted, size,
		      TFS_MAX_FILE_BYTES - BLOCK_BYTES))
		return damaged(reader, ctx);
	*(reader->note ? &reader->input.offset : &reader->omitted) += padded(size);
	return 0;
}

static void clear_overrides(struct overrides *overrides)
{
	tfs_buf_free(&overrides->path);
	tfs_buf_free(&overrides->target);
	tfs_buf_free(&overrides->sparse_path);
	*overrides = (struct overrides){
		.size = TFS_UNKNOWN, .mtime = TFS_UNKNOWN, .sparse_size = TFS_UNKNOWN};
}

static void set_text(struct tfs_buf *buf, struct tfs_text text)
{
	tfs_buf_truncate(buf, 0);
	tfs_buf_add(buf, text.data, text.len);
}

/* Splits `text` at the first `mark`, and leaves it with what follows. False if it has none. */
static bool take_until(struct tfs_text *text, char mark, struct tfs_text *before)
{
	const char *found = memchr(text->data, mark, text->len);

	if (!found)
		return false;
	*before = (struct tfs_text){text->data, (size_t)(found - text->data)};
	*text = (struct tfs_text){found + 1, text->len - before->len - 1};
	return true;
}

static bool parse_size(struct tfs_text text, uint64_t *size)
{
	return tfs_text_to_u64(text, size) && *size <= TFS_MAX_FILE_BYTES;
}

/* False if a value that we depend on is malformed. */
static bool apply_record(struct overrides *next, struct tfs_text key, struct tfs_text value)
{
	next->sparse |= tfs_text_starts(key, "GNU.sparse.");
	if (tfs_text_is(key, "size"))
		return !value.len || parse_size(value, &next->size);
	if (tfs_text_is(key, "GNU.sparse.size") || tfs_text_is(key, "GNU.sparse.realsize"))
		return parse_size(value, &next->sparse_size);
	if (tfs_text_is(key, "path")) {
		set_text(&next->path, value);
	} else if (tfs_text_is(key, "linkpath")) {
		set_text(&next->target, value);
	} else if (tfs_text_is(key, "GNU.sparse.name")) {
		set_text(&next->sparse_path, value);
	} else if (tfs_text_is(key, "mtime")) {
		struct tfs_text seconds = value;

		take_until(&value, '.', &seconds);
		if (!parse_size(seconds, &next->mtime))
			next->mtime = TFS_UNKNOWN;
	}
	return true;
}

/* A record's length counts all of it, from its own digits to the newline. */
static bool apply_records(struct overrides *next, struct tfs_text records)
{
	while (records.len && records.data[0]) {
		struct tfs_text record = records, digits, key;
		uint64_t len;

		if (!take_until(&record, ' ', &digits) || !tfs_text_to_u64(digits, &len) ||
		    len > records.len || len < digits.len + 2 || records.data[len - 1] != '\n')
			return false;
		record.len = len - digits.len - 2;
		if (!take_until(&record, '=', &key) || !apply_record(next, key, record))
			return false;
		records = (struct tfs_text){records.data + len, records.len - len};
	}
	return true;
}

/* Records for all later members. Real ones hold comments and defaults for owners and times. */
static int check_global_records(const struct reader *reader, struct tfs_text records,
				struct tfs_ctx *ctx)
{
	struct overrides all = {.size = TFS_UNKNOWN};
	int rc = apply_records(&all, records) ? 0 : damaged(reader, ctx);

	if (!rc && (all.path.len || all.target.len || all.size != TFS_UNKNOWN || all.sparse))
		rc = tfs_fail(ctx, TFS_EUNSUPPORTED,
			      "unsupported: a path or size in a global pax header");
	clear_overrides(&all);
	return rc;
}

static int read_extension(struct reader *reader, char type, uint64_t size, struct tfs_ctx *ctx)
{
	const uint8_t *bytes;
	struct tfs_text text;
	int rc;

	if (size > MAX_EXTENSION_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "an extended tar header is over the limit of %s",
				tfs_size_text(MAX_EXTENSION_BYTES).text);
	reader->extension_bytes += size;
	if (reader->extension_bytes > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "its extended headers are over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	rc = take(reader, padded(size), &bytes, ctx);
	if (rc)
		return rc;
	text = (struct tfs_text){(const char *)bytes, size};
	if (type == 'g')
		return check_global_records(reader, text, ctx);
	if (type == 'x' || type == 'X')
		return apply_records(&reader->next, text) ? 0 : damaged(reader, ctx);
	text.len = strnlen(text.data, text.len);
	set_text(type == 'L' ? &reader->next.path : &reader->next.target, text);
	return 0;
}

/* Fills in from the header whatever no extension has given. */
static int complete_overrides(struct overrides *next, const uint8_t *header, struct tfs_ctx *ctx)
{
	struct tfs_text name = text_in(header, name_field), prefix = text_in(header, prefix_field);

	if (next->path.failed || next->sparse_path.failed)
		return tfs_no_memory(ctx);
	if (next->sparse_path.len)
		set_text(&next->path, tfs_text_in(&next->sparse_path));
	if (!next->path.len) {
		/* GNU's magic is "ustar ", and it keeps other things where the prefix would be. */
		if (prefix.len && tfs_text_is(text_in(header, magic_field), "ustar"))
			tfs_buf_printf(&next->path, "%.*s/", (int)prefix.len, prefix.data);
		tfs_buf_add(&next->path, name.data, name.len);
	}
	if (!next->target.len && header[target_field.at])
		set_text(&next->target, text_in(header, target_field));
	if (next->size == TFS_UNKNOWN)
		next->size = number_in(header, size_field);
	if (next->mtime == TFS_UNKNOWN)
		next->mtime = number_in(header, mtime_field);
	if (header[type_field.at] == 'S') {
		next->sparse = true;
		next->sparse_size = number_in(header, sparse_size_field);
	}
	return next->path.failed || next->target.failed ? tfs_no_memory(ctx) : 0;
}

static int skip_sparse_map(struct reader *reader, bool continues, struct tfs_ctx *ctx)
{
	while (continues) {
		const uint8_t *block;
		int rc = take(reader, BLOCK_BYTES, &block, ctx);

		reader->extension_bytes += BLOCK_BYTES;
		if (rc || reader->extension_bytes > TFS_MAX_HEADER_BYTES)
			return rc ? rc : damaged(reader, ctx);
		continues = block[MAP_CONTINUES_AT];
	}
	return 0;
}

/* One that we cannot read is listed all the same, so that it never passes for an absent file. */
static int add_file(struct reader *reader, char type, struct tfs_content file, struct tfs_ctx *ctx)
{
	const struct overrides *next = &reader->next;
	struct tfs_text path = tfs_text_in(&next->path);
	int rc;

	file.mode |= S_IFREG;
	file.position = reader->input.offset + reader->omitted;
	file.size = next->sparse_size == TFS_UNKNOWN ? next->size : next->sparse_size;
	if (next->sparse)
		file.unsupported = "a sparse file";
	else if (type == 'M')
		file.unsupported = "a file continued from another volume";
	else if (type && type != '0' && type != '7')
		file.unsupported = "an unknown type of member";
	rc = skip_data(reader, next->size, ctx);
	if (!rc)
		rc = tfs_table_add(reader->table, path, file, ctx);
	if (!rc && file.unsupported) {
		rc = tfs_content_check(&file, ctx);
		tfs_error_prefix(ctx, "member %.*s", TFS_QUOTE(path));
		rc = tfs_table_absorb(reader->table, rc, ctx);
	}
	return rc;
}

static int read_member(struct reader *reader, const uint8_t *header, struct tfs_ctx *ctx)
{
	struct overrides *next = &reader->next;
	int rc = complete_overrides(next, header, ctx);
	char type = (char)header[type_field.at];
	struct tfs_text path = tfs_text_in(&next->path);
	struct tfs_content content = {
		.mode = number_in(header, mode_field) & ACCESSPERMS,
		.mtime = next->mtime == TFS_UNKNOWN ? 0 : (time_t)next->mtime,
	};

	if (rc || next->size == TFS_UNKNOWN)
		return rc ? rc : damaged(reader, ctx);
	/* The earliest writers had no type for a folder. */
	if ((!type || type == '0') && !next->size && tfs_text_ends(path, "/"))
		type = '5';
	switch (type) {
	case '1':
		return tfs_table_add_hard_link(reader->table, path, tfs_text_in(&next->target),
					       ctx);
	case '2':
		content.mode |= S_IFLNK;
		content.target = tfs_buf_text(&next->target);
		return tfs_table_add(reader->table, path, content, ctx);
	case '3': /* devices and FIFOs */
	case '4':
	case '6':
		return 0;
	case '5':
	case 'D': /* a folder of an incremental archive, with a list of its names as data */
		content.mode |= S_IFDIR;
		rc = tfs_table_add(reader->table, path, content, ctx);
		return rc || type == '5' ? rc : skip_data(reader, next->size, ctx);
	case 'V': /* the archive's label */
		return skip_data(reader, next->size, ctx);
	default:
		rc = skip_sparse_map(reader, type == 'S' && header[HEADER_CONTINUES_AT], ctx);
		return rc ? rc : add_file(reader, type, content, ctx);
	}
}

/*
 * One block of zeros is the end, since some writers stop there. With another header or much data
 * behind it, it is a header that was wiped, or that a downloader has not filled in yet.
 */
static int read_end(struct reader *reader, struct tfs_ctx *ctx)
{
	struct tfs_input *input = &reader->input;
	int rc = tfs_input_want(input, MAX_TRAILING_BYTES + 1, ctx);
	size_t left = tfs_input_left(input);

	if (rc || left > MAX_TRAILING_BYTES)
		return rc ? rc : damaged(reader, ctx);
	for (size_t at = 0; tfs_fits(at, BLOCK_BYTES, left); at += BLOCK_BYTES)
		if (tfs_tar_recognise(tfs_input_at(input) + at, BLOCK_BYTES))
			return damaged(reader, ctx);
	return is_zeros(tfs_input_at(input), tfs_min(left, BLOCK_BYTES)) ? END
									 : damaged(reader, ctx);
}

static int read_header(struct reader *reader, struct tfs_ctx *ctx)
{
	const uint8_t *header;
	char type;
	int rc;

	reader->header_offset = reader->input.offset + reader->omitted;
	rc = take(reader, BLOCK_BYTES, &header, ctx);
	if (rc)
		return rc;
	if (is_zeros(header, BLOCK_BYTES))
		return read_end(reader, ctx);
	if (!checksum_matches(header))
		return damaged(reader, ctx);
	type = (char)header[type_field.at];
	if (type && strchr("xXgLK", type))
		return read_extension(reader, type, number_in(header, size_field), ctx);
	rc = read_member(reader, header, ctx);
	clear_overrides(&reader->next);
	return rc;
}

static int read_headers(struct reader *reader, struct tfs_ctx *ctx)
{
	int rc = 0;

	clear_overrides(&reader->next);
	for (size_t count = 0; !rc; count++)
		rc = count <= MAX_HEADERS ? read_header(reader, ctx)
					  : tfs_fail_too_many(ctx, "tar headers", MAX_HEADERS);
	clear_overrides(&reader->next);
	tfs_input_free(&reader->input);
	return rc == END ? 0 : rc;
}

/* Sets *done if the archive has a sound note. Otherwise the table is empty again. */
static int read_note(struct tfs_source *archive, struct tfs_table *table, bool *done,
		     struct tfs_ctx *ctx)
{
	struct reader reader = {.table = table};
	struct tfs_buf note = {0};
	int rc = tfs_stream_get_note(archive, &note, ctx);

	if (rc || !note.len) {
		tfs_buf_free(&note);
		return rc;
	}
	reader.input.source = tfs_memory_new(&note);
	rc = reader.input.source ? read_headers(&reader, ctx) : tfs_no_memory(ctx);
	tfs_source_put(reader.input.source);
	*done = !rc;
	if (!tfs_is_damage(rc))
		return rc;
	tfs_table_free(table);
	return tfs_table_init(table, ctx);
}

int tfs_tar_read(struct tfs_source *archive, struct tfs_table *table, struct tfs_ctx *ctx)
{
	struct tfs_buf note = {0};
	struct reader reader = {.input.source = archive, .table = table, .note = &note};
	bool done = false;
	int rc = read_note(archive, table, &done, ctx);

	if (rc || done)
		return rc;
	rc = read_headers(&reader, ctx);
	if (!rc && !note.failed && note.len == reader.input.taken &&
	    reader.input.offset - note.len >= DATA_WORTH_A_NOTE)
		tfs_stream_set_note(archive, tfs_text_in(&note));
	tfs_buf_free(&note);
	return rc;
}
