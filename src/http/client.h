/* Checked requests: redirects, the token, ranges and retries. Thread-safe. */
#ifndef TFS_HTTP_CLIENT_H
#define TFS_HTTP_CLIENT_H

#include "http/transfer.h"

#define TFS_CURE_CHANGED "run the command or mount it again"

struct tfs_client;

int tfs_client_new(struct tfs_runtime *runtime, struct tfs_client **client, struct tfs_ctx *ctx);
void tfs_client_free(struct tfs_client *client);

/* Appends the user's token, or nothing. */
typedef void tfs_token_fn(struct tfs_buf *token);

/*
 * Before the first request. The origin of `endpoint`, and no other, is the Hub and gets the token,
 * which is read again when the Hub refuses it.
 */
int tfs_client_set_hub(struct tfs_client *client, const char *endpoint, tfs_token_fn *read_token,
		       struct tfs_ctx *ctx);

/* Whether the URL has the Hub's origin. */
bool tfs_client_is_hub(const struct tfs_client *client, const char *url);

/* All zeros is none. */
struct tfs_answer {
	struct tfs_response response; /* the last one */
	struct tfs_buf url;	      /* where the redirects ended, which may be a secret */
	bool redirected;
	bool from_hub, sent_token;
	uint64_t file_bytes; /* of the file that a range is from */
};

void tfs_answer_free(struct tfs_answer *answer);

/*
 * Replaces the answer, which the caller frees after a failure too. On success its body is whole and
 * not encoded, and is exactly the range, if there is one; an empty file gives no bytes for any. A
 * HEAD stops short of the first absolute redirect, since a URL signed for GET may refuse it. The
 * request's own `token` is ignored.
 */
int tfs_client_request(struct tfs_client *client, struct tfs_transfer request,
		       struct tfs_answer *answer, struct tfs_ctx *ctx);

/* Whether the server said that we may not have this, or that it is not there. */
bool tfs_was_refused(const struct tfs_answer *answer);

#endif
