/* The life of a stream, and what its owners may ask of it. */
#include "config.h"

#include "stream/internal.h"

/* Less than this is quicker to decode again than to keep an index for. */
#define PIECES_WORTH_SAVING 8

#define FIRST_TRIAL_BYTES (4 * TFS_MIB)

static bool stream_is(struct tfs_source *source, enum tfs_trait trait)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;
	bool whole;

	if (trait != TFS_UNCHECKED)
		return false;
	pthread_mutex_lock(&stream->lock);
	whole = tfs_map_is_whole(&stream->map);
	pthread_mutex_unlock(&stream->lock);
	return !whole;
}

/* Decodes the file as if it were cut off where a header of `len` bytes should still go on. */
static int try_inflating(struct tfs_stream *stream, uint64_t len, struct tfs_ctx *ctx)
{
	struct tfs_source *start =
		tfs_slice_new(stream->source.inner, 0,
			      tfs_min(stream->source.inner->size, len / TFS_MAX_HEADER_RATIO));
	struct tfs_source *trial =
		start ? tfs_stream_new(stream->runtime, stream->compression, start, NULL) : NULL;
	int rc = trial ? 0 : tfs_no_memory(ctx);
	uint8_t last;

	if (!rc) {
		((struct tfs_stream *)trial)->verify_at_end = true;
		rc = tfs_source_read(trial, &last, 1, len - 1, ctx);
	}
	tfs_source_put(trial);
	tfs_source_put(start);
	if (!rc)
		return tfs_fail_inflation(ctx);
	return tfs_is_damage(rc) ? 0 : rc;
}

/* Trials at doubling lengths find a bomb early, even behind a start that looks sane. */
static int check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	for (uint64_t next = tfs_max(2 * stream->sane_bytes, FIRST_TRIAL_BYTES); next <= len;
	     next *= 2) {
		int rc = try_inflating(stream, next, ctx);

		if (rc)
			return rc;
		stream->sane_bytes = next;
	}
	return 0;
}

static void destroy(struct tfs_source *source)
{
	struct tfs_stream *stream = (struct tfs_stream *)source;

	tfs_registry_remove(&stream->runtime->streams, &stream->registered);
	pthread_mutex_lock(&stream->lock);
	if (tfs_index_progress(&stream->map) >= PIECES_WORTH_SAVING)
		tfs_stream_save(stream, &(struct tfs_ctx){0});
	tfs_live_end_idle(stream);
	pthread_mutex_unlock(&stream->lock);
	tfs_cache_forget(&stream->chunks);
	tfs_map_free(&stream->map);
	pthread_cond_destroy(&stream->changed);
	pthread_mutex_destroy(&stream->lock);
}

static const struct tfs_source_ops stream_ops = {
	.pin = tfs_stream_pin,
	.prefetch = tfs_stream_prefetch,
	.reach = tfs_stream_reach,
	.verify = tfs_stream_verify,
	.check_inflation = check_inflation,
	.is = stream_is,
	.destroy = destroy,
};

/* Every path to one file gives one input, and so one stream, which is decoded once. */
static struct tfs_source *share(struct tfs_stream *new)
{
	struct tfs_stream *stream =
		TFS_CONTAINER(tfs_registry_share(&new->runtime->streams, &new->registered,
						 (uintptr_t) new->source.inner, &new->source.refs),
			      struct tfs_stream, registered);

	if (stream != new)
		tfs_source_put(&new->source);
	return &stream->source;
}

struct tfs_source *tfs_stream_new(struct tfs_runtime *runtime,
				  const struct tfs_compression *compression,
				  struct tfs_source *input, const struct tfs_file_version *version)
{
	struct tfs_stream *stream;

	if (compression->open)
		return compression->open(runtime, input);
	stream = tfs_source_alloc(sizeof(*stream), &stream_ops, input, TFS_UNKNOWN);
	if (!stream)
		return NULL;
	stream->runtime = runtime;
	stream->compression = compression;
	stream->verify_at_end = runtime->config.verify_at_end;
	if (version && version->ctime_ns && runtime->config.cache_dir) {
		stream->index = (struct tfs_index){.runtime = runtime,
						   .compression = compression,
						   .input = input,
						   .key.mtime_ns = version->mtime_ns,
						   .ctime_ns = version->ctime_ns};
		stream->index_state = TFS_INDEX_UNTRIED;
	}
	tfs_cache_owner_init(&stream->chunks, runtime->cache);
	pthread_mutex_init(&stream->lock, NULL);
	pthread_cond_init(&stream->changed, NULL);
	tfs_list_init(&stream->decoders);
	tfs_list_init(&stream->waiters);
	return version ? share(stream) : &stream->source;
}

struct tfs_source *tfs_stream_of_frame(struct tfs_runtime *runtime,
				       const struct tfs_compression *compression,
				       struct tfs_source *input, struct tfs_frame frame)
{
	struct tfs_stream *stream =
		(struct tfs_stream *)tfs_stream_new(runtime, compression, input, NULL);

	if (!stream)
		return NULL;
	stream->only_frame = frame;
	stream->source.size = frame.size;
	return &stream->source;
}

/* Looks through wrappers that leave the bytes as they are. */
static struct tfs_stream *lock_if_stream(struct tfs_source *source)
{
	struct tfs_stream *stream = (struct tfs_stream *)tfs_source_unwrap(source);

	if (stream->source.ops != &stream_ops)
		return NULL;
	pthread_mutex_lock(&stream->lock);
	return stream;
}

int tfs_stream_get_note(struct tfs_source *source, struct tfs_buf *note, struct tfs_ctx *ctx)
{
	struct tfs_stream *stream = lock_if_stream(source);
	int rc;

	if (!stream)
		return 0;
	rc = tfs_stream_open_map(stream, ctx);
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
	if (stream->origin != TFS_MAP_EMPTY)
		tfs_buf_add(&stream->map.note, note.data, note.len);
	tfs_stream_map_changed(stream);
	tfs_stream_save(stream, &(struct tfs_ctx){0});
	pthread_mutex_unlock(&stream->lock);
}

void tfs_stream_set_data_end(struct tfs_source *source, uint64_t end)
{
	struct tfs_stream *stream = lock_if_stream(source);

	if (!stream)
		return;
	stream->data_end = end;
	pthread_mutex_unlock(&stream->lock);
}

bool tfs_stream_was_cured(struct tfs_source *source)
{
	struct tfs_stream *stream = lock_if_stream(source);
	struct tfs_index index;
	bool cured;

	if (!stream)
		return false;
	index = stream->index;
	cured = stream->refused_listing && index.runtime;
	pthread_mutex_unlock(&stream->lock);
	cured = cured && tfs_index_size(index.runtime, &index.key) != index.first_bytes;
	if (cured)
		tfs_registry_remove(&stream->runtime->streams, &stream->registered);
	return cured;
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
