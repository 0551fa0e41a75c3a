#include "config.h"

#include "http/transfer.h"

#ifdef HAVE_LIBCURL
#include <curl/curl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/math.h"
#include "http/url.h"

#define LIBRARY "libcurl.so.4"
#define MOST_HEADER_BYTES (256 * TFS_KIB)
#define MOST_DISCARDED_BYTES (64 * TFS_KIB) /* of an error's page, to keep the connection */
#define LEAST_PROGRESS_BYTES TFS_KIB	    /* within each timeout */
#define RECEIVE_BUFFER_BYTES (128 * 1024L)
#define CANCEL_POLL_MS 50

/* libcurl brings thirty libraries, which would triple the start of every local command. */
#define CURL_FUNCTIONS(X) \
	X(easy_cleanup) \
	X(easy_getinfo) \
	X(easy_init) \
	X(easy_reset) \
	X(easy_setopt) \
	X(easy_strerror) \
	X(free) \
	X(global_init) \
	X(multi_add_handle) \
	X(multi_cleanup) \
	X(multi_info_read) \
	X(multi_init) \
	X(multi_perform) \
	X(multi_poll) \
	X(multi_remove_handle) \
	X(slist_append) \
	X(slist_free_all) \
	X(url) \
	X(url_cleanup) \
	X(url_get) \
	X(url_set) \
	X(version_info)

static struct {
#define DECLARE(name) __typeof__(curl_##name) *(name);
	CURL_FUNCTIONS(DECLARE)
#undef DECLARE
	bool is_loaded;
} curl;

static const char *const header_names[TFS_HEADER_COUNT] = {
	[TFS_CONTENT_ENCODING] = "Content-Encoding:",
	[TFS_CONTENT_LENGTH] = "Content-Length:",
	[TFS_CONTENT_RANGE] = "Content-Range:",
	[TFS_ETAG] = "ETag:",
	[TFS_LAST_MODIFIED] = "Last-Modified:",
	[TFS_LINK] = "Link:",
	[TFS_LOCATION] = "Location:",
	[TFS_RATELIMIT] = "RateLimit:",
	[TFS_RETRY_AFTER] = "Retry-After:",
	[TFS_X_ERROR_CODE] = "X-Error-Code:",
	[TFS_X_ERROR_MESSAGE] = "X-Error-Message:",
	[TFS_X_LINKED_ETAG] = "X-Linked-Etag:",
};

/* Serves one transfer at a time. The multi handle keeps the sockets, and lets a wait be cut short.
 */
struct handle {
	CURLM *multi;
	CURL *easy;
	struct handle *next;
};

struct tfs_connections {
	struct tfs_runtime *runtime;
	uint64_t timeout_ns;
	char *authorities;	  /* the user's file of certificates, or NULL */
	atomic_bool needs_bundle; /* the system's folder of certificates was not enough */
	pthread_mutex_t lock;	  /* guards the rest */
	struct handle *idle;	  /* the one that was used last comes first */
};

/* A transfer under way. */
struct exchange {
	struct tfs_connections *connections;
	const struct tfs_transfer *transfer;
	struct tfs_response *response;
	CURL *easy;
	uint64_t header_bytes, body_bytes;
	bool too_long;
	bool unwanted; /* we cut off a body that was of no use */
	char detail[CURL_ERROR_SIZE];
};

static void load_library(void)
{
	void *library = dlopen(LIBRARY, RTLD_NOW);
	bool found = library != NULL;

#define FIND(name) found = found && (curl.name = dlsym(library, "curl_" #name));
	CURL_FUNCTIONS(FIND)
#undef FIND
	curl.is_loaded = found && curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

int tfs_connections_new(struct tfs_runtime *runtime, uint64_t timeout_ns,
			struct tfs_connections **out, struct tfs_ctx *ctx)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const char *named = getenv("SSL_CERT_FILE");
	struct tfs_connections *connections;
	char *authorities = NULL;

	pthread_once(&once, load_library);
	if (!curl.is_loaded)
		return tfs_cure(ctx, tfs_fail(ctx, ELIBACC, "cannot load " LIBRARY),
				"install libcurl 7.70 or later");
	/* A daemon leaves its working directory. */
	if (named && named[0] && !(authorities = realpath(named, NULL)))
		return tfs_cure(ctx, tfs_fail_errno(ctx, "open SSL_CERT_FILE"),
				"correct it or unset it");
	connections = calloc(1, sizeof(*connections));
	if (!connections) {
		free(authorities);
		return tfs_no_memory(ctx);
	}
	connections->runtime = runtime;
	connections->timeout_ns = timeout_ns;
	connections->authorities = authorities;
	connections->needs_bundle = authorities || !curl.version_info(CURLVERSION_NOW)->capath;
	pthread_mutex_init(&connections->lock, NULL);
	*out = connections;
	return 0;
}

