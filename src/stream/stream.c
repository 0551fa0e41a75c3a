/* The stream as a source. Each operation looks at the map, makes some progress, and looks again. */
#include "config.h"

#include <stdlib.h>

#include "stream/internal.h"
#include "stream/supply.h"

/* Less than this is quicker to decode again than to keep an index for. */
#define PIECES_WORTH_SAVING 8
#define FRAME_END (TFS_MAX_FILE_BYTES - 1)

static int check_fault(const struct tfs_stream *stream, const struct tfs_map_frame *frame,
		       uint64_t offset, struct tfs_ctx *ctx)
{
	if (!frame->fault || (!tfs_map_is_corrupt(frame) && offset < tfs_map_frontier(frame) &&
			      !stream->verify_first))
		return 0;
	return tfs_fail_with(ctx, frame->fault);
}

static int seek_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, waiter->offset);
	uint64_t offset;
	int rc;

	if (!frame && stream->map.ended)
		return tfs_fail_ends_after(ctx, tfs_map_size(&stream->map));
	if (!frame)
		return tfs_stream_survey(stream, ctx);
	offset = waiter->offset - frame->start;
	rc = check_fault(stream, frame, offset, ctx);
	if (rc)
		return rc;
	if (stream->verify_first && !frame->complete)
		return tfs_stream_advance(stream, frame, FRAME_END, ctx);
	if (offset < tfs_map_frontier(frame)) {
		waiter->chunk_start =
			frame->start + tfs_map_piece_start(frame, tfs_map_piece_at(frame, offset));
		waiter->chunk = tfs_cache_find(tfs_stream_chunk_key(stream, waiter->chunk_start));
	}
	return waiter->chunk ? 0 : tfs_stream_advance(stream, frame, offset, ctx);
}

/* Pins the piece that holds the waiter's byte. */
static int await_piece(struct tfs_stream *stream, struct tfs_waiter *waiter, struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	tfs_list_append(&stream->waiters, &waiter->link);
	while (!rc && !waiter->chunk)
		rc = seek_piece(stream, waiter, ctx);
	tfs_list_remove(&waiter->link);
	pthread_mutex_unlock(&stream->lock);
	if (rc)
		tfs_chunk_put(waiter->chunk);
	return rc;
}

/* Returns how many of `len` bytes the piece has. */
static size_t use_piece(struct tfs_stream *stream, const struct tfs_waiter *waiter, size_t len)
{
	uint64_t size =
		stream->source.size != TFS_UNKNOWN ? stream->source.size : stream->input->size;

	len = tfs_min(len, waiter->chunk_start + tfs_chunk_size(waiter->chunk) - waiter->offset);
	if (tfs_is_long_scan(stream->runtime, size, waiter->offset, stream->ahead_end))
		tfs_chunk_consume(waiter->chunk, len);
	return len;
}

static int stream_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		struct tfs_waiter waiter = {.offset = offset + done};

		rc = await_piece(stream, &waiter, ctx);
		if (rc)
			break;
		step = use_piece(stream, &waiter, len - done);
		rc = tfs_chunk_read(waiter.chunk, (char *)buf + done, step,
				    waiter.offset - waiter.chunk_start, ctx);
		tfs_chunk_put(waiter.chunk);
	}
	return rc;
}

static int stream_lend(struct tfs_source *source, uint64_t offset, size_t len,
		       struct tfs_loan *loan, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct tfs_waiter waiter = {.offset = offset};
	int rc = await_piece(stream, &waiter, ctx);
	char *bytes = rc ? NULL : tfs_chunk_data(waiter.chunk);

	if (bytes)
		*loan = (struct tfs_loan){waiter.chunk, bytes + (offset - waiter.chunk_start),
					  use_piece(stream, &waiter, len)};
	else if (!rc)
		tfs_chunk_put(waiter.chunk);
	return rc;
}

/* A frame's stated size is believed until decoding shows otherwise. */
static int stream_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
			struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	uint64_t last = tfs_min(wanted - 1, FRAME_END);
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc) {
		const struct tfs_map_frame *frame = tfs_map_frame_at(&stream->map, last);

		if (!frame) {
			*have = tfs_map_known_end(&stream->map);
			if (stream->map.ended)
				break;
			rc = tfs_stream_survey(stream, ctx);
			continue;
		}
		*have = frame->start + tfs_map_frontier(frame);
		rc = check_fault(stream, frame, last - frame->start, ctx);
		if (!rc && (last < *have || frame->frame.size != TFS_UNKNOWN)) {
			*have = wanted;
			break;
		}
		if (!rc)
			rc = tfs_stream_advance(stream, frame, last - frame->start, ctx);
	}
	pthread_mutex_unlock(&stream->lock);
	*have = tfs_min(*have, wanted);
	return rc;
}

struct verification {
	struct tfs_stream *stream;
	uint64_t generation;
	size_t first_frame;
};

/* Decodes whatever of one frame this process has not. */
static int verify_frame(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct verification *pass = arg;
	struct tfs_stream *stream = pass->stream;
	size_t piece = 0;
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc && stream->generation == pass->generation) {
		const struct tfs_map_frame *frame =
			&stream->map.frames.items[pass->first_frame + index];

		while (piece < frame->pieces.count && frame->pieces.items[piece].seen)
			piece++;
		if (frame->fault)
			rc = tfs_fail_with(ctx, frame->fault);
		else if (piece < frame->pieces.count || !frame->complete)
			rc = tfs_stream_advance(stream, frame, tfs_map_piece_start(frame, piece),
						ctx);
		else
			break;
	}
	pthread_mutex_unlock(&stream->lock);
	return rc;
}

