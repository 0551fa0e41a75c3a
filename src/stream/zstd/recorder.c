/*
 * A point's state holds what its span reaches back for, so its cost is known only at the span's
 * end. A span therefore stays open until, at the end of some piece, the index can afford it.
 */
#include "config.h"

#include "stream/zstd/recorder.h"

#include <stdlib.h>

#include "stream/zstd/span.h"

/* A span widens to this many pieces for its cost to come under 0.4% of its compressed size. */
#define CHEAP_PIECES 4
#define CHEAP_RATIO 250

/* Making a state of many excerpts is slow, so a short span's cost is guessed from the last such. */
#define MANY_EXCERPTS 4096
#define GUESSED_PIECES 16

struct tfs_zstd_recorder {
	struct tfs_zstd_scanner scanner;
	bool lost;	  /* the scanner could not follow, so there will be no more points */
	bool repeats_rle; /* some block has repeated a table in RLE mode */
	uint64_t in_start;
	uint64_t position;
	uint64_t index_bytes;

	/* The span so far. Unless it is `open` it gets no point, and only its `in_end` is true. */
	struct tfs_zstd_span span;
	bool open;
	unsigned defined;
	struct tfs_zstd_excerpts excerpts;
	uint64_t pieces;
	uint64_t tried_pieces; /* when its state was last made, */
	uint64_t tried_cost;   /* and what that would have cost */
	double excerpt_cost;   /* of each, in the last state that had many */

	const uint8_t *decoded; /* of the block that is being scanned */
};

struct tfs_zstd_recorder *tfs_zstd_recorder_new(uint64_t in_start, uint64_t window_bytes)
{
	struct tfs_zstd_recorder *recorder = calloc(1, sizeof(*recorder));

	if (!recorder)
		return NULL;
	tfs_zstd_scanner_init(&recorder->scanner);
	recorder->in_start = recorder->span.in_end = in_start;
	recorder->span.window_log = tfs_zstd_window_log(window_bytes);
	return recorder;
}

static void forget_span(struct tfs_zstd_recorder *recorder)
{
	recorder->open = false;
	tfs_buf_free(&recorder->excerpts.list);
	tfs_buf_free(&recorder->excerpts.bytes);
}

void tfs_zstd_recorder_free(struct tfs_zstd_recorder *recorder)
{
	if (recorder)
		forget_span(recorder);
	free(recorder);
}

static uint64_t excerpt_bytes(const struct tfs_zstd_recorder *recorder)
{
	return recorder->excerpts.list.len + recorder->excerpts.bytes.len;
}

static size_t excerpt_count(const struct tfs_zstd_recorder *recorder)
{
	return recorder->excerpts.list.len / sizeof(struct tfs_zstd_excerpt);
}

uint64_t tfs_zstd_recorder_memory(const struct tfs_zstd_recorder *recorder)
{
	/* Closing a span takes as much again. */
	return sizeof(*recorder) + 2 * excerpt_bytes(recorder);
}

static void open_span(struct tfs_zstd_recorder *recorder)
{
	struct tfs_zstd_span *span = &recorder->span;

	recorder->open = true;
	recorder->defined = 0;
	recorder->pieces = recorder->tried_pieces = recorder->tried_cost = 0;
	span->in_start = span->in_end;
	span->size = 0;
	span->entropy = recorder->scanner.entropy;
	span->inherited = 0;
}

/* What a match copied from before the span is now in the block's own output. */
static void add_excerpt(void *arg, struct tfs_zstd_match match)
{
	struct tfs_zstd_recorder *recorder = arg;

	tfs_zstd_add_excerpt(&recorder->excerpts, match.distance, recorder->decoded + match.at,
			     match.len);
}

