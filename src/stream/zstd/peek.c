/*
 * All that is kept of a skim is a *mark* for each *stretch* of pieces. The cache has the rest while
 * it is in use: the table of a stretch, the drafts that lead-ins go through, and finished pieces.
 * Saved, a mark is its u64 position, a u16 length, and the state of its first piece (span.c).
 */
#include "config.h"

#include "stream/zstd/peek.h"

#include <stdlib.h>

#include "base/search.h"
#include "source/chunked.h"
#include "stream/zstd/blocks.h"
#include "stream/zstd/skim.h"

#define STRETCH_PIECES 32

/* A lead-in may take this many windows, within these bounds. */
#define LEAD_IN_WINDOWS 8
#define LEAST_LEAD_IN_BYTES (8 * TFS_MIB)
#define MOST_LEAD_IN_BYTES (64 * TFS_MIB)

/* The `version` of a chunk's key. A chunked source gives its own chunks 0. */
enum chunk_kind {
	FINISHED,
	DRAFT,
	STRETCH,
};

struct mark {
	uint64_t position;
	size_t saved_at;
};

struct peeker {
	struct tfs_chunked chunked;
	struct tfs_frame frame;
	pthread_mutex_t lock;	      /* guards the rest */
	TFS_ARRAY(struct mark) marks; /* of every stretch but the first */
	struct tfs_buf saved;
	uint64_t known_end;
};

struct piece {
	uint64_t start;
	struct tfs_zstd_span span;
};

struct stretch {
	size_t count;
	bool is_last;	/* the frame ends in it, or cannot be skimmed further */
	bool ends_file; /* and nothing follows the frame */
	struct piece pieces[STRETCH_PIECES];
};

/* A draft in the cache is its bytes, padding to here, and its matches. */
static size_t matches_offset(size_t len)
{
	return tfs_div_up(len, sizeof(uint32_t)) * sizeof(uint32_t);
}

static struct tfs_chunk_key key_of(struct peeker *peeker, enum chunk_kind kind, uint64_t index)
{
	return (struct tfs_chunk_key){&peeker->chunked.chunks, index, kind};
}

static int fail_peeking(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "this piece cannot be entered");
}

/* With the lock held. False if there is no memory. */
static bool add_mark(struct peeker *peeker, uint64_t position, const void *state, size_t len)
{
	size_t at = peeker->saved.len;
	struct mark *mark;

	tfs_buf_le(&peeker->saved, position, 8);
	tfs_buf_le(&peeker->saved, len, 2);
	tfs_buf_add(&peeker->saved, state, len);
	mark = peeker->saved.failed ? NULL : TFS_PUSH(&peeker->marks);
	if (mark)
		*mark = (struct mark){position, at};
	else
		tfs_buf_truncate(&peeker->saved, at);
	peeker->known_end = tfs_max(peeker->known_end, mark ? position : 0);
	return mark != NULL;
}

static int start_skim(struct peeker *peeker, size_t stretch, struct tfs_zstd_skimmer *skimmer,
		      struct tfs_ctx *ctx)
{
	struct tfs_restart mark = {0};
	struct tfs_zstd_span piece;
	int rc = 0;

	if (stretch) {
		const char *saved;

		pthread_mutex_lock(&peeker->lock);
		saved = peeker->saved.data + peeker->marks.items[stretch - 1].saved_at;
		mark.start = tfs_le64(saved);
		tfs_buf_add(&mark.state, saved + 10, tfs_le16(saved + 8));
		pthread_mutex_unlock(&peeker->lock);
		rc = mark.state.failed ? tfs_no_memory(ctx)
				       : tfs_zstd_span_load(&mark, &piece, NULL, ctx);
		tfs_buf_free(&mark.state);
	}
	return rc ? rc : tfs_zstd_skim_start(skimmer, stretch ? &piece : NULL, mark.start, ctx);
}

/* A size that no header states could shift the next frame, so only the pass may end such a frame.
 */