static int stream_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	struct verification pass = {.stream = stream};
	int rc = 0;

	pthread_mutex_lock(&stream->lock);
	while (!rc) {
		size_t count = stream->map.frames.count;

		if (pass.generation != stream->generation)
			pass = (struct verification){stream, stream->generation, 0};
		if (pass.first_frame < count) {
			pthread_mutex_unlock(&stream->lock);
			rc = tfs_pool_for_each(stream->runtime->pool, count - pass.first_frame,
					       verify_frame, &pass, ctx);
			pthread_mutex_lock(&stream->lock);
			pass.first_frame = count;
		} else if (stream->map.ended) {
			break;
		} else {
			rc = tfs_stream_survey(stream, ctx);
		}
	}
	pthread_mutex_unlock(&stream->lock);
	return rc ? rc : tfs_source_verify(stream->input, ctx);
}

static int stream_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return tfs_source_revalidate(((struct tfs_stream *)source)->input, ctx);
}

static bool stream_is_growing(struct tfs_source *source)
{
	return tfs_source_is_growing(((struct tfs_stream *)source)->input);
}

static void stream_destroy(struct tfs_source *source)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	pthread_mutex_lock(&stream->lock);
	if (stream->map.piece_count >= PIECES_WORTH_SAVING)
		tfs_stream_save(stream, &(struct tfs_ctx){0});
	tfs_stream_end_runners(stream);
	pthread_mutex_unlock(&stream->lock);
	tfs_cache_forget(&stream->chunks);
	tfs_map_free(&stream->map);
	tfs_source_put(stream->supply);
	tfs_source_put(stream->input);
	pthread_cond_destroy(&stream->changed);
	pthread_mutex_destroy(&stream->lock);
	free(stream);
}

static const struct tfs_source_ops stream_ops = {
	.read = stream_read,
	.destroy = stream_destroy,
	.reach = stream_reach,
	.lend = stream_lend,
	.prefetch = tfs_stream_prefetch,
	.verify = stream_verify,
	.is_bomb = tfs_stream_is_bomb,
	.revalidate = stream_revalidate,
	.is_growing = stream_is_growing,
};

struct tfs_source *tfs_stream_new(struct tfs_runtime *runtime,
				  const struct tfs_compression *compression,
				  struct tfs_source *input, const struct tfs_file_version *version)
{
	struct tfs_stream *stream = tfs_source_alloc(sizeof(*stream), &stream_ops, TFS_UNKNOWN);

	if (stream)
		stream->supply = tfs_supply_new(runtime, input);
	if (!stream || !stream->supply) {
		free(stream);
		return NULL;
	}
	stream->runtime = runtime;
	stream->compression = compression;
	stream->input = tfs_source_get(input);
	if (version && runtime->config.cache_dir)
		stream->version = *version;
	tfs_cache_owner_init(&stream->chunks, runtime->cache);
	pthread_mutex_init(&stream->lock, NULL);
	pthread_cond_init(&stream->changed, NULL);
	tfs_list_init(&stream->runners);
	tfs_list_init(&stream->waiters);
	return &stream->source;
}

struct tfs_source *tfs_stream_of_frame(struct tfs_runtime *runtime,
				       const struct tfs_compression *compression,
				       struct tfs_source *input, struct tfs_frame frame)
{
	struct tfs_stream *stream =
		(struct tfs_stream *)tfs_stream_new(runtime, compression, input, NULL);

	if (!stream)
		return NULL;
	if (tfs_map_add_frame(&stream->map, &frame, &(struct tfs_ctx){0})) {
		stream_destroy(&stream->source);
		return NULL;
	}
	stream->surveyed = stream->map.ended = true;
	stream->source.size = frame.size;
	return &stream->source;
}

struct tfs_stream *tfs_stream_of(struct tfs_source *source)
{
	return source->ops == &stream_ops ? (struct tfs_stream *)source : NULL;
}

static struct tfs_stream *lock_if_stream(struct tfs_source *source)
{
	struct tfs_stream *stream = tfs_stream_of(source);

	if (stream)
		pthread_mutex_lock(&stream->lock);
	return stream;
}

int tfs_stream_get_note(struct tfs_source *source, struct tfs_buf *note, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = lock_if_stream(source);
	int rc = 0;

	if (!stream)
		return 0;
	while (!rc && !stream->surveyed)
		rc = tfs_stream_survey(stream, ctx);
	tfs_buf_add(note, stream->map.note.data, stream->map.note.len);
	pthread_mutex_unlock(&stream->lock);
	return rc ? rc : tfs_buf_check(note, ctx);
}

void tfs_stream_set_note(struct tfs_source *source, struct tfs_text note)
{
	struct tfs_stream *stream = lock_if_stream(source);

	if (!stream)
		return;
	tfs_buf_free(&stream->map.note);
	if (stream->surveyed)
		tfs_buf_add(&stream->map.note, note.data, note.len);
	stream->unsaved = true;
	tfs_stream_save(stream, &(struct tfs_ctx){0});
	pthread_mutex_unlock(&stream->lock);
}

int tfs_stream_save_index(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = lock_if_stream(source);
	int rc;

	if (!stream)
		return 0;
	rc = tfs_stream_save(stream, ctx);
	pthread_mutex_unlock(&stream->lock);
	return rc;
}
