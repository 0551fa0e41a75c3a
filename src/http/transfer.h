/* One exchange with a server. This is the only code that knows libcurl. Thread-safe. */
#ifndef TFS_HTTP_TRANSFER_H
#define TFS_HTTP_TRANSFER_H

#include "base/text.h"
#include "cache/runtime.h"

/* How an exchange can fail. None of these says that the model is damaged. */
#define TFS_EUNREACHABLE EHOSTUNREACH
#define TFS_EBROKEN ECONNRESET /* it began, and did not end */
#define TFS_EBADREPLY EPROTO

#define TFS_CURE_OTHER_SERVER "use another server, or download the file"

enum tfs_header {
	TFS_CONTENT_ENCODING,
	TFS_CONTENT_LENGTH,
	TFS_CONTENT_RANGE,
	TFS_ETAG,
	TFS_LAST_MODIFIED,
	TFS_LINK,
	TFS_LOCATION,
	TFS_RATELIMIT,
	TFS_RETRY_AFTER,
	TFS_X_ERROR_CODE,
	TFS_X_ERROR_MESSAGE,
	TFS_X_LINKED_ETAG,
	TFS_HEADER_COUNT
};

struct tfs_transfer {
	const char *url;
	const char *token;    /* or NULL */
	uint64_t offset, len; /* a range, unless `len` is 0 */
	uint64_t most_bytes;  /* of the body */
	bool head;
};

/* The status with which a transfer succeeds. */
static inline long tfs_wanted_status(const struct tfs_transfer *transfer)
{
	return transfer->len ? 206 : 200;
}

/* All zeros is none. Any of its texts may hold a secret, or be hostile. */
struct tfs_response {
	long status;
	struct tfs_buf headers[TFS_HEADER_COUNT]; /* repeated ones are joined with commas */
	struct tfs_buf body;			  /* only of the wanted status */
};

static inline const char *tfs_header(const struct tfs_response *response, enum tfs_header header)
{
	return tfs_buf_text(&response->headers[header]);
}

void tfs_response_free(struct tfs_response *response);

/* Open connections, kept for the next transfer. They have no thread, and so survive a fork. */
struct tfs_connections;

/* Loads libcurl. A transfer fails once it has all but stood still for `timeout_ns`. */
int tfs_connections_new(struct tfs_runtime *runtime, uint64_t timeout_ns,
			struct tfs_connections **connections, struct tfs_ctx *ctx);
void tfs_connections_free(struct tfs_connections *connections);

/* Replaces the response. Any status is a success here, and no redirect is followed. */
int tfs_transfer(struct tfs_connections *connections, const struct tfs_transfer *transfer,
		 struct tfs_response *response, struct tfs_ctx *ctx);

/*
 * These two read a URL as libcurl will, once it is loaded. They return false for one that is
 * malformed or neither http nor https.
 */

/* Appends "SCHEME://HOST:PORT". */
bool tfs_url_origin(const char *url, struct tfs_buf *origin);

/* Appends where a reference in the reply to `url` leads. A signed one stays byte for byte. */
bool tfs_url_follow(const char *url, const char *reference, struct tfs_buf *target);

#endif