static void free_handle(struct handle *handle)
{
	curl.easy_cleanup(handle->easy);
	curl.multi_cleanup(handle->multi);
	free(handle);
}

void tfs_connections_free(struct tfs_connections *connections)
{
	if (!connections)
		return;
	for (struct handle *handle = connections->idle, *next; handle; handle = next) {
		next = handle->next;
		free_handle(handle);
	}
	pthread_mutex_destroy(&connections->lock);
	free(connections->authorities);
	free(connections);
}

static struct handle *get_handle(struct tfs_connections *connections)
{
	struct handle *handle;

	pthread_mutex_lock(&connections->lock);
	handle = connections->idle;
	if (handle)
		connections->idle = handle->next;
	pthread_mutex_unlock(&connections->lock);
	if (handle || !(handle = calloc(1, sizeof(*handle))))
		return handle;
	handle->multi = curl.multi_init();
	handle->easy = curl.easy_init();
	if (handle->multi && handle->easy)
		return handle;
	free_handle(handle);
	return NULL;
}

static void put_handle(struct tfs_connections *connections, struct handle *handle)
{
	curl.easy_reset(handle->easy);
	pthread_mutex_lock(&connections->lock);
	handle->next = connections->idle;
	connections->idle = handle;
	pthread_mutex_unlock(&connections->lock);
}

void tfs_response_free(struct tfs_response *response)
{
	for (size_t i = 0; i < TFS_HEADER_COUNT; i++)
		tfs_buf_free(&response->headers[i]);
	tfs_buf_free(&response->body);
	*response = (struct tfs_response){0};
}

static void keep_header(struct tfs_buf *kept, const char *value, const char *end)
{
	while (value < end && (unsigned char)value[0] <= ' ')
		value++;
	while (value < end && (unsigned char)end[-1] <= ' ')
		end--;
	if (kept->len)
		tfs_buf_puts(kept, ", ");
	tfs_buf_add(kept, value, (size_t)(end - value));
}

static size_t on_header(char *line, size_t one, size_t len, void *arg)
{
	struct exchange *exchange = arg;
	struct tfs_response *response = exchange->response;

	(void)one;
	exchange->header_bytes += len;
	exchange->too_long = exchange->header_bytes > MOST_HEADER_BYTES;
	/* What came before was an interim reply, or a proxy's. */
	if (!exchange->body_bytes && tfs_text_starts((struct tfs_text){line, len}, "HTTP/"))
		tfs_response_free(response);
	for (size_t i = 0; i < TFS_HEADER_COUNT; i++) {
		size_t name_len = strlen(header_names[i]);

		if (len >= name_len && strncasecmp(line, header_names[i], name_len) == 0)
			keep_header(&response->headers[i], line + name_len, line + len);
	}
	return exchange->too_long ? 0 : len;
}

static size_t on_body(char *bytes, size_t one, size_t len, void *arg)
{
	struct exchange *exchange = arg;
	struct tfs_runtime *runtime = exchange->connections->runtime;
	struct tfs_buf *body = &exchange->response->body;
	long status = 0;

	(void)one;
	exchange->body_bytes += len;
	runtime->bytes_fetched += len;
	runtime->source_bytes_read += len;
	curl.easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &status);
	if (status != tfs_wanted_status(exchange->transfer)) {
		exchange->unwanted = status < 300 || exchange->body_bytes > MOST_DISCARDED_BYTES;
		return exchange->unwanted ? 0 : len;
	}
	exchange->too_long = exchange->body_bytes > exchange->transfer->most_bytes;
	/* A range's room is made at once, to spare copies. */
	if (!body->len && tfs_buf_extend(body, (size_t)exchange->transfer->len))
		tfs_buf_truncate(body, 0);
	if (!exchange->too_long)
		tfs_buf_add(body, bytes, len);
	return exchange->too_long || body->failed ? 0 : len;
}

static int on_socket(void *unused, curl_socket_t socket, curlsocktype purpose)
{
	(void)unused;
	(void)purpose;
	fcntl(socket, F_SETFD, FD_CLOEXEC);
	return CURL_SOCKOPT_OK;
}

