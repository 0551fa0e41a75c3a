/*
 * A point's state holds what its span reaches back for, so its cost is known only at the span's
 * end. A span therefore stays open until, at the end of some piece, the index can afford it.
 */
#include "config.h"

#include "stream/zstd/recorder.h"

#include <stdlib.h>

struct tfs_zstd_recorder {
	uint64_t in_start;
	uint64_t position;
	uint64_t index_bytes;

	/* The span so far. Unless it is `open` it gets no point. */
	bool open;
	struct tfs_zstd_span span;
	unsigned known; /* the tables that there were at its start */
	struct tfs_zstd_excerpts excerpts;
	uint64_t pieces;
	uint64_t next_try;   /* at so many pieces */
	uint64_t tried_cost; /* what its state would have cost at the last try */
};

struct tfs_zstd_recorder *tfs_zstd_recorder_new(uint64_t in_start)
{
	struct tfs_zstd_recorder *recorder = calloc(1, sizeof(*recorder));

	if (recorder)
		recorder->in_start = in_start;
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

uint64_t tfs_zstd_recorder_memory(const struct tfs_zstd_recorder *recorder)
{
	/* Closing a span takes as much again. */
	return 2 * excerpt_bytes(recorder);
}

/* A try at closing is slow where matches are dense, so the first comes at half the last length. */
static void open_span(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_span *piece)
{
	recorder->open = true;
	recorder->span = *piece;
	recorder->span.size = 0;
	recorder->span.inherited = 0;
	recorder->known = piece->inherited;
	recorder->next_try = recorder->pieces / 2;
	recorder->pieces = recorder->tried_cost = 0;
}

/* What a match copied from before the span is now in the piece itself. */
static void add_piece(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_span *piece,
		      const struct tfs_draft *draft)
{
	struct tfs_zstd_span *span = &recorder->span;

	for (size_t i = 0; span->size < draft->window_bytes && i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];
		uint64_t at = span->size + match.at;

		if (match.offset > at)
			tfs_zstd_add_excerpt(&recorder->excerpts, match.offset - at,
					     draft->bytes + match.at,
					     tfs_min(match.len, match.offset - at));
	}
	span->size += piece->size;
	span->in_end = piece->in_end;
	span->inherited |= draft->inherited & recorder->known;
	recorder->pieces++;
}

/* As much again stays in reserve, for the last span cannot widen to pay for its point. */
static bool fits_index(const struct tfs_zstd_recorder *recorder, uint64_t cost, bool last)
{
	return recorder->index_bytes + (last ? cost : 2 * cost) <=
	       tfs_index_allowance(recorder->span.in_end - recorder->in_start, recorder->position);
}

/* The cost hardly ever falls, and tries at growing intervals keep the work linear. */
static int try_closing(struct tfs_zstd_recorder *recorder, bool last, struct tfs_restart *point,
		       struct tfs_ctx *ctx)
{
	struct tfs_buf state = {0};
	int rc = tfs_zstd_span_save(&recorder->span, &recorder->excerpts, &state, ctx);

	recorder->next_try = recorder->pieces + recorder->pieces / 4;
	recorder->tried_cost = TFS_INDEX_POINT_BYTES + state.len;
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

int tfs_zstd_record(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_span *piece,
		    const struct tfs_draft *draft, struct tfs_restart *point, struct tfs_ctx *ctx)
{
	if (!recorder->open && recorder->position)
		open_span(recorder, piece);
	if (recorder->open)
		add_piece(recorder, piece, draft);
	recorder->position += piece->size;
	recorder->index_bytes += TFS_INDEX_PIECE_BYTES;
	if (recorder->excerpts.list.failed || recorder->excerpts.bytes.failed)
		return tfs_no_memory(ctx);
	if (excerpt_bytes(recorder) > TFS_ZSTD_MAX_EXCERPT_BYTES)
		forget_span(recorder);
	if (recorder->open &&
	    (!piece->goes_on || (recorder->pieces >= recorder->next_try &&
				 fits_index(recorder, recorder->tried_cost, false))))
		return try_closing(recorder, !piece->goes_on, point, ctx);
	return 0;
}
