#include "config.h"

#include "http/client.h"

#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/math.h"
#include "http/status.h"
#include "http/url.h"

#define MOST_REDIRECTS 10
#define USUAL_TIMEOUT_SECONDS 10
#define LONGEST_TIMEOUT_SECONDS 3600
#define MOST_RETRIES 7		    /* their pauses double, and add up to the patience */
#define MOST_ASKED_WAIT_SECONDS 330 /* in all; the Hub's limits last five minutes */
#define PATIENCE_IN_TIMEOUTS 2
#define CANCEL_POLL_NS (50 * TFS_NS_PER_MS)

struct tfs_client {
	struct tfs_runtime *runtime;
	struct tfs_connections *connections;
	uint64_t patience_ns; /* how long a server may fail before we stop retrying */
	struct tfs_buf hub_origin;
	tfs_token_fn *read_token;
	atomic_bool has_worked;
	pthread_mutex_t lock; /* guards the rest */
	struct tfs_buf token;
	uint64_t failing_since_ns, failed_ns; /* with no success between them; or 0 */
};

static uint64_t timeout_ns(void)
{
	const char *text = getenv("HF_HUB_DOWNLOAD_TIMEOUT");
	double seconds = text ? strtod(text, NULL) : 0;

	if (!(seconds > 0 && seconds <= LONGEST_TIMEOUT_SECONDS))
		seconds = USUAL_TIMEOUT_SECONDS;
	return (uint64_t)(seconds * TFS_NS_PER_SECOND);
}

int tfs_client_new(struct tfs_runtime *runtime, struct tfs_client **out, struct tfs_ctx *ctx)
{
	struct tfs_client *client = calloc(1, sizeof(*client));
	int rc;

	if (!client)
		return tfs_no_memory(ctx);
	pthread_mutex_init(&client->lock, NULL);
	client->runtime = runtime;
	client->patience_ns = PATIENCE_IN_TIMEOUTS * timeout_ns();
	rc = tfs_connections_new(runtime, timeout_ns(), &client->connections, ctx);
	if (rc)
		tfs_client_free(client);
	else
		*out = client;
	return rc;
}

void tfs_client_free(struct tfs_client *client)
{
	if (!client)
		return;
	tfs_connections_free(client->connections);
	pthread_mutex_destroy(&client->lock);
	tfs_buf_free(&client->hub_origin);
	tfs_buf_free(&client->token);
	free(client);
}

int tfs_client_set_hub(struct tfs_client *client, const char *endpoint, tfs_token_fn *read_token,
		       struct tfs_ctx *ctx)
{
	if (!tfs_url_origin(endpoint, &client->hub_origin))
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "HF_ENDPOINT is no http or https URL"),
				"correct it or unset it");
	client->read_token = read_token;
	read_token(&client->token);
	return tfs_buf_check(&client->token, ctx);
}

bool tfs_client_is_hub(const struct tfs_client *client, const char *url)
{
	struct tfs_buf origin = {0};
	bool is_hub = tfs_url_origin(url, &origin) &&
		      strcasecmp(origin.data, tfs_buf_text(&client->hub_origin)) == 0;

	tfs_buf_free(&origin);
	return is_hub;
}

/* Replaces `token` with the one that is current. After a refusal, a new login may have made one. */
static void copy_token(struct tfs_client *client, bool refused, struct tfs_buf *token)
{
	tfs_buf_truncate(token, 0);
	if (refused)
		client->read_token(token);
	pthread_mutex_lock(&client->lock);
	if (token->len && !token->failed) {
		struct tfs_buf old = client->token;

		client->token = *token;
		*token = old;
		tfs_buf_truncate(token, 0);
	}
	tfs_buf_puts(token, tfs_buf_text(&client->token));
	pthread_mutex_unlock(&client->lock);
}

static int ask_hub(struct tfs_client *client, struct tfs_transfer request,
		   struct tfs_answer *answer, struct tfs_ctx *ctx)
{
	struct tfs_buf tokens[2] = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < TFS_COUNT(tokens); i++) {
		copy_token(client, i > 0, &tokens[i]);
		rc = tfs_buf_check(&tokens[i], ctx);
		if (rc || (i && strcmp(tokens[0].data, tokens[1].data) == 0))
			break;
		answer->sent_token = tokens[i].len > 0;
		request.token = answer->sent_token ? tokens[i].data : NULL;
		rc = tfs_transfer(client->connections, &request, &answer->response, ctx);
		if (answer->response.status != 401)
			break;
	}
	tfs_buf_free(&tokens[0]);
	tfs_buf_free(&tokens[1]);
	return rc;
}