/* False if there is no memory. The caller frees the list either way. */
static bool list_headers(const struct tfs_transfer *transfer, struct curl_slist **list)
{
	struct tfs_buf line = {0};
	bool made = (*list = curl.slist_append(NULL, "Accept-Encoding: identity"));

	if (made && transfer->token) {
		tfs_buf_printf(&line, "Authorization: Bearer %s", transfer->token);
		made = !line.failed && curl.slist_append(*list, line.data);
	}
	tfs_buf_free(&line);
	return made;
}

/* libcurl verifies certificates and host names unless it is told not to. */
static bool set_options(struct exchange *exchange, struct curl_slist *headers, bool with_bundle)
{
	const struct tfs_transfer *transfer = exchange->transfer;
	const char *authorities = exchange->connections->authorities;
	CURL *easy = exchange->easy;
	char range[48];

	snprintf(range, sizeof(range), "%" PRIu64 "-%" PRIu64, transfer->offset,
		 transfer->offset + transfer->len - 1);
	curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl.easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	curl.easy_setopt(easy, CURLOPT_NOBODY, (long)transfer->head);
	curl.easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
	curl.easy_setopt(easy, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_BYTES);
	curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->detail);
	curl.easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_socket);
	curl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl.easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
	curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl.easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	curl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* cancelling does not wait for DNS */
#endif
	return !curl.easy_setopt(easy, CURLOPT_URL, transfer->url) &&
	       !curl.easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) &&
	       !curl.easy_setopt(easy, CURLOPT_RANGE, transfer->len ? range : NULL) &&
	       ((with_bundle && !authorities) ||
		!curl.easy_setopt(easy, CURLOPT_CAINFO, authorities));
}

/* Runs the transfer to its end, unless it is cancelled. */
static int drive(struct exchange *exchange, CURLM *multi, CURLcode *result, struct tfs_ctx *ctx)
{
	uint64_t timeout_ns = exchange->connections->timeout_ns;
	uint64_t deadline_ns = tfs_now_ns() + timeout_ns, counted = 0;
	const CURLMsg *message;
	int rc = 0, count;

	while (!rc) {
		if (curl.multi_perform(multi, &count) != CURLM_OK)
			return tfs_no_memory(ctx);
		message = curl.multi_info_read(multi, &count);
		if (exchange->body_bytes - counted >= LEAST_PROGRESS_BYTES) {
			counted = exchange->body_bytes;
			deadline_ns = tfs_now_ns() + timeout_ns;
		}
		if (message || tfs_now_ns() > deadline_ns) {
			*result = message ? message->data.result : CURLE_OPERATION_TIMEDOUT;
			return 0;
		}
		tfs_pool_widen(exchange->connections->runtime->pool);
		curl.multi_poll(multi, NULL, 0, CANCEL_POLL_MS, NULL);
		rc = tfs_check_cancel(ctx);
	}
	return rc;
}

static bool lacked_memory(const struct tfs_response *response)
{
	bool failed = response->body.failed;

	for (size_t i = 0; i < TFS_HEADER_COUNT; i++)
		failed |= response->headers[i].failed;
	return failed;
}

/* libcurl's details can quote a URL or a proxy's password, so only those of TLS are passed on. */
static int explain(const struct exchange *exchange, CURLcode result, struct tfs_ctx *ctx)
{
	const char *reason = curl.easy_strerror(result);

	if (result == CURLE_OUT_OF_MEMORY || lacked_memory(exchange->response))
		return tfs_no_memory(ctx);
	if (result == CURLE_OK || exchange->unwanted)
		return 0;
	if (exchange->too_long)
		return tfs_cure(
			ctx,
			tfs_fail(ctx, TFS_EBADREPLY, "a reply is over its limit of %s",
				 tfs_size_text(exchange->body_bytes ? exchange->transfer->most_bytes
								    : MOST_HEADER_BYTES)
					 .text),
			TFS_CURE_OTHER_SERVER);
	if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
		return tfs_cure(ctx,
				tfs_fail(ctx, EKEYREJECTED, "its certificate is not trusted (%s)",
					 exchange->detail),
				"if you trust its issuer, name that one's file in SSL_CERT_FILE");
	if (result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_RESOLVE_PROXY ||
	    result == CURLE_COULDNT_CONNECT || result == CURLE_SSL_CONNECT_ERROR)
		return tfs_cure(ctx, tfs_fail(ctx, TFS_EUNREACHABLE, "out of reach (%s)", reason),
				"check the network, the address and any proxy, and try again");
	return tfs_cure(ctx, tfs_fail(ctx, TFS_EBROKEN, "no whole reply (%s)", reason),
			"check the network, and try again");
}

