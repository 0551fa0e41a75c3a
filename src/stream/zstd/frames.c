/*
 * A zstd file (RFC 8878) is a row of frames. A frame is a magic number, a descriptor byte, the
 * fields that it announces (window, dictionary, content size), blocks, and perhaps a checksum. A
 * block has a 3-byte header: a bit that marks the last, two for its type, and its size. Skippable
 * frames may stand anywhere between: one of sixteen magic numbers, a 4-byte length, and that much.
 */
#include "config.h"

#include "stream/zstd/frames.h"

#include <zstd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "stream/zstd/scan.h"

#define MAGIC_BYTES 4
#define CHECKSUM_BYTES 4
#define SKIPPABLE_HEADER_BYTES 8

/* In the descriptor. */
#define HAS_CHECKSUM 0x04
#define RESERVED_BIT 0x08
#define SINGLE_SEGMENT 0x20

/* Four bytes, as an RLE block, give the most that a block can. */
#define BEST_RATIO (TFS_ZSTD_BLOCK_BYTES / 4)

bool tfs_zstd_is_skippable(uint32_t magic)
{
	return (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

bool tfs_zstd_recognise(const uint8_t *head, size_t len)
{
	return len >= MAGIC_BYTES &&
	       (tfs_le32(head) == ZSTD_MAGICNUMBER || tfs_zstd_is_skippable(tfs_le32(head)));
}

static uint64_t window_bytes(uint64_t descriptor)
{
	uint64_t base = TFS_KIB << (descriptor >> 3);

	return base + base / 8 * (descriptor & 7);
}

/* Returns the dictionary's id. */
static uint64_t take_fields(struct tfs_cursor *cursor, uint64_t descriptor,
			    struct tfs_zstd_header *header)
{
	static const uint8_t id_widths[] = {0, 1, 2, 4}, size_widths[] = {0, 2, 4, 8};
	bool single = descriptor & SINGLE_SEGMENT;
	size_t width = tfs_max(size_widths[descriptor >> 6], single);
	uint64_t window = single ? 0 : window_bytes(tfs_take_le(cursor, 1));
	uint64_t id = tfs_take_le(cursor, id_widths[descriptor & 3]);
	uint64_t size = tfs_take_le(cursor, width) + (width == 2 ? 256 : 0);

	header->content_bytes = width ? size : TFS_UNKNOWN;
	header->window_bytes = single ? size : window;
	header->checksum_len = descriptor & HAS_CHECKSUM ? CHECKSUM_BYTES : 0;
	return id;
}

int tfs_zstd_peek_header(struct tfs_input *in, struct tfs_zstd_header *header, struct tfs_ctx *ctx)
{
	enum {
		LONGEST_HEADER_BYTES = 18
	};
	int rc = tfs_input_want(in, LONGEST_HEADER_BYTES, ctx);
	struct tfs_cursor cursor = {.at = tfs_input_at(in), .left = tfs_input_left(in)};
	uint64_t magic = tfs_take_le(&cursor, MAGIC_BYTES), descriptor = tfs_take_le(&cursor, 1);
	uint64_t dictionary = take_fields(&cursor, descriptor, header);

	header->len = tfs_input_left(in) - cursor.left;
	if (rc)
		return rc;
	if (cursor.overrun)
		return tfs_input_starved(in, ctx);
	if (magic != ZSTD_MAGICNUMBER || descriptor & RESERVED_BIT)
		return tfs_input_corrupt(in, "a frame header is damaged", ctx);
	if (dictionary)
		return tfs_cure(
			ctx,
			tfs_fail(ctx, TFS_EUNSUPPORTED, "it was compressed with a zstd dictionary"),
			"unpack it with zstd -d -D DICTIONARY");
	if (header->window_bytes > TFS_MAX_CHUNK_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT,
				"a zstd window of %s is over the window limit of %s",
				tfs_size_text(header->window_bytes).text,
				tfs_size_text(TFS_MAX_CHUNK_BYTES).text);
	return 0;
}

bool tfs_zstd_parse_block(uint64_t header, struct tfs_zstd_block *block)
{
	block->last = header & 1;
	block->type = (enum tfs_zstd_block_type)(header >> 1 & 3);
	block->size = (size_t)(header >> 3);
	block->body_len = block->type == TFS_ZSTD_RLE ? 1 : block->size;
	return block->type <= TFS_ZSTD_COMPRESSED && block->size <= TFS_ZSTD_BLOCK_BYTES;
}

int tfs_zstd_peek_block(struct tfs_input *in, struct tfs_zstd_block *block, struct tfs_ctx *ctx)
{
	int rc = tfs_input_need(in, TFS_ZSTD_BLOCK_HEADER_BYTES, ctx);
	uint64_t header =
		rc ? 0 : tfs_load_uint(tfs_input_at(in), TFS_ZSTD_BLOCK_HEADER_BYTES, false);

	return tfs_zstd_parse_block(header, block)
		       ? rc
		       : tfs_input_corrupt(in, "a block header is damaged", ctx);
}

/* Skips bytes that must be there. */
static int pass(struct tfs_input *in, uint64_t len, struct tfs_ctx *ctx)
{
	int rc;

	if (!len)
		return 0;
	in->offset += len - 1;
	rc = tfs_input_need(in, 1, ctx);
	in->offset += 1;
	return rc;
}

/* What a frame's blocks can decode to. */
struct size_bounds {
	uint64_t least;
	uint64_t most;
	uint64_t windows; /* one for each block, which is also the most that it may give */
	struct tfs_zstd_scanner *scanner; /* while there is one, the bounds are exact */
};

static int bound_block(struct tfs_input *in, const struct tfs_zstd_block *block,
		       struct size_bounds *bounds, struct tfs_ctx *ctx)
{
	struct tfs_zstd_scan scan = {.max_bytes = TFS_ZSTD_BLOCK_BYTES,
				     .decoded_bytes = block->size};
	bool exact = block->type != TFS_ZSTD_COMPRESSED;

	if (!exact && bounds->scanner) {
		int rc = tfs_input_need(in, block->body_len, ctx);
		struct tfs_cursor body = {.at = tfs_input_at(in), .left = block->body_len};

		if (rc)
			return rc;
		exact = tfs_zstd_scan_block(bounds->scanner, body, &scan);
		if (!exact)
			bounds->scanner = NULL;
	}
	bounds->least += exact ? scan.decoded_bytes : 0;
	bounds->most += exact ? scan.decoded_bytes : TFS_ZSTD_BLOCK_BYTES;
	return 0;
}

/* Passes a frame by its block headers. */
static int pass_blocks(struct tfs_input *in, struct size_bounds *bounds, struct tfs_ctx *ctx)
{
	struct tfs_zstd_header header;
	struct tfs_zstd_block block = {0};
	int rc = tfs_zstd_peek_header(in, &header, ctx);

	in->offset += header.len;
	while (!rc && !block.last) {
		rc = tfs_zstd_peek_block(in, &block, ctx);
		in->offset += TFS_ZSTD_BLOCK_HEADER_BYTES;
		bounds->windows += tfs_min(header.window_bytes, TFS_ZSTD_BLOCK_BYTES);
		if (!rc)
			rc = bound_block(in, &block, bounds, ctx);
		if (!rc)
			rc = pass(in, block.body_len + (block.last ? header.checksum_len : 0), ctx);
	}
	return rc;
}

/* The same, and holds its stated size to what the blocks can give. */
static int pass_frame(struct tfs_input *in, uint64_t size, struct size_bounds *bounds,
		      struct tfs_ctx *ctx)
{
	int rc = pass_blocks(in, bounds, ctx);

	if (!rc && (size < bounds->least || size > bounds->most))
		rc = tfs_input_corrupt(in, "its content does not have the stated size", ctx);
	return rc;
}

static int pass_skippable_frames(struct tfs_input *in, struct tfs_ctx *ctx)
{
	for (;;) {
		uint8_t magic[MAGIC_BYTES];
		bool found;
		int rc = tfs_input_want(in, 1, ctx);

		if (rc || !tfs_input_left(in))
			return rc;
		tfs_store_le(magic, ZSTD_MAGIC_SKIPPABLE_START | (tfs_input_at(in)[0] & 15U),
			     sizeof(magic));
		rc = tfs_input_magic(in, magic, sizeof(magic), &found, ctx);
		if (rc || !found)
			return rc;
		rc = tfs_input_need(in, SKIPPABLE_HEADER_BYTES, ctx);
		if (!rc)
			rc = pass(in,
				  SKIPPABLE_HEADER_BYTES +
					  (uint64_t)tfs_le32(tfs_input_at(in) + MAGIC_BYTES),
				  ctx);
		if (rc)
			return rc;
	}
}

static int describe_frame(struct tfs_input *in, struct tfs_frame *frame, struct tfs_ctx *ctx)
{
	struct tfs_zstd_header header;
	uint64_t input_bytes = in->source->size;
	int rc = tfs_zstd_peek_header(in, &header, ctx);

	*frame = (struct tfs_frame){in->offset, TFS_UNKNOWN, header.content_bytes, 0};
	/* Where the file cannot back a size, only decoding tells a false size from a cut file. */
	if (frame->size > TFS_MAX_FILE_BYTES || frame->size / BEST_RATIO > input_bytes - in->offset)
		frame->size = TFS_UNKNOWN;
	return rc;
}

static int find_frame(struct tfs_input *in, bool first, struct tfs_frame *frame,
		      struct tfs_ctx *ctx)
{
	uint8_t magic[MAGIC_BYTES];
	bool found = false;
	int rc = pass_skippable_frames(in, ctx);

	tfs_store_le(magic, ZSTD_MAGICNUMBER, sizeof(magic));
	if (!rc)
		rc = tfs_input_magic(in, magic, sizeof(magic), &found, ctx);
	if (rc || found)
		return rc ? rc : describe_frame(in, frame, ctx);
	if (first)
		return tfs_input_left(in) ? tfs_input_corrupt(in, "a frame header is damaged", ctx)
					  : tfs_input_starved(in, ctx);
	*frame = (struct tfs_frame){.in_start = TFS_UNKNOWN};
	return 0;
}

/* Finds a frame's exact size from its sequences. That reads all of it, but decodes nothing. */
static int measure_frame(struct tfs_source *input, const struct tfs_frame *frame,
			 struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, frame->in_start, TFS_UNKNOWN);
	struct tfs_zstd_scanner scanner;
	int rc;

	tfs_zstd_scanner_init(&scanner);
	rc = pass_frame(&in, frame->size, &(struct size_bounds){.scanner = &scanner}, ctx);
	tfs_input_free(&in);
	return rc;
}

/*
 * No checksum covers a stated size, and a damaged one would shift the content of all later frames.
 * So it needs a witness: blocks that are all full, a next frame of the same size, or a measurement.
 */
static int leap_frame(struct tfs_input *in, const struct tfs_frame *frame, struct tfs_frame *next,
		      struct tfs_ctx *ctx)
{
	struct size_bounds bounds = {0};
	int rc = pass_frame(in, frame->size, &bounds, ctx);

	if (!rc)
		rc = find_frame(in, false, next, ctx);
	if (rc || next->in_start == TFS_UNKNOWN || frame->size == bounds.most ||
	    frame->size == next->size)
		return rc;
	return measure_frame(in->source, frame, ctx);
}

int tfs_zstd_next_frame(struct tfs_source *input, const struct tfs_frame *previous,
			struct tfs_frame *next, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, 0, TFS_UNKNOWN);
	int rc;

	if (previous && previous->in_end == TFS_UNKNOWN) {
		in.offset += previous->in_start;
		rc = leap_frame(&in, previous, next, ctx);
	} else {
		in.offset += previous ? previous->in_end : 0;
		rc = find_frame(&in, !previous, next, ctx);
	}
	tfs_input_free(&in);
	return rc;
}

int tfs_zstd_find_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			   enum tfs_checksum *checksum, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, frame->in_start, frame->in_end);
	struct tfs_zstd_header header;
	int rc = tfs_zstd_peek_header(&in, &header, ctx);

	if (!rc && !header.checksum_len)
		*checksum = frame->detail ? TFS_CHECKSUM_IN_TABLE : TFS_CHECKSUM_NONE;
	tfs_input_free(&in);
	return rc;
}

int tfs_zstd_bound(struct tfs_source *input, uint64_t in_len, uint64_t *bytes, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, 0, in_len);
	struct tfs_frame frame;
	int rc = 0;

	while (!rc && !(rc = find_frame(&in, false, &frame, ctx)) &&
	       frame.in_start != TFS_UNKNOWN) {
		struct size_bounds bounds = {0};

		rc = pass_blocks(&in, &bounds, ctx);
		*bytes += tfs_min(tfs_min(bounds.most, bounds.windows), frame.size);
	}
	tfs_input_free(&in);
	return tfs_is_damage(rc) ? 0 : rc;
}
