#include "config.h"

#include "source/stream/pump.h"

#include <stdlib.h>

void *tfs_pump_alloc(size_t record_bytes, const char *format, const struct tfs_decoder_start *start)
{
	struct tfs_pump *pump = calloc(1, record_bytes);

	if (pump) {
		pump->decoder.decode = tfs_pump_decode;
		pump->feed = tfs_feed_at(format, start->input, start->frame.in_start,
					 start->frame.in_end);
		pump->frame = start->frame;
		pump->recording = start->recording;
	}
	return pump;
}

void tfs_pump_free(struct tfs_pump *pump)
{
	tfs_feed_free(&pump->feed);
	free(pump);
}

void tfs_pump_advance(struct tfs_pump *pump, size_t taken, struct tfs_room *room, size_t given)
{
	tfs_feed_skip(&pump->feed, taken);
	room->at += given;
	room->left -= given;
	pump->position += given;
}

int tfs_pump_wrong_size(const struct tfs_pump *pump, struct tfs_ctx *ctx)
{
	return tfs_feed_corrupt(&pump->feed, "its content does not have the stated size", ctx);
}

int tfs_pump_conclude(struct tfs_pump *pump, int result, struct tfs_step *step, struct tfs_ctx *ctx)
{
	const struct tfs_frame *frame = &pump->frame;

	if (result && result != -TFS_ETRUNCATED)
		return result;
	if (pump->position > frame->size)
		return tfs_pump_wrong_size(pump, ctx);
	if (result || !pump->ended || pump->holding)
		return step->len ? 0 : result;
	if (frame->size != TFS_UNKNOWN && pump->position != frame->size)
		return tfs_pump_wrong_size(pump, ctx);
	if (frame->in_end != TFS_UNKNOWN && pump->feed.offset != frame->in_end)
		return tfs_feed_corrupt(&pump->feed, "it stops before its stated end", ctx);
	step->finished = true;
	step->in_end = pump->feed.offset;
	return 0;
}

static int fill(struct tfs_pump *pump, struct tfs_room *room, struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!rc && room->left && !room->closed && !pump->ended)
		rc = pump->turn(pump, room, ctx);
	return rc;
}

/* Only one more byte shows that a piece is not the frame's last. */
static int look_ahead(struct tfs_pump *pump, struct tfs_ctx *ctx)
{
	struct tfs_room room = {.at = &pump->held, .left = 1};
	int rc = fill(pump, &room, ctx);

	pump->holding = !room.left;
	return rc;
}

int tfs_pump_decode(struct tfs_decoder *decoder, void *buf, size_t capacity, struct tfs_step *step,
		    struct tfs_ctx *ctx)
{
	struct tfs_pump *pump = TFS_CONTAINER(decoder, struct tfs_pump, decoder);
	struct tfs_room room = {.at = buf, .left = capacity, .may_close = pump->recording};
	int rc;

	if (pump->holding) {
		*room.at++ = pump->held;
		room.left--;
		pump->holding = false;
	}
	rc = fill(pump, &room, ctx);
	step->len = capacity - room.left;
	if (!pump->recording)
		return rc || !room.left ? rc : tfs_pump_wrong_size(pump, ctx);
	return tfs_pump_conclude(pump, rc ? rc : look_ahead(pump, ctx), step, ctx);
}
