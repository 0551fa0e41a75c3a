/*
 * Enters a frame that was never decoded. A skim reads only each block's headers and sequences,
 * which give its decoded size and the tables that it leaves. docs/zstd-restart.md has the method.
 */
#include "config.h"

#include <stdlib.h>
#include <xxhash.h>

#include "stream/zstd/blocks.h"
#include "stream/zstd/decoder.h"

/* Only a heap of empty blocks makes a piece's input longer. */
#define MAX_PIECE_INPUT_BYTES (2 * TFS_PIECE_BYTES)

struct skimmer {
	struct tfs_input in;
	struct tfs_skim *skim;
	struct tfs_zstd_span piece; /* the one that is being cut */
	struct tfs_zstd_scanner scanner;
};

static int fail_block(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "a block cannot be skimmed");
}

/* The scanner's state as that of a piece that starts at `in_start`. A table in RLE mode cannot be
 * kept. */
static struct tfs_zstd_span piece_at(const struct skimmer *skimmer, uint64_t in_start)
{
	return (struct tfs_zstd_span){.in_start = in_start,
				      .in_end = in_start,
				      .window_log = skimmer->piece.window_log,
				      .entropy = skimmer->scanner.entropy,
				      .inherited = skimmer->scanner.known & ~skimmer->scanner.rle};
}

static int scan_compressed(struct skimmer *skimmer, size_t body_len, size_t *decoded,
			   struct tfs_ctx *ctx)
{
	struct tfs_zstd_scan scan = {.max_bytes = TFS_ZSTD_BLOCK_BYTES};
	struct tfs_input *in = &skimmer->in;
	size_t len = tfs_min(body_len, TFS_ZSTD_HEAD_BYTES), literals_len;
	int rc = tfs_input_need(in, len, ctx);

	if (rc)
		return rc;
	if (!tfs_zstd_scan_head(&skimmer->scanner,
				(struct tfs_cursor){.at = tfs_input_at(in), .left = len},
				&literals_len, &scan) ||
	    literals_len > body_len)
		return fail_block(ctx);
	in->offset += literals_len;
	len = body_len - literals_len;
	rc = tfs_input_need(in, len, ctx);
	if (!rc &&
	    !tfs_zstd_scan_tail(&skimmer->scanner,
				(struct tfs_cursor){.at = tfs_input_at(in), .left = len}, &scan))
		rc = fail_block(ctx);
	skimmer->skim->sequences += scan.sequence_count;
	*decoded = scan.decoded_bytes;
	return rc;
}

/* Sets *decoded to the block's decoded size. */
static int skim_block(struct skimmer *skimmer, struct tfs_zstd_block *block, size_t *decoded,
		      struct tfs_ctx *ctx)
{
	struct tfs_input *in = &skimmer->in;
	int rc = tfs_zstd_peek_block(in, block, ctx);
	uint64_t end = (in->offset += TFS_ZSTD_BLOCK_HEADER_BYTES) + block->body_len;

	*decoded = block->size;
	if (!rc && block->type == TFS_ZSTD_COMPRESSED)
		rc = scan_compressed(skimmer, block->body_len, decoded, ctx);
	in->offset = end;
	return rc || end <= in->source->size ? rc : fail_block(ctx);
}

/* Adds the piece so far to the result, which then goes on from `next`. */
static int close_piece(struct skimmer *skimmer, struct tfs_zstd_span next, struct tfs_ctx *ctx)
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
	skimmer->piece = next;
	return 0;
}

/* As in zstd.c, a piece takes blocks while any block would fit, and then the empty ones that
 * follow. */
static int skim_pieces(struct skimmer *skimmer, uint64_t until, size_t checksum_len,
		       struct tfs_ctx *ctx)
{
	struct tfs_zstd_span *piece = &skimmer->piece, next = *piece;
	struct tfs_zstd_block block = {0};
	int rc = 0;

	while (!rc && !block.last) {
		bool full = piece->size > TFS_PIECE_BYTES - TFS_ZSTD_BLOCK_BYTES;
		size_t decoded;

		if (full)
			next = piece_at(skimmer, skimmer->in.offset);
		rc = skim_block(skimmer, &block, &decoded, ctx);
		if (!rc && full && decoded)
			rc = close_piece(skimmer, next, ctx);
		if (rc || skimmer->skim->position > until)
			return rc;
		piece->size += decoded;
		piece->in_end = skimmer->in.offset;
		if (piece->in_end - piece->in_start > MAX_PIECE_INPUT_BYTES)
			rc = fail_block(ctx);
	}
	if (!rc &&
	    (!piece->size || !tfs_fits(piece->in_end, checksum_len, skimmer->in.source->size)))
		rc = fail_block(ctx);
	if (!rc)
		rc = close_piece(skimmer, next, ctx);
	if (!rc)
		skimmer->skim->in_end = skimmer->in.offset + checksum_len;
	return rc;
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

static int skim(struct tfs_source *input, const struct tfs_frame *frame, uint64_t until,
		struct tfs_skim *result, struct tfs_ctx *ctx)
{
	struct skimmer skimmer = {
		.in = tfs_compressed_input("zstd", input, frame->in_start, frame->in_end),
		.skim = result};
	struct tfs_zstd_header header;
	int rc = tfs_zstd_peek_header(&skimmer.in, &header, ctx), saved;

