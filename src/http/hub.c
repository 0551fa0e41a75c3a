#include "config.h"

#include "http/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/math.h"
#include "http/url.h"
#include "hub/names.h"

#define USUAL_ENDPOINT "https://huggingface.co"
#define COMMIT_HEX_BYTES 40
#define DOWNLOAD_QUERY "?download=true" /* as the Hub's pages end their links */
#define MOST_TOKEN_BYTES 8192
#define MOST_REPLY_BYTES (64 * TFS_MIB)
#define MOST_PAGES 2000 /* each has a thousand entries */

/* One tfs_repository_read(). */
struct reader {
	struct tfs_repository *repository;
	struct tfs_client *client;
	struct tfs_buf api_url; /* of the repository, with a final slash */
	struct tfs_buf revision;
	char commit[COMMIT_HEX_BYTES + 1];
	struct tfs_buf url; /* of the next call */
	struct tfs_answer answer;
};

/* NULL if it is unset or empty. */
static const char *setting(const char *variable)
{
	const char *value = getenv(variable);

	return value && value[0] ? value : NULL;
}

static bool is_on(const char *variable)
{
	static const char *const words[] = {"1", "on", "yes", "true"};

	for (size_t i = 0; setting(variable) && i < TFS_COUNT(words); i++)
		if (strcasecmp(setting(variable), words[i]) == 0)
			return true;
	return false;
}

/* No token has a space or a control byte, and a line break would start another header. */
static void add_token(struct tfs_buf *token, const char *text)
{
	for (; text && *text; text++)
		if ((unsigned char)*text > ' ')
			tfs_buf_putc(token, *text);
}

static void add_token_file(struct tfs_buf *token)
{
	char text[MOST_TOKEN_BYTES + 1] = "";
	struct tfs_buf path = {0};
	FILE *file;

	if (!tfs_hf_path_variable("HF_TOKEN_PATH", &path)) {
		tfs_hf_home(&path);
		tfs_buf_puts(&path, "/token");
	}
	token->failed |= path.failed;
	file = path.failed ? NULL : fopen(tfs_buf_text(&path), "re");
	if (file) {
		text[fread(text, 1, MOST_TOKEN_BYTES, file)] = '\0';
		fclose(file);
	}
	add_token(token, text);
	tfs_buf_free(&path);
}

static void read_token(struct tfs_buf *token)
{
	if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
		return;
	add_token(token,
		  setting("HF_TOKEN") ? setting("HF_TOKEN") : setting("HUGGING_FACE_HUB_TOKEN"));
	if (!token->len)
		add_token_file(token);
}

static int check_online(struct tfs_ctx *ctx)
{
	const char *variable =
		setting("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";

	if (!is_on(variable))
		return 0;
	return tfs_cure(ctx, tfs_fail(ctx, ENETDOWN, "offline, since %s is set", variable),
			"unset it, or name a model in the local cache as hf:ORG/NAME");
}

static bool skip(const char **text, const char *prefix)
{
	bool starts = tfs_text_starts(tfs_text_of(*text), prefix);

	*text += starts ? strlen(prefix) : 0;
	return starts;
}

/* A slash ends a revision, unless it is written %2F or is within one of the Hub's own refs. */
static const char *take_revision(const char *text, struct tfs_buf *revision)
{
	const char *end = text;

	if (!skip(&end, "refs/pr/"))
		skip(&end, "refs/convert/");
	end += strcspn(end, "/");
	tfs_buf_url_unescaped(revision, (struct tfs_text){text, (size_t)(end - text)});
	return end;
}

static int parse_url(struct reader *reader, struct tfs_text endpoint, const char *text,
		     struct tfs_ctx *ctx)
{
	struct tfs_repository *repository = reader->repository;
	const char *kind = skip(&text, "datasets/") ? "datasets/" : "";
	struct tfs_text name, path;

	if (!kind[0])
		skip(&text, "models/");
	name = (struct tfs_text){text, strcspn(text, "/@")};
	if (text[name.len] == '/' && text[name.len + 1])
		name.len += 1 + strcspn(text + name.len + 1, "/@");
	text += name.len;
	if (skip(&text, "@"))
		text = take_revision(text, &reader->revision);
	else
		tfs_buf_puts(&reader->revision, "main");
	path = tfs_text_of(text + strspn(text, "/"));
	if (tfs_text_ends(path, DOWNLOAD_QUERY))
		path.len -= strlen(DOWNLOAD_QUERY);
	while (tfs_text_ends(path, "/"))
		path.len--;
	if (!tfs_is_plain_path(name) || !tfs_is_plain_path(tfs_text_in(&reader->revision)) ||
	    (path.len && !tfs_is_plain_path(path)))
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "not a repository's URL"),
				"write hf://[datasets/]ORG/NAME[@REV][/PATH]");
	tfs_buf_add(&repository->path, path.data, path.len);
	tfs_buf_printf(&repository->files_url, "%.*s/%s", (int)endpoint.len, endpoint.data, kind);
	tfs_buf_url_escaped(&repository->files_url, name, "/");
	tfs_buf_printf(&reader->api_url, "%.*s/api/%s", (int)endpoint.len, endpoint.data,
		       kind[0] ? kind : "models/");
	tfs_buf_url_escaped(&reader->api_url, name, "/");
	tfs_buf_putc(&reader->api_url, '/');
	return reader->api_url.failed ? tfs_no_memory(ctx) : tfs_buf_check(&repository->path, ctx);
}

