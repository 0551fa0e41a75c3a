/*
 * As it starts, Ollama's server deletes each file in blobs/ that is not named like a blob, but it
 * leaves folders alone. So blobs/sha256-HEX is packed to blobs/packed/sha256-HEX.tfz. A link to
 * that stands where any other packed file would, for as long as the server lets it.
 */
#ifndef TFS_HUB_SHELTER_H
#define TFS_HUB_SHELTER_H

#include <stdio.h>

#include "hub/blobs.h"
#include "stream/tfz/tfz.h"

#define TFS_SHELTER "packed"

/* With or without a compression's suffix. */
static inline bool tfs_needs_shelter(const char *name)
{
	return tfs_text_starts(tfs_text_of(name), "sha256-") && tfs_is_blob_name(name);
}

/* Writes where any file goes when it is packed. False if that path is too long. */
static inline bool tfs_packed_path(const char *path, char packed[PATH_MAX])
{
	const char *name = basename(path);

	return snprintf(packed, PATH_MAX, "%.*s%s%s" TFS_TFZ_SUFFIX, (int)(name - path), path,
			tfs_needs_shelter(name) ? TFS_SHELTER "/" : "", name) < PATH_MAX;
}

/* The reverse, for a path that ends in the suffix. */
static inline void tfs_unpacked_path(const char *packed, char path[PATH_MAX])
{
	const char *name = basename(packed);
	struct tfs_text folder = {packed, (size_t)(name - packed)};

	if (tfs_needs_shelter(name) &&
	    (tfs_text_ends(folder, "/" TFS_SHELTER "/") || tfs_text_is(folder, TFS_SHELTER "/")))
		folder.len -= strlen(TFS_SHELTER "/");
	snprintf(path, PATH_MAX, "%.*s%.*s", (int)folder.len, packed,
		 (int)(strlen(name) - strlen(TFS_TFZ_SUFFIX)), name);
}

#endif