	tfs_zstd_scanner_init(&skimmer.scanner);
	skimmer.in.offset += header.len;
	if (!rc && result->resume.len)
		rc = resume(&skimmer, ctx);
	if (rc) {
		tfs_input_free(&skimmer.in);
		return rc;
	}
	skimmer.piece.window_log = tfs_zstd_window_log(header.window_bytes);
	skimmer.piece = piece_at(&skimmer, skimmer.in.offset);
	rc = skim_pieces(&skimmer, until, header.checksum_len, ctx);
	tfs_input_free(&skimmer.in);
	if (result->in_end && header.content_bytes != TFS_UNKNOWN &&
	    header.content_bytes != result->position)
		rc = fail_block(ctx);
	/* Where to go on is saved as a point, and a point must have a size. */
	skimmer.piece.size = 1;
	tfs_buf_truncate(&result->resume, 0);
	saved = tfs_zstd_span_save(&skimmer.piece, &(struct tfs_zstd_excerpts){0}, &result->resume,
				   ctx);
	return saved ? saved : rc;
}

static int draft_piece(struct tfs_source *input, const struct tfs_restart *entry,
		       struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	struct tfs_zstd_span span;
	int rc = tfs_zstd_span_load(entry, &span, NULL, ctx);
	size_t len = rc ? 0 : tfs_min(span.in_end - span.in_start, MAX_PIECE_INPUT_BYTES);
	uint8_t *blocks = rc ? NULL : malloc(len + 1);

	if (!blocks)
		return rc ? rc : tfs_no_memory(ctx);
	rc = tfs_source_read(input, blocks, len, span.in_start, ctx);
	if (!rc &&
	    !tfs_zstd_draft_blocks(&span, (struct tfs_cursor){.at = blocks, .left = len}, draft))
		rc = fail_block(ctx);
	free(blocks);
	return rc;
}

static int seal(const struct tfs_restart *entry, const struct tfs_draft *draft,
		struct tfs_restart *point, struct tfs_ctx *ctx)
{
	struct tfs_zstd_excerpts excerpts = {0};
	struct tfs_zstd_span span;
	int rc = tfs_zstd_span_load(entry, &span, NULL, ctx);
	uint64_t allowance = rc ? 0 : tfs_index_allowance(span.in_end - span.in_start, span.size);
	uint64_t outside = 0;
	bool affordable;

	for (size_t i = 0; i < draft->matches.count; i++)
		outside += tfs_match_outside(draft->matches.items[i]);
	/* Excerpts that are far over the allowance are not worth packing to find out. */
	affordable = !rc && outside <= 2 * allowance;
	for (size_t i = 0; affordable && i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];

		if (tfs_match_outside(match))
			tfs_zstd_add_excerpt(&excerpts, match.offset - match.at,
					     draft->bytes + match.at, tfs_match_outside(match));
	}
	span.inherited = (unsigned)draft->detail;
	if (affordable)
		rc = excerpts.list.failed || excerpts.bytes.failed
			     ? tfs_no_memory(ctx)
			     : tfs_zstd_span_save(&span, &excerpts, &point->state, ctx);
	if (!rc && point->state.len &&
	    point->state.len + TFS_INDEX_POINT_BYTES + TFS_INDEX_PIECE_BYTES <= allowance) {
		point->start = entry->start;
		point->end = entry->end;
	}
	tfs_buf_free(&excerpts.list);
	tfs_buf_free(&excerpts.bytes);
	return rc;
}

static int stated_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			   uint64_t *checksum, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, frame->in_start, frame->in_end);
	struct tfs_zstd_header header;
	int rc = tfs_zstd_peek_header(&in, &header, ctx);

	in.offset = frame->in_end - header.checksum_len;
	if (!rc)
		rc = tfs_input_need(&in, header.checksum_len, ctx);
	*checksum = rc || !header.checksum_len ? TFS_UNKNOWN : tfs_le32(tfs_input_at(&in));
	tfs_input_free(&in);
	return rc;
}

static void *hash_new(void)
{
	XXH64_state_t *hash = XXH64_createState();

	if (hash)
		XXH64_reset(hash, 0);
	return hash;
}

static void hash_add(void *hash, const void *bytes, size_t len)
{
	XXH64_update(hash, bytes, len);
}

static uint64_t hash_value(void *hash)
{
	return (uint32_t)XXH64_digest(hash);
}

static void hash_free(void *hash)
{
	XXH64_freeState(hash);
}

const struct tfs_entry_ops tfs_zstd_entry = {
	skim, draft_piece, seal, stated_checksum, hash_new, hash_add, hash_value, hash_free,
};
