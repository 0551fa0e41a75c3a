/*
 * The pass over a frame on all cores. Each thread skims the next piece and drafts it, straight into
 * a ring that holds the window. Finishing, hashing and recording then go in order.
 */
#include "config.h"

#include <stdlib.h>

#include "base/heap.h"
#include "stream/zstd/blocks.h"
#include "stream/zstd/decoder.h"
#include "stream/zstd/recorder.h"
#include "stream/zstd/skim.h"

#define PIECES_IN_A_CALL 128 /* other jobs get the workers in between */
#define LEAST_SLOTS 8
#define MOST_SLOTS 32
#define PREFETCHED_MATCHES 24 /* a window is larger than the processor's cache */

struct slot {
	bool is_used;
	uint64_t position;
	struct tfs_zstd_span piece;
	struct tfs_draft draft;
};

struct parallel {
	struct tfs_library_decoder common;
	struct tfs_pool *pool;
	struct tfs_sink *sink; /* during a call */

	/* A piece lies at its position modulo `ring_bytes`, and may run on past the ring's end. */
	uint8_t *ring;
	uint64_t ring_bytes;
	XXH64_state_t *hash; /* NULL if the frame has no checksum */
	struct tfs_zstd_recorder *recorder;

	pthread_mutex_t lock; /* guards the next three, and slots until they are drafted */
	struct tfs_zstd_skimmer skimmer;
	size_t skimmed;	 /* in this call */
	bool is_stopped; /* this call skims no more */

	size_t slot_count;
	struct slot slots[];
};

static int skim_through(struct parallel *pass, size_t index, struct tfs_ctx *ctx)
{
	while (pass->skimmed <= index && !pass->is_stopped &&
	       (!pass->skimmed || pass->skimmer.position <= pass->sink->until)) {
		struct slot *slot = &pass->slots[pass->skimmed % pass->slot_count];
		int rc;

		slot->position = pass->skimmer.position;
		rc = tfs_zstd_skim(&pass->skimmer, &slot->piece, ctx);
		pass->is_stopped = rc || !slot->piece.goes_on;
		if (rc)
			return rc;
		pass->skimmed++;
	}
	return 0;
}

static int draft_piece(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct parallel *pass = arg;
	struct slot *slot = &pass->slots[index % pass->slot_count];
	int rc;

	pthread_mutex_lock(&pass->lock);
	rc = skim_through(pass, index, ctx);
	slot->is_used = index < pass->skimmed;
	pass->is_stopped |= !slot->is_used;
	pthread_mutex_unlock(&pass->lock);
	if (rc || !slot->is_used)
		return rc;
	slot->draft.bytes = pass->ring + slot->position % pass->ring_bytes;
	return tfs_zstd_draft_piece(pass->common.in.source, &slot->piece, &slot->draft, ctx);
}

/* Where the ring has the source of a match that reaches before its piece, which lies at `start`. */
static uint64_t source_of(const struct parallel *pass, uint64_t start, struct tfs_match match)
{
	uint64_t back = match.offset - match.at;

	return back <= start ? start - back : start + pass->ring_bytes - back;
}

/* False if a match reaches further than it may. */
static bool finish_draft(const struct parallel *pass, const struct slot *slot)
{
	const struct tfs_draft *draft = &slot->draft;
	uint64_t start = (uint64_t)(draft->bytes - pass->ring);

	for (size_t i = 0; i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];
		uint64_t len = tfs_match_outside(match), from, first;

		if (match.offset >
		    tfs_min(pass->skimmer.header.window_bytes, slot->position + match.at))
			return false;
		if (i + PREFETCHED_MATCHES < draft->matches.count) {
			from = source_of(pass, start, draft->matches.items[i + PREFETCHED_MATCHES]);
			__builtin_prefetch(pass->ring + tfs_min(from, pass->ring_bytes));
		}
		if (!len)
			continue;
		from = source_of(pass, start, match);
		first = tfs_min(len, pass->ring_bytes - from);
		tfs_copy_few(draft->bytes + match.at, pass->ring + from, first);
		if (first < len)
			memcpy(draft->bytes + match.at + first, pass->ring, len - first);
	}
	tfs_draft_finish(draft);
	if (start + draft->len > pass->ring_bytes)
		memcpy(pass->ring, pass->ring + pass->ring_bytes,
		       start + draft->len - pass->ring_bytes);
	return true;
}

/* The skim has ended, so the input stands at the checksum. */
static int end_frame(struct parallel *pass, struct tfs_step *step, struct tfs_ctx *ctx)
{
	struct tfs_input *in = &pass->common.in;
	size_t len = pass->skimmer.header.checksum_len;
	int rc = tfs_input_need(in, len, ctx);

	if (!rc && pass->hash)
		rc = tfs_zstd_check_hash(&pass->common, pass->hash, len ? tfs_input_at(in) : NULL,
					 ctx);
	in->offset += len;
	step->in_end = in->offset;
	pass->common.ended = true;
	return rc ? rc : tfs_decoder_conclude(&pass->common, 0, step, ctx);
}

