#include "config.h"

#include "source/input.h"

#include "base/limits.h"
#include "base/text.h"

#define SMALLEST_WINDOW_BYTES (4 * TFS_KIB)
#define LARGEST_WINDOW_BYTES (128 * TFS_KIB)

static int fill(struct tfs_input *input, uint64_t len, size_t window_bytes, struct tfs_ctx *ctx)
{
	size_t got = 0;
	int rc = 0;

	if (len <= window_bytes) {
		char *room = tfs_buf_extend(&input->window, window_bytes);

		if (!room)
			return tfs_no_memory(ctx);
		rc = tfs_source_read_some(input->source, room, window_bytes, input->offset, &got,
					  ctx);
		if (!rc && got >= len) {
			tfs_buf_truncate(&input->window, got);
			return 0;
		}
		tfs_buf_truncate(&input->window, 0);
	}
	/* Damage past the bytes that were asked for is not this take's concern. */
	if (rc && !tfs_is_damage(rc))
		return rc;
	return tfs_source_load(input->source, input->offset, len, &input->window, ctx);
}

int tfs_input_refill(struct tfs_input *input, uint64_t len, struct tfs_ctx *ctx)
{
	/* The window doubles while the parser reads on, and starts small again after a jump. */
	bool reads_on = input->offset - input->window_offset <= 2 * input->window.len;
	uint64_t window_bytes = tfs_min(reads_on ? 2 * input->window.len : 0, LARGEST_WINDOW_BYTES);
	int rc = tfs_check_cancel(ctx);

	if (rc)
		return rc;
	if (len > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a field of %s is over the header limit of %s",
				tfs_size_text(len).text, tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	tfs_buf_truncate(&input->window, 0);
	input->window_offset = input->offset;
	rc = fill(input, len, tfs_max(window_bytes, SMALLEST_WINDOW_BYTES), ctx);
	if (rc)
		tfs_buf_truncate(&input->window, 0);
	return rc;
}

void tfs_input_free(struct tfs_input *input)
{
	tfs_buf_free(&input->window);
}
