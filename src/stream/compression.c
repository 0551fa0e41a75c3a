/* The table of compressions. */
#include "config.h"

#include <stdio.h>

#include "stream/stream.h"
#include "stream/tfz/tfz.h"

const struct tfs_compression *const tfs_compressions[] = {&tfs_zstd, &tfs_xz, &tfs_gzip, &tfs_tfz,
							  NULL};

const struct tfs_compression *tfs_compression_of(const uint8_t *head, size_t len)
{
	for (size_t i = 0; tfs_compressions[i]; i++)
		if (tfs_compressions[i]->recognise(head, len))
			return tfs_compressions[i];
	return NULL;
}

bool tfs_spell_compressed(const char *name, size_t attempt, char spelled[PATH_MAX])
{
	return (!attempt || tfs_compressions[attempt - 1]) &&
	       snprintf(spelled, PATH_MAX, "%s%s", name,
			attempt ? tfs_compressions[attempt - 1]->suffix : "") < PATH_MAX;
}

size_t tfs_compression_suffix(struct tfs_text name)
{
	for (size_t i = 0; tfs_compressions[i]; i++)
		if (tfs_has_extension(name, tfs_compressions[i]->suffix) &&
		    name.len > strlen(tfs_compressions[i]->suffix))
			return strlen(tfs_compressions[i]->suffix);
	return 0;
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
