/*
 * A zip archive is its members, a central directory with an entry for each, and an end record that
 * locates the directory and may be followed by a comment. For numbers that outgrow their fields, a
 * zip64 end record and its locator go before the end record, and an entry gains an extra field.
 * Integers are little-endian.
 */
#include "config.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "source/input.h"
#include "zip/internal.h"

#define ENTRY_BYTES 46
#define END_BYTES 22
#define END64_BYTES 56
#define LOCATOR_BYTES 20
#define TAIL_BYTES (LOCATOR_BYTES + END_BYTES + UINT16_MAX)
#define SHORT_TAIL_BYTES 128		 /* holds the end record unless a comment follows it */
#define MAX_TRAILING_BYTES (4 * TFS_MIB) /* searched if the end record is not in the tail */
#define ZIP64_FIELD 1
#define FLAG_ENCRYPTED 1
#define FLAG_SIZES_FOLLOW 8 /* they come after the data, and are not in the local header */
#define MADE_ON_UNIX 3

struct extent {
	uint64_t start, len;
};

/* An end record counts only if its directory ends at it; others belong to archives inside. */
static void accept_extent(struct extent found, uint64_t record_offset, struct extent *directory)
{
	if (found.start <= record_offset && found.len == record_offset - found.start)
		*directory = found;
}

static int try_zip64_end(struct tfs_source *archive, const uint8_t *locator, uint64_t limit,
			 struct extent *directory, struct tfs_ctx *ctx)
{
	uint64_t offset = tfs_le64(locator + 8);
	uint8_t record[END64_BYTES];
	int rc;

	if (!tfs_fits(offset, sizeof(record), limit) || limit - offset > TAIL_BYTES)
		return 0;
	rc = tfs_source_read(archive, record, sizeof(record), offset, ctx);
	if (!rc && memcmp(record, "PK\6\6", 4) == 0)
		accept_extent((struct extent){tfs_le64(record + 48), tfs_le64(record + 40)}, offset,
			      directory);
	return rc;
}

/* `tail` is the archive from `start` on. With no end record, directory->start is TFS_UNKNOWN. */
static int search_tail(struct tfs_zip *zip, const struct tfs_buf *tail, uint64_t start,
		       struct extent *directory, struct tfs_ctx *ctx)
{
	int rc = 0;

	directory->start = TFS_UNKNOWN;
	for (size_t end = tail->len; !rc && directory->start == TFS_UNKNOWN && end >= END_BYTES;
	     end--) {
		size_t at = end - END_BYTES;
		const uint8_t *record = (const uint8_t *)tail->data + at;

		if (memcmp(record, "PK\5\6", 4) != 0)
			continue;
		zip->end = start + end + tfs_le16(record + 20);
		accept_extent((struct extent){tfs_le32(record + 16), tfs_le32(record + 12)},
			      start + at, directory);
		if (directory->start == TFS_UNKNOWN && at >= LOCATOR_BYTES &&
		    memcmp(record - LOCATOR_BYTES, "PK\6\7", 4) == 0)
			rc = try_zip64_end(zip->archive, record - LOCATOR_BYTES,
					   start + at - LOCATOR_BYTES, directory, ctx);
	}
	return rc;
}

static int search_last_bytes(struct tfs_zip *zip, uint64_t size, uint64_t len,
			     struct extent *directory, struct tfs_ctx *ctx)
{
	uint64_t start = size - tfs_min(size, len);
	struct tfs_buf tail = {0};
	int rc = tfs_source_load(zip->archive, start, size - start, &tail, ctx);

	if (!rc)
		rc = search_tail(zip, &tail, start, directory, ctx);
	tfs_buf_free(&tail);
	return rc;
}

static int find_directory(struct tfs_zip *zip, struct extent *directory, struct tfs_ctx *ctx)
{
	struct tfs_source *archive = zip->archive;
	uint64_t size = 0;
	int rc = tfs_source_size(archive, &size, ctx);

	if (!rc)
		rc = search_last_bytes(zip, size, SHORT_TAIL_BYTES, directory, ctx);
	if (!rc && directory->start == TFS_UNKNOWN && size > SHORT_TAIL_BYTES)
		rc = search_last_bytes(zip, size, TAIL_BYTES, directory, ctx);
	if (!rc && directory->start == TFS_UNKNOWN && size > TAIL_BYTES)
		rc = search_last_bytes(zip, size, TAIL_BYTES + MAX_TRAILING_BYTES, directory, ctx);
	if (!rc && directory->start == TFS_UNKNOWN)
		return tfs_fail(ctx, TFS_ETRUNCATED,
				"truncated, the zip archive has no central directory");
	if (!rc && directory->len > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a zip directory of %s is over the limit of %s",
				tfs_size_text(directory->len).text,
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	return rc;
}

static int damaged(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "the zip archive's central directory is damaged");
}

/* The zip64 field holds just the numbers that did not fit, in this order. */
static bool widen(struct tfs_zip_entry *entry, struct tfs_cursor extra)
{
	uint64_t *numbers[] = {&entry->size, &entry->packed_size, &entry->start};

	while (extra.left && !extra.overrun) {
		uint64_t id = tfs_take_le(&extra, 2);
		struct tfs_cursor field = {.left = (size_t)tfs_take_le(&extra, 2)};

		field.at = tfs_take(&extra, field.left);
		if (!field.at || id != ZIP64_FIELD)
			continue;
		for (size_t i = 0; i < TFS_COUNT(numbers); i++)
			if (*numbers[i] == UINT32_MAX)
				*numbers[i] = tfs_take_le(&field, 8);
		return !field.overrun;
	}
	return true;
}

