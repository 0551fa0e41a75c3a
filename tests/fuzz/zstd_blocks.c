/*
 * Fuzzes the decoder of spans like weights. An input is a zstd frame that states its size, and its
 * blocks are taken as a span. Where libzstd accepts the frame too, the bytes must be the same.
 */
#include "config.h"

#include <stdlib.h>
#include <zstd.h>

#include "stream/zstd/blocks.h"
#include "stream/zstd/frames.h"
#include "target.h"

static void compare(struct tfs_cursor frame, const struct tfs_zstd_header *header)
{
	static uint8_t content[64], theirs[TFS_PIECE_BYTES];
	struct tfs_zstd_dictionary dictionary = {content, sizeof(content), sizeof(content)};
	struct tfs_zstd_span span = {.size = header->content_bytes,
				     .entropy.repeats = {1, 4, 8},
				     .window_log = TFS_ZSTD_BLOCK_LOG};
	struct tfs_cursor blocks = {.at = frame.at + header->len, .left = frame.left - header->len};
	uint8_t *ours = malloc(span.size);

	memcpy(span.entropy.tables, tfs_zstd_predefined, sizeof(span.entropy.tables));
	if (ours && tfs_zstd_decode_blocks(&span, &dictionary, blocks, ours) &&
	    ZSTD_decompress(theirs, sizeof(theirs), frame.at, frame.left) == span.size &&
	    memcmp(ours, theirs, span.size) != 0)
		abort();
	free(ours);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct tfs_input in = tfs_compressed_input("zstd", source_of(data, size), 0, TFS_UNKNOWN);
	struct tfs_zstd_header header;

	if (!tfs_zstd_peek_header(&in, &header, &(struct tfs_ctx){0}) && header.content_bytes &&
	    header.content_bytes <= TFS_PIECE_BYTES)
		compare((struct tfs_cursor){.at = data, .left = size}, &header);
	tfs_input_free(&in);
	tfs_source_put(in.source);
	return 0;
}
