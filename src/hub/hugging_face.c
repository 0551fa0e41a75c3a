/*
 * A Hugging Face cache has a folder KIND--ORG--NAME for each repository. In it, refs/BRANCH holds a
 * commit, and snapshots/COMMIT/PATH is a link into blobs/.
 */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/math.h"
#include "base/text.h"
#include "hub/blobs.h"
#include "hub/hubs.h"

#define SNAPSHOTS "/snapshots/"
#define DEFAULT_REVISION "main"
#define COMMIT_BYTES 40
#define SHORT_COMMIT_BYTES 7
#define HEX_DIGITS "0123456789abcdef"
#define WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static const char *const kinds[] = {"models", "datasets", "spaces", "kernels"};

/* Like Python's os.path.expandvars(), which leaves a variable that is not set as it is written. */
static void expand_variables(const char *text, struct tfs_buf *out)
{
	for (const char *dollar; (dollar = strchr(text, '$'));) {
		bool braced = dollar[1] == '{' && strchr(dollar, '}');
		const char *start = dollar + 1 + braced, *value;
		size_t len = braced ? strcspn(start, "}") : strspn(start, WORD_BYTES);
		char variable[NAME_MAX + 1];

		snprintf(variable, sizeof(variable), "%.*s", (int)len, start);
		value = getenv(variable);
		tfs_buf_add(out, text, (size_t)(dollar - text));
		text = start + len + braced;
		tfs_buf_add(out, value ? value : dollar,
			    value ? strlen(value) : (size_t)(text - dollar));
	}
	tfs_buf_puts(out, text);
}

bool tfs_hf_path_variable(const char *variable, struct tfs_buf *path)
{
	const char *value = getenv(variable);
	struct tfs_buf expanded = {0};

	if (!value || !value[0])
		return false;
	tfs_expand_home(value, &expanded);
	expand_variables(tfs_buf_text(&expanded), path);
	path->failed |= expanded.failed;
	tfs_buf_free(&expanded);
	return true;
}

void tfs_hf_home(struct tfs_buf *path)
{
	if (tfs_hf_path_variable("HF_HOME", path))
		return;
	if (!tfs_hf_path_variable("XDG_CACHE_HOME", path))
		tfs_expand_home("~/.cache", path);
	tfs_buf_puts(path, "/huggingface");
}

static void add_cache(struct tfs_buf *path)
{
	if (tfs_hf_path_variable("HF_HUB_CACHE", path) ||
	    tfs_hf_path_variable("HUGGINGFACE_HUB_CACHE", path))
		return;
	tfs_hf_home(path);
	tfs_buf_puts(path, "/hub");
}

/* The kind that starts the name, followed by `separator`; or NULL. */
static const char *kind_of(const char *name, const char *separator)
{
	for (size_t i = 0; i < TFS_COUNT(kinds); i++)
		if (tfs_text_starts(tfs_text_of(name), kinds[i]) &&
		    tfs_text_starts(tfs_text_of(name + strlen(kinds[i])), separator))
			return kinds[i];
	return NULL;
}

bool tfs_hf_is_repository(const char *name)
{
	return kind_of(name, "--") != NULL;
}

static bool is_folder(const struct tfs_buf *path)
{
	struct stat status;

	return stat(tfs_buf_text(path), &status) == 0 && S_ISDIR(status.st_mode);
}

/* Reads the commit that a branch or tag stands for. False if there is no such file. */
static bool read_ref(struct tfs_text repository, struct tfs_text ref, char commit[COMMIT_BYTES + 1])
{
	char path[2 * PATH_MAX];
	struct stat status;
	FILE *file;
	bool found;

	snprintf(path, sizeof(path), "%.*s/refs/%.*s", (int)repository.len, repository.data,
		 (int)ref.len, ref.data);
	file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
	found = file && fgets(commit, COMMIT_BYTES + 1, file);
	if (file)
		fclose(file);
	if (found)
		commit[strspn(commit, HEX_DIGITS)] = '\0';
	return found && commit[0];
}

/* Finds the one snapshot whose commit starts with these digits. */
static bool complete_commit(const char *repository, struct tfs_text digits,
			    char commit[COMMIT_BYTES + 1])
{
	char pattern[sizeof(SNAPSHOTS "*") + COMMIT_BYTES];
	struct tfs_buf found = {0};
	bool unique;

	if (digits.len < SHORT_COMMIT_BYTES || digits.len > COMMIT_BYTES ||
	    strspn(digits.data, HEX_DIGITS) < digits.len)
		return false;
	snprintf(pattern, sizeof(pattern), "snapshots/%.*s*", (int)digits.len, digits.data);
	tfs_hub_glob(repository, pattern, 0, &found);
	unique = found.len && strlen(found.data) + 1 == found.len;
	if (unique)
		snprintf(commit, COMMIT_BYTES + 1, "%s", strrchr(found.data, '/') + 1);
	tfs_buf_free(&found);
	return unique;
}

