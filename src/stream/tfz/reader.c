/*
 * A packed file as a source. The cache holds its chunks, and the pages of its table too. Where the
 * header or a page is damaged, or bytes have moved, a search among the chunks stands in for it.
 */
#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "source/chunked.h"
#include "stream/tfz/chunk.h"

#define MAX_WINDOW 64
#define CURE_REPACK "unpack what it holds, and pack that again"

/* A cached page has one of these as its key's version. */
enum page_origin {
	FROM_TABLE,
	FROM_SEARCH,
};

/* A file whose header has been read. Its `inner` is the packed bytes. */
struct reader {
	struct tfs_chunked chunked;
	struct tfs_tfz_file file;
	uint64_t packed_bytes; /* as the header says; TFS_UNKNOWN if that is damaged */
	struct tfs_cache_owner pages;
	atomic_bool chunks_verified;
	atomic_bool has_moved_chunks;
};

/* Makes its reader at the first use. */
struct lazy {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	struct reader *_Atomic reader;
};

static struct tfs_source *input_of(const struct reader *reader)
{
	return reader->chunked.source.inner;
}

/* Fails if the file is not as long as it was written. */
static int check_length(const struct reader *reader, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_size(input_of(reader), &size, ctx);

	if (rc || size == reader->packed_bytes)
		return rc;
	if (reader->packed_bytes == TFS_UNKNOWN)
		return tfs_cure(ctx, tfs_corrupt(ctx, "its header is damaged"), CURE_REPACK);
	if (size < reader->packed_bytes)
		return tfs_fail_truncated(ctx, reader->packed_bytes - size);
	return tfs_cure(ctx,
			tfs_corrupt(ctx, "it is %s longer than it was packed",
				    tfs_size_text(size - reader->packed_bytes).text),
			CURE_REPACK);
}

static int read_page(const struct reader *reader, uint64_t page, struct tfs_tfz_place *places,
		     struct tfs_ctx *ctx)
{
	uint8_t bytes[TFS_TFZ_PAGE_BYTES(TFS_TFZ_PAGE_CHUNKS)];
	int rc = tfs_source_read(input_of(reader), bytes,
				 TFS_TFZ_PAGE_BYTES(tfs_tfz_page_chunks(&reader->file, page)),
				 tfs_tfz_page_offset(page), ctx);

	return rc ? rc : tfs_tfz_parse_page(bytes, &reader->file, page, places, ctx);
}

static int make_page(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		     struct tfs_ctx *ctx)
{
	const struct reader *reader = arg;
	size_t size = tfs_tfz_page_chunks(&reader->file, key->index) * sizeof(struct tfs_tfz_place);
	struct tfs_tfz_place *places = malloc(size);
	int rc;

	if (!places)
		return tfs_no_memory(ctx);
	rc = key->version == FROM_TABLE ? read_page(reader, key->index, places, ctx)
					: tfs_tfz_search_page(input_of(reader), &reader->file,
							      key->index, places, ctx);
	if (rc)
		free(places);
	else
		*out = (struct tfs_decoded){.data = places, .size = size};
	return rc;
}

static int find_place(struct reader *reader, uint64_t index, enum page_origin origin,
		      struct tfs_tfz_place *place, struct tfs_ctx *ctx)
{
	struct tfs_chunk_key key = {&reader->pages, index / TFS_TFZ_PAGE_CHUNKS, origin};
	struct tfs_chunk *page;
	int rc = tfs_cache_get(key, make_page, reader, &page, ctx);

	if (rc)
		return rc;
	rc = tfs_chunk_read(page, place, sizeof(*place),
			    index % TFS_TFZ_PAGE_CHUNKS * sizeof(*place), ctx);
	tfs_chunk_put(page);
	return rc;
}

static int decode_at(const struct reader *reader, uint64_t index, struct tfs_tfz_place place,
		     uint8_t *out, struct tfs_ctx *ctx)
{
	uint8_t *stored;
	int rc;

	if (place.len <= TFS_TFZ_CHUNK_HEADER_BYTES)
		return tfs_corrupt(ctx, "it is missing");
	stored = malloc(place.len);
	rc = stored ? tfs_source_read(input_of(reader), stored, place.len, place.offset, ctx)
		    : tfs_no_memory(ctx);
	if (!rc)
		rc = tfs_tfz_decode(stored, place.len, &reader->file, index, out, ctx);
	free(stored);
	return rc;
}

static bool is_lost(int rc)
{
	return rc == -TFS_ECORRUPT || rc == -TFS_ETRUNCATED;
}

static int decode_wherever(struct reader *reader, uint64_t index, uint8_t *out, struct tfs_ctx *ctx)
{
	struct tfs_tfz_place listed, found;
	struct tfs_ctx searching = tfs_ctx_fork(ctx);
	int rc = find_place(reader, index, FROM_TABLE, &listed, ctx);
	bool is_listed = !rc;

	if (is_listed)
		rc = decode_at(reader, index, listed, out, ctx);
	if (!is_lost(rc))
		return rc;
	if (find_place(reader, index, FROM_SEARCH, &found, &searching))
		return tfs_fail_with(ctx, &searching.error);
	if (is_listed && (!found.len || found.offset == listed.offset))
		return rc;
	reader->has_moved_chunks |= is_listed;
	return decode_at(reader, index, found, out, ctx);
}