static int skim_pieces(struct tfs_zstd_skimmer *skimmer, struct stretch *stretch,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!stretch->is_last && stretch->count < STRETCH_PIECES) {
		struct piece *piece = &stretch->pieces[stretch->count];

		piece->start = skimmer->position;
		rc = tfs_zstd_skim(skimmer, &piece->span, ctx);
		stretch->is_last = rc || !piece->span.goes_on;
		stretch->ends_file = !rc && stretch->is_last &&
				     piece->span.in_end + skimmer->header.checksum_len ==
					     skimmer->in->source->size;
		stretch->count += !stretch->is_last || stretch->ends_file ||
				  (!rc && skimmer->size != TFS_UNKNOWN);
	}
	return tfs_is_damage(rc) ? 0 : rc;
}

static int note_stretch(struct peeker *peeker, size_t number, const struct stretch *stretch,
			const struct tfs_zstd_skimmer *skimmer, struct tfs_ctx *ctx)
{
	const struct piece *last = stretch->count ? &stretch->pieces[stretch->count - 1] : NULL;
	struct tfs_buf state = {0};
	int rc = stretch->is_last ? 0
				  : tfs_zstd_span_save(&skimmer->piece,
						       &(struct tfs_zstd_excerpts){0}, &state, ctx);

	pthread_mutex_lock(&peeker->lock);
	if (!rc && !stretch->is_last && number == peeker->marks.count &&
	    !add_mark(peeker, skimmer->position, state.data, state.len))
		rc = tfs_no_memory(ctx);
	if (!rc && last)
		peeker->known_end = tfs_max(peeker->known_end, last->start + last->span.size);
	pthread_mutex_unlock(&peeker->lock);
	tfs_buf_free(&state);
	return rc;
}

