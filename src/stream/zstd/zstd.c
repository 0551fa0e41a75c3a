/*
 * Decodes zstd with libzstd, which has the last word on damage. Its pass goes block by block, to
 * cut pieces as a skim does, and leaves no points. docs/zstd-restart.md has the method.
 */
#include "config.h"

#include <stdlib.h>

#include "stream/zstd/blocks.h"
#include "stream/zstd/decoder.h"
#include "stream/zstd/skim.h"

#define FIXED_MEMORY_BYTES (4 * TFS_ZSTD_BLOCK_BYTES)

/* Gives libzstd up to `len` bytes of the input. */
static int run(struct tfs_zstd_decoder *zstd, size_t len, struct tfs_output *output,
	       struct tfs_ctx *ctx)
{
	struct tfs_library_decoder *common = &zstd->common;
	ZSTD_inBuffer given = {tfs_input_at(&common->in), tfs_min(len, tfs_input_left(&common->in)),
			       0};
	ZSTD_outBuffer out = {output->at, output->left, 0};

	zstd->wanted = ZSTD_decompressStream(zstd->context, &out, &given);
	tfs_decoder_advance(common, given.pos, output, out.pos);
	common->ended = zstd->wanted == 0;
	common->decoder.memory_bytes = FIXED_MEMORY_BYTES + zstd->dictionary.len +
				       tfs_min(zstd->header.window_bytes, common->position);
	return tfs_zstd_check(zstd, zstd->wanted, ctx);
}

/* Given just what it asks for, libzstd neither copies its input nor decodes a block too many. */
static int call_library(struct tfs_library_decoder *common, struct tfs_output *output,
			struct tfs_ctx *ctx)
{
	struct tfs_zstd_decoder *zstd = tfs_zstd_of(&common->decoder);
	uint64_t position = common->position;
	int rc = tfs_input_want(&common->in, zstd->wanted, ctx);
	bool has_input = tfs_input_left(&common->in) > 0;

	if (!rc)
		rc = run(zstd, zstd->wanted, output, ctx);
	if (!rc && !has_input && !common->ended && common->position == position)
		return tfs_input_starved(&common->in, ctx);
	return rc;
}

/* The input holds the whole block, unless the input is cut off. */
static bool is_empty(const struct tfs_zstd_block *block, const struct tfs_input *in)
{
	struct tfs_cursor body = {.at = tfs_input_at(in) + TFS_ZSTD_BLOCK_HEADER_BYTES,
				  .left = block->size};

	return !block->size || (block->type == TFS_ZSTD_COMPRESSED &&
				tfs_input_left(in) - TFS_ZSTD_BLOCK_HEADER_BYTES >= body.left &&
				tfs_zstd_body_is_empty(body));
}

static int read_checksum(struct tfs_zstd_decoder *zstd, struct tfs_output *output,
			 struct tfs_ctx *ctx)
{
	size_t len = zstd->header.checksum_len;
	int rc = tfs_input_need(&zstd->common.in, len, ctx);

	if (!rc && len)
		rc = run(zstd, len, output, ctx);
	if (!rc && !zstd->common.ended)
		rc = tfs_input_corrupt(&zstd->common.in, "a block is damaged", ctx);
	return rc || !zstd->hash ? rc : tfs_zstd_check_hash(&zstd->common, zstd->hash, NULL, ctx);
}

static int decode_block(struct tfs_zstd_decoder *zstd, const struct tfs_zstd_block *block,
			struct tfs_output *output, struct tfs_ctx *ctx)
{
	struct tfs_input *in = &zstd->common.in;
	size_t len = TFS_ZSTD_BLOCK_HEADER_BYTES + block->body_len;
	const uint8_t *decoded = output->at;
	bool whole = tfs_input_left(in) >= len;
	int rc = run(zstd, len, output, ctx); /* even a part of a raw block gives its bytes */

	if (rc || !whole)
		return rc ? rc : tfs_input_starved(in, ctx);
	if (zstd->hash)
		XXH64_update(zstd->hash, decoded, (size_t)(output->at - decoded));
	return block->last ? read_checksum(zstd, output, ctx) : 0;
}

/* A piece takes blocks while any block would fit, and then the empty ones that follow. */
static int decode_blocks(struct tfs_zstd_decoder *zstd, struct tfs_output *output,
			 struct tfs_ctx *ctx)
{
	struct tfs_library_decoder *common = &zstd->common;
	int rc = 0;

	while (!rc && !common->ended) {
		struct tfs_zstd_block block;

		rc = tfs_zstd_peek_block(&common->in, &block, ctx);
		if (!rc)
			rc = tfs_input_want(&common->in,
					    TFS_ZSTD_BLOCK_HEADER_BYTES + block.body_len, ctx);
		if (rc)
			break;
		if (!is_empty(&block, &common->in)) {
			if (common->position >= common->frame.size &&
			    tfs_input_left(&common->in) >=
				    TFS_ZSTD_BLOCK_HEADER_BYTES + block.body_len)
				return tfs_decoder_wrong_size(common, ctx);
			if (output->left < TFS_ZSTD_BLOCK_BYTES)
				break;
		}
		rc = decode_block(zstd, &block, output, ctx);
	}
	return rc;
}

