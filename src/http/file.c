#include "config.h"

#include "http/file.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/search.h"
#include "base/sha256.h"
#include "source/chunked.h"

#define BLOCK_BYTES (128 * TFS_KIB) /* a request starts and ends at a multiple of it */
#define SMALL_READ_BYTES (2 * BLOCK_BYTES)
#define LONGEST_REQUEST_BYTES (4 * TFS_MIB)
#define LEAST_REQUESTS_IN_CACHE 8
#define RISKED_FRACTION 10 /* of a run of small reads, that is fetched past it */
#define LOCATION_TRIES 2

/* The range of one request, and so of one chunk. */
struct extent {
	uint64_t start, end;
};

struct file {
	struct tfs_chunked chunked;
	struct tfs_client *client;
	const char *sha256;
	_Atomic uint64_t version; /* see version_of(); 0 until a reply has had one */
	atomic_bool direct;	  /* each range is asked of `url` itself */
	atomic_bool location_has_worked;

	pthread_mutex_t lock;		  /* guards the rest */
	TFS_ARRAY(struct extent) extents; /* in order, with gaps where nothing was wanted yet */
	struct extent run;		  /* the latest small reads that followed one another */
	pthread_cond_t resolved;
	bool resolving;
	struct tfs_buf location; /* where `url` redirects, often signed; empty until it is known */

	char url[];
};

/* The position of the first extent that ends after the offset. */
static size_t find_extent(const struct file *file, uint64_t offset)
{
	return TFS_COUNT_UP_TO(file->extents.items, file->extents.count, end, offset);
}

/*
 * A request covers what is wanted, and so costs one round trip. Parsers and decoders read on in
 * small steps, so while they do, requests grow. None reaches past `limit`.
 */
static struct extent plan_extent(struct file *file, uint64_t offset, uint64_t len, uint64_t limit)
{
	uint64_t start = offset - offset % BLOCK_BYTES, bytes = offset - start + len;
	bool is_small = len <= SMALL_READ_BYTES;

	if (start != file->run.end)
		file->run.start = start;
	if (is_small && start > file->run.start)
		bytes = tfs_max(bytes, tfs_max((start - file->run.start) / RISKED_FRACTION,
					       SMALL_READ_BYTES));
	bytes = tfs_min(bytes, LONGEST_REQUEST_BYTES);
	bytes = tfs_min(bytes, file->chunked.runtime->config.cache_bytes / LEAST_REQUESTS_IN_CACHE);
	bytes = tfs_div_up(tfs_max(bytes, 1), BLOCK_BYTES) * BLOCK_BYTES;
	file->run.end = tfs_min(start + bytes, limit);
	if (!is_small)
		file->run.start = file->run.end;
	return (struct extent){start, file->run.end};
}

static int locate(void *arg, uint64_t offset, struct tfs_chunk_extent *wanted, struct tfs_ctx *ctx)
{
	struct file *file = arg;
	struct extent *extents;
	uint64_t next_start;
	size_t at, count;
	int rc = 0;

	pthread_mutex_lock(&file->lock);
	count = file->extents.count;
	at = find_extent(file, offset);
	next_start = at < count ? file->extents.items[at].start : file->chunked.source.size;
	if (offset < next_start && !TFS_PUSH(&file->extents))
		rc = tfs_no_memory(ctx);
	extents = file->extents.items;
	if (!rc && offset < next_start) {
		memmove(extents + at + 1, extents + at, (count - at) * sizeof(*extents));
		extents[at] = plan_extent(file, offset, wanted->len, next_start);
	}
	if (!rc)
		*wanted = (struct tfs_chunk_extent){extents[at].start, extents[at].start,
						    extents[at].end - extents[at].start};
	pthread_mutex_unlock(&file->lock);
	return rc;
}

static int fail_changed(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, ESTALE, "changed on the server while it was open"),
			TFS_CURE_CHANGED);
}

