#include "config.h"

#include "hub/blobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stream/stream.h"

#define OLLAMA_PREFIX "sha256"
#define GIT_HASH_BYTES 40

/* From a snapshot to its repository's blob, and from there to the shared one. */
#define MOST_LINKS 2

const char *const tfs_marks_of_cache[] = {TFS_OLLAMA_TAGS, TFS_OLLAMA_OLD_TAGS, "snapshots",
					  "refs",	   "models--",		"datasets--",
					  "spaces--",	   "kernels--",		NULL};

/* The hash that a name is, apart from a compression's suffix; empty if it is none. */
static struct tfs_text hash_in(const char *name)
{
	size_t len;

	if (tfs_text_starts(tfs_text_of(name), OLLAMA_PREFIX "-") ||
	    tfs_text_starts(tfs_text_of(name), OLLAMA_PREFIX ":"))
		name += strlen(OLLAMA_PREFIX "-");
	len = strlen(name) - tfs_compression_suffix(tfs_text_of(name));
	if (strspn(name, "0123456789abcdef") != len ||
	    (len != TFS_SHA256_HEX_BYTES && len != GIT_HASH_BYTES))
		len = 0;
	return (struct tfs_text){name, len};
}

bool tfs_is_blob_name(const char *name)
{
	return hash_in(name).len > 0;
}

bool tfs_digest_in_path(const char *path, char hex[TFS_SHA256_HEX_BYTES + 1])
{
	const char *name = basename(path);
	struct tfs_text hash = hash_in(name), folder = {path, (size_t)(name - path)};

	if (hash.len != TFS_SHA256_HEX_BYTES ||
	    !(tfs_text_ends(folder, "/" TFS_BLOBS "/") || tfs_text_is(folder, TFS_BLOBS "/")))
		return false;
	*(char *)mempcpy(hex, hash.data, hash.len) = '\0';
	return true;
}

/* Its lines are a commit, an ETag and a time. huggingface_hub allows a second for coarse clocks. */
bool tfs_hf_record_digest(const char *record, struct timespec written,
			  char hex[TFS_SHA256_HEX_BYTES + 1])
{
	int end = 0;

	if (sscanf(record, "%*s %64[0-9a-f]%n", hex, &end) != 1 ||
	    strlen(hex) != TFS_SHA256_HEX_BYTES || !strchr("\r\n", record[end]))
		return false;
	return (double)written.tv_sec + (double)written.tv_nsec / 1e9 - 1 <=
	       strtod(record + end, NULL);
}

/* Resolves all of a path but its last name. */
static bool resolve_folder(const char *path, char resolved[PATH_MAX])
{
	const char *name = basename(path);
	char folder[2 * PATH_MAX], canonical[PATH_MAX];

	snprintf(folder, sizeof(folder), "%.*s.", (int)(name - path), path);
	return realpath(folder, canonical) &&
	       snprintf(resolved, PATH_MAX, "%s/%s", canonical, name) < PATH_MAX;
}

/* Replaces a link's resolved path by its target's. */
static bool follow(char path[PATH_MAX])
{
	char target[PATH_MAX], joined[2 * PATH_MAX];
	ssize_t len = readlink(path, target, sizeof(target));

	if (len <= 0)
		return false;
	snprintf(joined, sizeof(joined), "%.*s%.*s",
		 target[0] == '/' ? 0 : (int)(basename(path) - path), path, (int)len, target);
	return resolve_folder(joined, path);
}

/* Whether the resolved path is that of a blob of the repository, cache or store at `top`. */
static bool is_blob_under(struct tfs_text top, bool is_shared, const char *blob)
{
	const char *name = basename(blob);
	char expected[2 * PATH_MAX], resolved[PATH_MAX];

	snprintf(expected, sizeof(expected), "%.*s/" TFS_BLOBS "/%.*s/%s", (int)top.len, top.data,
		 is_shared ? 2 : 0, name, name);
	return tfs_is_blob_name(name) && resolve_folder(expected, resolved) &&
	       strcmp(resolved, blob) == 0;
}

static bool is_own_blob(const char *link, const char *blob)
{
	struct tfs_text parent = {link, 0};

	for (const char *slash = link, *end; (end = strchr(slash + 1, '/')); slash = end) {
		struct tfs_text top = {link, (size_t)(slash - link)};
		struct tfs_text name = {slash + 1, (size_t)(end - slash - 1)};

		if ((tfs_ollama_is_tags(name) || tfs_text_is(name, "snapshots")) &&
		    is_blob_under(top, false, blob))
			return true;
		if ((tfs_text_is(name, TFS_BLOBS) || tfs_text_is(name, "snapshots")) &&
		    is_blob_under(parent, true, blob))
			return true;
		parent = top;
	}
	return false;
}

bool tfs_blob_of_link(const char *link, char blob[PATH_MAX])
{
	char resolved[PATH_MAX];
	unsigned links = 0;

	if (!resolve_folder(link, resolved))
		return false;
	memcpy(blob, resolved, strlen(resolved) + 1);
	while (links <= MOST_LINKS && follow(blob))
		links++;
	return links && links <= MOST_LINKS && is_own_blob(resolved, blob);
}

bool tfs_blob_exists(const char *blob)
{
	char spelled[PATH_MAX];
	struct stat status;

	for (size_t attempt = 0; tfs_spell_compressed(blob, attempt, spelled); attempt++)
		if (stat(spelled, &status) == 0)
			return true;
	return false;
}