static int transfer_once(struct tfs_connections *connections, const struct tfs_transfer *transfer,
			 bool with_bundle, struct tfs_response *response, struct tfs_ctx *ctx)
{
	struct exchange exchange = {
		.connections = connections, .transfer = transfer, .response = response};
	struct handle *handle = get_handle(connections);
	struct curl_slist *headers = NULL;
	CURLcode result = CURLE_OUT_OF_MEMORY;
	int rc = 0;

	tfs_response_free(response);
	if (!handle)
		return tfs_no_memory(ctx);
	exchange.easy = handle->easy;
	if (list_headers(transfer, &headers) && set_options(&exchange, headers, with_bundle) &&
	    curl.multi_add_handle(handle->multi, handle->easy) == CURLM_OK) {
		connections->runtime->requests++;
		rc = drive(&exchange, handle->multi, &result, ctx);
		curl.multi_remove_handle(handle->multi, handle->easy);
	}
	if (!rc)
		rc = explain(&exchange, result, ctx);
	if (!rc)
		curl.easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &response->status);
	put_handle(connections, handle);
	curl.slist_free_all(headers);
	return rc;
}

/*
 * OpenSSL parses all of the system's bundle of certificates for each connection, which takes as
 * long as a round trip. In the system's folder it looks up only the one that it needs.
 */
int tfs_transfer(struct tfs_connections *connections, const struct tfs_transfer *transfer,
		 struct tfs_response *response, struct tfs_ctx *ctx)
{
	bool with_bundle = connections->needs_bundle;
	int rc = transfer_once(connections, transfer, with_bundle, response, ctx);

	if (rc != -EKEYREJECTED || with_bundle)
		return rc;
	connections->needs_bundle = true;
	return transfer_once(connections, transfer, true, response, ctx);
}

static bool is_web(const char *url)
{
	return tfs_url_has_scheme(url, "http://") || tfs_url_has_scheme(url, "https://");
}

static bool add_part(CURLU *parsed, CURLUPart part, unsigned flags, const char *after,
		     struct tfs_buf *out)
{
	char *text = NULL;
	bool found = curl.url_get(parsed, part, &text, flags) == CURLUE_OK;

	if (found)
		tfs_buf_printf(out, "%s%s", text, after);
	curl.free(text);
	return found && !out->failed;
}

bool tfs_url_origin(const char *url, struct tfs_buf *origin)
{
	CURLU *parsed = curl.url();
	bool valid = parsed && is_web(url) && !curl.url_set(parsed, CURLUPART_URL, url, 0) &&
		     add_part(parsed, CURLUPART_SCHEME, 0, "://", origin) &&
		     add_part(parsed, CURLUPART_HOST, 0, ":", origin) &&
		     add_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT, "", origin);

	curl.url_cleanup(parsed);
	return valid;
}

/* "USER:PASSWORD@", or the empty place for it. */
static struct tfs_text login_of(const char *url)
{
	const char *authority = strstr(url, "://") + strlen("://");
	const char *at = memrchr(authority, '@', strcspn(authority, "/?#"));

	return (struct tfs_text){authority, at ? (size_t)(at + 1 - authority) : 0};
}

/* A login stays with its origin, as it would for a relative reference. */
static void add_absolute(const char *url, const char *reference, struct tfs_buf *target)
{
	struct tfs_text login = login_of(url), place = login_of(reference);
	struct tfs_buf from = {0}, to = {0};

	tfs_buf_add(target, reference, (size_t)(place.data - reference));
	if (!place.len && tfs_url_origin(url, &from) && tfs_url_origin(reference, &to) &&
	    strcmp(from.data, to.data) == 0)
		tfs_buf_add(target, login.data, login.len);
	tfs_buf_puts(target, place.data);
	tfs_buf_free(&from);
	tfs_buf_free(&to);
}

bool tfs_url_follow(const char *url, const char *reference, struct tfs_buf *target)
{
	CURLU *parsed = curl.url();
	bool valid = parsed && reference[0] && !curl.url_set(parsed, CURLUPART_URL, url, 0) &&
		     !curl.url_set(parsed, CURLUPART_URL, reference, 0);

	if (valid && tfs_is_url(reference))
		add_absolute(url, reference, target);
	else if (valid)
		add_part(parsed, CURLUPART_URL, 0, "", target);
	curl.url_cleanup(parsed);
	return valid && is_web(tfs_buf_text(target));
}
#endif
