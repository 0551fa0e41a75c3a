/*
 * Blocks are taken two at a time. huffman.c decodes the literals of both, and then the scanner
 * gives each block's sequences, which say where the literals go and what matches lie between.
 */
#include "config.h"

#include "stream/zstd/blocks.h"

#include <stdlib.h>

#include "stream/zstd/huffman.h"

struct block {
	struct tfs_zstd_block header;
	struct tfs_cursor body;

	/* Of a compressed block: the literals left, which lie in rows, and how many of this row
	 * were copied. */
	const uint8_t *rows;
	size_t row_len, literals, copied;
	bool one_literal; /* `rows` is the one byte that they all are */
};

struct decoding {
	struct tfs_draft *draft;
	size_t len;	     /* of the draft so far */
	struct block *block; /* the one that is being written */
	unsigned defined;    /* the tables that the span has set so far */
	bool failed;
	bool goes_on;		       /* as in the span */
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
	if (block->header.last && (input->left || decoding->goes_on))
		return false;
	if (body.overrun || block->header.type != TFS_ZSTD_COMPRESSED)
		return !body.overrun;
	literals = tfs_zstd_take_literals(&body);
	block->literals = block->row_len = literals.count;
	block->rows = literals.content.at;
	block->one_literal = literals.type == TFS_ZSTD_RLE_LITERALS;
	if (body.overrun || literals.type < TFS_ZSTD_HUFFMAN_LITERALS)
		return !body.overrun;
	if (literals.type == TFS_ZSTD_HUFFMAN_LITERALS)
		decoding->description = tfs_huffman_take_description(&literals.content);
	*coded = (struct tfs_huffman_input){literals.count, !literals.four_streams,
					    decoding->description, literals.content};
	block->row_len = tfs_huffman_row_len(coded);
	block->rows = decoding->huffman.rows + slot * TFS_HUFFMAN_STREAMS * TFS_HUFFMAN_ROW_BYTES;
	return true;
}

static inline void copy_literals(struct decoding *decoding, size_t count)
{
	struct block *block = decoding->block;

	block->literals -= count;
	if (block->one_literal) {
		memset(decoding->draft->bytes + decoding->len, block->rows[0], count);
		decoding->len += count;
		return;
	}
	for (size_t step; count; count -= step) {
		if (block->copied == block->row_len) {
			block->rows += TFS_HUFFMAN_ROW_BYTES;
			block->copied = 0;
		}
		step = tfs_min(count, block->row_len - block->copied);
		tfs_copy_few(decoding->draft->bytes + decoding->len, block->rows + block->copied,
			     step);
		block->copied += step;
		decoding->len += step;
	}
}

static void add_sequence(void *arg, struct tfs_zstd_sequence sequence)
{
	struct decoding *decoding = arg;
	struct tfs_draft *draft = decoding->draft;
	struct tfs_match *match = draft->matches.count < draft->matches.capacity
					  ? &draft->matches.items[draft->matches.count++]
					  : TFS_PUSH(&draft->matches);

	copy_literals(decoding, sequence.literals);
	if (match)
		*match = (struct tfs_match){(uint32_t)decoding->len, sequence.len, sequence.offset};
	decoding->len += sequence.len;
	decoding->failed |= !match || sequence.offset > draft->window_bytes;
}

static bool write_block(struct decoding *decoding, struct block *block)
{
	size_t room = tfs_min(decoding->draft->len - decoding->len, TFS_ZSTD_BLOCK_BYTES);
	struct tfs_zstd_scan scan = {.max_bytes = room, .sequence = add_sequence, .arg = decoding};

	if (block->header.type == TFS_ZSTD_COMPRESSED) {
		decoding->block = block;
		if (!tfs_zstd_scan_block(&decoding->scanner, block->body, &scan))
			return false;
		copy_literals(decoding, block->literals);
		decoding->draft->detail |= scan.repeated & ~decoding->defined;
		decoding->defined |= scan.defined;
		return !decoding->failed;
	}
	if (block->header.size > room)
		return false;
	if (block->header.type == TFS_ZSTD_RLE)
		memset(decoding->draft->bytes + decoding->len, block->body.at[0],
		       block->header.size);
	else
		memcpy(decoding->draft->bytes + decoding->len, block->body.at, block->header.size);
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

bool tfs_zstd_draft_blocks(const struct tfs_zstd_span *span, struct tfs_cursor blocks,
			   struct tfs_draft *draft)
{
	const struct tfs_zstd_description *inherited = &span->entropy.tables[TFS_ZSTD_HUFFMAN];
	struct decoding *decoding = malloc(sizeof(*decoding)); /* too large to zero for nothing */
	bool sound;

	if (!decoding)
		return false;
	draft->window_bytes = UINT64_C(1) << span->window_log;
	decoding->draft = draft;
	decoding->len = decoding->defined = 0;
	decoding->failed = false;
	decoding->goes_on = span->goes_on;
	decoding->description = (struct tfs_cursor){.at = inherited->bytes, .left = inherited->len};
	sound = span->size == draft->len && draft->len <= UINT32_MAX &&
		tfs_zstd_scanner_resume(&decoding->scanner, &span->entropy, span->inherited);
	while (sound && blocks.left)
		sound = decode_pair(decoding, &blocks);
	sound = sound && decoding->len == draft->len;
	free(decoding);
	return sound;
}

bool tfs_zstd_decode_blocks(const struct tfs_zstd_span *span,
			    const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			    uint8_t *out)
{
	struct tfs_draft draft = {.bytes = out, .len = (size_t)span->size};
	bool sound = tfs_zstd_draft_blocks(span, blocks, &draft);

	for (size_t i = 0; sound && i < draft.matches.count; i++) {
		struct tfs_match match = draft.matches.items[i];
		size_t len = tfs_match_outside(match), back = len ? match.offset - match.at : 0;

		sound = back <= dictionary->content_len;
		if (sound && len)
			memcpy(out + match.at, dictionary->bytes + dictionary->len - back, len);
	}
	if (sound)
		tfs_draft_finish(&draft);
	free(draft.matches.items);
	return sound;
}
