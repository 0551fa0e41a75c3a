/* A block's headers and sequences give its decoded size and the state that it leaves. */
#include "config.h"

#include "stream/zstd/skim.h"

/* Between small blocks, reading on costs less than a read for each. */
#define SMALL_BLOCK_BYTES (24 * TFS_KIB)
#define READ_ON_BYTES (128 * TFS_KIB)

static int fail_block(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "a block cannot be skimmed");
}

/* An empty piece that starts at the next block. A table in RLE mode cannot be kept. */
static struct tfs_zstd_span next_piece(const struct tfs_zstd_skimmer *skimmer)
{
	return (struct tfs_zstd_span){.in_start = skimmer->in->offset,
				      .in_end = skimmer->in->offset,
				      .window_log =
					      tfs_zstd_window_log(skimmer->header.window_bytes),
				      .entropy = skimmer->scanner.entropy,
				      .inherited = skimmer->scanner.known & ~skimmer->scanner.rle};
}

int tfs_zstd_skim_start(struct tfs_zstd_skimmer *skimmer, const struct tfs_zstd_span *piece,
			uint64_t position, struct tfs_ctx *ctx)
{
	int rc = tfs_zstd_peek_header(skimmer->in, &skimmer->header, ctx);

	if (rc)
		return rc;
	tfs_zstd_scanner_init(&skimmer->scanner);
	if (piece && !tfs_zstd_scanner_resume(&skimmer->scanner, &piece->entropy, piece->inherited))
		return tfs_fail_state(ctx);
	skimmer->in->offset = piece ? piece->in_start : skimmer->in->offset + skimmer->header.len;
	skimmer->size = tfs_min(skimmer->size, skimmer->header.content_bytes);
	skimmer->position = position;
	skimmer->piece = next_piece(skimmer);
	skimmer->has_last_block = false;
	return 0;
}

static int look_at(struct tfs_input *in, size_t len, struct tfs_cursor *bytes, struct tfs_ctx *ctx)
{
	int rc = tfs_input_need(in, len, ctx);

	*bytes = (struct tfs_cursor){.at = tfs_input_at(in), .left = len};
	return rc;
}

static int scan_compressed(struct tfs_zstd_skimmer *skimmer, size_t body_len,
			   struct tfs_zstd_scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_input *in = skimmer->in;
	struct tfs_cursor bytes;
	size_t literals_len;
	int rc = look_at(in, tfs_min(body_len, TFS_ZSTD_HEAD_BYTES), &bytes, ctx);

	if (rc)
		return rc;
	if (!tfs_zstd_scan_head(&skimmer->scanner, bytes, &literals_len, scan) ||
	    literals_len > body_len)
		return fail_block(ctx);
	in->offset += literals_len;
	if (body_len <= SMALL_BLOCK_BYTES && tfs_input_left(in) < body_len - literals_len)
		rc = tfs_input_want(in, READ_ON_BYTES, ctx);
	if (!rc)
		rc = look_at(in, body_len - literals_len, &bytes, ctx);
	return rc || tfs_zstd_scan_tail(&skimmer->scanner, bytes, scan) ? rc : fail_block(ctx);
}

static int pass_block(struct tfs_zstd_skimmer *skimmer, size_t *decoded_bytes, struct tfs_ctx *ctx)
{
	struct tfs_input *in = skimmer->in;
	size_t most = tfs_min(skimmer->header.window_bytes, TFS_ZSTD_BLOCK_BYTES);
	struct tfs_zstd_block block;
	int rc = tfs_zstd_peek_block(in, &block, ctx);
	struct tfs_zstd_scan scan = {.max_bytes = most, .decoded_bytes = block.size};
	uint64_t end = in->offset + TFS_ZSTD_BLOCK_HEADER_BYTES + block.body_len;

	in->offset += TFS_ZSTD_BLOCK_HEADER_BYTES;
	if (!rc && (end > in->source->size || block.size > most))
		rc = fail_block(ctx);
	if (!rc && block.type == TFS_ZSTD_COMPRESSED)
		rc = scan_compressed(skimmer, block.body_len, &scan, ctx);
	in->offset = end;
	skimmer->has_last_block = block.last;
	*decoded_bytes = scan.decoded_bytes;
	return rc;
}

/* A piece takes blocks while any block would fit, and then the empty ones that follow. */
int tfs_zstd_skim(struct tfs_zstd_skimmer *skimmer, struct tfs_zstd_span *piece,
		  struct tfs_ctx *ctx)
{
	*piece = skimmer->piece;
	piece->goes_on = false;
	while (!piece->goes_on && !skimmer->has_last_block) {
		bool is_full = piece->size > TFS_PIECE_BYTES - TFS_ZSTD_BLOCK_BYTES;
		struct tfs_zstd_span *taker;
		size_t len;
		int rc;

		if (is_full)
			skimmer->piece = next_piece(skimmer);
		rc = pass_block(skimmer, &len, ctx);
		if (rc)
			return rc;
		piece->goes_on = is_full && len;
		taker = piece->goes_on ? &skimmer->piece : piece;
		taker->size += len;
		taker->in_end = skimmer->in->offset;
		if (taker->in_end - taker->in_start > TFS_ZSTD_MAX_PIECE_INPUT_BYTES)
			return fail_block(ctx);
	}
	skimmer->position += piece->size;
	if (piece->goes_on)
		return skimmer->position < skimmer->size ? 0 : fail_block(ctx);
	return piece->size && (skimmer->size == TFS_UNKNOWN || skimmer->size == skimmer->position)
		       ? 0
		       : fail_block(ctx);
}