static void scan_block(struct tfs_zstd_recorder *recorder, struct tfs_cursor body,
		       size_t decoded_len)
{
	unsigned rle = recorder->scanner.rle, inherited;
	struct tfs_zstd_scan scan = {
		.span_bytes = recorder->span.size,
		.max_bytes = decoded_len,
		.reach_back = recorder->open ? add_excerpt : NULL,
		.arg = recorder,
	};

	recorder->lost = !tfs_zstd_scan_block(&recorder->scanner, body, &scan) ||
			 scan.decoded_bytes != decoded_len;
	inherited = scan.repeated & ~recorder->defined;
	recorder->span.inherited |= inherited;
	recorder->defined |= scan.defined;
	recorder->repeats_rle |= (scan.repeated & rle) != 0;
	/* A dictionary has no way to give a table in RLE mode. */
	if (recorder->lost || inherited & rle ||
	    excerpt_bytes(recorder) > TFS_ZSTD_MAX_EXCERPT_BYTES)
		forget_span(recorder);
}

void tfs_zstd_record_block(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_block *block,
			   const uint8_t *body, const uint8_t *decoded, size_t decoded_len)
{
	recorder->decoded = decoded;
	if (block->type == TFS_ZSTD_COMPRESSED && !recorder->lost)
		scan_block(recorder, (struct tfs_cursor){.at = body, .left = block->body_len},
			   decoded_len);
	recorder->position += decoded_len;
	recorder->span.size += decoded_len;
	recorder->span.in_end += TFS_ZSTD_BLOCK_HEADER_BYTES + block->body_len;
}

static bool fits_index(const struct tfs_zstd_recorder *recorder, uint64_t cost, bool last)
{
	const struct tfs_zstd_span *span = &recorder->span;
	uint64_t allowance =
		tfs_index_allowance(span->in_end - recorder->in_start, recorder->position);
	uint64_t cheap_cost = (span->in_end - span->in_start) / CHEAP_RATIO;

	if (last)
		return recorder->index_bytes + cost <= allowance;
	/* As much again stays in reserve, for the last span cannot widen to pay for its point. */
	return recorder->index_bytes + 2 * cost <= allowance &&
	       (recorder->pieces >= CHEAP_PIECES ||
		cost + recorder->pieces * TFS_INDEX_PIECE_BYTES <= cheap_cost);
}

/* The cost hardly ever falls, and tries at growing intervals keep the work linear. */
static bool worth_trying(const struct tfs_zstd_recorder *recorder)
{
	size_t count = excerpt_count(recorder);
	uint64_t guess = count >= MANY_EXCERPTS && recorder->pieces < GUESSED_PIECES
				 ? (uint64_t)((double)count * recorder->excerpt_cost)
				 : 0;

	return recorder->pieces >= recorder->tried_pieces + recorder->tried_pieces / 4 &&
	       fits_index(recorder, tfs_max(recorder->tried_cost, guess), false);
}

static int try_closing(struct tfs_zstd_recorder *recorder, bool last, struct tfs_restart *point,
		       struct tfs_ctx *ctx)
{
	struct tfs_buf state = {0};
	int rc = tfs_zstd_span_save(&recorder->span, &recorder->excerpts, &state, ctx);

	recorder->tried_pieces = recorder->pieces;
	recorder->tried_cost = TFS_INDEX_POINT_BYTES + state.len;
	if (excerpt_count(recorder) >= MANY_EXCERPTS)
		recorder->excerpt_cost = (double)state.len / (double)excerpt_count(recorder);
	if (rc || !fits_index(recorder, recorder->tried_cost, last)) {
		tfs_buf_free(&state);
		return rc;
	}
	recorder->index_bytes += recorder->tried_cost;
	point->start = recorder->position - recorder->span.size;
	point->end = last ? TFS_UNKNOWN : recorder->position;
	point->state = state;
	forget_span(recorder);
	return 0;
}

int tfs_zstd_record_piece(struct tfs_zstd_recorder *recorder, bool last, struct tfs_restart *point,
			  struct tfs_ctx *ctx)
{
	bool may_open =
		!last && !recorder->lost && !(recorder->repeats_rle && recorder->scanner.rle);
	int rc = 0;

	if (recorder->excerpts.list.failed || recorder->excerpts.bytes.failed)
		return tfs_no_memory(ctx);
	recorder->index_bytes += TFS_INDEX_PIECE_BYTES;
	recorder->pieces++;
	if (recorder->open && (last || (may_open && worth_trying(recorder))))
		rc = try_closing(recorder, last, point, ctx);
	if (!recorder->open && may_open)
		open_span(recorder);
	return rc;
}
