/*
 * An xz file is a row of streams, each followed by any number of four NULs. A stream is a 12-byte
 * header that names a kind of check, blocks, an index, and a 12-byte footer with the index's
 * length.
 *
 * A block is a header, which may state the block's sizes, then data, NULs up to a multiple of four,
 * and the check of its content. The index is a NUL, which no block starts with, the number of
 * blocks, each one's unpadded and decoded size, NULs up to a multiple of four, and a CRC-32. Its
 * numbers take seven bits a byte, lowest first.
 */
#include "config.h"

#include "stream/xz/frames.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "codec/codec.h"

#define ALIGNMENT 4
#define MAX_LISTED_BLOCKS (TFS_MAX_HEADER_BYTES / sizeof(struct tfs_frame))
#define MAX_LISTED_PADDING (4 * TFS_KIB) /* with more, the file is walked */

static const uint8_t magic[] = {0xfd, '7', 'z', 'X', 'Z', 0};

typedef TFS_ARRAY(struct tfs_frame) frame_array;

bool tfs_xz_recognise(const uint8_t *head, size_t len)
{
	return len >= sizeof(magic) && memcmp(head, magic, sizeof(magic)) == 0;
}

int tfs_xz_result(const struct tfs_input *in, lzma_ret status, const char *part,
		  struct tfs_ctx *ctx)
{
	switch (status) {
	case LZMA_OK:
	case LZMA_STREAM_END:
		return 0;
	case LZMA_MEM_ERROR:
		return tfs_no_memory(ctx);
	case LZMA_BUF_ERROR:
		return tfs_input_starved(in, ctx);
	case LZMA_OPTIONS_ERROR:
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "%s uses an unsupported xz filter or option",
				part);
	default:
		return tfs_corrupt(ctx, "corrupt xz data: %s is damaged or fails its checksum",
				   part);
	}
}

int tfs_xz_header_read(struct tfs_input *in, uint64_t check, struct tfs_xz_header *header,
		       struct tfs_ctx *ctx)
{
	lzma_block *block = &header->block;
	int rc = tfs_input_need(in, 1, ctx);

	if (rc)
		return rc;
	if (check > LZMA_CHECK_ID_MAX || !lzma_check_is_supported((lzma_check)check))
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its kind of xz checksum is unsupported");
	if (!tfs_input_at(in)[0]) /* an index starts so, and liblzma may not be given one here */
		return tfs_xz_result(in, LZMA_DATA_ERROR, "a block header", ctx);
	block->check = (lzma_check)check;
	block->filters = header->filters;
	block->header_size = lzma_block_header_size_decode(tfs_input_at(in)[0]);
	rc = tfs_input_need(in, block->header_size, ctx);
	if (rc)
		return rc;
	rc = tfs_xz_result(in, lzma_block_header_decode(block, NULL, tfs_input_at(in)),
			   "a block header", ctx);
	in->offset += block->header_size;
	return rc;
}

void tfs_xz_header_free(struct tfs_xz_header *header)
{
	for (size_t i = 0; i < LZMA_FILTERS_MAX; i++)
		free(header->filters[i].options);
}

static int read_stream_header(struct tfs_input *in, lzma_stream_flags *flags, struct tfs_ctx *ctx)
{
	int rc = tfs_input_need(in, LZMA_STREAM_HEADER_SIZE, ctx);

	if (!rc)
		rc = tfs_xz_result(in, lzma_stream_header_decode(flags, tfs_input_at(in)),
				   "a stream header", ctx);
	in->offset += LZMA_STREAM_HEADER_SIZE;
	return rc;
}

static int read_stream_footer(struct tfs_input *in, lzma_stream_flags *flags, struct tfs_ctx *ctx)
{
	int rc = tfs_input_need(in, LZMA_STREAM_HEADER_SIZE, ctx);

	if (!rc)
		rc = tfs_xz_result(in, lzma_stream_footer_decode(flags, tfs_input_at(in)),
				   "a stream footer", ctx);
	in->offset += LZMA_STREAM_HEADER_SIZE;
	return rc;
}

static int bad_index(const struct tfs_input *in, struct tfs_ctx *ctx)
{
	return tfs_xz_result(in, LZMA_DATA_ERROR, "an index", ctx);
}

/* The index's CRC and a footer follow each number, so there is input for the longest. */
static int read_number(struct tfs_input *in, uint64_t *value, uint32_t *crc, struct tfs_ctx *ctx)
{
	size_t len = 0;
	int rc = tfs_input_need(in, LZMA_VLI_BYTES_MAX, ctx);

	if (rc)
		return rc;
	if (lzma_vli_decode(value, NULL, tfs_input_at(in), &len, LZMA_VLI_BYTES_MAX) != LZMA_OK)
		return bad_index(in, ctx);
	*crc = lzma_crc32(tfs_input_at(in), len, *crc);
	in->offset += len;
	return 0;
}

