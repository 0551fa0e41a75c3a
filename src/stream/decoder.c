#include "config.h"

#include "stream/decoder.h"

#include <stdlib.h>

int tfs_input_need(struct tfs_input *in, size_t len, struct tfs_ctx *ctx)
{
	int rc = tfs_input_want(in, len, ctx);

	return rc || tfs_input_left(in) >= len ? rc : tfs_input_starved(in, ctx);
}

int tfs_input_corrupt(const struct tfs_input *in, const char *reason, struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "corrupt %s data: %s", in->format, reason);
}

int tfs_input_starved(const struct tfs_input *in, struct tfs_ctx *ctx)
{
	if (in->offset + tfs_input_left(in) >= in->end)
		return tfs_input_corrupt(in, "it runs past its stated end", ctx);
	return tfs_fail(ctx, TFS_ETRUNCATED, "truncated in the middle of its %s data", in->format);
}

int tfs_input_magic(struct tfs_input *in, const uint8_t *magic, size_t len, bool *found,
		    struct tfs_ctx *ctx)
{
	int rc = tfs_input_want(in, len, ctx);
	size_t left = tfs_input_left(in), same = 0;

	*found = false;
	if (rc || !left)
		return rc;
	for (size_t i = 0; i < len && i < left; i++)
		same += tfs_input_at(in)[i] == magic[i];
	if (left < len)
		return same == left ? tfs_input_starved(in, ctx) : 0;
	if (same == len - 1)
		return tfs_input_corrupt(in, "a magic number is damaged", ctx);
	*found = same == len;
	return 0;
}

/* While it records, `decode` has room for a whole piece, and may stop short to make a point. */
static int record_piece(struct tfs_decoder *decoder, struct tfs_sink *sink, struct tfs_ctx *ctx)
{
	uint8_t *bytes = malloc(TFS_PIECE_BYTES);
	struct tfs_step step = {0};
	int rc = bytes ? decoder->decode(decoder, bytes, TFS_PIECE_BYTES, &step, ctx)
		       : tfs_no_memory(ctx);

	step.in_end = decoder->in->offset;
	if (!rc)
		rc = sink->take(sink, bytes, &step, ctx);
	tfs_buf_free(&step.restart.state);
	free(bytes);
	return rc;
}

void *tfs_decoder_alloc(size_t record_bytes, const char *format,
			const struct tfs_decoder_start *start)
{
	struct tfs_library_decoder *common = calloc(1, record_bytes);

	if (common) {
		common->decoder = (struct tfs_decoder){
			.record = record_piece, .decode = tfs_decoder_decode, .in = &common->in};
		common->in = tfs_compressed_input(format, start->input, start->frame.in_start,
						  start->frame.in_end);
		common->frame = start->frame;
		common->recording = start->recording;
	}
	return common;
}

void tfs_decoder_free(struct tfs_library_decoder *common)
{
	tfs_input_free(&common->in);
	free(common);
}

void tfs_decoder_advance(struct tfs_library_decoder *common, size_t taken,
			 struct tfs_output *output, size_t given)
{
	common->in.offset += taken;
	output->at += given;
	output->left -= given;
	common->position += given;
}

int tfs_decoder_wrong_size(const struct tfs_library_decoder *common, struct tfs_ctx *ctx)
{
	return tfs_input_corrupt(&common->in, "its content does not have the stated size", ctx);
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
	if (frame->in_end != TFS_UNKNOWN && common->in.offset != frame->in_end)
		return tfs_input_corrupt(&common->in, "it stops before its stated end", ctx);
	step->finished = true;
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

int tfs_find_checksum(const struct tfs_compression *compression, struct tfs_source *input,
		      const struct tfs_frame *frame, enum tfs_checksum *checksum,
		      struct tfs_ctx *ctx)
{
	int rc;

	*checksum = TFS_CHECKSUM_AT_END;
	rc = compression->find_checksum ? compression->find_checksum(input, frame, checksum, ctx)
					: 0;
	return tfs_is_damage(rc) ? 0 : rc;
}
