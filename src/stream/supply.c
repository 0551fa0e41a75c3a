#include "config.h"

#include "stream/supply.h"

#include <stdlib.h>

#include "base/limits.h"

#define CHUNK_BYTES TFS_MIB
#define CHUNKS_AHEAD 3
#define SHORTEST_RUN_BYTES (8 * CHUNK_BYTES)
#define MOST_OVERLAP_BYTES (64 * TFS_KIB) /* the decoder of one frame reads into the next */
#define SMALLEST_CACHE_BYTES (32 * CHUNK_BYTES)

struct supply {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	struct tfs_source *input;
	struct tfs_cache_owner chunks;
	_Atomic uint64_t run_start, run_end; /* only hints, so readers may race for them */
};

static struct tfs_chunk_key key_at(struct supply *supply, uint64_t offset)
{
	return (struct tfs_chunk_key){.owner = &supply->chunks, .index = offset / CHUNK_BYTES};
}

static int load_chunk(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		      struct tfs_ctx *ctx)
{
	const struct supply *supply = arg;
	uint64_t start = key->index * CHUNK_BYTES;
	size_t len = tfs_min(CHUNK_BYTES, supply->source.size - start);
	void *data = malloc(len);
	int rc = data ? tfs_source_read(supply->input, data, len, start, ctx) : tfs_no_memory(ctx);

	if (rc)
		free(data);
	else
		*out = (struct tfs_decoded){.data = data, .size = len};
	return rc;
}

static void warm_chunk(struct tfs_source *source, uint64_t offset, uint64_t len,
		       struct tfs_ctx *ctx)
{
	struct supply *supply = (struct supply *)source;

	(void)len;
	if (offset >= supply->run_end)
		tfs_cache_warm(key_at(supply, offset), load_chunk, supply, ctx);
}

/* Each chunk that the reader enters calls for a later one. */
static int read_in_chunk(struct supply *supply, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	uint64_t ahead = offset + CHUNKS_AHEAD * CHUNK_BYTES;
	struct tfs_chunk *chunk;
	int rc;

	if (offset % CHUNK_BYTES == 0 && ahead < supply->source.size)
		tfs_source_defer(&supply->source, supply->runtime->pool, warm_chunk, ahead, 1);
	rc = tfs_cache_get(key_at(supply, offset), load_chunk, supply, &chunk, ctx);
	/* The fault may lie past the bytes that were asked for. */
	if (rc)
		return tfs_source_read(supply->input, buf, len, offset, ctx);
	rc = tfs_chunk_read(chunk, buf, len, offset % CHUNK_BYTES, ctx);
	tfs_chunk_consume(chunk, len);
	tfs_chunk_put(chunk);
	return rc;
}

static int supply_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	struct supply *supply = (struct supply *)source;
	int rc = 0;

	if (atomic_exchange(&supply->run_end, offset + len) - offset > MOST_OVERLAP_BYTES)
		supply->run_start = offset;
	if (offset < supply->run_start + SHORTEST_RUN_BYTES)
		return tfs_source_read(supply->input, buf, len, offset, ctx);
	for (size_t done = 0, step; !rc && done < len; done += step) {
		step = tfs_min(len - done, CHUNK_BYTES - (offset + done) % CHUNK_BYTES);
		rc = read_in_chunk(supply, (char *)buf + done, step, offset + done, ctx);
	}
	return rc;
}

static void supply_destroy(struct tfs_source *source)
{
	struct supply *supply = (struct supply *)source;

	tfs_cache_forget(&supply->chunks);
	tfs_source_put(supply->input);
	free(supply);
}

struct tfs_source *tfs_supply_new(struct tfs_runtime *runtime, struct tfs_source *input)
{
	static const struct tfs_source_ops ops = {.read = supply_read, .destroy = supply_destroy};
	struct supply *supply;

	if (input->size <= SHORTEST_RUN_BYTES || input->size == TFS_UNKNOWN ||
	    runtime->config.threads < 2 || runtime->config.cache_bytes < SMALLEST_CACHE_BYTES)
		return tfs_source_get(input);
	supply = tfs_source_alloc(sizeof(*supply), &ops, input->size);
	if (!supply)
		return NULL;
	supply->runtime = runtime;
	supply->input = tfs_source_get(input);
	tfs_cache_owner_init(&supply->chunks, runtime->cache);
	return &supply->source;
}