/* The Hub gives a large file's SHA-256 with the redirect. */
static bool names_other_file(const struct file *file, const struct tfs_response *response)
{
	const char *etag = tfs_header(response, TFS_X_LINKED_ETAG);

	etag += strspn(etag, "W/\"");
	return file->sha256 && strspn(etag, "0123456789abcdef") == TFS_SHA256_HEX_BYTES &&
	       strncmp(etag, file->sha256, TFS_SHA256_HEX_BYTES) != 0;
}

/*
 * Appends where the ranges are to be asked for. Only one thread resolves it, and with no range: the
 * Hub would sign a URL for that range alone, and rations its redirects.
 */
static int get_location(struct file *file, struct tfs_buf *location, struct tfs_answer *answer,
			struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&file->lock);
	while (!rc && file->resolving)
		rc = tfs_wait(&file->resolved, &file->lock, ctx);
	if (!rc && !file->location.len) {
		file->resolving = true;
		pthread_mutex_unlock(&file->lock);
		rc = tfs_client_request(file->client,
					(struct tfs_transfer){.url = file->url, .head = true},
					answer, ctx);
		if (!rc && names_other_file(file, &answer->response))
			rc = fail_changed(ctx);
		pthread_mutex_lock(&file->lock);
		if (!rc) {
			file->location = answer->url;
			answer->url = (struct tfs_buf){0};
		}
		file->resolving = false;
		pthread_cond_broadcast(&file->resolved);
	}
	tfs_buf_puts(location, tfs_buf_text(&file->location));
	pthread_mutex_unlock(&file->lock);
	return rc ? rc : tfs_buf_check(location, ctx);
}

/* A location that fails may have expired, unless another thread has renewed it by now. */
static int ask_location(struct file *file, struct tfs_transfer request, struct tfs_answer *answer,
			struct tfs_ctx *ctx)
{
	struct tfs_buf location = {0};
	int rc;

	tfs_answer_free(answer);
	rc = get_location(file, &location, answer, ctx);
	request.url = location.data;
	if (!rc)
		rc = tfs_client_request(file->client, request, answer, ctx);
	pthread_mutex_lock(&file->lock);
	if (rc && !tfs_ends_request(rc) &&
	    tfs_text_equal(tfs_text_in(&location), tfs_text_in(&file->location)))
		tfs_buf_free(&file->location);
	pthread_mutex_unlock(&file->lock);
	tfs_buf_free(&location);
	return rc;
}

/*
 * A refusal behind a redirect may be of a signature that has just expired, so it is asked again. If
 * even fresh locations never serve, the server signs each range, and each must be redirected.
 */
static int ask(struct file *file, struct extent extent, struct tfs_answer *answer,
	       struct tfs_ctx *ctx)
{
	uint64_t len = extent.end - extent.start;
	bool whole = len == file->chunked.source.size;
	struct tfs_transfer request = {.url = file->url,
				       .offset = extent.start,
				       .len = whole ? 0 : len,
				       .most_bytes = len};
	int rc;

	for (unsigned tries = 0; !whole && !file->direct && tries < LOCATION_TRIES; tries++) {
		rc = ask_location(file, request, answer, ctx);
		if (!rc)
			file->location_has_worked = true;
		if (!rc || !tfs_was_refused(answer))
			return rc;
	}
	rc = tfs_client_request(file->client, request, answer, ctx);
	if (rc && answer->redirected && !answer->from_hub && tfs_was_refused(answer))
		rc = tfs_client_request(file->client, request, answer, ctx);
	if (!rc && !whole && !file->location_has_worked)
		file->direct = true;
	if (!rc && whole)
		answer->file_bytes = answer->response.body.len;
	return rc;
}

/* A hash of what tells one content from another, or 0. A weak ETag does not do that alone. */
static uint64_t version_of(const struct tfs_response *response)
{
	struct tfs_text etag = tfs_text_in(&response->headers[TFS_ETAG]), date = {"", 0};

	if (!etag.len || tfs_text_starts(etag, "W/"))
		date = tfs_text_in(&response->headers[TFS_LAST_MODIFIED]);
	if (!etag.len && !date.len)
		return 0;
	return tfs_hash(etag.data, etag.len, tfs_hash(date.data, date.len, 0)) | 1;
}