/* The fields from the flags to the size, which a local header and the directory have alike. */
static struct tfs_zip_entry common_fields(const uint8_t *bytes)
{
	return (struct tfs_zip_entry){
		.encrypted = tfs_le16(bytes) & FLAG_ENCRYPTED,
		.method = tfs_le16(bytes + 2),
		.dos_time = tfs_le32(bytes + 4),
		.crc = tfs_le32(bytes + 8),
		.packed_size = tfs_le32(bytes + 12),
		.size = tfs_le32(bytes + 16),
	};
}

/* Windows PowerShell parts folders with backslashes. On Unix one may be a part of a name. */
static const char *copy_name(struct tfs_zip *zip, const uint8_t *bytes, size_t len, bool from_unix)
{
	char *name = tfs_arena_text(&zip->names, (const char *)bytes, len);

	if (name && !from_unix && !strchr(name, '/'))
		for (char *at = name; (at = strchr(at, '\\'));)
			*at = '/';
	return name;
}

static int read_entry(struct tfs_zip *zip, struct tfs_input *input, uint64_t end,
		      struct tfs_ctx *ctx)
{
	struct tfs_zip_entry *entry = TFS_PUSH(&zip->entries);
	size_t name_len, extra_len, len;
	const uint8_t *bytes;
	bool from_unix;
	int rc;

	if (!entry)
		return tfs_no_memory(ctx);
	rc = tfs_fits(input->offset, ENTRY_BYTES, end)
		     ? tfs_input_take(input, ENTRY_BYTES, &bytes, ctx)
		     : damaged(ctx);
	if (rc)
		return rc;
	*entry = common_fields(bytes + 8);
	from_unix = bytes[5] == MADE_ON_UNIX;
	entry->mode = from_unix ? tfs_le16(bytes + 40) : 0;
	entry->start = tfs_le32(bytes + 42);
	entry->position = (uint32_t)zip->entries.count;
	name_len = tfs_le16(bytes + 28);
	extra_len = tfs_le16(bytes + 30);
	len = name_len + extra_len + tfs_le16(bytes + 32);
	if (memcmp(bytes, "PK\1\2", 4) != 0 || !tfs_fits(input->offset, len, end))
		return damaged(ctx);
	rc = tfs_input_take(input, len, &bytes, ctx);
	if (rc)
		return rc;
	if (!widen(entry, (struct tfs_cursor){.at = bytes + name_len, .left = extra_len}))
		return damaged(ctx);
	entry->name = copy_name(zip, bytes, name_len, from_unix);
	return entry->name ? 0 : tfs_no_memory(ctx);
}

static int in_storage_order(const void *left, const void *right)
{
	const struct tfs_zip_entry *a = left, *b = right;

	return a->start != b->start ? tfs_compare(a->start, b->start)
				    : tfs_compare(a->position, b->position);
}

/* Members may not overlap, or a small archive could hold any amount of work. */
static void set_limits(struct tfs_zip *zip, uint64_t limit)
{
	if (zip->entries.count)
		qsort(zip->entries.items, zip->entries.count, sizeof(*zip->entries.items),
		      in_storage_order);
	for (size_t i = zip->entries.count; i--;) {
		zip->entries.items[i].limit = limit;
		limit = tfs_min(limit, zip->entries.items[i].start);
	}
}

int tfs_zip_read_directory(struct tfs_zip *zip, struct tfs_ctx *ctx)
{
	struct tfs_input input = {.source = zip->archive};
	struct extent directory = {0};
	int rc = find_directory(zip, &directory, ctx);

	for (input.offset = directory.start; !rc && input.offset - directory.start < directory.len;)
		rc = read_entry(zip, &input, directory.start + directory.len, ctx);
	tfs_input_free(&input);
	if (!rc)
		set_limits(zip, directory.start);
	return rc;
}

/* Adds the member at the input's offset, and moves past its data. */
static int read_local_header(struct tfs_zip *zip, struct tfs_input *input, struct tfs_ctx *ctx)
{
	struct tfs_zip_entry entry, *added;
	uint64_t start = input->offset;
	size_t name_len, extra_len;
	const uint8_t *bytes;
	int rc = tfs_input_take(input, TFS_ZIP_HEADER_BYTES, &bytes, ctx);

	if (rc)
		return rc;
	if (memcmp(bytes, "PK\3\4", 4) != 0 || tfs_le16(bytes + 6) & FLAG_SIZES_FOLLOW ||
	    input->taken > TFS_MAX_HEADER_BYTES)
		return damaged(ctx);
	entry = common_fields(bytes + 6);
	name_len = tfs_le16(bytes + 26);
	extra_len = tfs_le16(bytes + 28);
	rc = tfs_input_take(input, name_len + extra_len, &bytes, ctx);
	if (rc)
		return rc;
	if (!widen(&entry, (struct tfs_cursor){.at = bytes + name_len, .left = extra_len}) ||
	    !tfs_fits(input->offset, entry.packed_size, TFS_MAX_FILE_BYTES))
		return damaged(ctx);
	input->offset += entry.packed_size;
	entry.start = start;
	entry.limit = input->offset;
	entry.position = (uint32_t)zip->entries.count;
	entry.name = copy_name(zip, bytes, name_len, false);
	added = entry.name ? TFS_PUSH(&zip->entries) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = entry;
	return 0;
}

int tfs_zip_read_local_headers(struct tfs_zip *zip, struct tfs_ctx *ctx)
{
	struct tfs_input input = {.source = zip->archive};
	int rc = 0;

	while (!rc)
		rc = read_local_header(zip, &input, ctx);
	tfs_input_free(&input);
	return tfs_is_damage(rc) ? 0 : rc;
}
