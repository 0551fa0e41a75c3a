/* Decodes one xz block. liblzma cannot restart inside a block, so there are no restart points. */
#include "config.h"

#include "base/text.h"
#include "stream/decoder.h"
#include "stream/point.h"
#include "stream/xz/frames.h"

#define READ_BYTES (32 * TFS_KIB)
#define FIXED_MEMORY_BYTES (READ_BYTES + 64 * TFS_KIB)

struct block_decoder {
	struct tfs_library_decoder common;
	lzma_stream lzma;
	struct tfs_xz_header header; /* liblzma uses it until the block ends */
	uint64_t window_bytes;
};

static int call_library(struct tfs_library_decoder *common, struct tfs_output *output,
			struct tfs_ctx *ctx)
{
	struct block_decoder *xz = TFS_CONTAINER(common, struct block_decoder, common);
	int rc = tfs_input_left(&common->in) ? 0 : tfs_input_want(&common->in, READ_BYTES, ctx);
	lzma_ret status;

	if (rc)
		return rc;
	xz->lzma.next_in = tfs_input_at(&common->in);
	xz->lzma.avail_in = tfs_input_left(&common->in);
	xz->lzma.next_out = output->at;
	xz->lzma.avail_out = output->left;
	status = lzma_code(&xz->lzma, LZMA_RUN);
	tfs_decoder_advance(common, tfs_input_left(&common->in) - xz->lzma.avail_in, output,
			    output->left - xz->lzma.avail_out);
	common->ended = status == LZMA_STREAM_END;
	common->decoder.memory_bytes =
		FIXED_MEMORY_BYTES + tfs_min(xz->window_bytes, common->position);
	return tfs_xz_result(&common->in, status, "a block", ctx);
}

static void destroy(struct tfs_decoder *decoder)
{
	struct block_decoder *xz = TFS_CONTAINER(decoder, struct block_decoder, common.decoder);

	lzma_end(&xz->lzma);
	tfs_xz_header_free(&xz->header);
	tfs_decoder_free(&xz->common);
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
					   tfs_max(xz->common.frame.size, LZMA_DICT_SIZE_MIN));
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
	xz = tfs_decoder_alloc(sizeof(*xz), "xz", start);
	if (!xz)
		return tfs_no_memory(ctx);
	xz->common.call_library = call_library;
	xz->common.decoder.destroy = destroy;
	rc = tfs_xz_header_read(&xz->common.in, start->frame.detail, &xz->header, ctx);
	if (!rc)
		rc = limit_window(xz, ctx);
	if (!rc)
		rc = tfs_xz_result(&xz->common.in, lzma_block_decoder(&xz->lzma, &xz->header.block),
				   "a block", ctx);
	if (rc)
		destroy(&xz->common.decoder);
	else
		*decoder = &xz->common.decoder;
	return rc;
}

static int find_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			 enum tfs_checksum *checksum, struct tfs_ctx *ctx)
{
	(void)input;
	(void)ctx;
	if (frame->detail == LZMA_CHECK_NONE)
		*checksum = TFS_CHECKSUM_NONE;
	return 0;
}

const struct tfs_compression tfs_xz = {
	.name = "xz",
	.suffix = ".xz",
	.slow = true,
	.recognise = tfs_xz_recognise,
	.list_frames = tfs_xz_list_frames,
	.next_frame = tfs_xz_next_frame,
	.find_checksum = find_checksum,
	.bound = tfs_xz_bound,
	.start = start_block,
};