/* Adds the block to `frames`, if there are any, at `*total`, and moves that past it. */
static int read_record(struct tfs_input *in, frame_array *frames, uint64_t *total, uint32_t *crc,
		       struct tfs_ctx *ctx)
{
	struct tfs_frame frame = {.in_start = *total}, *slot;
	uint64_t unpadded;
	int rc = read_number(in, &unpadded, crc, ctx);

	if (!rc)
		rc = read_number(in, &frame.size, crc, ctx);
	if (rc)
		return rc;
	if (!unpadded || !tfs_add(*total, tfs_div_up(unpadded, ALIGNMENT) * ALIGNMENT, total))
		return bad_index(in, ctx);
	if (!frames)
		return 0;
	if (frames->count == MAX_LISTED_BLOCKS)
		return tfs_fail(ctx, TFS_ELIMIT, "too many xz blocks to list");
	slot = TFS_PUSH(frames);
	if (!slot)
		return tfs_no_memory(ctx);
	frame.in_end = *total;
	*slot = frame;
	return 0;
}

/* Takes an index. `*total` is the length of its blocks, whose offsets count from the first. */
static int read_index(struct tfs_input *in, frame_array *frames, uint64_t *total,
		      struct tfs_ctx *ctx)
{
	uint64_t start = in->offset, indicator, count = 0;
	uint32_t crc = 0;
	size_t padding;
	int rc = read_number(in, &indicator, &crc, ctx);

	*total = 0;
	if (!rc)
		rc = read_number(in, &count, &crc, ctx);
	for (; !rc && count; count--)
		rc = read_record(in, frames, total, &crc, ctx);
	padding = (start - in->offset) % ALIGNMENT;
	if (!rc)
		rc = tfs_input_need(in, padding + sizeof(crc), ctx);
	if (rc)
		return rc;
	if (indicator ||
	    lzma_crc32(tfs_input_at(in), padding, crc) != tfs_le32(tfs_input_at(in) + padding))
		return bad_index(in, ctx);
	in->offset += padding + sizeof(crc);
	return 0;
}

/* Listing, from the end of the file backwards. */

static struct tfs_input *seek(struct tfs_input *in, uint64_t offset)
{
	in->offset = offset;
	return in;
}

/* Reads the last footer before `*end`, and moves that to the footer's start. */
static int find_footer(struct tfs_input *in, uint64_t *end, lzma_stream_flags *footer,
		       struct tfs_ctx *ctx)
{
	size_t len = (size_t)tfs_min(*end, MAX_LISTED_PADDING);
	int rc = tfs_input_need(seek(in, *end - len), len, ctx);

	if (rc)
		return rc;
	while (len >= ALIGNMENT && tfs_le32(tfs_input_at(in) + len - ALIGNMENT) == 0)
		len -= ALIGNMENT;
	if (len < LZMA_STREAM_HEADER_SIZE)
		return bad_index(in, ctx);
	in->offset += len - LZMA_STREAM_HEADER_SIZE;
	*end = in->offset;
	return read_stream_footer(in, footer, ctx);
}

/* Adds the blocks of the last stream before `*end`, and moves that to the stream's start. */
static int list_stream(struct tfs_input *in, uint64_t *end, frame_array *frames,
		       struct tfs_ctx *ctx)
{
	lzma_stream_flags header, footer;
	uint64_t index_start, total;
	size_t first = frames->count;
	int rc = find_footer(in, end, &footer, ctx);

	if (rc)
		return rc;
	if (footer.backward_size + LZMA_STREAM_HEADER_SIZE > *end)
		return bad_index(in, ctx);
	index_start = *end - footer.backward_size;
	rc = read_index(seek(in, index_start), frames, &total, ctx);
	if (rc)
		return rc;
	if (in->offset != *end || total > index_start - LZMA_STREAM_HEADER_SIZE)
		return bad_index(in, ctx);
	for (size_t i = first; i < frames->count; i++) {
		frames->items[i].in_start += index_start - total;
		frames->items[i].in_end += index_start - total;
		frames->items[i].detail = footer.check;
	}
	*end = index_start - total - LZMA_STREAM_HEADER_SIZE;
	rc = read_stream_header(seek(in, *end), &header, ctx);
	return rc || header.check == footer.check ? rc : bad_index(in, ctx);
}

static int by_offset(const void *a, const void *b)
{
	const struct tfs_frame *first = a, *second = b;

	return tfs_compare(first->in_start, second->in_start);
}

static int give_frames(frame_array *frames, tfs_frame_fn *add, void *arg, struct tfs_ctx *ctx)
{
	uint64_t size = 0;
	int rc = 0;

	for (size_t i = 0; i < frames->count; i++)
		if (!tfs_add(size, frames->items[i].size, &size) || size > TFS_MAX_FILE_BYTES)
			return 0;
	if (frames->count)
		qsort(frames->items, frames->count, sizeof(*frames->items), by_offset);
	for (size_t i = 0; !rc && i < frames->count; i++)
		rc = add(arg, &frames->items[i], ctx);
	return rc;
}

