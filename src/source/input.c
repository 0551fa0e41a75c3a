#include "config.h"

#include "source/input.h"

#include "base/limits.h"
#include "base/text.h"

/* Spares a read for each small field, and is cheap to throw away at a jump. */
#define SPARE_BYTES (4 * TFS_KIB)
#define NEXT_HEADER_BYTES 512 /* a block of a stream is usually followed by one */
#define LARGEST_BUFFER_BYTES (128 * TFS_KIB)

#define FIRST_BATCH_BYTES (256 * TFS_KIB) /* also the longest skip that counts as going on */
#define LAST_BATCH_BYTES (4 * TFS_MIB)
#define BATCHES_AHEAD 4

/* Leaves the buffer with the bytes from `offset` on, and returns their number. */
static size_t drop_used(struct tfs_input *input)
{
	size_t left = tfs_input_left(input);

	if (left)
		memmove(input->buffer.data, tfs_input_at(input), left);
	tfs_buf_truncate(&input->buffer, left);
	input->buffer_offset = input->offset;
	return left;
}

static int fill(struct tfs_input *input, size_t len, struct tfs_ctx *ctx)
{
	size_t left = drop_used(input), got = 0;
	char *room;
	int rc = tfs_check_cancel(ctx);

	if (input->end)
		len = tfs_min(len, input->end - tfs_min(input->offset, input->end));
	if (rc || len <= left)
		return rc;
	room = tfs_buf_extend(&input->buffer, len - left);
	if (!room)
		return tfs_no_memory(ctx);
	rc = tfs_source_read_some(input->source, room, len - left, input->offset + left, &got, ctx);
	tfs_buf_truncate(&input->buffer, left + (rc ? 0 : got));
	return rc;
}

/* A decoder or a skim that goes on through slow storage takes ever more in each read. */
int tfs_input_want(struct tfs_input *input, size_t len, struct tfs_ctx *ctx)
{
	uint64_t waited_ns = ctx->waited_ns, from, to;
	int rc;

	if (len <= tfs_input_left(input))
		return 0;
	if (input->offset - input->buffer_offset > input->buffer.len + FIRST_BATCH_BYTES)
		input->batch_bytes = 0;
	rc = fill(input, tfs_max(len + NEXT_HEADER_BYTES, input->batch_bytes), ctx);
	if (ctx->waited_ns != waited_ns)
		input->batch_bytes = tfs_min(tfs_max(4 * input->batch_bytes, FIRST_BATCH_BYTES),
					     LAST_BATCH_BYTES);
	from = tfs_max(input->prefetched, input->offset + tfs_input_left(input));
	to = tfs_min(input->offset + BATCHES_AHEAD * LAST_BATCH_BYTES,
		     input->end ? input->end : TFS_UNKNOWN);
	if (input->batch_bytes == LAST_BATCH_BYTES && from < to) {
		tfs_source_prefetch(input->source, from, to - from);
		input->prefetched = to;
	}
	return rc;
}

int tfs_input_refill(struct tfs_input *input, uint64_t len, struct tfs_ctx *ctx)
{
	/* The buffer doubles while the parser reads on, and starts small again after a jump. */
	bool reads_on = input->offset - input->buffer_offset <= 2 * input->buffer.len;
	size_t buffer_bytes = tfs_max(
		tfs_min(reads_on ? 2 * input->buffer.len : 0, LARGEST_BUFFER_BYTES), SPARE_BYTES);
	int rc = 0;

	if (len > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a field of %s is over the header limit of %s",
				tfs_size_text(len).text, tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	if (ctx->listing && input->taken + len > TFS_SMALL_HEADER_BYTES)
		rc = tfs_source_check_inflation(input->source, input->taken + len, ctx);
	if (rc)
		return rc;
	rc = len <= buffer_bytes ? fill(input, buffer_bytes, ctx) : tfs_check_cancel(ctx);
	/* Damage past the bytes that were asked for is not this take's concern. */
	if (rc ? !tfs_is_damage(rc) : tfs_input_left(input) >= len)
		return rc;
	tfs_buf_truncate(&input->buffer, 0);
	input->buffer_offset = input->offset;
	rc = tfs_source_load(input->source, input->offset, len, &input->buffer, ctx);
	if (rc)
		tfs_buf_truncate(&input->buffer, 0);
	return rc;
}
