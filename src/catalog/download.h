/* What downloaders leave behind that tells whether a file is whole: marks, and its SHA-256. */
#ifndef TFS_CATALOG_DOWNLOAD_H
#define TFS_CATALOG_DOWNLOAD_H

#include "base/sha256.h"
#include "catalog/folder.h"

/* Writes the name of the control file that marks this file as unfinished. False if there is none.
 */
bool tfs_find_control_file(const struct tfs_folder *folder, const char *name,
			   char control[PATH_MAX]);

/* While NAME plus one of these is there, NAME may have zeros for what is to come. NULL ends them.
 */
extern const char *const tfs_control_suffixes[];

/* Whether a file under such a name can be one; other programs use ".st" for weights. */
bool tfs_is_control_file(const struct tfs_file_info *info);

/* The length of the suffix that marks a file that is still arriving, compressed or not; or 0. */
size_t tfs_unfinished_suffix(struct tfs_text name);

int tfs_fail_unfinished(struct tfs_ctx *ctx);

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
