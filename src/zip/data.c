/*
 * A zip member is a local header of 30 bytes, its name, an extra field and its data. Only the local
 * header tells how long that extra field is; for all else the central directory is the truth.
 */
#include "config.h"

#include "base/bytes.h"
#include "zip/internal.h"

struct data {
	struct tfs_source source;
	struct tfs_zip *zip;
	const struct tfs_zip_entry *entry;
	_Atomic uint64_t offset; /* in the archive; TFS_UNKNOWN until the header is read */
};

void tfs_zip_name_member(const char *name, struct tfs_ctx *ctx)
{
	if (!ctx->error.names_member)
		tfs_error_prefix(ctx, "member %.120s", name);
	ctx->error.names_member = true;
}

int tfs_zip_name_entry(const struct tfs_zip_entry *entry, int rc, struct tfs_ctx *ctx)
{
	if (tfs_is_damage(rc))
		tfs_zip_name_member(entry->name, ctx);
	return rc;
}

/* The entry's name has slashes where Windows wrote backslashes. */
static bool is_same_name(const uint8_t *written, const char *name)
{
	for (; *name; name++, written++)
		if (*written != (uint8_t)*name && !(*written == '\\' && *name == '/'))
			return false;
	return true;
}

static int parse_header(const struct tfs_zip_entry *entry, const uint8_t *header, uint64_t *offset,
			struct tfs_ctx *ctx)
{
	if (memcmp(header, "PK\3\4", 4) != 0 ||
	    !is_same_name(header + TFS_ZIP_HEADER_BYTES, entry->name))
		return tfs_corrupt(ctx, "its header is not where the directory says");
	*offset =
		entry->start + TFS_ZIP_HEADER_BYTES + tfs_le16(header + 26) + tfs_le16(header + 28);
	if (!tfs_fits(*offset, entry->packed_size, entry->limit))
		return tfs_corrupt(ctx, "it overlaps what follows it");
	return 0;
}

/* Threads that read the header at once find the same offset. */
static int find_offset(struct tfs_source *source, uint64_t *offset, struct tfs_ctx *ctx)
{
	struct data *data = (struct data *)source;
	const struct tfs_zip_entry *entry = data->entry;
	struct tfs_buf header = {0};
	int rc;

	*offset = data->offset;
	if (*offset != TFS_UNKNOWN)
		return 0;
	rc = tfs_source_load(source->inner, entry->start,
			     TFS_ZIP_HEADER_BYTES + strlen(entry->name), &header, ctx);
	if (!rc)
		rc = tfs_zip_name_entry(
			entry, parse_header(entry, (uint8_t *)header.data, offset, ctx), ctx);
	tfs_buf_free(&header);
	if (!rc)
		data->offset = *offset;
	return rc;
}

static int data_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	uint64_t start;
	int rc = find_offset(source, &start, ctx);

	return rc ? rc : tfs_source_read(source->inner, buf, len, start + offset, ctx);
}

static int data_pin(struct tfs_source *source, uint64_t offset, size_t len,
		    struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	uint64_t start;
	int rc = find_offset(source, &start, ctx);

	return rc ? rc : tfs_source_pin(source->inner, start + offset, len, ref, ctx);
}

/* This must not block, and the header is near enough to the data to stand for it. */
static uint64_t data_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct data *data = (struct data *)source;
	uint64_t start = data->offset;

	return tfs_source_prefetch(
		source->inner, (start == TFS_UNKNOWN ? data->entry->start : start) + offset, len);
}

static int data_header_bytes(struct tfs_source *source, uint64_t *bytes, struct tfs_ctx *ctx)
{
	uint64_t start;
	int rc = find_offset(source, &start, ctx);

	if (!rc)
		*bytes = start - ((struct data *)source)->entry->start;
	return rc;
}

/* The archive's other checksums are not this member's. */
static int data_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	(void)source;
	(void)ctx;
	return 0;
}

static void data_destroy(struct tfs_source *source)
{
	tfs_store_put(&((struct data *)source)->zip->store);
}

struct tfs_source *tfs_zip_data_new(struct tfs_zip *zip, const struct tfs_zip_entry *entry)
{
	static const struct tfs_source_ops ops = {
		.read = data_read,
		.pin = data_pin,
		.prefetch = data_prefetch,
		.verify = data_verify,
		.header_bytes = data_header_bytes,
		.destroy = data_destroy,
	};
	struct data *data = tfs_source_alloc(sizeof(*data), &ops, zip->archive, entry->packed_size);

	if (!data)
		return NULL;
	data->zip = (struct tfs_zip *)tfs_store_get(&zip->store);
	data->entry = entry;
	atomic_init(&data->offset, TFS_UNKNOWN);
	return &data->source;
}
