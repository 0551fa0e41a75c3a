/*
 * Blocks are taken two at a time. zstd_huffman.c decodes the literals of both, and then the scanner
 * gives each block's few sequences, which are carried out here.
 */
#include "config.h"

#include "stream/zstd/blocks.h"

#include <stdlib.h>

#include "stream/zstd/huffman.h"

struct block {
	struct tfs_zstd_block header;
	struct tfs_cursor body;

	/* Of a compressed block: its literals, which lie in rows, and how many were copied. */
	const uint8_t *rows;
	size_t row_len, literals, copied;
};

struct decoding {
	const struct tfs_zstd_dictionary *dictionary;
	uint8_t *out;
	size_t len, size;
	struct block *block;	       /* the one that is being written */
	bool strayed;		       /* a match reached back past the dictionary */
	struct tfs_cursor description; /* of the latest Huffman table */
	struct tfs_zstd_scanner scanner;
	struct tfs_huffman huffman;
};

/* At the end of the input the block stays as it is, raw and empty. */
static bool take_block(struct decoding *decoding, struct tfs_cursor *input, size_t slot,
		       struct block *block, struct tfs_huffman_input *coded)
{
	struct tfs_zstd_literals literals;
	struct tfs_cursor body;

	if (input->left &&
	    !tfs_zstd_parse_block(tfs_take_le(input, TFS_ZSTD_BLOCK_HEADER_BYTES), &block->header))
		return false;
	body = block->body = tfs_take_cursor(input, block->header.body_len);
	if (body.overrun || block->header.type != TFS_ZSTD_COMPRESSED)
		return !body.overrun;
	literals = tfs_zstd_take_literals(&body);
	block->literals = block->row_len = literals.count;
	block->rows = literals.content.at;
	if (body.overrun || literals.type == TFS_ZSTD_RAW_LITERALS)
		return !body.overrun;
	if (literals.type == TFS_ZSTD_HUFFMAN_LITERALS)
		decoding->description = tfs_huffman_take_description(&literals.content);
	block->row_len = tfs_huffman_row_len(literals.count);
	block->rows = decoding->huffman.rows + slot * TFS_HUFFMAN_STREAMS * TFS_HUFFMAN_ROW_BYTES;
	*coded =
		(struct tfs_huffman_input){literals.count, decoding->description, literals.content};
	return literals.four_streams;
}

static void copy_literals(struct decoding *decoding, size_t count)
{
	struct block *block = decoding->block;

	for (size_t step; count; count -= step) {
		size_t row = block->copied / block->row_len, skip = block->copied % block->row_len;

		step = tfs_min(count, block->row_len - skip);
		memcpy(decoding->out + decoding->len,
		       block->rows + row * TFS_HUFFMAN_ROW_BYTES + skip, step);
		block->copied += step;
		decoding->len += step;
	}
}

static void copy_match(struct decoding *decoding, size_t offset, size_t len)
{
	const struct tfs_zstd_dictionary *dictionary = decoding->dictionary;
	size_t back = offset - tfs_min(offset, decoding->len), done = tfs_min(len, back);
	uint8_t *to = decoding->out + decoding->len;

	decoding->len += len;
	if (back > dictionary->content_len) {
		decoding->strayed = true;
		return;
	}
	memcpy(to, dictionary->bytes + dictionary->len - back, done);
	/* A match that overlaps its source repeats it, so each step can go twice as far back. */
	for (size_t step; done < len; done += step, offset *= 2) {
		step = tfs_min(len - done, offset);
		memcpy(to + done, to + done - offset, step);
	}
}

static void run_sequence(void *decoding, struct tfs_zstd_sequence sequence)
{
	copy_literals(decoding, sequence.literals);
	copy_match(decoding, sequence.offset, sequence.len);
}

static bool write_block(struct decoding *decoding, struct block *block)
{
	size_t room = tfs_min(decoding->size - decoding->len, TFS_ZSTD_BLOCK_BYTES);
	struct tfs_zstd_scan scan = {.max_bytes = room, .sequence = run_sequence, .arg = decoding};

	if (block->header.type == TFS_ZSTD_COMPRESSED) {
		decoding->block = block;
		if (!tfs_zstd_scan_block(&decoding->scanner, block->body, &scan))
			return false;
		copy_literals(decoding, block->literals - block->copied);
		return !decoding->strayed;
	}
	if (block->header.size > room)
		return false;
	if (block->header.type == TFS_ZSTD_RLE)
		memset(decoding->out + decoding->len, block->body.at[0], block->header.size);
	else
		memcpy(decoding->out + decoding->len, block->body.at, block->header.size);
	decoding->len += block->header.size;
	return true;
}

static bool decode_pair(struct decoding *decoding, struct tfs_cursor *input)
{
	struct tfs_huffman_input coded[TFS_HUFFMAN_BLOCKS] = {0};
	struct block blocks[TFS_HUFFMAN_BLOCKS] = {0};
	bool sound = true;

	for (size_t i = 0; sound && i < TFS_HUFFMAN_BLOCKS; i++)
		sound = take_block(decoding, input, i, &blocks[i], &coded[i]);
	sound = sound && tfs_huffman_decode(&decoding->huffman, coded);
	for (size_t i = 0; sound && i < TFS_HUFFMAN_BLOCKS; i++)
		sound = write_block(decoding, &blocks[i]);
	return sound;
}

bool tfs_zstd_decode_blocks(const struct tfs_zstd_span *span,
			    const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			    uint8_t *out)
{
	const struct tfs_zstd_description *inherited = &span->entropy.tables[TFS_ZSTD_HUFFMAN];
	struct decoding *decoding = malloc(sizeof(*decoding)); /* too large to zero for nothing */
	bool sound;

	if (!decoding)
		return false;
	decoding->dictionary = dictionary;
	decoding->out = out;
	decoding->len = 0;
	decoding->size = (size_t)span->size;
	decoding->strayed = false;
	decoding->description = (struct tfs_cursor){.at = inherited->bytes, .left = inherited->len};
	sound = tfs_zstd_scanner_resume(&decoding->scanner, &span->entropy);
	while (sound && blocks.left)
		sound = decode_pair(decoding, &blocks);
	sound = sound && decoding->len == decoding->size;
	free(decoding);
	return sound;
}
