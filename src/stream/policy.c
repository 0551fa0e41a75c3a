/*
 * How a frame's pieces are found and made. They are skimmed while that is quicker than decoding.
 * Each is entered by itself until lead-ins cost too much. Then reads catch up in order, which needs
 * none, or else a decoder starts from the top and records points.
 */
#include "config.h"

#include "base/clock.h"
#include "stream/internal.h"

#define CACHE_FOR_WINDOWS (32 * TFS_MIB)
#define SMALLEST_FRAME_BYTES (4 * TFS_PIECE_BYTES)

/*
 * A decoder that takes over at dense data repeats what was entered. That is little if the skim has
 * gone this many times as far, as indexing sees to.
 */
#define SKIM_LEAD 8

/*
 * A skim is about as slow as decoding at one sequence in 16 bytes. Well before that, lead-ins grow
 * long and pieces cannot be sealed, which matters where needs_points().
 * The rest of the budget allows for a dense start, such as the vocabulary of a GGUF.
 */
#define BYTES_PER_SEQUENCE 16
#define SPARSE_BYTES_PER_SEQUENCE 64
#define FREE_SEQUENCES 20000
#define INPUT_BYTES_PER_FREE_SEQUENCE 512

/* Each block costs a read. Decoding takes about a nanosecond a byte, and reads far ahead. */
#define FREE_WAIT_NS (50 * TFS_NS_PER_MS)

/* A piece takes about 200 bytes of memory, and its input may be as short as 16. */
#define FREE_PIECES 32768
#define INPUT_BYTES_PER_PIECE (16 * TFS_KIB)

bool tfs_stream_can_skim(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 uint64_t offset)
{
	return stream->compression->entry && stream->recovery == TFS_RECOVERY_NONE &&
	       !frame->fault && frame->progress == TFS_FRAME_OPEN &&
	       stream->map.piece_count <
		       FREE_PIECES + stream->source.inner->size / INPUT_BYTES_PER_PIECE &&
	       frame->frame.size > SMALLEST_FRAME_BYTES && offset >= TFS_FIRST_SKIMMED_BYTES &&
	       !(frame->entering && frame->entering->skim_ended);
}

bool tfs_stream_is_skim_due(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			    size_t next)
{
	size_t lead = stream->runtime->config.indexing ? SKIM_LEAD : 1;

	return next * lead >= frame->pieces.count &&
	       tfs_stream_can_skim(stream, frame, TFS_UNKNOWN);
}

static uint64_t lead_in_allowance(const struct tfs_map_frame *frame)
{
	return tfs_max(tfs_map_frontier(frame), TFS_MOST_LEAD_IN_BYTES);
}

static bool is_entered(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	return stream->compression->entry &&
	       tfs_max(stream->source.inner->size, tfs_map_frontier(frame)) >
		       TFS_SMALL_SPAN_BYTES &&
	       (!frame->entering || frame->entering->lead_in_bytes <= lead_in_allowance(frame));
}

bool tfs_stream_can_enter(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			  size_t piece)
{
	/* Indexing a frame again has a decoder give points to its unsealed pieces. */
	if (stream->runtime->config.indexing && tfs_map_is_complete(frame))
		return false;
	return is_entered(stream, frame) && piece < frame->pieces.count &&
	       tfs_map_entry_of(frame, piece) && !frame->pieces.items[piece].declined;
}

bool tfs_stream_is_hashed(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	if (!frame || frame->fault || tfs_map_is_complete(frame) || !is_entered(stream, frame))
		return false;
	return frame->progress == TFS_FRAME_SKIMMED ||
	       (frame->entering && tfs_stream_can_skim(stream, frame, TFS_UNKNOWN));
}

bool tfs_stream_must_catch_up(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			      uint64_t offset)
{
	size_t piece = tfs_map_piece_at(frame, offset);

	return frame->entering && frame->entering->in_order && piece > frame->entering->hashed &&
	       tfs_stream_can_enter(stream, frame, piece) && tfs_stream_is_hashed(stream, frame);
}

bool tfs_stream_is_too_early(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			     size_t piece)
{
	uint64_t start = tfs_map_piece_start(frame, piece),
		 near = 2 * tfs_stream_pass_window(stream);

	return tfs_stream_must_catch_up(stream, frame, start) &&
	       start - tfs_map_piece_start(frame, frame->entering->hashed) > near;
}

/* Whether the cache and the spill could hold the whole frame. */
static bool can_keep(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	const struct tfs_runtime *runtime = stream->runtime;
	uint64_t size = frame->frame.size;

	if (size == TFS_UNKNOWN)
		size = tfs_max(tfs_map_frontier(frame),
			       stream->source.inner->size - frame->frame.in_start);
	return size - tfs_min(size, runtime->config.cache_bytes) <= tfs_spill_limit(runtime->spill);
}

/* Whether dense matches are better left to a decoder, which records points, than entered. */
static bool needs_points(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	const struct tfs_runtime_config *config = &stream->runtime->config;
	bool skips = frame->entering->hashed * SKIM_LEAD < frame->pieces.count;

	return config->indexing || config->cache_bytes < CACHE_FOR_WINDOWS ||
	       (skips && !can_keep(stream, frame));
}

bool tfs_stream_is_skim_too_slow(const struct tfs_stream *stream, const struct tfs_map_frame *frame)
{
	const struct tfs_entering *entering = frame->entering;
	bool sparse_only = needs_points(stream, frame);

	return entering->sequences >
		       entering->skimmed / (sparse_only ? SPARSE_BYTES_PER_SEQUENCE
							: BYTES_PER_SEQUENCE) +
			       FREE_SEQUENCES +
			       stream->source.inner->size / INPUT_BYTES_PER_FREE_SEQUENCE ||
	       entering->waited_ns > entering->skimmed + FREE_WAIT_NS;
}

/* Catching up uses every core but leaves no points, so it suits a first visit that keeps it all. */
static bool may_catch_up(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
			 size_t piece)
{
	return frame->pieces.items[piece].state == TFS_PIECE_SKIMMED &&
	       !stream->runtime->config.indexing && can_keep(stream, frame) &&
	       tfs_stream_is_hashed(stream, frame);
}

void tfs_stream_charge_lead_in(const struct tfs_stream *stream, struct tfs_map_frame *frame,
			       size_t piece, uint64_t bytes)
{
	struct tfs_entering *entering = frame->entering;
	bool too_much = entering->lead_in_bytes + bytes > lead_in_allowance(frame);

	/* Such a lead-in began before reads took to catching up, and ends at its next step. */
	if (tfs_stream_is_too_early(stream, frame, piece))
		return;
	if (too_much && !entering->in_order && may_catch_up(stream, frame, piece)) {
		entering->in_order = true;
		entering->lead_in_bytes = 0;
		return;
	}
	entering->lead_in_bytes += bytes;
	/* Once a decoder has to take over, skimming further would only add to its time. */
	entering->skim_ended |= too_much;
}

void tfs_stream_decline(const struct tfs_stream *stream, struct tfs_map_frame *frame, size_t piece)
{
	frame->entering->in_order |= may_catch_up(stream, frame, piece);
	frame->pieces.items[piece].declined =
		!tfs_stream_must_catch_up(stream, frame, tfs_map_piece_start(frame, piece));
}
