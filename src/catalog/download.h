/* Finds the SHA-256 that a downloader has left for a file. */
#ifndef TFS_CATALOG_DOWNLOAD_H
#define TFS_CATALOG_DOWNLOAD_H

#include "base/sha256.h"
#include "catalog/folder.h"

struct tfs_stated_digest {
	char hex[TFS_SHA256_HEX_BYTES + 1];
	const char *origin; /* for tfs_digest_new() */
	bool is_of_content; /* it was taken before the file was compressed */
};

/* 1 for the top folder of an `hf download --local-dir`, 2 for one in that, and so on; or else 0. */
unsigned tfs_download_depth(const struct tfs_folder *folder);

/* Finds the SHA-256 that the file of this name must have. */
bool tfs_find_digest(const struct tfs_folder *folder, unsigned download_depth, const char *name,
		     const struct tfs_location *location, struct tfs_stated_digest *digest);

#endif
