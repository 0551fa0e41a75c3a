/*
 * A skim reads only each block's headers and sequences, which give its decoded size and the state
 * that it leaves. It takes a batch of blocks in three steps: walk the headers in order, follow the
 * sequences on any thread, and cut the pieces in order.
 */
#include "config.h"

#include <stdlib.h>

#include "stream/zstd/decoder.h"

#define BATCH_BLOCKS 32
#define MANY_SEQUENCES 1024 /* enough to be worth another thread */

/* Between small blocks, reading on costs less than a read for each. */
#define SMALL_BLOCK_BYTES (24 * TFS_KIB)
#define READ_ON_BYTES (128 * TFS_KIB)

/*
 * The repeat offsets that a block inherits are not known while it is followed, so each has a symbol
 * that is larger than any window. A block can only move them, or subtract one for each sequence.
 */
#define SYMBOL_STEP (UINT32_C(1) << 20)
#define SYMBOL(repeat) (UINT32_MAX - (repeat)*SYMBOL_STEP)

/* A copy of all that following a block's sequences takes. */
struct deferred {
	struct tfs_zstd_scanner scanner;
	size_t len;
	uint8_t bits[];
};

struct block {
	struct tfs_zstd_span piece; /* one that starts here, but for its repeat offsets */
	uint64_t in_end;
	bool last, damaged;
	struct tfs_zstd_scan scan;
	uint32_t repeats[TFS_ZSTD_REPEATS]; /* that it leaves: offsets or symbols */
	struct deferred *deferred;
};

struct skimmer {
	struct tfs_input in;
	struct tfs_skim *skim;
	struct tfs_zstd_scanner scanner;    /* after the last block that was walked */
	struct tfs_zstd_span piece;	    /* the one that is being cut */
	uint32_t repeats[TFS_ZSTD_REPEATS]; /* at its end so far */
	bool ended;
	size_t count, deferred_count;
	struct block blocks[BATCH_BLOCKS], *deferred[BATCH_BLOCKS];
};

static int fail_block(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "a block cannot be skimmed");
}

/* An empty piece that starts at the next block. A table in RLE mode cannot be kept. */
static struct tfs_zstd_span next_piece(const struct skimmer *skimmer)
{
	return (struct tfs_zstd_span){.in_start = skimmer->in.offset,
				      .in_end = skimmer->in.offset,
				      .window_log = skimmer->piece.window_log,
				      .entropy = skimmer->scanner.entropy,
				      .inherited = skimmer->scanner.known & ~skimmer->scanner.rle};
}

static void follow_sequences(struct block *block, struct tfs_zstd_scanner *scanner,
			     struct tfs_cursor bits)
{
	memcpy(scanner->entropy.repeats, block->repeats, sizeof(block->repeats));
	block->damaged = !tfs_zstd_scan_sequences(scanner, bits, &block->scan);
	memcpy(block->repeats, scanner->entropy.repeats, sizeof(block->repeats));
}

static int follow_deferred(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct block *block = ((struct skimmer *)arg)->deferred[index];
	struct deferred *deferred = block->deferred;

	(void)ctx;
	follow_sequences(block, &deferred->scanner,
			 (struct tfs_cursor){.at = deferred->bits, .left = deferred->len});
	return 0;
}

static int defer(struct skimmer *skimmer, struct block *block, struct tfs_cursor bits,
		 struct tfs_ctx *ctx)
{
	block->deferred = malloc(sizeof(*block->deferred) + bits.left);
	if (!block->deferred)
		return tfs_no_memory(ctx);
	block->deferred->scanner = skimmer->scanner;
	block->deferred->len = bits.left;
	memcpy(block->deferred->bits, bits.at, bits.left);
	skimmer->deferred[skimmer->deferred_count++] = block;
	return 0;
}

static int peek(struct tfs_input *in, size_t len, struct tfs_cursor *bytes, struct tfs_ctx *ctx)
{
	int rc = tfs_input_need(in, len, ctx);

	*bytes = (struct tfs_cursor){.at = tfs_input_at(in), .left = len};
	return rc;
}

static int walk_compressed(struct skimmer *skimmer, struct block *block, size_t body_len,
			   struct tfs_ctx *ctx)
{
	struct tfs_input *in = &skimmer->in;
	struct tfs_cursor bytes;
	size_t literals_len;
	int rc = peek(in, tfs_min(body_len, TFS_ZSTD_HEAD_BYTES), &bytes, ctx);

