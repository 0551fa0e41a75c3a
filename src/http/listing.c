#include "config.h"

#include "http/listing.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/search.h"
#include "base/sha256.h"

bool tfs_is_plain_path(struct tfs_text path)
{
	if (path.len >= PATH_MAX || memchr(path.data, '\0', path.len))
		return false;
	for (size_t at = 0; at <= path.len;) {
		const char *slash = memchr(path.data + at, '/', path.len - at);
		struct tfs_text name = {path.data + at,
					(slash ? (size_t)(slash - path.data) : path.len) - at};

		if (!name.len || name.len > NAME_MAX || tfs_text_is(name, ".") ||
		    tfs_text_is(name, ".."))
			return false;
		at += name.len + 1;
	}
	return true;
}

/* The Hub masks with asterisks the hashes that we may not see. */
static struct tfs_text sha256_of(struct tfs_json entry)
{
	struct tfs_json oid = tfs_json_get(tfs_json_get(entry, "lfs"), "oid");

	if (tfs_json_type(oid) != TFS_JSON_STRING || oid.len != TFS_SHA256_HEX_BYTES + 2 ||
	    strspn(oid.text + 1, "0123456789abcdef") != TFS_SHA256_HEX_BYTES)
		return (struct tfs_text){0};
	return (struct tfs_text){oid.text + 1, TFS_SHA256_HEX_BYTES};
}

static int add_file(struct tfs_hub_listing *listing, struct tfs_json entry, struct tfs_buf *path,
		    struct tfs_ctx *ctx)
{
	struct tfs_json name = tfs_json_get(entry, "path");
	struct tfs_text sha256 = sha256_of(entry);
	struct tfs_listed_file file = {0}, *added;
	int rc;

	if (tfs_json_type(name) != TFS_JSON_STRING ||
	    !tfs_json_u64(tfs_json_get(entry, "size"), &file.size) ||
	    file.size > TFS_MAX_FILE_BYTES)
		return tfs_corrupt(ctx, "a file lacks its path or its size");
	rc = tfs_json_string(name, path, ctx);
	if (rc)
		return rc;
	if (!tfs_is_plain_path(tfs_text_in(path)))
		return tfs_corrupt(ctx, "\"%.*s\" is no path within a repository",
				   TFS_QUOTE(tfs_text_in(path)));
	if (listing->files.count == TFS_MAX_LISTED_FILES)
		return tfs_fail_too_many(ctx, "files", TFS_MAX_LISTED_FILES);
	listing->path_bytes += path->len;
	if (listing->path_bytes > TFS_MAX_LISTED_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "its paths are over the limit of %s",
				tfs_size_text(TFS_MAX_LISTED_BYTES).text);
	file.path = tfs_arena_string(&listing->texts, path->data);
	file.sha256 = sha256.len ? tfs_arena_text(&listing->texts, sha256.data, sha256.len) : NULL;
	added = file.path && (file.sha256 || !sha256.len) ? TFS_PUSH(&listing->files) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = file;
	return 0;
}

int tfs_hub_listing_add(struct tfs_hub_listing *listing, struct tfs_text page, struct tfs_ctx *ctx)
{
	struct tfs_json entries, entry;
	struct tfs_buf path = {0};
	int rc = tfs_json_parse(page, &entries, ctx);

	if (rc)
		return rc;
	if (tfs_json_type(entries) != TFS_JSON_ARRAY)
		return tfs_corrupt(ctx, "not a JSON array");
	for (struct tfs_json_walk walk = tfs_json_items(entries);
	     !rc && tfs_json_next_item(&walk, &entry);) {
		struct tfs_json type = tfs_json_get(entry, "type");

		if (tfs_json_is(type, "file"))
			rc = add_file(listing, entry, &path, ctx);
		else if (!tfs_json_is(type, "directory"))
			rc = tfs_corrupt(ctx, "an entry is neither a file nor a directory");
	}
	tfs_buf_free(&path);
	return rc;
}

/* Byte order, but for the slash, which comes first: so a folder's files follow its own path. */
static int compare_paths(const char *a, const char *b)
{
	while (*a && *a == *b) {
		a++;
		b++;
	}
	if (*a && *b && (*a == '/' || *b == '/'))
		return *a == '/' ? -1 : 1;
	return (unsigned char)*a - (unsigned char)*b;
}

static int by_path(const void *a, const void *b)
{
	return compare_paths(((const struct tfs_listed_file *)a)->path,
			     ((const struct tfs_listed_file *)b)->path);
}

/* What follows the folder and its slash in the path, or NULL if the path is not under it. */
static const char *under(const char *folder, const char *path)
{
	size_t len = strlen(folder);

	if (!len)
		return path;
	return strncmp(path, folder, len) == 0 && path[len] == '/' ? path + len + 1 : NULL;
}

int tfs_hub_listing_sort(struct tfs_hub_listing *listing, struct tfs_ctx *ctx)
{
	struct tfs_listed_file *files = listing->files.items;

	if (files)
		qsort(files, listing->files.count, sizeof(*files), by_path);
	for (size_t i = 1; files && i < listing->files.count; i++)
		if (strcmp(files[i - 1].path, files[i].path) == 0 ||
		    under(files[i - 1].path, files[i].path))
			return tfs_corrupt(ctx, "it has \"%.120s\" twice", files[i - 1].path);
	return 0;
}

void tfs_hub_listing_free(struct tfs_hub_listing *listing)
{
	free(listing->files.items);
	tfs_arena_free(&listing->texts);
	*listing = (struct tfs_hub_listing){0};
}

struct sought {
	const struct tfs_listed_file *files;
	const char *path;
};

static bool is_before(const void *arg, size_t index)
{
	const struct sought *sought = arg;

	return compare_paths(sought->files[index].path, sought->path) < 0;
}

/* The position of the first file that is not before the path. */
static size_t position_of(const struct tfs_hub_listing *listing, const char *path)
{
	return tfs_lower_bound(listing->files.count, is_before,
			       &(struct sought){listing->files.items, path});
}

struct tfs_listed_file *tfs_hub_listing_file(const struct tfs_hub_listing *listing,
					     const char *path)
{
	size_t at = position_of(listing, path);

	return at < listing->files.count && strcmp(listing->files.items[at].path, path) == 0
		       ? &listing->files.items[at]
		       : NULL;
}

bool tfs_hub_listing_has_folder(const struct tfs_hub_listing *listing, const char *path)
{
	size_t at = position_of(listing, path);

	return !path[0] ||
	       (at < listing->files.count && under(path, listing->files.items[at].path));
}

int tfs_hub_listing_names(const struct tfs_hub_listing *listing, const char *folder,
			  struct tfs_names *names, struct tfs_ctx *ctx)
{
	char name[NAME_MAX + 1] = "";

	for (size_t at = position_of(listing, folder); at < listing->files.count; at++) {
		const char *rest = under(folder, listing->files.items[at].path);

		if (!rest)
			break;
		if (name[0] && under(name, rest))
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(rest, "/"), rest);
		if (!tfs_names_add(names, name))
			return tfs_no_memory(ctx);
	}
	return 0;
}