static int decode_into(struct reader *reader, uint64_t index, uint8_t *out, struct tfs_ctx *ctx)
{
	uint64_t size = input_of(reader)->size;
	int rc = decode_wherever(reader, index, out, ctx);

	if (!rc)
		reader->chunked.runtime->bytes_decoded += tfs_tfz_chunk_len(&reader->file, index);
	else if (is_lost(rc) && reader->packed_bytes != TFS_UNKNOWN && size < reader->packed_bytes)
		rc = tfs_fail_truncated(ctx, reader->packed_bytes - size);
	else if (tfs_is_damage(rc))
		tfs_error_prefix(ctx, "chunk %" PRIu64, index);
	return rc;
}

static int make_chunk(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		      struct tfs_ctx *ctx)
{
	struct reader *reader = arg;
	size_t len = tfs_tfz_chunk_len(&reader->file, key->index);
	uint8_t *bytes = malloc(len);
	int rc = bytes ? decode_into(reader, key->index, bytes, ctx) : tfs_no_memory(ctx);

	if (rc)
		free(bytes);
	else
		*out = (struct tfs_decoded){.data = bytes, .size = len};
	return rc;
}

static int locate(void *arg, uint64_t offset, struct tfs_chunk_extent *extent, struct tfs_ctx *ctx)
{
	const struct tfs_tfz_file *file = &((struct reader *)arg)->file;
	uint64_t index = offset >> file->chunk_shift;

	(void)ctx;
	*extent = (struct tfs_chunk_extent){index, index << file->chunk_shift,
					    tfs_tfz_chunk_len(file, index)};
	return 0;
}

static void reader_destroy(void *arg)
{
	tfs_cache_forget(&((struct reader *)arg)->pages);
}

static int read_header(struct tfs_source *input, struct tfs_tfz_file *file, uint64_t *packed_bytes,
		       struct tfs_ctx *ctx)
{
	uint8_t bytes[TFS_TFZ_HEADER_BYTES];
	int rc = tfs_source_read(input, bytes, sizeof(bytes), 0, ctx);

	if (!rc)
		rc = tfs_tfz_parse_header(bytes, file, packed_bytes, ctx);
	if (rc != -TFS_ECORRUPT)
		return rc;
	*packed_bytes = TFS_UNKNOWN;
	return tfs_tfz_search_file(input, file, ctx);
}

/* Several threads may read the header at once, and the first to finish wins. */
static int get_reader(struct tfs_source *source, struct reader **out, struct tfs_ctx *ctx)
{
	static const struct tfs_chunked_ops ops = {locate, make_chunk, reader_destroy};
	struct lazy *lazy = (struct lazy *)source;
	struct reader *reader;
	struct tfs_tfz_file file;
	uint64_t packed_bytes;
	int rc;

	*out = lazy->reader;
	if (*out)
		return 0;
	rc = read_header(source->inner, &file, &packed_bytes, ctx);
	if (rc)
		return rc;
	reader = tfs_chunked_alloc(sizeof(*reader), &ops, lazy->runtime, source->inner, file.size);
	if (!reader)
		return tfs_no_memory(ctx);
	reader->chunked.unit_bytes = tfs_tfz_chunk_bytes(&file);
	reader->file = file;
	reader->packed_bytes = packed_bytes;
	tfs_cache_owner_init(&reader->pages, lazy->runtime->cache);
	source->size = file.size;
	if (atomic_compare_exchange_strong(&lazy->reader, out, reader))
		*out = reader;
	else
		tfs_source_put(&reader->chunked.source);
	return 0;
}

/* One tfs_tfz_decode_all(). */
struct scan {
	struct reader *reader;
	tfs_tfz_chunk_fn *each;
	void *arg;
	size_t window;
	uint8_t *slots[MAX_WINDOW];
};

static int decode_slot(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct scan *scan = arg;
	uint8_t **slot = &scan->slots[index % scan->window];

	if (!*slot)
		*slot = malloc(tfs_tfz_chunk_bytes(&scan->reader->file));
	return *slot ? decode_into(scan->reader, index, *slot, ctx) : tfs_no_memory(ctx);
}

static int hand_on(const struct scan *scan, size_t index, const uint8_t *bytes, struct tfs_ctx *ctx)
{
	const struct tfs_tfz_file *file = &scan->reader->file;

	return scan->each(scan->arg, bytes, tfs_tfz_chunk_len(file, index),
			  (uint64_t)index << file->chunk_shift, ctx);
}

static int emit_slot(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct scan *scan = arg;

	return hand_on(scan, index, scan->slots[index % scan->window], ctx);
}