	if (rc)
		return rc;
	if (!tfs_zstd_scan_head(&skimmer->scanner, bytes, &literals_len, &block->scan) ||
	    literals_len > body_len)
		return fail_block(ctx);
	in->offset += literals_len;
	if (body_len <= SMALL_BLOCK_BYTES && tfs_input_left(in) < body_len - literals_len)
		rc = tfs_input_want(in, READ_ON_BYTES, ctx);
	if (!rc)
		rc = peek(in, body_len - literals_len, &bytes, ctx);
	if (rc)
		return rc;
	if (!tfs_zstd_scan_tables(&skimmer->scanner, &bytes, &block->scan))
		return fail_block(ctx);
	if (block->scan.sequence_count >= MANY_SEQUENCES)
		return defer(skimmer, block, bytes, ctx);
	follow_sequences(block, &skimmer->scanner, bytes);
	return 0;
}

static int walk_block(struct skimmer *skimmer, struct block *block, struct tfs_ctx *ctx)
{
	struct tfs_input *in = &skimmer->in;
	struct tfs_zstd_block header;
	int rc = tfs_zstd_peek_block(in, &header, ctx);

	*block = (struct block){
		.piece = next_piece(skimmer),
		.in_end = in->offset + TFS_ZSTD_BLOCK_HEADER_BYTES + header.body_len,
		.last = header.last,
		.scan = {.max_bytes = TFS_ZSTD_BLOCK_BYTES, .decoded_bytes = header.size},
		.repeats = {SYMBOL(0), SYMBOL(1), SYMBOL(2)}};
	in->offset += TFS_ZSTD_BLOCK_HEADER_BYTES;
	if (!rc && block->in_end > in->source->size)
		rc = fail_block(ctx);
	if (!rc && header.type == TFS_ZSTD_COMPRESSED)
		rc = walk_compressed(skimmer, block, header.body_len, ctx);
	in->offset = block->in_end;
	return rc;
}

/* The blocks before a failure count. */
static int walk_batch(struct skimmer *skimmer, size_t most, struct tfs_ctx *ctx)
{
	bool last = false;

	skimmer->deferred_count = 0;
	for (skimmer->count = 0; !last && skimmer->count < most; skimmer->count++) {
		int rc = walk_block(skimmer, &skimmer->blocks[skimmer->count], ctx);

		if (rc)
			return rc;
		last = skimmer->blocks[skimmer->count].last;
	}
	return 0;
}

/* Replaces the repeat offsets before a block by those after it. False if one falls to 0. */
static bool apply_repeats(uint32_t *repeats, const struct block *block)
{
	uint32_t before[TFS_ZSTD_REPEATS];

	memcpy(before, repeats, sizeof(before));
	for (size_t i = 0; i < TFS_ZSTD_REPEATS; i++) {
		uint32_t below_top = UINT32_MAX - block->repeats[i];
		uint32_t source = below_top / SYMBOL_STEP, less = below_top % SYMBOL_STEP;

		if (source < TFS_ZSTD_REPEATS && before[source] <= less)
			return false;
		repeats[i] = source < TFS_ZSTD_REPEATS ? before[source] - less : block->repeats[i];
	}
	return true;
}

static void start_piece(struct skimmer *skimmer, const struct tfs_zstd_span *piece)
{
	skimmer->piece = *piece;
	memcpy(skimmer->piece.entropy.repeats, skimmer->repeats, sizeof(skimmer->repeats));
}

/* Adds the piece so far to the result. */
static int close_piece(struct skimmer *skimmer, struct tfs_ctx *ctx)
{
	struct tfs_skim *skim = skimmer->skim;
	struct tfs_restart point = {skim->position,
				    skim->position + skimmer->piece.size,
				    TFS_POINT_ENTRY,
				    {0}},
			   *added;
	int rc = tfs_zstd_span_save(&skimmer->piece, &(struct tfs_zstd_excerpts){0}, &point.state,
				    ctx);

	added = rc ? NULL : TFS_PUSH(&skim->pieces);
	if (!added) {
		tfs_buf_free(&point.state);
		return tfs_no_memory(ctx);
	}
	*added = point;
	skim->position = point.end;
	return 0;
}

/* As in zstd.c, a piece takes blocks while any block would fit, and then the empty ones that
 * follow. */