/* A patch names no dictionary. Its first piece is well formed, but copies from before its start. */
static bool is_patch(const struct tfs_library_decoder *common, uint8_t *room, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", common->in.source,
						   common->frame.in_start, common->frame.in_end);
	struct tfs_zstd_skimmer skimmer = {.in = &in, .size = common->frame.size};
	struct tfs_ctx own = tfs_ctx_fork(ctx);
	struct tfs_draft draft = {.bytes = room};
	struct tfs_zstd_span piece;
	bool reaches_back = false;

	if (!tfs_zstd_skim_start(&skimmer, NULL, 0, &own) &&
	    !tfs_zstd_skim(&skimmer, &piece, &own) &&
	    !tfs_zstd_draft_piece(in.source, &piece, &draft, &own))
		for (size_t i = 0; i < draft.matches.count; i++)
			reaches_back |= tfs_match_outside(draft.matches.items[i]) > 0;
	free(draft.matches.items);
	tfs_input_free(&in);
	return reaches_back;
}

static int fail_patch(struct tfs_ctx *ctx)
{
	return tfs_cure(
		ctx,
		tfs_fail(ctx, TFS_EUNSUPPORTED,
			 "its zstd data copies from another file, as a patch does"),
		"unpack it with zstd -d --patch-from=OLD; if it is no patch, download it again");
}

static int decode_piece(struct tfs_decoder *decoder, void *buf, size_t capacity,
			struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct tfs_zstd_decoder *zstd = tfs_zstd_of(decoder);
	struct tfs_output output = {.at = buf, .left = capacity};
	bool is_first = !zstd->common.position;
	int result;

	if (zstd->cut)
		return tfs_input_starved(&zstd->common.in, ctx);
	result = decode_blocks(zstd, &output, ctx);
	if (result == -TFS_ECORRUPT && is_first && is_patch(&zstd->common, buf, ctx))
		return fail_patch(ctx);
	zstd->cut = result == -TFS_ETRUNCATED;
	step->len = capacity - output.left;
	return tfs_decoder_conclude(&zstd->common, result, step, ctx);
}

static int start_frame(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx)
{
	struct tfs_library_decoder *common = &zstd->common;
	uint8_t nothing;
	int rc = tfs_zstd_peek_header(&common->in, &zstd->header, ctx);

	if (!rc)
		rc = tfs_zstd_open_context(zstd, ctx);
	if (!rc)
		rc = run(zstd, zstd->header.len, &(struct tfs_output){.at = &nothing}, ctx);
	if (rc || !common->recording)
		return rc;
	common->frame.size = tfs_min(common->frame.size, zstd->header.content_bytes);
	common->decoder.decode = decode_piece;
	if (zstd->header.checksum_len || !common->frame.detail)
		return 0;
	zstd->hash = tfs_zstd_hash_new();
	return zstd->hash ? 0 : tfs_no_memory(ctx);
}

static void destroy(struct tfs_decoder *decoder)
{
	struct tfs_zstd_decoder *zstd = tfs_zstd_of(decoder);

	ZSTD_freeDCtx(zstd->context);
	XXH64_freeState(zstd->hash);
	free(zstd->dictionary.bytes);
	tfs_buf_free(&zstd->span_bytes);
	tfs_decoder_free(&zstd->common);
}

static int start_library(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			 struct tfs_ctx *ctx)
{
	struct tfs_zstd_decoder *zstd = tfs_decoder_alloc(sizeof(*zstd), "zstd", start);
	int rc;

	if (!zstd)
		return tfs_no_memory(ctx);
	zstd->common.call_library = call_library;
	zstd->common.decoder.destroy = destroy;
	zstd->common.decoder.memory_bytes = FIXED_MEMORY_BYTES;
	rc = start->restart ? tfs_zstd_start_span(zstd, start->restart, ctx)
			    : start_frame(zstd, ctx);
	if (rc)
		destroy(&zstd->common.decoder);
	else
		*decoder = &zstd->common.decoder;
	return rc;
}

static int start_decoder(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			 struct tfs_ctx *ctx)
{
	/* No more than this is quicker with libzstd, and needs no points. */
	bool is_small = start->frame.size <= 2 * TFS_PIECE_BYTES;

	if (start->recording && start->restart)
		return tfs_fail_state(ctx);
	return start->recording && start->parallel && !is_small
		       ? tfs_zstd_start_parallel(start, decoder, ctx)
		       : start_library(start, decoder, ctx);
}

const struct tfs_compression tfs_zstd = {
	.name = "zstd",
	.suffix = ".zst",
	.recognise = tfs_zstd_recognise,
	.list_frames = tfs_zstd_list_frames,
	.next_frame = tfs_zstd_next_frame,
	.find_checksum = tfs_zstd_find_checksum,
	.bound = tfs_zstd_bound,
	.start = start_decoder,
};
