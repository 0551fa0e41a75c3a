/* Decodes a file's first bytes, by which its format is known. */
#include "config.h"

#include "stream/stream.h"

static int decode_first_frame(const struct tfs_compression *compression, struct tfs_source *input,
			      void *buf, size_t len, struct tfs_ctx *ctx)
{
	struct tfs_decoder_start start = {.input = input};
	struct tfs_decoder *decoder = NULL;
	struct tfs_step step = {0};
	int rc = compression->next_frame(input, NULL, &start.frame, ctx);

	if (!rc && (start.frame.in_start == TFS_UNKNOWN || start.frame.size < len))
		return tfs_fail_truncated(ctx, len);
	if (!rc)
		rc = compression->start(&start, &decoder, ctx);
	if (rc)
		return rc;
	rc = decoder->decode(decoder, buf, len, &step, ctx);
	decoder->destroy(decoder);
	return rc || step.len == len ? rc : tfs_fail_truncated(ctx, len - step.len);
}

int tfs_decode_head(struct tfs_runtime *runtime, const struct tfs_compression *compression,
		    struct tfs_source *input, void *buf, size_t len, size_t *got,
		    struct tfs_ctx *ctx)
{
	struct tfs_source *stream;
	int rc = compression->open ? -TFS_EUNSUPPORTED
				   : decode_first_frame(compression, input, buf, len, ctx);

	*got = rc ? 0 : len;
	if (!tfs_is_damage(rc))
		return rc;
	/* There are no frames, or the first is short or damaged. The whole source can tell. */
	stream = tfs_stream_new(runtime, compression, input, NULL);
	rc = stream ? tfs_source_read_some(stream, buf, len, 0, got, ctx) : tfs_no_memory(ctx);
	if (!rc && *got < len)
		rc = tfs_source_size(stream, &(uint64_t){0}, ctx);
	tfs_source_put(stream);
	return rc;
}
