#include "config.h"

#include "stream/decoder.h"

#include <stdlib.h>

void *tfs_decoder_alloc(size_t record_bytes, const char *format,
			const struct tfs_decoder_start *start)
{
	struct tfs_library_decoder *common = calloc(1, record_bytes);

	if (common) {
		common->decoder.decode = tfs_decoder_decode;
		common->feed = tfs_feed_at(format, start->input, start->frame.in_start,
					   start->frame.in_end);
		common->frame = start->frame;
		common->recording = start->recording;
	}
	return common;
}

void tfs_decoder_free(struct tfs_library_decoder *common)
{
	tfs_feed_free(&common->feed);
	free(common);
}

void tfs_decoder_advance(struct tfs_library_decoder *common, size_t taken,
			 struct tfs_output *output, size_t given)
{
	tfs_feed_skip(&common->feed, taken);
	output->at += given;
	output->left -= given;
	common->position += given;
}

int tfs_decoder_wrong_size(const struct tfs_library_decoder *common, struct tfs_ctx *ctx)
{
	return tfs_feed_corrupt(&common->feed, "its content does not have the stated size", ctx);
}

int tfs_decoder_conclude(struct tfs_library_decoder *common, int result, struct tfs_step *step,
			 struct tfs_ctx *ctx)
{
	const struct tfs_frame *frame = &common->frame;

	if (result && result != -TFS_ETRUNCATED)
		return result;
	if (common->position > frame->size)
		return tfs_decoder_wrong_size(common, ctx);
	if (result || !common->ended || common->holding)
		return step->len ? 0 : result;
	if (frame->size != TFS_UNKNOWN && common->position != frame->size)
		return tfs_decoder_wrong_size(common, ctx);
	if (frame->in_end != TFS_UNKNOWN && common->feed.offset != frame->in_end)
		return tfs_feed_corrupt(&common->feed, "it stops before its stated end", ctx);
	step->finished = true;
	step->in_end = common->feed.offset;
	return 0;
}

static int fill(struct tfs_library_decoder *common, struct tfs_output *output, struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!rc && output->left && !output->closed && !common->ended)
		rc = common->call_library(common, output, ctx);
	return rc;
}

/* Only one more byte shows that a piece is not the frame's last. */
static int look_ahead(struct tfs_library_decoder *common, struct tfs_ctx *ctx)
{
	struct tfs_output output = {.at = &common->held, .left = 1};
	int rc = fill(common, &output, ctx);

	common->holding = !output.left;
	return rc;
}

int tfs_decoder_decode(struct tfs_decoder *decoder, void *buf, size_t capacity,
		       struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct tfs_library_decoder *common =
		TFS_CONTAINER(decoder, struct tfs_library_decoder, decoder);
	struct tfs_output output = {.at = buf, .left = capacity, .may_close = common->recording};
	int rc;

	if (common->holding) {
		*output.at++ = common->held;
		output.left--;
		common->holding = false;
	}
	rc = fill(common, &output, ctx);
	step->len = capacity - output.left;
	if (!common->recording)
		return rc || !output.left ? rc : tfs_decoder_wrong_size(common, ctx);
	return tfs_decoder_conclude(common, rc ? rc : look_ahead(common, ctx), step, ctx);
}
