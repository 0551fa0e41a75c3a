/* Drafts, seals and hashes the pieces that a skim has found. See docs/zstd-restart.md. */
#include "config.h"

#include <stdlib.h>
#include <xxhash.h>

#include "stream/zstd/blocks.h"
#include "stream/zstd/decoder.h"

static int draft_piece(struct tfs_source *input, const struct tfs_restart *entry,
		       struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	struct tfs_zstd_span span;
	int rc = tfs_zstd_span_load(entry, &span, NULL, ctx);
	size_t len = rc ? 0 : tfs_min(span.in_end - span.in_start, TFS_ZSTD_MAX_PIECE_INPUT_BYTES);
	uint8_t *blocks = rc ? NULL : malloc(len + 1);

	if (!blocks)
		return rc ? rc : tfs_no_memory(ctx);
	rc = tfs_source_read(input, blocks, len, span.in_start, ctx);
	if (!rc &&
	    !tfs_zstd_draft_blocks(&span, (struct tfs_cursor){.at = blocks, .left = len}, draft))
		rc = tfs_corrupt(ctx, "a piece cannot be drafted");
	free(blocks);
	return rc;
}

static int seal(const struct tfs_restart *entry, const struct tfs_draft *draft,
		struct tfs_restart *point, struct tfs_ctx *ctx)
{
	struct tfs_zstd_excerpts excerpts = {0};
	struct tfs_zstd_span span;
	int rc = tfs_zstd_span_load(entry, &span, NULL, ctx);
	uint64_t allowance = rc ? 0 : tfs_index_allowance(span.in_end - span.in_start, span.size);
	uint64_t outside = 0;
	bool affordable;

	for (size_t i = 0; i < draft->matches.count; i++)
		outside += tfs_match_outside(draft->matches.items[i]);
	/* Excerpts that are far over the allowance are not worth packing to find out. */
	affordable = !rc && outside <= 2 * allowance;
	for (size_t i = 0; affordable && i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];

		if (tfs_match_outside(match))
			tfs_zstd_add_excerpt(&excerpts, match.offset - match.at,
					     draft->bytes + match.at, tfs_match_outside(match));
	}
	span.inherited = (unsigned)draft->detail;
	if (affordable)
		rc = excerpts.list.failed || excerpts.bytes.failed
			     ? tfs_no_memory(ctx)
			     : tfs_zstd_span_save(&span, &excerpts, &point->state, ctx);
	if (!rc && point->state.len &&
	    point->state.len + TFS_INDEX_POINT_BYTES + TFS_INDEX_PIECE_BYTES <= allowance) {
		point->start = entry->start;
		point->end = entry->end;
	}
	tfs_buf_free(&excerpts.list);
	tfs_buf_free(&excerpts.bytes);
	return rc;
}

static int stated_checksum(struct tfs_source *input, const struct tfs_frame *frame,
			   uint64_t *checksum, struct tfs_ctx *ctx)
{
	struct tfs_input in = tfs_compressed_input("zstd", input, frame->in_start, frame->in_end);
	struct tfs_zstd_header header;
	int rc = tfs_zstd_peek_header(&in, &header, ctx);

	in.offset = frame->in_end - header.checksum_len;
	if (!rc)
		rc = tfs_input_need(&in, header.checksum_len, ctx);
	*checksum = rc || !header.checksum_len ? TFS_UNKNOWN : tfs_le32(tfs_input_at(&in));
	tfs_input_free(&in);
	return rc;
}

static void *hash_new(void)
{
	XXH64_state_t *hash = XXH64_createState();

	if (hash)
		XXH64_reset(hash, 0);
	return hash;
}

static void hash_add(void *hash, const void *bytes, size_t len)
{
	XXH64_update(hash, bytes, len);
}

static uint64_t hash_value(void *hash)
{
	return (uint32_t)XXH64_digest(hash);
}

static void hash_free(void *hash)
{
	XXH64_freeState(hash);
}

const struct tfs_entry_ops tfs_zstd_entry = {
	tfs_zstd_skim, draft_piece, seal,	stated_checksum,
	hash_new,      hash_add,    hash_value, hash_free,
};