static int skim_stretch(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	struct peeker *peeker = arg;
	struct tfs_input in = tfs_compressed_input("zstd", peeker->chunked.source.inner,
						   peeker->frame.in_start, peeker->frame.in_end);
	struct tfs_zstd_skimmer skimmer = {.in = &in, .size = peeker->frame.size};
	struct stretch *stretch = calloc(1, sizeof(*stretch));
	int rc = stretch ? start_skim(peeker, key->index, &skimmer, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = skim_pieces(&skimmer, stretch, ctx);
	if (!rc)
		rc = note_stretch(peeker, key->index, stretch, &skimmer, ctx);
	tfs_input_free(&in);
	if (rc)
		free(stretch);
	else
		*out = (struct tfs_decoded){.data = stretch, .size = sizeof(*stretch)};
	return rc;
}

/* A chunk and its bytes, which are in `room` if the chunk is in the spill. */
struct held {
	struct tfs_chunk *chunk;
	struct tfs_buf room;
	const void *bytes;
};

static int hold_bytes(struct held *held, struct tfs_ctx *ctx)
{
	const uint8_t *bytes;
	int rc = tfs_chunk_bytes(held->chunk, &held->room, &bytes, ctx);

	held->bytes = bytes;
	return rc;
}

static void release(struct held *held)
{
	tfs_chunk_put(held->chunk);
	tfs_buf_free(&held->room);
}

/* The stretch that holds this byte, or else the last that has a mark. */
static int hold_stretch(struct peeker *peeker, uint64_t offset, struct held *held,
			struct tfs_ctx *ctx)
{
	size_t number;
	int rc;

	pthread_mutex_lock(&peeker->lock);
	number = TFS_COUNT_UP_TO(peeker->marks.items, peeker->marks.count, position, offset);
	pthread_mutex_unlock(&peeker->lock);
	rc = tfs_cache_get(key_of(peeker, STRETCH, number), skim_stretch, peeker, &held->chunk,
			   ctx);
	return rc ? rc : hold_bytes(held, ctx);
}

/* Read-ahead may be one stretch past what is skimmed. */
static int find_piece(struct peeker *peeker, uint64_t offset, struct piece *piece,
		      struct tfs_ctx *ctx)
{
	struct held held = {0};
	int rc = hold_stretch(peeker, offset, &held, ctx);

	if (!rc) {
		const struct stretch *stretch = held.bytes;
		size_t before = TFS_COUNT_UP_TO(stretch->pieces, stretch->count, start, offset);

		if (before)
			*piece = stretch->pieces[before - 1];
		if (!before || offset - piece->start >= piece->span.size)
			rc = fail_peeking(ctx);
	}
	release(&held);
	return rc;
}

struct drafting {
	struct peeker *peeker;
	const struct tfs_zstd_span *span;
};

static int make_draft(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		      struct tfs_ctx *ctx)
{
	const struct drafting *drafting = arg;
	const struct tfs_chunked *chunked = &drafting->peeker->chunked;
	struct tfs_draft draft = {.bytes = malloc(drafting->span->size)};
	int rc = draft.bytes
			 ? tfs_zstd_draft_piece(chunked->source.inner, drafting->span, &draft, ctx)
			 : tfs_no_memory(ctx);
	size_t at = matches_offset(draft.len), len = draft.matches.count * sizeof(struct tfs_match);
	uint8_t *packed = rc ? NULL : realloc(draft.bytes, at + len);

	(void)key;
	if (packed && len)
		memcpy(packed + at, draft.matches.items, len);
	free(draft.matches.items);
	if (!packed) {
		free(draft.bytes);
		return rc ? rc : tfs_no_memory(ctx);
	}
	chunked->runtime->bytes_decoded += draft.len;
	*out = (struct tfs_decoded){.data = packed, .size = at + len};
	return 0;
}

/* A finished piece is a draft with no matches left. `draft` gets no `bytes`: see `held`. */
static int hold_draft(struct peeker *peeker, const struct piece *piece, struct held *held,
		      struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	size_t at = matches_offset(piece->span.size);
	int rc = 0;

	held->chunk = tfs_cache_find(key_of(peeker, FINISHED, piece->start));
	if (!held->chunk)
		rc = tfs_cache_get(key_of(peeker, DRAFT, piece->start), make_draft,
				   &(struct drafting){peeker, &piece->span}, &held->chunk, ctx);
	if (!rc)
		rc = hold_bytes(held, ctx);
	*draft = (struct tfs_draft){.len = piece->span.size};
	if (!rc && tfs_chunk_size(held->chunk) > at) {
		char *bytes =
			tfs_chunk_data(held->chunk) ? tfs_chunk_data(held->chunk) : held->room.data;

		draft->matches.items = (void *)(bytes + at);
		draft->matches.count =
			(tfs_chunk_size(held->chunk) - at) / sizeof(struct tfs_match);
	}
	return rc;
}

/* Has the lead-in take what it can from the last piece that it needs. */
static int take_from_earlier(struct peeker *peeker, struct tfs_lead_in *lead_in,
			     struct tfs_ctx *ctx)
{
	struct held held = {0};
	struct tfs_draft draft;
	struct piece piece;
	int rc = tfs_check_cancel(ctx);

	if (!rc)
		rc = find_piece(peeker, lead_in->end - 1, &piece, ctx);
	if (!rc)
		rc = hold_draft(peeker, &piece, &held, &draft, ctx);
	if (!rc)
		tfs_lead_in_take(lead_in, &draft, held.bytes, piece.start);
	release(&held);
	return rc;
}

static int follow_lead_in(struct peeker *peeker, const struct piece *piece, struct tfs_draft *draft,
			  struct tfs_ctx *ctx)
{
	uint64_t limit =
		tfs_max((uint64_t)LEAD_IN_WINDOWS << piece->span.window_log, LEAST_LEAD_IN_BYTES);
	uint64_t pieces_left = tfs_min(limit, MOST_LEAD_IN_BYTES) / TFS_PIECE_BYTES;
	struct tfs_lead_in lead_in;
	int rc = 0;

	tfs_lead_in_init(&lead_in, draft, piece->start);
	while (!rc && (lead_in.end || lead_in.failed))
		rc = lead_in.failed || !pieces_left-- ? fail_peeking(ctx)
						      : take_from_earlier(peeker, &lead_in, ctx);
	tfs_lead_in_end(&lead_in);
	return rc;
}

static int finish_piece(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	struct peeker *peeker = arg;
	struct tfs_draft draft = {0};
	struct held held = {0};
	struct piece piece;
	int rc = find_piece(peeker, key->index, &piece, ctx);

	if (!rc)
		rc = hold_draft(peeker, &piece, &held, &draft, ctx);
	if (!rc && !(draft.bytes = malloc(draft.len)))
		rc = tfs_no_memory(ctx);
	if (!rc) {
		memcpy(draft.bytes, held.bytes, draft.len);
		rc = follow_lead_in(peeker, &piece, &draft, ctx);
	}
	release(&held);
	if (rc) {
		free(draft.bytes);
		return rc;
	}
	tfs_cache_remove(key_of(peeker, DRAFT, piece.start));
	*out = (struct tfs_decoded){.data = draft.bytes, .size = draft.len};
	return 0;
}

static int locate_piece(void *arg, uint64_t offset, struct tfs_chunk_extent *extent,
			struct tfs_ctx *ctx)
{
	struct piece piece;
	int rc = find_piece(arg, offset, &piece, ctx);

	if (!rc)
		*extent = (struct tfs_chunk_extent){piece.start, piece.start, piece.span.size};
	return rc;
}

static void destroy(void *arg)
{
	struct peeker *peeker = arg;

	free(peeker->marks.items);
	tfs_buf_free(&peeker->saved);
	pthread_mutex_destroy(&peeker->lock);
}

struct tfs_source *tfs_peeker_new(struct tfs_runtime *runtime, struct tfs_source *input,
				  const struct tfs_frame *frame)
{
	static const struct tfs_chunked_ops ops = {locate_piece, finish_piece, destroy};
	struct peeker *peeker =
		tfs_chunked_alloc(sizeof(*peeker), &ops, runtime, input, TFS_MAX_FILE_BYTES);

	if (!peeker)
		return NULL;
	peeker->frame = *frame;
	pthread_mutex_init(&peeker->lock, NULL);
	return &peeker->chunked.source;
}

uint64_t tfs_peeker_known_end(struct tfs_source *source)
{
	struct peeker *peeker = (struct peeker *)source;
	uint64_t end;

	pthread_mutex_lock(&peeker->lock);
	end = peeker->known_end;
	pthread_mutex_unlock(&peeker->lock);
	return end;
}

/* A user's context: a checksum over the input passes first, and no piece leaves as it is read. */
static struct tfs_ctx plain_context(const struct tfs_ctx *ctx)
{
	return (struct tfs_ctx){.cancelled = ctx->cancelled, .cancel_arg = ctx->cancel_arg};
}

int tfs_peeker_skim(struct tfs_source *source, uint64_t from, bool *ends_file, struct tfs_ctx *ctx)
{
	struct tfs_ctx own = plain_context(ctx);
	struct held held = {0};
	int rc = hold_stretch((struct peeker *)source, from, &held, &own);

	*ends_file = !rc && ((const struct stretch *)held.bytes)->ends_file;
	if (!rc && !*ends_file && tfs_peeker_known_end(source) <= from)
		rc = fail_peeking(&own);
	release(&held);
	return rc ? tfs_fail_with(ctx, &own.error) : 0;
}

int tfs_peeker_pin(struct tfs_source *peeker, uint64_t offset, struct tfs_chunk_ref *ref,
		   struct tfs_ctx *ctx)
{
	struct tfs_ctx own = plain_context(ctx);

	return tfs_source_pin(peeker, offset, 1, ref, &own) ? tfs_fail_with(ctx, &own.error) : 0;
}

void tfs_peeker_save(struct tfs_source *source, struct tfs_buf *marks)
{
	struct peeker *peeker = (struct peeker *)source;

	pthread_mutex_lock(&peeker->lock);
	tfs_buf_add(marks, peeker->saved.data, peeker->saved.len);
	pthread_mutex_unlock(&peeker->lock);
}

bool tfs_peeker_load(struct tfs_source *source, struct tfs_cursor marks)
{
	struct peeker *peeker = (struct peeker *)source;

	while (marks.left) {
		uint64_t position = tfs_take_le(&marks, 8);
		struct tfs_cursor state = tfs_take_cursor(&marks, tfs_take_le(&marks, 2));

		if (marks.overrun || position <= peeker->known_end ||
		    position >= tfs_min(peeker->frame.size, TFS_MAX_FILE_BYTES) ||
		    !add_mark(peeker, position, state.at, state.left))
			return false;
	}
	return true;
}