static bool is_same_file(struct file *file, const struct tfs_answer *answer)
{
	uint64_t version = version_of(&answer->response), pinned = 0;

	return answer->file_bytes == file->chunked.source.size &&
	       (atomic_compare_exchange_strong(&file->version, &pinned, version) ||
		pinned == version);
}

static int fetch(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		 struct tfs_ctx *ctx)
{
	struct file *file = arg;
	struct tfs_cache *cache = file->chunked.runtime->cache;
	struct tfs_answer answer = {0};
	struct extent extent;
	int rc;

	pthread_mutex_lock(&file->lock);
	extent = file->extents.items[find_extent(file, key->index)];
	pthread_mutex_unlock(&file->lock);
	/* Many requests are in flight at once, so their bodies count before they are chunks. */
	tfs_cache_reserve(cache, (int64_t)(extent.end - extent.start));
	rc = ask(file, extent, &answer, ctx);
	tfs_cache_reserve(cache, -(int64_t)(extent.end - extent.start));
	if (!rc && !is_same_file(file, &answer))
		rc = fail_changed(ctx);
	if (!rc)
		*out = (struct tfs_decoded){.data = tfs_buf_take(&answer.response.body),
					    .size = extent.end - extent.start,
					    .costly = true};
	tfs_answer_free(&answer);
	/* A file that has gone must not pass for a chunk that was never written. */
	if (rc == -ENOENT)
		ctx->error.code = EIO;
	return rc ? -ctx->error.code : 0;
}

static void destroy(void *arg)
{
	struct file *file = arg;

	pthread_cond_destroy(&file->resolved);
	pthread_mutex_destroy(&file->lock);
	tfs_buf_free(&file->location);
	free(file->extents.items);
}

struct tfs_source *tfs_listed_file_new(struct tfs_runtime *runtime, struct tfs_client *client,
				       const char *url, uint64_t size, const char *sha256)
{
	static const struct tfs_chunked_ops ops = {
		.locate = locate, .decode = fetch, .destroy = destroy};
	struct file *file =
		tfs_chunked_alloc(sizeof(*file) + strlen(url) + 1, &ops, runtime, NULL, size);

	if (!file)
		return NULL;
	file->client = client;
	file->sha256 = sha256;
	pthread_mutex_init(&file->lock, NULL);
	pthread_cond_init(&file->resolved, NULL);
	memcpy(file->url, url, strlen(url) + 1);
	return &file->chunked.source;
}

/* Neither HEAD nor Accept-Ranges tells for certain whether a server gives ranges. */
int tfs_remote_file_open(struct tfs_runtime *runtime, struct tfs_client *client, const char *url,
			 struct tfs_source **source, time_t *mtime, bool *refused,
			 struct tfs_ctx *ctx)
{
	struct tfs_answer answer = {0};
	struct tm date = {0};
	int rc = tfs_client_request(
		client, (struct tfs_transfer){.url = url, .len = 1, .most_bytes = 1}, &answer, ctx);

	*refused = rc && tfs_was_refused(&answer);
	if (!rc && answer.file_bytes && !version_of(&answer.response))
		rc = tfs_cure(
			ctx,
			tfs_fail(
				ctx, TFS_EBADREPLY,
				"the server gives neither an ETag nor a date, so a change would go unseen"),
			TFS_CURE_OTHER_SERVER);
	if (!rc && !(*source = tfs_listed_file_new(runtime, client, url, answer.file_bytes, NULL)))
		rc = tfs_no_memory(ctx);
	if (!rc) {
		((struct file *)*source)->version = version_of(&answer.response);
		((struct file *)*source)->direct = !answer.redirected;
	}
	if (!rc &&
	    strptime(tfs_header(&answer.response, TFS_LAST_MODIFIED), "%a, %d %b %Y %T GMT", &date))
		*mtime = timegm(&date);
	tfs_answer_free(&answer);
	return rc;
}
