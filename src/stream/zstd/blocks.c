/*
 * The scanner gives a block's sequences, which say where its matches lie. Its literals are decoded
 * to the start of its place in the draft, and then moved apart to make room for those. Blocks have
 * places of their own, so huffman.c may finish them in any order.
 */
#include "config.h"

#include "stream/zstd/blocks.h"

#include <stdlib.h>

#include "stream/zstd/huffman.h"

/* A compressed block's part of the draft. */
struct block {
	size_t start, literals_end, end;
	size_t first_match, end_match;
};

struct decoding {
	struct tfs_draft *draft;
	size_t len;	  /* of the draft so far */
	unsigned defined; /* the tables that the span has set so far */
	bool failed;
	bool goes_on;		       /* as in the span */
	struct tfs_cursor description; /* of the latest Huffman table */
	struct tfs_zstd_scanner scanner;
	struct tfs_huffman huffman;
	struct block coded[TFS_HUFFMAN_SLOTS]; /* those in its busy slots */
};

static void add_sequence(void *arg, struct tfs_zstd_sequence sequence)
{
	struct decoding *decoding = arg;
	struct tfs_draft *draft = decoding->draft;
	struct tfs_match *match = draft->matches.count < draft->matches.capacity
					  ? &draft->matches.items[draft->matches.count++]
					  : TFS_PUSH(&draft->matches);

	decoding->len += sequence.literals;
	if (match)
		*match = (struct tfs_match){(uint32_t)decoding->len, sequence.len, sequence.offset};
	decoding->len += sequence.len;
	decoding->failed |= !match || sequence.offset > draft->window_bytes;
}

/* From the last run of literals to the first, which is in place already. */
static void spread_literals(const struct tfs_draft *draft, struct block block)
{
	for (size_t i = block.end_match; i-- > block.first_match;) {
		struct tfs_match match = draft->matches.items[i];
		size_t to = match.at + match.len, len = block.end - to;

		block.literals_end -= len;
		tfs_copy_few(draft->bytes + to, draft->bytes + block.literals_end, len);
		block.end = match.at;
	}
}

static bool finish_coded_block(struct decoding *decoding)
{
	size_t slot;

	if (!tfs_huffman_finish_one(&decoding->huffman, &slot))
		return false;
	spread_literals(decoding->draft, decoding->coded[slot]);
	return true;
}

/* Leaves a slot free for the next block. */
static bool start_coded_block(struct decoding *decoding, struct block block,
			      struct tfs_zstd_literals literals)
{
	struct tfs_huffman *huffman = &decoding->huffman;
	struct tfs_huffman_input input = {literals.count, !literals.four_streams,
					  decoding->description, literals.content};
	size_t slot = huffman->busy[0] ? 1 : 0;

	decoding->coded[slot] = block;
	return tfs_huffman_start(huffman, slot, input, decoding->draft->bytes + block.start) &&
	       (!huffman->busy[1 - slot] || finish_coded_block(decoding));
}

static bool add_compressed_block(struct decoding *decoding, struct tfs_cursor body, size_t room)
{
	struct tfs_draft *draft = decoding->draft;
	struct tfs_zstd_scan scan = {.max_bytes = room, .sequence = add_sequence, .arg = decoding};
	struct block block = {.start = decoding->len, .first_match = draft->matches.count};
	struct tfs_zstd_literals literals;

	if (!tfs_zstd_scan_block(&decoding->scanner, body, &scan) || decoding->failed)
		return false;
	draft->inherited |= scan.repeated & ~decoding->defined;
	decoding->defined |= scan.defined;
	literals = tfs_zstd_take_literals(&body);
	block.literals_end = block.start + literals.count;
	block.end = decoding->len = block.start + scan.decoded_bytes;
	block.end_match = draft->matches.count;
	if (literals.type == TFS_ZSTD_HUFFMAN_LITERALS)
		decoding->description = tfs_huffman_take_description(&literals.content);
	if (!literals.count)
		return true;
	if (literals.type == TFS_ZSTD_RAW_LITERALS)
		memcpy(draft->bytes + block.start, literals.content.at, literals.count);
	else if (literals.type == TFS_ZSTD_RLE_LITERALS)
		memset(draft->bytes + block.start, literals.content.at[0], literals.count);
	else
		return start_coded_block(decoding, block, literals);
	spread_literals(draft, block);
	return true;
}

static bool add_block(struct decoding *decoding, struct tfs_cursor *input)
{
	size_t room = tfs_min(decoding->draft->len - decoding->len, TFS_ZSTD_BLOCK_BYTES);
	struct tfs_zstd_block header;
	struct tfs_cursor body;

	if (!tfs_zstd_parse_block(tfs_take_le(input, TFS_ZSTD_BLOCK_HEADER_BYTES), &header))
		return false;
	body = tfs_take_cursor(input, header.body_len);
	if (body.overrun || (header.last && (input->left || decoding->goes_on)))
		return false;
	if (header.type == TFS_ZSTD_COMPRESSED)
		return add_compressed_block(decoding, body, room);
	if (header.size > room)
		return false;
	if (header.type == TFS_ZSTD_RLE)
		memset(decoding->draft->bytes + decoding->len, body.at[0], header.size);
	else
		memcpy(decoding->draft->bytes + decoding->len, body.at, header.size);
	decoding->len += header.size;
	return true;
}

/* Fills in a draft whose `bytes` and `len` are set. False for damage, or a lack of memory. */
static bool draft_blocks(const struct tfs_zstd_span *span, struct tfs_cursor blocks,
			 struct tfs_draft *draft)
{
	const struct tfs_zstd_description *inherited = &span->entropy.tables[TFS_ZSTD_HUFFMAN];
	struct decoding *decoding = calloc(1, sizeof(*decoding));
	bool sound;

	if (!decoding)
		return false;
	draft->window_bytes = UINT64_C(1) << span->window_log;
	draft->matches.count = 0;
	draft->inherited = 0;
	decoding->draft = draft;
	decoding->goes_on = span->goes_on;
	decoding->description = (struct tfs_cursor){.at = inherited->bytes, .left = inherited->len};
	sound = span->size == draft->len && draft->len <= UINT32_MAX &&
		tfs_zstd_scanner_resume(&decoding->scanner, &span->entropy, span->inherited);
	while (sound && blocks.left)
		sound = add_block(decoding, &blocks);
	if (sound && (decoding->huffman.busy[0] || decoding->huffman.busy[1]))
		sound = finish_coded_block(decoding);
	sound = sound && decoding->len == draft->len;
	free(decoding);
	return sound;
}

int tfs_zstd_draft_piece(struct tfs_source *input, const struct tfs_zstd_span *piece,
			 struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	size_t len = piece->in_end - piece->in_start;
	uint8_t *blocks = malloc(len);
	int rc = blocks ? tfs_source_read(input, blocks, len, piece->in_start, ctx)
			: tfs_no_memory(ctx);

	draft->len = piece->size;
	if (!rc && !draft_blocks(piece, (struct tfs_cursor){.at = blocks, .left = len}, draft))
		rc = tfs_corrupt(ctx, "a piece cannot be drafted");
	free(blocks);
	return rc;
}

bool tfs_zstd_decode_blocks(const struct tfs_zstd_span *span,
			    const struct tfs_zstd_dictionary *dictionary, struct tfs_cursor blocks,
			    uint8_t *out)
{
	struct tfs_draft draft = {.bytes = out, .len = (size_t)span->size};
	bool sound = draft_blocks(span, blocks, &draft);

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
