/* Takes the reading of compressed input off the thread that decodes it. */
#include "config.h"

#include <stdlib.h>

#include "source/chunked.h"
#include "source/readahead.h"
#include "stream/internal.h"

#define CHUNK_BYTES TFS_MIB
#define SMALLEST_INPUT_BYTES (8 * CHUNK_BYTES)
#define SMALLEST_CACHE_BYTES (32 * CHUNK_BYTES)

struct input_ahead {
	struct tfs_source source;
	struct tfs_readahead ahead; /* of a chunked copy of the input, which it owns */
};

static int locate_chunk(void *source, uint64_t offset, struct tfs_chunk_extent *extent,
			struct tfs_ctx *ctx)
{
	uint64_t start = offset - offset % CHUNK_BYTES;

	(void)ctx;
	*extent = (struct tfs_chunk_extent){
		start, start, tfs_min(CHUNK_BYTES, ((struct tfs_source *)source)->size - start)};
	return 0;
}

static int load_chunk(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		      struct tfs_ctx *ctx)
{
	const struct tfs_source *source = arg;
	size_t len = tfs_min(CHUNK_BYTES, source->size - key->index);
	void *data = malloc(len);
	int rc = data ? tfs_source_read(source->inner, data, len, key->index, ctx)
		      : tfs_no_memory(ctx);

	if (rc)
		free(data);
	else
		*out = (struct tfs_decoded){.data = data, .size = len};
	return rc;
}

/* A chunk that fails may do so past the bytes that were asked for, so those are tried alone. */
static int read_input(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	struct tfs_readahead *ahead = &((struct input_ahead *)source)->ahead;

	if (tfs_readahead_note(ahead, offset, len) &&
	    !tfs_source_read(ahead->source, buf, len, offset, ctx))
		return 0;
	return tfs_source_read(source->inner, buf, len, offset, ctx);
}

static void destroy(struct tfs_source *source)
{
	struct tfs_readahead *ahead = &((struct input_ahead *)source)->ahead;

	tfs_readahead_end(ahead);
	tfs_source_put(ahead->source);
}

struct tfs_source *tfs_input_ahead_new(struct tfs_runtime *runtime, struct tfs_source *input)
{
	static const struct tfs_chunked_ops chunk_ops = {.locate = locate_chunk,
							 .decode = load_chunk};
	static const struct tfs_source_ops ops = {.read = read_input, .destroy = destroy};
	struct tfs_chunked *chunked;
	struct input_ahead *made;

	if (input->size <= SMALLEST_INPUT_BYTES || input->size == TFS_UNKNOWN ||
	    runtime->config.threads < 2 || runtime->config.cache_bytes < SMALLEST_CACHE_BYTES)
		return tfs_source_get(input);
	chunked = tfs_chunked_alloc(sizeof(*chunked), &chunk_ops, runtime, input, input->size);
	made = chunked ? tfs_source_alloc(sizeof(*made), &ops, input, input->size) : NULL;
	if (!made) {
		tfs_source_put((struct tfs_source *)chunked);
		return NULL;
	}
	chunked->read_once = true;
	chunked->unit_bytes = CHUNK_BYTES / 4;
	tfs_readahead_init(&made->ahead, runtime, &chunked->source);
	return &made->source;
}