static int emit_piece(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct parallel *pass = arg;
	const struct slot *slot = &pass->slots[index % pass->slot_count];
	struct tfs_step step = {.len = slot->draft.len, .in_end = slot->piece.in_end};
	int rc;

	if (!slot->is_used)
		return 0;
	if (!finish_draft(pass, slot))
		return tfs_corrupt(ctx, "a match reaches too far");
	if (pass->hash)
		XXH64_update(pass->hash, slot->draft.bytes, step.len);
	pass->common.position += step.len;
	rc = slot->piece.goes_on ? 0 : end_frame(pass, &step, ctx);
	if (!rc)
		rc = tfs_zstd_record(pass->recorder, &slot->piece, &slot->draft, &step.restart,
				     ctx);
	if (!rc)
		rc = pass->sink->take(pass->sink, slot->draft.bytes, &step, ctx);
	tfs_buf_free(&step.restart.state);
	return rc;
}

/* The ring has huge pages, so more of it is resident than was written. */
static uint64_t memory_of(const struct parallel *pass)
{
	uint64_t bytes = tfs_min(pass->ring_bytes,
				 pass->common.position + 2 * LEAST_SLOTS * TFS_PIECE_BYTES) +
			 tfs_zstd_recorder_memory(pass->recorder);

	for (size_t i = 0; i < pass->slot_count; i++)
		bytes += pass->slots[i].draft.matches.capacity * sizeof(struct tfs_match);
	return bytes;
}

static int record(struct tfs_decoder *decoder, struct tfs_sink *sink, struct tfs_ctx *ctx)
{
	struct parallel *pass = TFS_CONTAINER(decoder, struct parallel, common.decoder);
	uint64_t wanted = sink->until - tfs_min(sink->until, pass->common.position);
	int rc;

	pass->sink = sink;
	pass->skimmed = 0;
	pass->is_stopped = false;
	rc = tfs_pool_in_order(pass->pool, wanted < TFS_PIECE_BYTES ? 1 : PIECES_IN_A_CALL,
			       pass->slot_count, draft_piece, emit_piece, pass, ctx);
	decoder->memory_bytes = memory_of(pass);
	return rc;
}

static void destroy(struct tfs_decoder *decoder)
{
	struct parallel *pass = TFS_CONTAINER(decoder, struct parallel, common.decoder);

	for (size_t i = 0; i < pass->slot_count; i++)
		free(pass->slots[i].draft.matches.items);
	free(pass->ring);
	XXH64_freeState(pass->hash);
	tfs_zstd_recorder_free(pass->recorder);
	pthread_mutex_destroy(&pass->lock);
	tfs_decoder_free(&pass->common);
}

static int prepare(struct parallel *pass, struct tfs_ctx *ctx)
{
	struct tfs_zstd_skimmer *skimmer = &pass->skimmer;
	int rc = tfs_zstd_skim_start(skimmer, NULL, 0, ctx);

	if (rc)
		return rc;
	pass->ring_bytes =
		tfs_min(skimmer->header.window_bytes + pass->slot_count * TFS_PIECE_BYTES,
			tfs_max(skimmer->size, 1));
	pass->ring = tfs_heap_alloc_large(pass->ring_bytes + TFS_PIECE_BYTES);
	pass->recorder = tfs_zstd_recorder_new(pass->common.in.offset);
	if (!pass->ring || !pass->recorder)
		return tfs_no_memory(ctx);
	pass->common.decoder.memory_bytes = memory_of(pass);
	if (!skimmer->header.checksum_len && !pass->common.frame.detail)
		return 0;
	pass->hash = tfs_zstd_hash_new();
	return pass->hash ? 0 : tfs_no_memory(ctx);
}

int tfs_zstd_start_parallel(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			    struct tfs_ctx *ctx)
{
	size_t slots = tfs_min(tfs_max(2 * (uint64_t)start->parallel->config.threads, LEAST_SLOTS),
			       MOST_SLOTS);
	struct parallel *pass =
		tfs_decoder_alloc(sizeof(*pass) + slots * sizeof(struct slot), "zstd", start);
	int rc;

	if (!pass)
		return tfs_no_memory(ctx);
	pass->common.decoder.record = record;
	pass->common.decoder.destroy = destroy;
	pass->common.decoder.is_ours = true;
	pass->pool = start->parallel->pool;
	pass->slot_count = slots;
	pass->skimmer.in = &pass->common.in;
	pass->skimmer.size = start->frame.size;
	pthread_mutex_init(&pass->lock, NULL);
	rc = prepare(pass, ctx);
	if (rc)
		destroy(&pass->common.decoder);
	else
		*decoder = &pass->common.decoder;
	return rc;
}
