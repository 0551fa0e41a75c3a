/*
 * Fuzzes zstd's block scanner and restart points. An input that starts like a zstd file is
 * recorded, and its points are replayed. Any other is taken as compressed blocks for the scanner
 * alone, and as the state of a point followed by the file that it points into.
 */
#include "config.h"

#include <stdlib.h>

#include "stream/zstd/frames.h"
#include "stream/zstd/scan.h"
#include "target.h"

#define MAX_PIECES 12
#define MAX_BYTES (MAX_PIECES * TFS_PIECE_BYTES)

static char content[MAX_BYTES], piece[TFS_PIECE_BYTES];

/* A 2-byte length and that many bytes, or as many as are left. */
static struct tfs_cursor take_part(struct tfs_cursor *input)
{
	size_t len = (size_t)tfs_take_le(input, 2);

	len = input->overrun ? 0 : tfs_min(len, input->left);
	return (struct tfs_cursor){.at = tfs_take(input, len), .left = len};
}

static void check_match(void *arg, struct tfs_zstd_sequence sequence)
{
	size_t *left = arg;

	if (!tfs_fits(sequence.literals, sequence.len, *left))
		abort();
	*left -= sequence.literals + sequence.len;
}

static void scan_blocks(struct tfs_cursor input)
{
	struct tfs_zstd_scanner scanner;
	bool following = true;

	tfs_zstd_scanner_init(&scanner);
	while (following && !input.overrun) {
		size_t left = TFS_ZSTD_BLOCK_BYTES;
		struct tfs_zstd_scan scan = {
			.max_bytes = left, .sequence = check_match, .arg = &left};
		struct tfs_cursor body = take_part(&input);

		following =
			!tfs_zstd_body_is_empty(body) && tfs_zstd_scan_block(&scanner, body, &scan);
	}
}

static void restart_from_anything(struct tfs_cursor input)
{
	struct tfs_cursor state = take_part(&input);
	struct tfs_restart point = {.start = MAX_BYTES,
				    .end = state.left % 2 ? TFS_UNKNOWN : 2 * MAX_BYTES};
	struct tfs_decoder_start start = {source_of(input.at, input.left),
					  {0, TFS_UNKNOWN, TFS_UNKNOWN, 0},
					  &point,
					  false,
					  NULL};
	struct tfs_decoder *decoder;
	struct tfs_ctx ctx = {0};

	tfs_buf_add(&point.state, state.at, state.left);
	if (start.input && !tfs_zstd.start(&start, &decoder, &ctx)) {
		for (int i = 0; i < MAX_PIECES; i++)
			if (decoder->decode(decoder, piece, 100, &(struct tfs_step){0}, &ctx))
				break;
		decoder->destroy(decoder);
	}
	tfs_buf_free(&point.state);
	tfs_source_put(start.input);
}

/* A restart may fail where libzstd's two decoders differ on bad data, but may not give other bytes.
 */
static void replay(struct tfs_decoder_start start, const struct tfs_restart *point,
		   const size_t *offsets, size_t pieces)
{
	struct tfs_decoder *decoder;
	struct tfs_ctx ctx = {0};

	start.recording = false;
	start.restart = point;
	if (tfs_zstd.start(&start, &decoder, &ctx))
		abort();
	for (size_t i = 0; i < pieces; i++) {
		size_t len = offsets[i + 1] - offsets[i];

		if (offsets[i] < point->start)
			continue;
		if (decoder->decode(decoder, piece, len, &(struct tfs_step){0}, &ctx))
			break;
		if (memcmp(piece, content + offsets[i], len) != 0)
			abort();
	}
	decoder->destroy(decoder);
}

struct recording {
	struct tfs_sink sink;
	struct tfs_decoder_start start;
	bool replays, finished;
	size_t pieces, offsets[MAX_PIECES + 1];
};

static int take_piece(struct tfs_sink *sink, const void *bytes, const struct tfs_step *step,
		      struct tfs_ctx *ctx)
{
	struct recording *recording = (struct recording *)sink;
	size_t at = recording->offsets[recording->pieces];

	if (recording->pieces == MAX_PIECES)
		return tfs_fail_too_many(ctx, "pieces", MAX_PIECES);
	memcpy(content + at, bytes, step->len);
	recording->offsets[++recording->pieces] = at + step->len;
	recording->finished = step->finished;
	if (step->restart.start && recording->replays)
		replay(recording->start, &step->restart, recording->offsets, recording->pieces);
	return 0;
}

static void record(struct tfs_decoder_start start, bool replays)
{
	static struct tfs_runtime *runtime;
	struct recording recording = {
		.sink = {take_piece, MAX_BYTES}, .start = start, .replays = replays};
	struct tfs_decoder *decoder;
	struct tfs_ctx ctx = {0};

	if (!runtime)
		runtime = tfs_runtime_new(&(struct tfs_runtime_config){0});
	start.parallel = runtime;
	if (tfs_zstd.start(&start, &decoder, &ctx))
		return;
	while (!recording.finished && !decoder->record(decoder, &recording.sink, &ctx))
		continue;
	decoder->destroy(decoder);
}

static void record_first_frame(struct tfs_cursor input)
{
	struct tfs_decoder_start start = {.input = source_of(input.at, input.left),
					  .recording = true};
	struct tfs_input in = tfs_compressed_input("zstd", start.input, 0, TFS_UNKNOWN);
	struct tfs_zstd_header header;
	struct tfs_ctx ctx = {0};

	/* What libzstd makes of a match from beyond the window depends on its buffers. */
	if (start.input && !tfs_zstd_peek_header(&in, &header, &ctx) &&
	    header.window_bytes <= 128 * TFS_MIB &&
	    !tfs_zstd.next_frame(start.input, NULL, &start.frame, &ctx))
		record(start, header.window_bytes >= MAX_BYTES);
	tfs_input_free(&in);
	tfs_source_put(start.input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct tfs_cursor input = {.at = data, .left = size};

	if (tfs_zstd.recognise(data, size)) {
		record_first_frame(input);
	} else {
		scan_blocks(input);
		restart_from_anything(input);
	}
	return 0;
}
