/* The blobs/ of a Hugging Face cache or an Ollama store, whose files are named by their content. */
#ifndef TFS_CATALOG_BLOBS_H
#define TFS_CATALOG_BLOBS_H

#include "base/sha256.h"
#include "catalog/catalog.h"

/*
 * Finds the SHA-256 that a file must have, if it is a blob or a link to one. Only the first link
 * counts: a shared store of blobs links on to names that are other hashes.
 */
bool tfs_blob_digest(struct tfs_disk *disk, const char *directory, const char *name,
		     char hex[TFS_SHA256_HEX_BYTES + 1], bool *packed);

/* Whether a file of this listing is the download of a blob that is not there yet. */
bool tfs_blob_is_unfinished(const struct tfs_listing *listing, const char *name);

/* Whether this name is a digest and a compression's suffix. */
bool tfs_blob_is_packed(const char *name);

/*
 * For a path that is missing, or is a link to nothing: finds what it would lead to, with a
 * compression's suffix added, and puts that in its place.
 */
int tfs_find_packed(struct tfs_disk *disk, const char *directory, char path[PATH_MAX],
		    struct tfs_file_info *info, struct tfs_ctx *ctx);

#endif
