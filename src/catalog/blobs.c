#include "config.h"

#include "catalog/blobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/naming.h"

#define BLOBS "/blobs"
#define OLLAMA_PREFIX "sha256-"

static bool parse_blob_path(const char *path, char hex[TFS_SHA256_HEX_BYTES + 1])
{
	const char *slash = strrchr(path, '/'), *name = slash + 1;

	if (!tfs_text_ends((struct tfs_text){path, (size_t)(slash - path)}, BLOBS))
		return false;
	if (tfs_text_starts(tfs_text_of(name), OLLAMA_PREFIX))
		name += strlen(OLLAMA_PREFIX);
	if (strspn(name, "0123456789abcdef") != TFS_SHA256_HEX_BYTES || name[TFS_SHA256_HEX_BYTES])
		return false;
	memcpy(hex, name, TFS_SHA256_HEX_BYTES + 1);
	return true;
}

bool tfs_blob_digest(struct tfs_disk *disk, const char *directory, const char *name,
		     char hex[TFS_SHA256_HEX_BYTES + 1])
{
	char path[3 * PATH_MAX];

	snprintf(path, sizeof(path), "%s%s%s/%s", tfs_disk_root(disk), directory[0] ? "/" : "",
		 directory, name);
	if (parse_blob_path(path, hex))
		return true;
	/* The target follows the path's own first slash. */
	return tfs_disk_read_link(disk, directory, name, path + 1) && parse_blob_path(path, hex);
}

static int entry_named(const void *name, const void *entry)
{
	return strcmp(name, ((const struct tfs_entry *)entry)->name);
}

bool tfs_blob_is_unfinished(const struct tfs_listing *listing, const char *name)
{
	size_t suffix = tfs_unfinished_suffix(tfs_text_of(name));
	char blob[NAME_MAX + 1];

	/* Hugging Face may put ".XXXXXXXX" before its suffix. */
	snprintf(blob, sizeof(blob), "%.*s",
		 (int)tfs_min(strlen(name) - suffix, strcspn(name, ".")), name);
	return suffix && !bsearch(blob, listing->entries.items, listing->entries.count,
				  sizeof(struct tfs_entry), entry_named);
}