static int add_block(struct skimmer *skimmer, const struct block *block, struct tfs_ctx *ctx)
{
	struct tfs_zstd_span *piece = &skimmer->piece;

	if (block->damaged)
		return fail_block(ctx);
	if (block->scan.decoded_bytes && piece->size > TFS_PIECE_BYTES - TFS_ZSTD_BLOCK_BYTES) {
		int rc = close_piece(skimmer, ctx);

		if (rc)
			return rc;
		start_piece(skimmer, &block->piece);
	}
	piece->size += block->scan.decoded_bytes;
	piece->in_end = block->in_end;
	skimmer->skim->sequences += block->scan.sequence_count;
	skimmer->ended = block->last;
	if (piece->in_end - piece->in_start > TFS_ZSTD_MAX_PIECE_INPUT_BYTES ||
	    !apply_repeats(skimmer->repeats, block))
		return fail_block(ctx);
	return 0;
}

/* Takes no more blocks than it surely needs to get past `until`. */
static int skim_batch(struct skimmer *skimmer, uint64_t until, struct tfs_ctx *ctx)
{
	uint64_t position = skimmer->skim->position + skimmer->piece.size;
	uint64_t needed = (until - tfs_min(until, position)) / TFS_ZSTD_BLOCK_BYTES + 1;
	int walked = walk_batch(skimmer, tfs_min(needed, BATCH_BLOCKS), ctx);
	int rc = tfs_pool_for_each(skimmer->skim->pool, skimmer->deferred_count, follow_deferred,
				   skimmer, ctx);

	for (size_t i = 0; i < skimmer->count; i++) {
		if (!rc)
			rc = add_block(skimmer, &skimmer->blocks[i], ctx);
		free(skimmer->blocks[i].deferred);
	}
	return rc ? rc : walked;
}

static int end_frame(struct skimmer *skimmer, const struct tfs_zstd_header *header,
		     struct tfs_ctx *ctx)
{
	const struct tfs_zstd_span *piece = &skimmer->piece;
	struct tfs_skim *skim = skimmer->skim;
	int rc = piece->size && tfs_fits(piece->in_end, header->checksum_len,
					 skimmer->in.source->size)
			 ? close_piece(skimmer, ctx)
			 : fail_block(ctx);

	if (rc)
		return rc;
	skim->in_end = piece->in_end + header->checksum_len;
	return header->content_bytes == TFS_UNKNOWN || header->content_bytes == skim->position
		       ? 0
		       : fail_block(ctx);
}

static int resume(struct skimmer *skimmer, struct tfs_ctx *ctx)
{
	struct tfs_zstd_span *piece = &skimmer->piece;
	int rc = tfs_zstd_span_load(&(struct tfs_restart){.state = skimmer->skim->resume}, piece,
				    NULL, ctx);

	if (!rc && !tfs_zstd_scanner_resume(&skimmer->scanner, &piece->entropy, piece->inherited))
		rc = tfs_fail_state(ctx);
	skimmer->in.offset = piece->in_start;
	return rc;
}

static int skim_frame(struct skimmer *skimmer, uint64_t until, struct tfs_ctx *ctx)
{
	struct tfs_skim *skim = skimmer->skim;
	struct tfs_zstd_header header;
	int rc = tfs_zstd_peek_header(&skimmer->in, &header, ctx), saved;

	tfs_zstd_scanner_init(&skimmer->scanner);
	skimmer->in.offset += header.len;
	if (!rc && skim->resume.len)
		rc = resume(skimmer, ctx);
	if (rc)
		return rc;
	skimmer->piece.window_log = tfs_zstd_window_log(header.window_bytes);
	skimmer->piece = next_piece(skimmer);
	memcpy(skimmer->repeats, skimmer->scanner.entropy.repeats, sizeof(skimmer->repeats));
	while (!rc && !skimmer->ended && skim->position <= until)
		rc = skim_batch(skimmer, until, ctx);
	if (!rc && skimmer->ended)
		rc = end_frame(skimmer, &header, ctx);
	/* Where to go on is saved as a point, and a point must have a size. */
	skimmer->piece.size = 1;
	tfs_buf_truncate(&skim->resume, 0);
	saved = tfs_zstd_span_save(&skimmer->piece, &(struct tfs_zstd_excerpts){0}, &skim->resume,
				   ctx);
	return saved ? saved : rc;
}

int tfs_zstd_skim(struct tfs_source *input, const struct tfs_frame *frame, uint64_t until,
		  struct tfs_skim *result, struct tfs_ctx *ctx)
{
	struct skimmer *skimmer = calloc(1, sizeof(*skimmer));
	int rc;

	if (!skimmer)
		return tfs_no_memory(ctx);
	skimmer->in = tfs_compressed_input("zstd", input, frame->in_start, frame->in_end);
	skimmer->skim = result;
	rc = skim_frame(skimmer, until, ctx);
	tfs_input_free(&skimmer->in);
	free(skimmer);
	return rc;
}
