#include "config.h"

#include "http/status.h"

#include <inttypes.h>

#include "base/math.h"

#define LOG_IN "run hf auth login, or set HF_TOKEN"

/* The first row that fits counts. A field that is left out fits any reply. */
static const struct meaning {
	const char *hub_code, *hub_message;
	long status;
	enum {
		ANYONE,
		HUB,
		HUB_WITH_TOKEN
	} from;
	int code;
	const char *cause, *cure;
} meanings[] = {
	{"GatedRepo", NULL, 403, HUB, EACCES,
	 "the repository is gated, and your account has no access",
	 "ask for it on the repository's page"},
	{"GatedRepo", NULL, 0, HUB, EACCES, "the repository is gated",
	 "accept its terms on its page, then " LOG_IN},
	{"GatedRepo", NULL, 0, ANYONE, EACCES, "the repository is gated",
	 "name it as hf://ORG/NAME/FILE, which sends your token"},
	{"RevisionNotFound", NULL, 0, HUB, ENOENT, "the repository has no such revision",
	 "check the branch, tag or commit after the @"},
	{"EntryNotFound", NULL, 0, HUB, ENOENT, "the repository has no such file",
	 "check the path"},
	{NULL, "Access to this resource is disabled.", 0, HUB, EACCES, "the repository is disabled",
	 "see its page"},
	{NULL, "Invalid credentials in Authorization header", 401, HUB, EACCES,
	 "the token is wrong or has expired", LOG_IN},
	{"RepoNotFound", NULL, 0, HUB_WITH_TOKEN, ENOENT,
	 "no such repository, or a private one that your token may not read",
	 "check the name, and the token's rights"},
	{"RepoNotFound", NULL, 0, HUB, ENOENT, "no such repository, or a private one",
	 "check the name; for a private one " LOG_IN},
	{NULL, NULL, 401, HUB, EACCES, "no such repository, or a private one",
	 "check the name; for a private one " LOG_IN},
	{NULL, NULL, 403, HUB_WITH_TOKEN, EACCES, "the token lacks the right to read it",
	 "use a token that has it"},
	{NULL, NULL, 429, HUB_WITH_TOKEN, TFS_EOVERLOADED, "rate-limited", "try again later"},
	{NULL, NULL, 429, HUB, TFS_EOVERLOADED, "rate-limited",
	 "try again later; for a higher limit " LOG_IN},
	{NULL, NULL, 429, ANYONE, TFS_EOVERLOADED, "rate-limited", "try again later"},
	{NULL, NULL, 401, ANYONE, EACCES, "it needs a login", "give one as USER:PASSWORD@HOST"},
	{NULL, NULL, 403, ANYONE, EACCES, "access is denied",
	 "check the URL; if it is signed and has expired, get a new one"},
	{NULL, NULL, 404, ANYONE, ENOENT, "not found", "check the URL"},
	{NULL, NULL, 410, ANYONE, ENOENT, "not found", "check the URL"},
	{NULL, NULL, 408, ANYONE, TFS_EOVERLOADED, "the server failed", "try again later"},
	{NULL, NULL, 500, ANYONE, TFS_EOVERLOADED, "the server failed", "try again later"},
	{NULL, NULL, 0, ANYONE, EREMOTEIO, "the request was refused", "check the URL"},
};

static bool header_fits(const struct tfs_response *response, enum tfs_header header,
			const char *wanted)
{
	return !wanted || strcmp(tfs_header(response, header), wanted) == 0;
}

static bool fits(const struct meaning *meaning, const struct tfs_answer *answer)
{
	/* Any failure of a server or a proxy counts as 500, but 501 says that it never will. */
	long status = answer->response.status > 501 ? 500 : answer->response.status;

	return header_fits(&answer->response, TFS_X_ERROR_CODE, meaning->hub_code) &&
	       header_fits(&answer->response, TFS_X_ERROR_MESSAGE, meaning->hub_message) &&
	       (!meaning->status || meaning->status == status) &&
	       (meaning->from != HUB || answer->from_hub) &&
	       (meaning->from != HUB_WITH_TOKEN || answer->sent_token);
}

/* The server's own words are not shown: they may repeat a token or a signature. */
int tfs_fail_status(const struct tfs_answer *answer, struct tfs_ctx *ctx)
{
	uint64_t seconds = tfs_asked_wait_seconds(&answer->response);
	const struct meaning *meaning = meanings;
	long status = answer->response.status;

	while (!fits(meaning, answer))
		meaning++;
	if (seconds && meaning->code == TFS_EOVERLOADED)
		tfs_error_set(ctx, meaning->code, "%s for the next %" PRIu64 " s (HTTP %ld)",
			      meaning->cause, seconds, status);
	else
		tfs_error_set(ctx, meaning->code, "%s (HTTP %ld)", meaning->cause, status);
	return tfs_cure(ctx, -meaning->code, meaning->cure);
}

static bool starts_with_number(const char *text, uint64_t *number)
{
	return tfs_text_to_u64((struct tfs_text){text, strspn(text, "0123456789")}, number);
}

/* RateLimit comes with every reply of the Hub, so it tells of a wait only if nothing remains. */
uint64_t tfs_asked_wait_seconds(const struct tfs_response *response)
{
	static const char used_up[] = ";r=0;t=";
	const char *limit = strstr(tfs_header(response, TFS_RATELIMIT), used_up);
	uint64_t seconds;

	if (response->status == 429 && limit &&
	    starts_with_number(limit + strlen(used_up), &seconds))
		return tfs_min(seconds, UINT32_MAX) + 1; /* it is rounded down */
	return tfs_text_to_u64(tfs_text_in(&response->headers[TFS_RETRY_AFTER]), &seconds)
		       ? tfs_min(seconds, UINT32_MAX)
		       : 0;
}
