#include "config.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "stream/tfz/chunk.h"
#include "stream/tfz/frames.h"
#include "stream/tfz/planes.h"

static int take_part(struct tfs_cursor *parts, size_t room, size_t *count,
		     struct tfs_tfz_element *element, struct tfs_ctx *ctx)
{
	unsigned method;

	*count = (size_t)tfs_take_le(parts, 4);
	element->width = (uint16_t)tfs_take_le(parts, 2);
	method = (unsigned)tfs_take_le(parts, 2);
	element->rotated = method == TFS_TFZ_ROTATED_PLANES;
	if (method > TFS_TFZ_ROTATED_PLANES)
		return tfs_cure(ctx,
				tfs_fail(ctx, TFS_EUNSUPPORTED,
					 "method %u of the tfz format is not supported", method),
				"use a newer tensorfs");
	if (!element->width || *count > room / element->width ||
	    (element->rotated && element->width != 2 && element->width != 4))
		return tfs_corrupt(ctx, "a part is malformed");
	return 0;
}

/* With no `planes`, it only checks the parts. */
static int join_parts(struct tfs_cursor parts, const uint8_t *planes, uint8_t *out, size_t len,
		      struct tfs_ctx *ctx)
{
	size_t done = 0;

	while (parts.left) {
		struct tfs_tfz_element element;
		size_t count;
		int rc = take_part(&parts, len - done, &count, &element, ctx);

		if (rc)
			return rc;
		if (planes)
			tfs_fastest_plane_kernels()->join(planes + done, out + done, count,
							  element);
		done += count * element.width;
	}
	if (planes)
		memcpy(out + done, planes + done, len - done);
	return 0;
}

static int decode_body(struct tfs_cursor body, uint8_t *out, size_t len, struct tfs_ctx *ctx)
{
	uint64_t part_count = tfs_take_le(&body, 2);
	struct tfs_cursor parts = tfs_take_cursor(&body, part_count * TFS_TFZ_PART_BYTES);
	uint8_t *planes;
	int rc;

	if (body.overrun)
		return tfs_corrupt(ctx, "a part is malformed");
	if (!part_count)
		return tfs_tfz_decode_frames(body, out, len, ctx);
	/* An unknown method is named before its data can pass for damage. */
	rc = join_parts(parts, NULL, out, len, ctx);
	if (rc)
		return rc;
	planes = malloc(len);
	rc = planes ? tfs_tfz_decode_frames(body, planes, len, ctx) : tfs_no_memory(ctx);
	if (!rc)
		rc = join_parts(parts, planes, out, len, ctx);
	free(planes);
	return rc;
}

int tfs_tfz_decode(const uint8_t *stored, size_t stored_len, const struct tfs_tfz_file *file,
		   uint64_t index, uint8_t *out, struct tfs_ctx *ctx)
{
	struct tfs_cursor body = {.at = stored + TFS_TFZ_CHUNK_HEADER_BYTES,
				  .left = stored_len - TFS_TFZ_CHUNK_HEADER_BYTES};
	size_t len = tfs_tfz_chunk_len(file, index);
	struct tfs_tfz_chunk_header header;
	int rc = tfs_tfz_parse_chunk_header(stored, &header, ctx);

	if (rc)
		return rc;
	if (!tfs_tfz_same_file(&header.file, file))
		return tfs_corrupt(ctx, "a chunk of another file is in its place");
	if (header.index != index)
		return tfs_corrupt(ctx, "chunk %u is in its place", header.index);
	if (header.body_bytes != body.left ||
	    header.body_checksum != tfs_tfz_checksum(body.at, body.left, 0))
		return tfs_corrupt(ctx, "its checksum does not match");
	rc = decode_body(body, out, len, ctx);
	if (!rc && header.content_checksum != tfs_tfz_checksum(out, len, index))
		return tfs_corrupt(ctx, "the checksum of its content does not match");
	return rc;
}