/* Takes "[@REV]" from the start of *rest. A branch may have slashes, so each is tried as its end.
 */
static bool take_revision(const struct tfs_buf *repository, const char **rest,
			  char commit[COMMIT_BYTES + 1])
{
	struct tfs_text revision = {*rest + 1, 0};

	if (**rest != '@')
		return read_ref(tfs_text_in(repository), tfs_text_of(DEFAULT_REVISION), commit);
	for (const char *end = *rest; *end;) {
		end = strchrnul(end + 1, '/');
		revision.len = (size_t)(end - revision.data);
		if (read_ref(tfs_text_in(repository), revision, commit) ||
		    complete_commit(tfs_buf_text(repository), revision, commit)) {
			*rest = end;
			return true;
		}
	}
	return false;
}

/* Takes "[KIND/]ORG/NAME" from the start of *rest, or with no `has_org`, an old name like "gpt2".
 */
static bool take_repository(const char **rest, bool has_org, struct tfs_buf *path)
{
	const char *kind = kind_of(*rest, "/"), *name = kind ? *rest + strlen(kind) + 1 : *rest;

	tfs_buf_truncate(path, 0);
	add_cache(path);
	tfs_buf_printf(path, "/%s", kind ? kind : kinds[0]);
	for (;; name++, has_org = false) {
		size_t len = strcspn(name, "/@");

		tfs_buf_printf(path, "--%.*s", (int)len, name);
		name += len;
		if (!has_org || *name != '/')
			break;
	}
	*rest = name;
	return is_folder(path);
}

static int find(const char *name, struct tfs_buf *path, struct tfs_ctx *ctx)
{
	const char *rest = name, *old_rest = name;
	char commit[COMMIT_BYTES + 1];
	bool found = take_repository(&rest, true, path);

	if (!found && take_repository(&old_rest, false, path))
		rest = old_rest;
	else if (!found)
		take_repository(&(const char *){name}, true, path);
	found = take_revision(path, &rest, commit);
	if (found)
		tfs_buf_printf(path, SNAPSHOTS "%s", commit);
	if (!found || !is_folder(path)) {
		tfs_error_set(
			ctx, ENOENT,
			"not in the local cache, as %s; name it hf://%s to read it from the Hub",
			tfs_buf_text(path), name);
		return tfs_cure(ctx, -ENOENT, "or get it with hf download");
	}
	tfs_buf_puts(path, rest);
	return 0;
}

/* The folder of the repository that has this snapshot's path; of length 0 if there is none. */
static struct tfs_text repository_of(const char *path, const char **name)
{
	for (const char *at = path; (at = strstr(at, SNAPSHOTS)); at++) {
		const char *slash = memrchr(path, '/', (size_t)(at - path));

		*name = slash ? slash + 1 : path;
		if (tfs_hf_is_repository(*name))
			return (struct tfs_text){path, (size_t)(at - path)};
	}
	return (struct tfs_text){path, 0};
}

static bool name_of(const char *path, struct tfs_buf *name)
{
	const char *folder = NULL, *end, *kind;
	struct tfs_text repository = repository_of(path, &folder), commit;
	char current[COMMIT_BYTES + 1];

	if (!repository.len)
		return false;
	end = path + repository.len;
	kind = kind_of(folder, "--");
	if (kind != kinds[0])
		tfs_buf_printf(name, "%s/", kind);
	folder += strlen(kind) + 2;
	for (const char *dashes; (dashes = memmem(folder, (size_t)(end - folder), "--", 2));
	     folder = dashes + 2)
		tfs_buf_printf(name, "%.*s/", (int)(dashes - folder), folder);
	tfs_buf_add(name, folder, (size_t)(end - folder));
	commit.data = end + strlen(SNAPSHOTS);
	commit.len = strcspn(commit.data, "/");
	if (!read_ref(repository, tfs_text_of(DEFAULT_REVISION), current) ||
	    !tfs_text_is(commit, current))
		tfs_buf_printf(name, "@%.*s", (int)tfs_min(commit.len, SHORT_COMMIT_BYTES),
			       commit.data);
	tfs_buf_puts(name, commit.data + commit.len);
	return commit.len > 0;
}

static void list(const char *start, struct tfs_buf *paths)
{
	const char *slash = strrchr(start, '/');
	struct tfs_buf folder = {0};
	char name[PATH_MAX];

	snprintf(name, sizeof(name), "%.*s", slash ? (int)(slash - start) : 0, start);
	if (slash && find(name, &folder, &(struct tfs_ctx){0}) == 0) {
		tfs_hub_glob(tfs_buf_text(&folder), "*", GLOB_MARK, paths);
	} else {
		tfs_buf_truncate(&folder, 0);
		add_cache(&folder);
		tfs_hub_glob(tfs_buf_text(&folder), "*--*" SNAPSHOTS "*", 0, paths);
	}
	tfs_buf_free(&folder);
}

const struct tfs_hub tfs_hugging_face = {TFS_HF_PREFIX, find, name_of, list};