/* Begins the URL of the next call. */
static struct tfs_buf *api_url(struct reader *reader, const char *call)
{
	tfs_buf_truncate(&reader->url, 0);
	tfs_buf_printf(&reader->url, "%s%s", reader->api_url.data, call);
	return &reader->url;
}

static int call(struct reader *reader, struct tfs_ctx *ctx)
{
	struct tfs_transfer request = {.url = reader->url.data, .most_bytes = MOST_REPLY_BYTES};
	int rc = tfs_buf_check(&reader->url, ctx);

	return rc ? rc : tfs_client_request(reader->client, request, &reader->answer, ctx);
}

/* A reply that makes no sense is the server's fault, and says nothing of any model. */
static int blame_reply(int rc, const char *what, struct tfs_ctx *ctx)
{
	if (!tfs_is_damage(rc))
		return rc;
	tfs_error_prefix(ctx, "the Hub's %s", what);
	ctx->error.code = TFS_EBADREPLY;
	return tfs_cure(ctx, -TFS_EBADREPLY,
			rc == -TFS_ELIMIT ? "name a folder within the repository"
					  : "check HF_ENDPOINT");
}

/* Says once that a repository is gated, where each of its files would. */
static int check_gate(struct reader *reader, struct tfs_ctx *ctx)
{
	int rc;

	api_url(reader, "auth-check");
	rc = call(reader, ctx);
	/* A mirror may lack this call. */
	return rc == -EACCES || tfs_ends_request(rc) ? rc : 0;
}

static int read_revision(struct reader *reader, struct tfs_ctx *ctx)
{
	struct tfs_repository *repository = reader->repository;
	struct tfs_json info = {0}, sha, date;
	struct tm time = {0};
	bool is_gated, is_private;
	int rc;

	tfs_buf_url_escaped(api_url(reader, "revision/"), tfs_text_in(&reader->revision), "");
	rc = call(reader, ctx);
	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&reader->answer.response.body), &info, ctx);
	sha = tfs_json_get(info, "sha");
	if (!rc && (tfs_json_type(sha) != TFS_JSON_STRING || sha.len != COMMIT_HEX_BYTES + 2 ||
		    strspn(sha.text + 1, "0123456789abcdef") != COMMIT_HEX_BYTES))
		rc = tfs_corrupt(ctx, "it names no commit");
	if (rc)
		return blame_reply(rc, "reply", ctx);
	memcpy(reader->commit, sha.text + 1, COMMIT_HEX_BYTES);
	tfs_buf_printf(&repository->files_url, "/resolve/%s/", reader->commit);
	date = tfs_json_get(info, "lastModified");
	if (date.len && strptime(date.text, "\"%Y-%m-%dT%T", &time))
		repository->mtime = timegm(&time);
	is_gated = tfs_json_type(tfs_json_get(info, "gated")) == TFS_JSON_STRING ||
		   tfs_json_is_true(tfs_json_get(info, "gated"));
	is_private = !tfs_text_is(tfs_json_text(tfs_json_get(info, "private")), "false");
	/* A mirror's own login may be in HF_ENDPOINT. */
	repository->is_public = !is_gated && !(is_private && reader->answer.sent_token) &&
				!strchr(reader->api_url.data, '@');
	return is_gated ? check_gate(reader, ctx) : 0;
}

