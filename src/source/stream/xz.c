/* Decodes one xz block. liblzma cannot restart inside a block, so there are no restart points. */
#include "config.h"

#include "base/text.h"
#include "source/stream/points.h"
#include "source/stream/pump.h"
#include "source/stream/xz_frames.h"

#define READ_BYTES (32 * TFS_KIB)
#define FIXED_MEMORY_BYTES (READ_BYTES + 64 * TFS_KIB)

struct block_decoder {
	struct tfs_pump pump;
	lzma_stream lzma;
	struct tfs_xz_header header; /* liblzma uses it until the block ends */
	uint64_t window_bytes;
};

static int turn(struct tfs_pump *pump, struct tfs_room *room, struct tfs_ctx *ctx)
{
	struct block_decoder *xz = TFS_CONTAINER(pump, struct block_decoder, pump);
	int rc = pump->feed.left ? 0 : tfs_feed_want(&pump->feed, READ_BYTES, ctx);
	lzma_ret status;

	if (rc)
		return rc;
	xz->lzma.next_in = pump->feed.at;
	xz->lzma.avail_in = pump->feed.left;
	xz->lzma.next_out = room->at;
	xz->lzma.avail_out = room->left;
	status = lzma_code(&xz->lzma, LZMA_RUN);
	tfs_pump_advance(pump, pump->feed.left - xz->lzma.avail_in, room,
			 room->left - xz->lzma.avail_out);
	pump->ended = status == LZMA_STREAM_END;
	pump->decoder.memory_bytes = FIXED_MEMORY_BYTES + tfs_min(xz->window_bytes, pump->position);
	return tfs_xz_result(&pump->feed, status, "a block", ctx);
}

static void destroy(struct tfs_decoder *decoder)
{
	struct block_decoder *xz = TFS_CONTAINER(decoder, struct block_decoder, pump.decoder);

	lzma_end(&xz->lzma);
	tfs_xz_header_free(&xz->header);
	tfs_pump_free(&xz->pump);
}

static int limit_window(struct block_decoder *xz, struct tfs_ctx *ctx)
{
	for (lzma_filter *filter = xz->header.filters; filter->id != LZMA_VLI_UNKNOWN; filter++) {
		lzma_options_lzma *options = filter->options;

		if (filter->id != LZMA_FILTER_LZMA2)
			continue;
		if (options->dict_size > TFS_MAX_CHUNK_BYTES)
			return tfs_fail(ctx, TFS_ELIMIT,
					"an xz dictionary of %s is over the window limit of %s",
					tfs_size_text(options->dict_size).text,
					tfs_size_text(TFS_MAX_CHUNK_BYTES).text);
		/* A small block cannot use a large dictionary, so none is reserved for it. */
		xz->window_bytes = tfs_min(options->dict_size,
					   tfs_max(xz->pump.frame.size, LZMA_DICT_SIZE_MIN));
		options->dict_size = (uint32_t)xz->window_bytes;
	}
	return 0;
}

static int start_block(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
		       struct tfs_ctx *ctx)
{
	struct block_decoder *xz;
	int rc;

	if (start->restart)
		return tfs_fail_state(ctx);
	xz = tfs_pump_alloc(sizeof(*xz), "xz", start);
	if (!xz)
		return tfs_no_memory(ctx);
	xz->pump.turn = turn;
	xz->pump.decoder.destroy = destroy;
	rc = tfs_xz_header_read(&xz->pump.feed, start->frame.detail, &xz->header, ctx);
	if (!rc)
		rc = limit_window(xz, ctx);
	if (!rc)
		rc = tfs_xz_result(&xz->pump.feed, lzma_block_decoder(&xz->lzma, &xz->header.block),
				   "a block", ctx);
	if (rc)
		destroy(&xz->pump.decoder);
	else
		*decoder = &xz->pump.decoder;
	return rc;
}

const struct tfs_compression tfs_xz = {
	.name = "xz",
	.suffix = ".xz",
	.slow = true,
	.recognise = tfs_xz_recognise,
	.list_frames = tfs_xz_list_frames,
	.next_frame = tfs_xz_next_frame,
	.bound = tfs_xz_bound,
	.start = start_block,
};