static int decode_unordered(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct scan *scan = arg;
	uint8_t *bytes = malloc(tfs_tfz_chunk_bytes(&scan->reader->file));
	int rc = bytes ? decode_into(scan->reader, index, bytes, ctx) : tfs_no_memory(ctx);

	if (!rc && scan->each)
		rc = hand_on(scan, index, bytes, ctx);
	free(bytes);
	return rc;
}

int tfs_tfz_decode_all(struct tfs_source *source, bool in_order, tfs_tfz_chunk_fn *each, void *arg,
		       struct tfs_ctx *ctx)
{
	const struct tfs_runtime *runtime = ((struct lazy *)source)->runtime;
	struct scan scan = {.each = each, .arg = arg};
	size_t chunks;
	int rc = get_reader(source, &scan.reader, ctx);

	if (rc)
		return rc;
	chunks = tfs_tfz_chunk_count(&scan.reader->file);
	scan.window = tfs_min(4 * ((size_t)runtime->config.threads + 1), MAX_WINDOW);
	rc = in_order ? tfs_pool_in_order(runtime->pool, chunks, scan.window, decode_slot,
					  emit_slot, &scan, ctx)
		      : tfs_pool_for_each(runtime->pool, chunks, decode_unordered, &scan, ctx);
	if (!rc)
		scan.reader->chunks_verified = true;
	for (size_t i = 0; i < scan.window; i++)
		free(scan.slots[i]);
	return rc;
}

static int check_table(struct reader *reader, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (uint64_t index = 0; !rc && index < tfs_tfz_chunk_count(&reader->file);
	     index += TFS_TFZ_PAGE_CHUNKS)
		rc = find_place(reader, index, FROM_TABLE, &(struct tfs_tfz_place){0}, ctx);
	return rc == -TFS_ECORRUPT ? tfs_cure(ctx, rc, CURE_REPACK) : rc;
}

/* The chunks come first, since the cure for other damage holds only if they are sound. */
static int lazy_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct reader *reader;
	int rc = get_reader(source, &reader, ctx);

	if (!rc && !reader->chunks_verified)
		rc = tfs_tfz_decode_all(source, false, NULL, NULL, ctx);
	if (!rc)
		rc = check_length(reader, ctx);
	if (!rc && reader->has_moved_chunks)
		rc = tfs_cure(ctx, tfs_corrupt(ctx, "some chunks are out of place"), CURE_REPACK);
	return rc ? rc : check_table(reader, ctx);
}

static int lazy_check_whole(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct reader *reader;
	int rc = get_reader(source, &reader, ctx);

	if (!rc)
		rc = check_length(reader, ctx);
	return rc ? rc : tfs_source_check_whole(source->inner, ctx);
}

static int lazy_pin(struct tfs_source *source, uint64_t offset, size_t len,
		    struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	struct reader *reader;
	int rc = get_reader(source, &reader, ctx);

	return rc ? rc : tfs_source_pin(&reader->chunked.source, offset, len, ref, ctx);
}

static uint64_t lazy_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct reader *reader = ((struct lazy *)source)->reader;

	return reader ? tfs_source_prefetch(&reader->chunked.source, offset, len) : 0;
}

static int lazy_reach(struct tfs_source *source, uint64_t wanted, uint64_t *have,
		      struct tfs_ctx *ctx)
{
	struct reader *reader;
	int rc = get_reader(source, &reader, ctx);

	*have = rc ? 0 : tfs_min(wanted, reader->file.size);
	return rc;
}

static int lazy_check_inflation(struct tfs_source *source, uint64_t len, struct tfs_ctx *ctx)
{
	return len / TFS_MAX_HEADER_RATIO > source->inner->size ? tfs_fail_inflation(ctx) : 0;
}

static void lazy_destroy(struct tfs_source *source)
{
	struct reader *reader = ((struct lazy *)source)->reader;

	if (reader)
		tfs_source_put(&reader->chunked.source);
}

static struct tfs_source *open_lazily(struct tfs_runtime *runtime, struct tfs_source *input)
{
	static const struct tfs_source_ops ops = {
		.pin = lazy_pin,
		.prefetch = lazy_prefetch,
		.reach = lazy_reach,
		.verify = lazy_verify,
		.check_inflation = lazy_check_inflation,
		.check_whole = lazy_check_whole,
		.destroy = lazy_destroy,
	};
	struct lazy *lazy = tfs_source_alloc(sizeof(*lazy), &ops, input, TFS_UNKNOWN);

	if (!lazy)
		return NULL;
	lazy->runtime = runtime;
	return &lazy->source;
}

static bool recognise(const uint8_t *head, size_t len)
{
	return len >= TFS_TFZ_MAGIC_BYTES && memcmp(head, TFS_TFZ_MAGIC, TFS_TFZ_MAGIC_BYTES) == 0;
}

const struct tfs_compression tfs_tfz = {
	.name = "tfz",
	.suffix = TFS_TFZ_SUFFIX,
	.recognise = recognise,
	.open = open_lazily,
};