int tfs_xz_list_frames(struct tfs_source *input, tfs_frame_fn *add, void *arg, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("xz", input, 0, TFS_UNKNOWN);
	frame_array frames = {0};
	uint64_t end = input->size;
	int rc = 0;

	if (end == TFS_UNKNOWN)
		return 0;
	while (!rc && end)
		rc = list_stream(&in, &end, &frames, ctx);
	if (!rc)
		rc = give_frames(&frames, add, arg, ctx);
	else if (tfs_is_damage(rc))
		rc = 0; /* a walk serves what is sound, and meets the damage in its place */
	free(frames.items);
	tfs_input_free(&in);
	return rc;
}

/* Walking, from the start of the file forwards. */

/* Takes an index, a footer and padding, and looks for another stream. */
static int leave_stream(struct tfs_input *in, bool *another, struct tfs_ctx *ctx)
{
	lzma_stream_flags footer;
	uint64_t total;
	int rc = read_index(in, NULL, &total, ctx);

	if (!rc)
		rc = read_stream_footer(in, &footer, ctx);
	while (!rc) {
		rc = tfs_input_want(in, ALIGNMENT, ctx);
		if (rc || tfs_input_left(in) < ALIGNMENT || tfs_le32(tfs_input_at(in)) != 0)
			break;
		in->offset += ALIGNMENT;
	}
	return rc ? rc : tfs_input_magic(in, magic, sizeof(magic), another, ctx);
}

static int describe_block(struct tfs_input *in, uint64_t check, struct tfs_frame *frame,
			  struct tfs_ctx *ctx)
{
	struct tfs_xz_header header = {0};
	const lzma_block *block = &header.block;
	int rc;

	*frame = (struct tfs_frame){in->offset, TFS_UNKNOWN, TFS_UNKNOWN, check};
	rc = tfs_xz_header_read(in, check, &header, ctx);
	if (!rc && block->compressed_size != LZMA_VLI_UNKNOWN &&
	    block->uncompressed_size != LZMA_VLI_UNKNOWN) {
		frame->in_end = frame->in_start + lzma_block_total_size(block);
		frame->size = block->uncompressed_size;
	}
	tfs_xz_header_free(&header);
	return rc;
}

static int find_block(struct tfs_input *in, const struct tfs_frame *previous,
		      struct tfs_frame *next, struct tfs_ctx *ctx)
{
	uint64_t check = previous ? previous->detail : 0;

	for (bool at_header = !previous;;) {
		lzma_stream_flags flags;
		int rc = at_header ? read_stream_header(in, &flags, ctx) : 0;

		if (!rc)
			rc = tfs_input_need(in, 1, ctx);
		if (rc)
			return rc;
		if (at_header)
			check = flags.check;
		if (tfs_input_at(in)[0])
			return describe_block(in, check, next, ctx);
		rc = leave_stream(in, &at_header, ctx);
		if (rc || !at_header)
			return rc;
	}
}

int tfs_xz_next_frame(struct tfs_source *input, const struct tfs_frame *previous,
		      struct tfs_frame *next, struct tfs_ctx *ctx)
{
	/* A block's size is never given without its end. */
	struct tfs_input in =
		tfs_compressed_input("xz", input, previous ? previous->in_end : 0, TFS_UNKNOWN);
	struct tfs_frame found = {.in_start = TFS_UNKNOWN};
	int rc = find_block(&in, previous, &found, ctx);

	*next = found;
	tfs_input_free(&in);
	return rc;
}

/* From the end of a block's header to the end of the block. Its last filter is always LZMA2. */
static int pass_packets(struct tfs_input *in, const struct tfs_frame *block, uint64_t *bytes,
			struct tfs_ctx *ctx)
{
	size_t len;

	do {
		int rc = tfs_input_need(in, TFS_CODEC_HEAD_BYTES, ctx);

		if (rc)
			return rc;
		len = tfs_lzma2_packet(tfs_input_at(in), tfs_input_left(in), bytes);
		in->offset += len ? len : 1;
	} while (len);
	in->offset += (block->in_start - in->offset) % ALIGNMENT +
		      lzma_check_size((lzma_check)block->detail);
	return 0;
}

int tfs_xz_bound(struct tfs_source *input, uint64_t in_len, uint64_t *bytes, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("xz", input, 0, in_len);
	struct tfs_frame block = {.in_start = TFS_UNKNOWN};
	int rc = find_block(&in, NULL, &block, ctx);

	while (!rc && block.in_start != TFS_UNKNOWN) {
		struct tfs_frame previous = block;

		block.in_start = TFS_UNKNOWN;
		rc = pass_packets(&in, &previous, bytes, ctx);
		if (!rc)
			rc = find_block(&in, &previous, &block, ctx);
	}
	tfs_input_free(&in);
	return tfs_is_damage(rc) ? 0 : rc;
}