/* Makes the next call that of <URL>; rel="next" in the Link header, or empties its URL. */
static int take_next_page(struct reader *reader, struct tfs_ctx *ctx)
{
	const char *links = tfs_header(&reader->answer.response, TFS_LINK), *start, *end;
	struct tfs_buf reference = {0};
	int rc = 0;

	tfs_buf_truncate(&reader->url, 0);
	for (; !reference.len && (start = strchr(links, '<')) && (end = strchr(start, '>'));
	     links = end)
		if (memmem(end, strcspn(end, "<"), "next", strlen("next")))
			tfs_buf_add(&reference, start + 1, (size_t)(end - start - 1));
	if (reference.len &&
	    (!tfs_url_follow(reader->answer.url.data, reference.data, &reader->url) ||
	     !tfs_client_is_hub(reader->client, reader->url.data)))
		rc = tfs_corrupt(ctx, "its next page is on another server");
	if (reference.failed)
		rc = tfs_no_memory(ctx);
	tfs_buf_free(&reference);
	return rc;
}

/* `mark` moves at each power of two, so a circle of any length comes back to it. */
static int check_new_page(struct tfs_text url, unsigned page, uint64_t *mark, struct tfs_ctx *ctx)
{
	uint64_t hash = tfs_hash(url.data, url.len, 0);

	if (page == MOST_PAGES)
		return tfs_fail_too_many(ctx, "pages", MOST_PAGES);
	if (hash == *mark)
		return tfs_corrupt(ctx, "its pages go round in a circle");
	if (!(page & (page - 1)))
		*mark = hash;
	return 0;
}

/* -ENOENT if there is no such folder. */
static int list_folder(struct reader *reader, const char *folder, struct tfs_ctx *ctx)
{
	struct tfs_hub_listing *listing = &reader->repository->listing;
	unsigned page = 0;
	uint64_t mark = 0;
	int rc;

	tfs_hub_listing_free(listing);
	tfs_buf_printf(api_url(reader, "tree/"), "%s%s", reader->commit, folder[0] ? "/" : "");
	tfs_buf_url_escaped(&reader->url, tfs_text_of(folder), "");
	tfs_buf_puts(&reader->url, "?recursive=true");
	do {
		rc = check_new_page(tfs_text_in(&reader->url), page++, &mark, ctx);
		if (!rc)
			rc = call(reader, ctx);
		if (!rc)
			rc = tfs_hub_listing_add(listing,
						 tfs_text_in(&reader->answer.response.body), ctx);
		if (!rc)
			rc = take_next_page(reader, ctx);
	} while (!rc && reader->url.len);
	if (!rc)
		rc = tfs_hub_listing_sort(listing, ctx);
	if (!rc && !tfs_hub_listing_has_folder(listing, folder))
		rc = tfs_fail(ctx, ENOENT, "missing");
	return blame_reply(rc, "listing", ctx);
}

/* PATH may be a file or a set of files, or go on into an archive. Only its folder is listed. */
static int list_nearest_folder(struct reader *reader, struct tfs_ctx *ctx)
{
	char folder[PATH_MAX];
	int rc;

	snprintf(folder, sizeof(folder), "%s", reader->repository->path.data);
	while ((rc = list_folder(reader, folder, ctx)) == -ENOENT && folder[0])
		*(strrchr(folder, '/') ? strrchr(folder, '/') : folder) = '\0';
	reader->repository->folder_len = strlen(folder);
	return rc;
}

int tfs_repository_read(struct tfs_repository *repository, struct tfs_client *client,
			const char *url, struct tfs_ctx *ctx)
{
	struct tfs_text endpoint =
		tfs_text_of(setting("HF_ENDPOINT") ? setting("HF_ENDPOINT") : USUAL_ENDPOINT);
	struct reader reader = {.repository = repository, .client = client};
	int rc = check_online(ctx);

	while (tfs_text_ends(endpoint, "/"))
		endpoint.len--;
	if (!rc)
		rc = parse_url(&reader, endpoint, url + strlen(TFS_HUB_SCHEME), ctx);
	if (!rc)
		rc = tfs_client_set_hub(client, reader.api_url.data, read_token, ctx);
	if (!rc)
		rc = read_revision(&reader, ctx);
	if (!rc)
		rc = list_nearest_folder(&reader, ctx);
	tfs_answer_free(&reader.answer);
	tfs_buf_free(&reader.url);
	tfs_buf_free(&reader.revision);
	tfs_buf_free(&reader.api_url);
	return rc ? rc : tfs_buf_check(&repository->files_url, ctx);
}

void tfs_repository_free(struct tfs_repository *repository)
{
	tfs_hub_listing_free(&repository->listing);
	tfs_buf_free(&repository->path);
	tfs_buf_free(&repository->files_url);
}
