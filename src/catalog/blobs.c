#include "config.h"

#include "catalog/blobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/naming.h"
#include "stream/stream.h"

#define BLOBS "/blobs"
#define OLLAMA_PREFIX "sha256-"

/* More steps up than any folder is deep, which lead to "/". */
#define STEPS_TO_THE_ROOT 128

/* The digest that a name is, apart from a compression's suffix; or NULL. */
static const char *digest_in(const char *name)
{
	if (tfs_text_starts(tfs_text_of(name), OLLAMA_PREFIX))
		name += strlen(OLLAMA_PREFIX);
	if (strspn(name, "0123456789abcdef") != TFS_SHA256_HEX_BYTES ||
	    strlen(name) != TFS_SHA256_HEX_BYTES + tfs_compression_suffix(tfs_text_of(name)))
		return NULL;
	return name;
}

bool tfs_blob_is_packed(const char *name)
{
	return digest_in(name) && tfs_compression_suffix(tfs_text_of(name));
}

static bool parse_blob_path(const char *path, char hex[TFS_SHA256_HEX_BYTES + 1], bool *packed)
{
	const char *slash = strrchr(path, '/'), *digest = digest_in(slash + 1);

	if (!digest || !tfs_text_ends((struct tfs_text){path, (size_t)(slash - path)}, BLOBS))
		return false;
	*(char *)mempcpy(hex, digest, TFS_SHA256_HEX_BYTES) = '\0';
	*packed = digest[TFS_SHA256_HEX_BYTES] != '\0';
	return true;
}

bool tfs_blob_digest(struct tfs_disk *disk, const char *directory, const char *name,
		     char hex[TFS_SHA256_HEX_BYTES + 1], bool *packed)
{
	char path[3 * PATH_MAX];

	snprintf(path, sizeof(path), "%s%s%s/%s", tfs_disk_root(disk), directory[0] ? "/" : "",
		 directory, name);
	if (parse_blob_path(path, hex, packed))
		return true;
	/* The target follows the path's own first slash. */
	return tfs_disk_read_link(disk, directory, name, path + 1) &&
	       parse_blob_path(path, hex, packed);
}

bool tfs_blob_is_unfinished(const struct tfs_listing *listing, const char *name)
{
	size_t suffix = tfs_unfinished_suffix(tfs_text_of(name));
	char blob[NAME_MAX + 1];

	/* Hugging Face may put ".XXXXXXXX" before its suffix. */
	snprintf(blob, sizeof(blob), "%.*s",
		 (int)tfs_min(strlen(name) - suffix, strcspn(name, ".")), name);
	return suffix && !tfs_listing_find(listing, blob);
}

/* Replaces a link's path by its target's. */
static bool follow_link(struct tfs_disk *disk, const char *directory, char path[PATH_MAX])
{
	char target[PATH_MAX], *slash = strrchr(path, '/');
	size_t used = slash ? (size_t)(slash + 1 - path) : 0;

	if (!tfs_disk_read_link(disk, directory, path, target))
		return false;
	if (target[0] == '/')
		for (used = 0; used < STEPS_TO_THE_ROOT * strlen("../"); used += strlen("../"))
			memcpy(path + used, "../", sizeof("../"));
	return snprintf(path + used, PATH_MAX - used, "%s", target) < (int)(PATH_MAX - used);
}

int tfs_find_packed(struct tfs_disk *disk, const char *directory, char path[PATH_MAX],
		    struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	size_t len;
	int rc = -ENOENT;

	for (unsigned links = 0; links < TFS_MAX_LINKS && follow_link(disk, directory, path);)
		links++;
	len = strlen(path);
	for (size_t i = 0; rc == -ENOENT && tfs_compressions[i]; i++) {
		snprintf(path + len, PATH_MAX - len, "%s", tfs_compressions[i]->suffix);
		rc = tfs_disk_stat(disk, directory, path, info, ctx);
	}
	return rc || info->kind == TFS_FILE_REGULAR ? rc : tfs_fail(ctx, ENOENT, "missing");
}