static bool is_redirect(long status)
{
	return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

static int fail_reply(struct tfs_ctx *ctx, const char *cause)
{
	return tfs_cure(ctx, tfs_fail(ctx, TFS_EBADREPLY, "%s", cause), TFS_CURE_OTHER_SERVER);
}

static int take_redirect(struct tfs_answer *answer, struct tfs_ctx *ctx)
{
	struct tfs_buf next = {0};
	int rc = 0;

	if (!tfs_url_follow(answer->url.data, tfs_header(&answer->response, TFS_LOCATION), &next))
		rc = fail_reply(ctx, "it redirects to something that is no http or https URL");
	else if (tfs_url_has_scheme(answer->url.data, "https:") &&
		 !tfs_url_has_scheme(next.data, "https:"))
		rc = fail_reply(ctx, "it redirects from https down to http");
	tfs_buf_free(rc ? &next : &answer->url);
	if (!rc)
		answer->url = next;
	answer->redirected = true;
	return rc;
}

/* Each hop is a request of its own, so nothing of one reaches the next but the range. */
static int follow_redirects(struct tfs_client *client, struct tfs_transfer request,
			    struct tfs_answer *answer, struct tfs_ctx *ctx)
{
	int rc;

	tfs_answer_free(answer);
	tfs_buf_puts(&answer->url, request.url);
	rc = tfs_buf_check(&answer->url, ctx);
	for (unsigned hops = 0; !rc && hops <= MOST_REDIRECTS; hops++) {
		request.url = answer->url.data;
		request.token = NULL;
		answer->sent_token = false;
		answer->from_hub = tfs_client_is_hub(client, request.url);
		rc = answer->from_hub
			     ? ask_hub(client, request, answer, ctx)
			     : tfs_transfer(client->connections, &request, &answer->response, ctx);
		if (rc || !is_redirect(answer->response.status))
			return rc;
		rc = take_redirect(answer, ctx);
		if (request.head && tfs_is_url(tfs_header(&answer->response, TFS_LOCATION)) &&
		    !(answer->from_hub && tfs_client_is_hub(client, answer->url.data)))
			return rc;
	}
	return rc ? rc
		  : tfs_cure(ctx,
			     tfs_fail(ctx, ELOOP, "more redirects than the limit of %d",
				      MOST_REDIRECTS),
			     TFS_CURE_OTHER_SERVER);
}

/* Takes `lead` and the number after it from the start of *text. */
static bool take_number(const char **text, const char *lead, uint64_t *number)
{
	struct tfs_text digits;

	if (strncasecmp(*text, lead, strlen(lead)) != 0)
		return false;
	digits.data = *text + strlen(lead);
	digits.len = strspn(digits.data, "0123456789");
	*text = digits.data + digits.len;
	return tfs_text_to_u64(digits, number);
}

static int check_range(const struct tfs_transfer *request, struct tfs_answer *answer,
		       struct tfs_ctx *ctx)
{
	const char *range = tfs_header(&answer->response, TFS_CONTENT_RANGE);
	uint64_t first, last, total;

	if (!take_number(&range, "bytes ", &first) || !take_number(&range, "-", &last) ||
	    !take_number(&range, "/", &total) || *range || last >= total ||
	    total > TFS_MAX_FILE_BYTES)
		return fail_reply(ctx, "it does not say which range it sends, of how many bytes");
	if (first != request->offset || last != request->offset + request->len - 1)
		return fail_reply(ctx, "it sends another range than was asked for");
	if (answer->response.body.len != request->len)
		return tfs_cure(ctx, tfs_fail(ctx, TFS_EBROKEN, "it sends only part of a range"),
				TFS_CURE_OTHER_SERVER);
	answer->file_bytes = total;
	return 0;
}

static bool says_empty(const struct tfs_response *response)
{
	if (response->status == 416)
		return strcmp(tfs_header(response, TFS_CONTENT_RANGE), "bytes */0") == 0;
	return response->status == 200 &&
	       strcmp(tfs_header(response, TFS_CONTENT_LENGTH), "0") == 0;
}

static int check_answer(const struct tfs_transfer *request, struct tfs_answer *answer,
			struct tfs_ctx *ctx)
{
	const struct tfs_response *response = &answer->response;
	const char *encoding = tfs_header(response, TFS_CONTENT_ENCODING);

	if (is_redirect(response->status) || (request->len && says_empty(response)))
		return 0;
	if (request->len && response->status == 200)
		return fail_reply(ctx, "it ignores ranges, and sends the whole file");
	if (response->status == 416)
		return tfs_cure(ctx, tfs_fail(ctx, ESTALE, "the file has become shorter"),
				TFS_CURE_CHANGED);
	if (response->status != tfs_wanted_status(request))
		return tfs_fail_status(answer, ctx);
	if (encoding[0] && strcasecmp(encoding, "identity") != 0)
		return fail_reply(ctx, "it sends the file with a Content-Encoding");
	return request->len ? check_range(request, answer, ctx) : 0;
}

/* A server that has never worked is more likely mistyped or unfit than in trouble. */
static bool may_pass(const struct tfs_client *client, int rc)
{
	return rc == -TFS_EOVERLOADED || rc == -TFS_EBROKEN ||
	       (client->has_worked && (rc == -TFS_EUNREACHABLE || rc == -TFS_EBADREPLY));
}

/*
 * Notes a failure, and says whether to go on. All requests share the patience, so that once a
 * server is known to be down each gets one try, and a command does not wait again for every file.
 */
static bool has_patience(struct tfs_client *client, uint64_t began_ns, uint64_t asked_seconds)
{
	uint64_t next_ns = tfs_now_ns() + asked_seconds * TFS_NS_PER_SECOND;
	bool has;

	pthread_mutex_lock(&client->lock);
	if (!client->failing_since_ns || began_ns > client->failed_ns + client->patience_ns)
		client->failing_since_ns = began_ns;
	has = next_ns < client->failing_since_ns +
				(asked_seconds ? MOST_ASKED_WAIT_SECONDS * TFS_NS_PER_SECOND
					       : client->patience_ns);
	client->failed_ns = has ? next_ns : tfs_now_ns();
	pthread_mutex_unlock(&client->lock);
	return has;
}

static void note_success(struct tfs_client *client, const struct tfs_transfer *request)
{
	client->has_worked = true;
	pthread_mutex_lock(&client->lock);
	/* The Hub may well redirect us while the server of its files is down. */
	if (!request->head)
		client->failing_since_ns = 0;
	pthread_mutex_unlock(&client->lock);
}

static int pause_for(uint64_t ns, struct tfs_ctx *ctx)
{
	uint64_t until_ns = tfs_now_ns() + ns;
	int rc = 0;

	for (uint64_t now_ns; !rc && (now_ns = tfs_now_ns()) < until_ns;) {
		tfs_sleep_ns(tfs_min(until_ns - now_ns, CANCEL_POLL_NS));
		rc = tfs_check_cancel(ctx);
	}
	return rc;
}

/* Says which server failed, by its origin alone. */
static int blame_server(const struct tfs_answer *answer, int rc, struct tfs_ctx *ctx)
{
	struct tfs_buf origin = {0};

	if (!tfs_ends_request(rc) && tfs_url_origin(tfs_buf_text(&answer->url), &origin))
		tfs_error_prefix(ctx, "%s", origin.data);
	tfs_buf_free(&origin);
	return rc;
}

int tfs_client_request(struct tfs_client *client, struct tfs_transfer request,
		       struct tfs_answer *answer, struct tfs_ctx *ctx)
{
	for (unsigned retries = 0;; retries++) {
		uint64_t began_ns = tfs_now_ns(), asked;
		int rc = follow_redirects(client, request, answer, ctx);

		if (!rc)
			rc = check_answer(&request, answer, ctx);
		ctx->waited_ns += tfs_now_ns() - began_ns;
		if (!rc) {
			note_success(client, &request);
			return 0;
		}
		asked = tfs_asked_wait_seconds(&answer->response);
		if (!may_pass(client, rc) || retries == MOST_RETRIES ||
		    !has_patience(client, began_ns, asked))
			return blame_server(answer, rc, ctx);
		if (asked)
			client->runtime->paused_until_ns = tfs_now_ns() + asked * TFS_NS_PER_SECOND;
		rc = pause_for(asked ? asked * TFS_NS_PER_SECOND
				     : client->patience_ns >> (MOST_RETRIES - retries),
			       ctx);
		if (rc)
			return rc;
	}
}

bool tfs_was_refused(const struct tfs_answer *answer)
{
	long status = answer->response.status;

	/* Some stores say 400 of a signature that has expired, and 501 is for HEAD. */
	return (status >= 400 && status <= 405) || status == 410 || status == 501;
}

void tfs_answer_free(struct tfs_answer *answer)
{
	tfs_response_free(&answer->response);
	tfs_buf_free(&answer->url);
	*answer = (struct tfs_answer){0};
}
