/*
 * In UTF-8 a byte below 0x80 is itself, and any other is 0xc2 or 0xc3 and then its low six bits. So
 * a byte's place is only known by counting, and an index records where each block of bytes starts.
 */
#include "config.h"

#include "format/pickle/latin1.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

#define BLOCK_BYTES (16 * TFS_KIB)

struct latin1 {
	struct tfs_source source;
	TFS_ARRAY(uint64_t) starts; /* of each block, in `utf8` */
};

struct block {
	uint8_t bytes[2 * BLOCK_BYTES]; /* room for the encoded form, which is decoded in place */
	size_t len, encoded_len;
};

static int not_latin1(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "the text that stands for its bytes is not Latin-1");
}

static int decode_block(struct tfs_source *utf8, uint64_t start, struct block *block,
			struct tfs_ctx *ctx)
{
	size_t have = tfs_min(utf8->size - start, sizeof(block->bytes)), in = 0, out = 0;
	uint8_t *bytes = block->bytes;
	int rc = tfs_source_read(utf8, bytes, have, start, ctx);

	if (rc)
		return rc;
	while (in < have && out < BLOCK_BYTES) {
		uint8_t byte = bytes[in++];

		if (byte >= 0x80) {
			if ((byte & 0xfe) != 0xc2 || in == have || (bytes[in] & 0xc0) != 0x80)
				return not_latin1(ctx);
			byte = (uint8_t)(byte << 6 | (bytes[in++] & 0x3f));
		}
		bytes[out++] = byte;
	}
	block->len = out;
	block->encoded_len = in;
	return 0;
}

static int latin1_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	const struct latin1 *latin1 = (struct latin1 *)source;
	struct block block;

	for (size_t done = 0, part; done < len; done += part) {
		uint64_t index = (offset + done) / BLOCK_BYTES;
		size_t skip = (offset + done) % BLOCK_BYTES;
		int rc = decode_block(latin1->source.inner, latin1->starts.items[index], &block,
				      ctx);

		if (rc)
			return rc;
		part = tfs_min(len - done, BLOCK_BYTES - skip);
		if (skip + part > block.len) /* the file changed since it was indexed */
			return not_latin1(ctx);
		memcpy((char *)buf + done, block.bytes + skip, part);
	}
	return 0;
}

static void latin1_destroy(struct tfs_source *source)
{
	free(((struct latin1 *)source)->starts.items);
}

static int build_index(struct latin1 *latin1, struct tfs_ctx *ctx)
{
	struct block block;

	for (uint64_t at = 0; at < latin1->source.inner->size; at += block.encoded_len) {
		uint64_t *start = TFS_PUSH(&latin1->starts);
		int rc;

		if (!start)
			return tfs_no_memory(ctx);
		*start = at;
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = decode_block(latin1->source.inner, at, &block, ctx);
		if (rc)
			return rc;
		latin1->source.size += block.len;
	}
	return 0;
}

int tfs_latin1_open(struct tfs_source *utf8, struct tfs_source **bytes, struct tfs_ctx *ctx)
{
	static const struct tfs_source_ops ops = {.read = latin1_read, .destroy = latin1_destroy};
	struct latin1 *latin1 = tfs_source_alloc(sizeof(*latin1), &ops, utf8, 0);
	int rc;

	*bytes = NULL;
	if (!latin1)
		return tfs_no_memory(ctx);
	rc = build_index(latin1, ctx);
	if (rc)
		tfs_source_put(&latin1->source);
	else
		*bytes = &latin1->source;
	return rc;
}
