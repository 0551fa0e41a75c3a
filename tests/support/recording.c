#include "config.h"

#include "recording.h"

#include <stdlib.h>
#include <zstd.h>

#include "base/bytes.h"

/* Roughly normal, with a deviation of 0.02. */
static uint32_t weight_bits(uint64_t random)
{
	uint64_t sum = (random & 0xffff) + (random >> 16 & 0xffff) + (random >> 32 & 0xffff) +
		       (random >> 48);
	float value = ((float)sum - 131070.5F) * 5.3e-7F;
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

static void add_item(struct tfs_buf *data, enum data_kind kind, uint64_t random)
{
	static const char *const words[] = {"layer", "attention", "weight",
					    "bias",  "norm",	  "query"};

	switch (kind) {
	case DATA_BF16:
		tfs_buf_le(data, weight_bits(random) >> 16, 2);
		break;
	case DATA_F32:
		tfs_buf_le(data, weight_bits(random) ^ (test_random(&random) & 0xffff), 4);
		break;
	case DATA_TEXT:
		tfs_buf_puts(data, words[random % TFS_COUNT(words)]);
		tfs_buf_decimal(data, (random >> 32) % 500);
		break;
	case DATA_ZEROS:
		tfs_buf_repeat(data, 0, 1000);
		break;
	case DATA_PERIODIC:
		for (uint64_t state = 1, i = 0; i < 1237; i++)
			tfs_buf_le(data, test_random(&state), 8);
		break;
	case DATA_RECORDS:
		tfs_buf_puts(data, "a field that every record has, and then");
		tfs_buf_repeat(data, (char)data->len, 1);
		tfs_buf_le(data, random, 7);
		break;
	default:
		tfs_buf_le(data, random, 8);
	}
}

struct tfs_buf test_data(enum data_kind kind, size_t len, uint64_t seed)
{
	struct tfs_buf data = {0};

	tfs_buf_puts(&data, "");
	while (data.len < len) {
		size_t end = tfs_min(len, data.len + test_random(&seed) % (400 * TFS_KIB));
		uint64_t part = kind == DATA_MIXED ? test_random(&seed) % DATA_MIXED : kind;

		while (data.len < end)
			add_item(&data, (enum data_kind)part, test_random(&seed));
	}
	tfs_buf_truncate(&data, len);
	return data;
}

struct keeper {
	struct tfs_sink sink;
	struct recording *recording;
	struct recorded_frame *frame;
	struct tfs_step last;
	bool is_wrong; /* an assertion must not fail on a worker */
};

static int keep_step(struct tfs_sink *sink, const void *bytes, const struct tfs_step *step,
		     struct tfs_ctx *ctx)
{
	struct keeper *keeper = (struct keeper *)sink;
	struct recording *recording = keeper->recording;
	struct recorded_frame *frame = keeper->frame;
	const struct tfs_restart *point = &step->restart;
	size_t points = frame->points.count;

	keeper->is_wrong |= !step->len && (!step->finished || frame->pieces.count);
	keeper->is_wrong |=
		point->start && points && frame->points.items[points - 1].start >= point->start;
	keeper->last = *step;
	if (!TFS_PUSH(&frame->pieces) || (point->start && !TFS_PUSH(&frame->points)))
		return tfs_no_memory(ctx);
	frame->pieces.items[frame->pieces.count - 1] = step->len;
	tfs_buf_add(&recording->content, bytes, step->len);
	recording->piece_count++;
	recording->index_bytes += TFS_INDEX_PIECE_BYTES;
	if (!point->start)
		return 0;
	frame->points.items[points] =
		(struct tfs_restart){point->start, point->end, point->kind, {0}};
	tfs_buf_add(&frame->points.items[points].state, point->state.data, point->state.len);
	recording->point_count++;
	recording->index_bytes += TFS_INDEX_POINT_BYTES + point->state.len;
	return 0;
}

static int record_with(struct tfs_runtime *parallel, struct keeper *keeper, bool *is_ours,
		       struct tfs_ctx *ctx)
{
	struct recording *recording = keeper->recording;
	struct tfs_decoder_start start = {recording->input, keeper->frame->frame, NULL, true,
					  parallel};
	struct tfs_decoder *decoder;
	int rc = recording->compression->start(&start, &decoder, ctx);

	if (rc)
		return rc;
	*is_ours = decoder->is_ours;
	while (!rc && !keeper->last.finished)
		rc = decoder->record(decoder, &keeper->sink, ctx);
	decoder->destroy(decoder);
	ck_assert(!keeper->is_wrong);
	return rc;
}

/* As in the stream, the library goes over a frame in which our own decoder fails. */
static int record(struct recording *recording, struct recorded_frame *frame, struct tfs_ctx *ctx)
{
	struct keeper keeper = {{keep_step, TFS_UNKNOWN}, recording, frame, {0}, false};
	struct tfs_runtime *runtime = test_runtime(TFS_MIB);
	bool is_ours = false;
	int rc;

	frame->start = recording->content.len;
	rc = record_with(runtime, &keeper, &is_ours, ctx);
	tfs_runtime_free(runtime);
	if (rc && is_ours) {
		recording->library_frames++;
		recording->piece_count -= frame->pieces.count;
		recording->index_bytes -= frame->pieces.count * TFS_INDEX_PIECE_BYTES;
		frame->pieces.count = 0;
		tfs_buf_truncate(&recording->content, frame->start);
		rc = record_with(NULL, &keeper, &is_ours, ctx);
	}
	if (!rc) {
		frame->frame.in_end = keeper.last.in_end;
		frame->frame.size = recording->content.len - frame->start;
	}
	return rc;
}

static int add_frame(void *arg, const struct tfs_frame *frame, struct tfs_ctx *ctx)
{
	struct recording *recording = arg;
	struct recorded_frame *recorded = TFS_PUSH(&recording->frames);

	if (!recorded)
		return tfs_no_memory(ctx);
	recorded->frame = *frame;
	return 0;
}

static int walk(struct recording *recording, struct tfs_ctx *ctx)
{
	for (size_t i = 0;; i++) {
		struct tfs_frame *previous = i ? &recording->frames.items[i - 1].frame : NULL, next;
		int rc = recording->compression->next_frame(recording->input, previous, &next, ctx);

		if (rc || next.in_start == TFS_UNKNOWN)
			return rc;
		assert_ok(add_frame(recording, &next, ctx), ctx);
		rc = record(recording, &recording->frames.items[i], ctx);
		if (rc)
			return rc;
	}
}

int record_file(struct recording *recording, const void *file, size_t len, struct tfs_ctx *ctx)
{
	const struct tfs_compression *compression = recording->compression;
	int rc = 0;

	recording->input = test_source(file, len);
	if (compression->list_frames)
		assert_ok(compression->list_frames(recording->input, add_frame, recording, ctx),
			  ctx);
	recording->listed = recording->frames.count > 0;
	for (size_t i = 0; !rc && i < recording->frames.count; i++)
		rc = record(recording, &recording->frames.items[i], ctx);
	return recording->listed ? rc : walk(recording, ctx);
}

int record_frame(struct recording *recording, const void *file, size_t len, struct tfs_frame frame,
		 struct tfs_ctx *ctx)
{
	recording->input = test_source(file, len);
	assert_ok(add_frame(recording, &frame, ctx), ctx);
	return record(recording, recording->frames.items, ctx);
}

void recording_free(struct recording *recording)
{
	for (size_t i = 0; i < recording->frames.count; i++) {
		struct recorded_frame *frame = &recording->frames.items[i];

		for (size_t j = 0; j < frame->points.count; j++)
			tfs_buf_free(&frame->points.items[j].state);
		free(frame->points.items);
		free(frame->pieces.items);
	}
	free(recording->frames.items);
	tfs_buf_free(&recording->content);
	tfs_source_put(recording->input);
}

static int replay_piece(struct tfs_decoder *decoder, const char *expected, size_t len, bool *same,
			struct tfs_ctx *ctx)
{
	char *piece = malloc(len); /* exact, for a sanitizer to see any overrun */
	struct tfs_step step = {0};
	int rc = decoder->decode(decoder, piece, len, &step, ctx);

	*same = *same && !rc && step.len == len && memcmp(piece, expected, len) == 0;
	free(piece);
	return rc;
}

int replay(const struct recording *recording, const struct recorded_frame *frame,
	   const struct tfs_restart *point, bool *same, struct tfs_ctx *ctx)
{
	struct tfs_decoder_start start = {recording->input, frame->frame, point, false, NULL};
	uint64_t from = point ? point->start : 0, to = point ? point->end : TFS_UNKNOWN, at = 0;
	const size_t *piece = frame->pieces.items, *end = piece + frame->pieces.count;
	struct tfs_decoder *decoder;
	int rc = recording->compression->start(&start, &decoder, ctx);

	*same = !rc;
	if (rc)
		return rc;
	while (piece < end && at < from)
		at += *piece++;
	ck_assert(at == from && piece < end);
	for (; !rc && piece < end && *piece && at < to; at += *piece++)
		rc = replay_piece(decoder, recording->content.data + frame->start + at, *piece,
				  same, ctx);
	ck_assert(rc || at == to || to == TFS_UNKNOWN);
	decoder->destroy(decoder);
	return rc;
}

static void assert_replays(const struct recording *recording, const struct recorded_frame *frame,
			   const struct tfs_restart *point)
{
	struct tfs_ctx ctx = {0};
	bool same;

	assert_ok(replay(recording, frame, point, &same, &ctx), &ctx);
	ck_assert_msg(same, "wrong bytes from %zu on", point ? (size_t)point->start : 0);
}

static void assert_prefix(const struct tfs_buf *part, const struct tfs_buf *content)
{
	ck_assert_uint_le(part->len, content->len);
	ck_assert(memcmp(tfs_buf_text(part), tfs_buf_text(content), part->len) == 0);
}

void assert_recording(const struct recording *recording, const struct tfs_buf *content)
{
	uint64_t budget = tfs_max(recording->input->size / 10, content->len / 1000);

	ck_assert_uint_eq(recording->content.len, content->len);
	assert_prefix(&recording->content, content);
	for (size_t i = 0; i < recording->frames.count; i++) {
		const struct recorded_frame *frame = &recording->frames.items[i];

		assert_replays(recording, frame, NULL);
		for (size_t j = 0; j < frame->points.count; j++)
			assert_replays(recording, frame, &frame->points.items[j]);
	}
	/* The floor of 64 KiB is left to the frames and pieces of small files. */
	ck_assert_uint_le(recording->index_bytes,
			  budget + recording->frames.count * TFS_INDEX_PIECE_BYTES);
}

struct recording assert_decodes(const struct tfs_compression *compression,
				const struct tfs_buf *file, const struct tfs_buf *content)
{
	struct recording recording = {.compression = compression};
	struct tfs_ctx ctx = {0};

	ck_assert(compression->recognise((const uint8_t *)file->data, tfs_min(file->len, 16)));
	assert_ok(record_file(&recording, file->data, file->len, &ctx), &ctx);
	assert_recording(&recording, content);
	return recording;
}

void assert_refused(const struct tfs_compression *compression, const struct tfs_buf *file, int code,
		    const char *words)
{
	struct recording recording = {.compression = compression};
	struct tfs_ctx ctx = {0};

	assert_fails(record_file(&recording, file->data, file->len, &ctx), &ctx, code, words);
	recording_free(&recording);
}

size_t assert_cuts(const struct tfs_compression *compression, const struct tfs_buf *file,
		   const struct tfs_buf *content, size_t from, size_t stride)
{
	size_t most = 0;

	for (size_t len = from; len < file->len; len += stride) {
		struct recording recording = {.compression = compression};
		struct tfs_ctx ctx = {0};

		assert_fails(record_file(&recording, file->data, len, &ctx), &ctx, TFS_ETRUNCATED,
			     "truncated in the middle of its");
		assert_prefix(&recording.content, content);
		ck_assert_uint_ge(recording.content.len, most);
		most = recording.content.len;
		for (size_t i = 0; i < recording.frames.count; i++)
			if (recording.frames.items[i].pieces.count)
				assert_replays(&recording, &recording.frames.items[i], NULL);
		recording_free(&recording);
	}
	return most;
}

void assert_flips(const struct tfs_compression *compression, const struct tfs_buf *file,
		  const struct tfs_buf *content, size_t from)
{
	uint8_t *bytes = (uint8_t *)file->data;
	size_t mismatches = 0;

	for (uint64_t at = from, seed = 1; at < file->len; at++) {
		struct recording recording = {.compression = compression};
		uint8_t bit = (uint8_t)(1U << test_random(&seed) % 8);
		struct tfs_ctx ctx = {0};
		int rc;

		bytes[at] ^= bit;
		rc = record_file(&recording, bytes, file->len, &ctx);
		bytes[at] ^= bit;
		if (rc)
			ck_assert_msg(tfs_is_damage(rc) &&
					      strstr(ctx.error.cause, compression->name),
				      "%s", ctx.error.cause);
		else
			assert_recording(&recording, content);
		mismatches += rc && strstr(ctx.error.cause, "checksum");
		recording_free(&recording);
	}
	ck_assert_uint_gt(mismatches, 0);
}

void assert_damaged_states(const struct recording *recording)
{
	const struct recorded_frame *frame = recording->frames.items;
	const struct tfs_restart *point = frame->points.items;
	size_t refusals = 0;

	ck_assert_uint_gt(frame->points.count, 0);
	for (uint64_t round = 0, seed = 1; round < 120; round++) {
		struct tfs_restart damaged = {point->start, point->end, point->kind, {0}};
		size_t at = round / 3 % point->state.len;
		struct tfs_ctx ctx = {0};
		bool same;
		int rc;

		tfs_buf_add(&damaged.state, point->state.data, round % 3 ? point->state.len : at);
		if (round % 3)
			damaged.state.data[at] = (char)test_random(&seed);
		rc = replay(recording, frame, &damaged, &same, &ctx);
		ck_assert_msg(!rc || tfs_is_damage(rc), "%s", ctx.error.cause);
		refusals += rc && strstr(ctx.error.cause, "restart point");
		tfs_buf_free(&damaged.state);
	}
	ck_assert_uint_gt(refusals, 0);
}

static void set(ZSTD_CCtx *context, ZSTD_cParameter parameter, int value)
{
	ck_assert(!ZSTD_isError(ZSTD_CCtx_setParameter(context, parameter, value)));
}

struct tfs_buf test_zstd(const struct tfs_buf *data, struct zstd_settings settings)
{
	ZSTD_CCtx *context = ZSTD_createCCtx();
	struct tfs_buf file = {0};
	size_t room = 2 * data->len + 1024;
	ZSTD_outBuffer out = {tfs_buf_extend(&file, room), room, 0};
	ZSTD_inBuffer in = {data->data, 0, 0};

	set(context, ZSTD_c_compressionLevel, settings.level);
	set(context, ZSTD_c_windowLog, settings.window_log);
	set(context, ZSTD_c_enableLongDistanceMatching, settings.long_mode);
	set(context, ZSTD_c_checksumFlag, !settings.no_checksum);
	if (settings.stated_size)
		ZSTD_CCtx_setPledgedSrcSize(context, data->len);
	for (uint64_t seed = 1; in.size < data->len;) {
		size_t step = settings.flush_bytes ? test_random(&seed) % settings.flush_bytes
						   : data->len;

		in.size = tfs_min(data->len, in.size + step);
		ck_assert(ZSTD_compressStream2(context, &out, &in, ZSTD_e_flush) == 0);
	}
	ck_assert(ZSTD_compressStream2(context, &out, &in, ZSTD_e_end) == 0);
	ZSTD_freeCCtx(context);
	tfs_buf_truncate(&file, out.pos);
	return file;
}
