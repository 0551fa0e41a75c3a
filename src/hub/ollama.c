/*
 * An Ollama store keeps a manifest for each tag. Since version 0.40 that is a link into blobs/
 * under manifests-v2/, which wins over a file under manifests/, kept there for older versions.
 */
#include "config.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/math.h"
#include "hub/blobs.h"
#include "hub/hubs.h"
#include "hub/manifest.h"

#define SERVICE_STORE "/usr/share/ollama/.ollama/models"
#define DEFAULT_NAMESPACE "library"

enum part {
	HOST,
	NAMESPACE,
	MODEL,
	TAG,
	PARTS
};

/* Each of these comes in the order in which Ollama tries them. */
static const char *const folders[] = {TFS_OLLAMA_TAGS, TFS_OLLAMA_OLD_TAGS};
static const char *const public_hosts[] = {"ollama.com", "registry.ollama.ai"};

static bool is_public(struct tfs_text host)
{
	for (size_t i = 0; i < TFS_COUNT(public_hosts); i++)
		if (host.len == strlen(public_hosts[i]) && tfs_has_extension(host, public_hosts[i]))
			return true;
	return false;
}

/* On Linux, Ollama usually runs as a service with a home of its own. False after the last. */
static bool add_store(size_t attempt, struct tfs_buf *path)
{
	const char *chosen = getenv("OLLAMA_MODELS");

	if (attempt > (chosen && chosen[0] ? 0 : 1))
		return false;
	tfs_buf_truncate(path, 0);
	tfs_expand_home(chosen && chosen[0] ? chosen
			: attempt	    ? SERVICE_STORE
					    : "~/.ollama/models",
			path);
	return true;
}

/* Appends the name in the directory so far that is this one in any case of letters. */
static bool add_component(struct tfs_buf *path, struct tfs_text name)
{
	DIR *directory = opendir(tfs_buf_text(path));
	size_t before = path->len;
	const struct dirent *entry;
	struct stat status;
	bool found;

	tfs_buf_printf(path, "/%.*s", (int)name.len, name.data);
	found = lstat(tfs_buf_text(path), &status) == 0;
	while (!found && directory && (entry = readdir(directory))) {
		found = strlen(entry->d_name) == name.len &&
			strncasecmp(entry->d_name, name.data, name.len) == 0;
		if (found) {
			tfs_buf_truncate(path, before + 1);
			tfs_buf_puts(path, entry->d_name);
		}
	}
	if (directory)
		closedir(directory);
	return found && name.len && name.data[0] != '.';
}

/* An older Ollama may have deleted the blob that a tag links to. */
static bool has_target(const char *tag)
{
	char blob[PATH_MAX];
	struct stat status;

	return stat(tag, &status) == 0 || (tfs_blob_of_link(tag, blob) && tfs_blob_exists(blob));
}

/* Appends the place of a manifest to that of its store. */
static bool find_manifest(const struct tfs_text parts[PARTS], struct tfs_buf *path)
{
	size_t store_len = path->len, hosts = is_public(parts[HOST]) ? TFS_COUNT(public_hosts) : 1;

	for (size_t i = 0; i < TFS_COUNT(folders) * hosts; i++) {
		bool found;

		tfs_buf_printf(path, "/%s", folders[i / hosts]);
		found = add_component(path, hosts > 1 ? tfs_text_of(public_hosts[i % hosts])
						      : parts[HOST]);
		for (enum part part = NAMESPACE; found && part < PARTS; part++)
			found = add_component(path, parts[part]);
		if (found && has_target(tfs_buf_text(path)))
			return true;
		tfs_buf_truncate(path, store_len);
	}
	return false;
}

/* The same, where the tag may be that of a further model of the manifest, such as its projector. */
static bool find_model(const struct tfs_text parts[PARTS], struct tfs_buf *path)
{
	struct tfs_text bare[PARTS];

	memcpy(bare, parts, sizeof(bare));
	while (!find_manifest(bare, path)) {
		size_t suffix = tfs_manifest_suffix(bare[TAG]);

		if (!suffix)
			return false;
		bare[TAG].len -= suffix;
	}
	tfs_buf_add(path, parts[TAG].data + bare[TAG].len, parts[TAG].len - bare[TAG].len);
	return true;
}

/* Fills in parts from `last` backwards, as far as there are any, and returns what is before them.
 */
static struct tfs_text split(struct tfs_text text, struct tfs_text parts[PARTS], enum part last)
{
	for (size_t i = last + 1; i-- && text.len;) {
		const char *slash = memrchr(text.data, '/', text.len);
		size_t start = slash ? (size_t)(slash + 1 - text.data) : 0;

		parts[i] = (struct tfs_text){text.data + start, text.len - start};
		text.len = slash ? start - 1 : 0;
	}
	return text;
}

static int find(const char *name, struct tfs_buf *path, struct tfs_ctx *ctx)
{
	struct tfs_text parts[PARTS] = {tfs_text_of(public_hosts[0]),
					tfs_text_of(DEFAULT_NAMESPACE), tfs_text_of(""),
					tfs_text_of("latest")};
	struct tfs_text rest = tfs_text_of(name);
	const char *colon = strrchr(name, ':');

	if (colon && !strchr(colon, '/')) {
		parts[TAG] = tfs_text_of(colon + 1);
		rest.len = (size_t)(colon - name);
	}
	rest = split(rest, parts, MODEL);
	for (size_t attempt = 0; !rest.len && add_store(attempt, path); attempt++)
		if (find_model(parts, path))
			return 0;
	add_store(0, path);
	return tfs_cure(ctx,
			tfs_fail(ctx, ENOENT, "not in the local cache, %s", tfs_buf_text(path)),
			"get it with ollama pull");
}

/* A manifest that another hides has no name. */
static bool name_of(const char *path, struct tfs_buf *name)
{
	struct tfs_text parts[PARTS] = {0}, tags = split(tfs_text_of(path), parts, TAG);
	const char *slash = memrchr(path, '/', tags.len), *folder = slash ? slash + 1 : path;
	struct tfs_buf found = {0};
	bool named;

	if (!tfs_ollama_is_tags((struct tfs_text){folder, tags.len - (size_t)(folder - path)}))
		return false;
	tfs_buf_add(&found, slash ? path : ".", slash ? (size_t)(slash - path) : 1);
	named = find_model(parts, &found) && tfs_text_ends(tfs_text_in(&found), folder);
	tfs_buf_free(&found);
	if (!is_public(parts[HOST]))
		tfs_buf_printf(name, "%.*s/", (int)parts[HOST].len, parts[HOST].data);
	if (!is_public(parts[HOST]) || !tfs_text_is(parts[NAMESPACE], DEFAULT_NAMESPACE))
		tfs_buf_printf(name, "%.*s/", (int)parts[NAMESPACE].len, parts[NAMESPACE].data);
	tfs_buf_printf(name, "%.*s:%s", (int)parts[MODEL].len, parts[MODEL].data, parts[TAG].data);
	return named;
}

static void list(const char *start, struct tfs_buf *paths)
{
	struct tfs_buf store = {0};

	(void)start;
	for (size_t attempt = 0; add_store(attempt, &store); attempt++)
		tfs_hub_glob(tfs_buf_text(&store), TFS_OLLAMA_OLD_TAGS "*/*/*/*/*", 0, paths);
	tfs_buf_free(&store);
}

const struct tfs_hub tfs_ollama = {TFS_OLLAMA_PREFIX, find, name_of, list};
