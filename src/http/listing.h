/*
 * The files of a repository, from the pages of the Hub's `tree` call. Each page is a JSON array:
 *
 *	[{"type": "file", "path": "a/b.gguf", "size": 12, "lfs": {"oid": "SHA256"}}, ...]
 *
 * Folders are only what the paths imply. The pages are untrusted.
 */
#ifndef TFS_HTTP_LISTING_H
#define TFS_HTTP_LISTING_H

#include "base/arena.h"
#include "base/limits.h"
#include "base/text.h"
#include "disk/disk.h"

#define TFS_MAX_LISTED_FILES 1000000
#define TFS_MAX_LISTED_BYTES (128 * TFS_MIB) /* of all their paths */

struct tfs_listed_file {
	const char *path; /* from the root of the repository */
	uint64_t size;
	const char *sha256;	   /* or NULL */
	struct tfs_source *source; /* the caller's */
};

/* All zeros is empty. */
struct tfs_hub_listing {
	TFS_ARRAY(struct tfs_listed_file) files;
	uint64_t path_bytes;
	struct tfs_arena texts;
};

int tfs_hub_listing_add(struct tfs_hub_listing *listing, struct tfs_text page, struct tfs_ctx *ctx);

/* After the last page, and before the look-ups. Fails if two things have one path. */
int tfs_hub_listing_sort(struct tfs_hub_listing *listing, struct tfs_ctx *ctx);
void tfs_hub_listing_free(struct tfs_hub_listing *listing);

/* Whether a path is relative, and made only of names that a file can have. */
bool tfs_is_plain_path(struct tfs_text path);

/* The file with this path, or NULL. */
struct tfs_listed_file *tfs_hub_listing_file(const struct tfs_hub_listing *listing,
					     const char *path);

/* The root is "", and is a folder even if it is empty. */
bool tfs_hub_listing_has_folder(const struct tfs_hub_listing *listing, const char *path);
int tfs_hub_listing_names(const struct tfs_hub_listing *listing, const char *folder,
			  struct tfs_names *names, struct tfs_ctx *ctx);

#endif
