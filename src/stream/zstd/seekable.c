/*
 * zstd's seekable format ends a file with a skippable frame that lists the frames before it. An
 * entry is a frame's compressed and decoded size, 4 bytes each, and perhaps a 4-byte checksum.
 * After the entries come their number (4 bytes), a descriptor byte and a magic number.
 */
#include "config.h"

#include "base/bytes.h"
#include "stream/zstd/frames.h"

#define HEADER_MAGIC 0x184d2a5eU
#define FOOTER_MAGIC 0x8f92eab1U
#define HEADER_BYTES 8
#define FOOTER_BYTES 9

/* In the descriptor. */
#define HAS_CHECKSUMS 0x80
#define RESERVED_BITS 0x7c

struct seek_table {
	struct tfs_buf bytes;
	uint64_t offset;
	size_t count;
	size_t entry_bytes;
};

static uint32_t compressed_size(const struct seek_table *table, size_t entry)
{
	return tfs_le32(table->bytes.data + HEADER_BYTES + entry * table->entry_bytes);
}

static uint32_t decoded_size(const struct seek_table *table, size_t entry)
{
	return tfs_le32(table->bytes.data + HEADER_BYTES + entry * table->entry_bytes + 4);
}

static int no_table(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "no sound seek table");
}

static int load_table(struct tfs_source *input, struct seek_table *table, struct tfs_ctx *ctx)
{
	uint64_t size = input->size, len;
	uint8_t footer[FOOTER_BYTES];
	int rc;

	if (size == TFS_UNKNOWN || size < sizeof(footer))
		return no_table(ctx);
	rc = tfs_source_read(input, footer, sizeof(footer), size - sizeof(footer), ctx);
	if (rc)
		return rc;
	table->count = tfs_le32(footer);
	table->entry_bytes = footer[4] & HAS_CHECKSUMS ? 12 : 8;
	len = HEADER_BYTES + (uint64_t)table->count * table->entry_bytes + FOOTER_BYTES;
	if (tfs_le32(footer + 5) != FOOTER_MAGIC || footer[4] & RESERVED_BITS ||
	    len > tfs_min(size, TFS_MAX_HEADER_BYTES))
		return no_table(ctx);
	table->offset = size - len;
	rc = tfs_source_load(input, table->offset, len, &table->bytes, ctx);
	if (!rc && (tfs_le32(table->bytes.data) != HEADER_MAGIC ||
		    tfs_le32(table->bytes.data + 4) != len - HEADER_BYTES))
		return no_table(ctx);
	return rc;
}

/*
 * No checksum covers the table, and a damaged size would shift the content of all later frames. So
 * a size needs a witness: a neighbour of the same size, or else the frame's own header.
 */
static int confirm_size(const struct seek_table *table, size_t entry, struct tfs_input *frame,
			struct tfs_ctx *ctx)
{
	uint32_t size = decoded_size(table, entry);
	struct tfs_zstd_header header;
	int rc;

	if (size && (entry + 1 == table->count || size == decoded_size(table, entry + 1) ||
		     (entry && size == decoded_size(table, entry - 1))))
		return 0;
	rc = tfs_input_need(frame, sizeof(uint32_t), ctx);
	if (rc)
		return rc;
	if (tfs_zstd_is_skippable(tfs_le32(tfs_input_at(frame))))
		return size ? no_table(ctx) : 0;
	rc = tfs_zstd_peek_header(frame, &header, ctx);
	return rc || header.content_bytes == size ? rc : no_table(ctx);
}

static int check_table(struct tfs_source *input, const struct seek_table *table,
		       struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, 0, table->offset);
	int rc = 0;

	for (size_t i = 0; !rc && i < table->count; i++) {
		rc = compressed_size(table, i) ? confirm_size(table, i, &in, ctx) : no_table(ctx);
		in.offset += compressed_size(table, i);
	}
	if (!rc && in.offset != table->offset)
		rc = no_table(ctx);
	tfs_input_free(&in);
	return rc;
}

static int give_frames(const struct seek_table *table, tfs_frame_fn *add, void *arg,
		       struct tfs_ctx *ctx)
{
	struct tfs_frame frame = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < table->count; i++) {
		frame.in_start = frame.in_end;
		frame.in_end += compressed_size(table, i);
		frame.size = decoded_size(table, i);
		if (table->entry_bytes > 8)
			frame.detail = TFS_ZSTD_LISTED_CHECKSUM |
				       tfs_le32(table->bytes.data + HEADER_BYTES +
						i * table->entry_bytes + 8);
		if (frame.size)
			rc = add(arg, &frame, ctx);
	}
	return rc;
}

int tfs_zstd_list_frames(struct tfs_source *input, tfs_frame_fn *add, void *arg,
			 struct tfs_ctx *ctx)
{
	struct seek_table table = {0};
	int rc = load_table(input, &table, ctx);

	if (!rc)
		rc = check_table(input, &table, ctx);
	if (!rc)
		rc = give_frames(&table, add, arg, ctx);
	else if (tfs_is_damage(rc))
		rc = 0;
	tfs_buf_free(&table.bytes);
	return rc;
}
