/*
 * Both hubs keep each file once, in blobs/, under a hash of its content:
 *
 *	STORE/blobs/sha256-HEX		Ollama; manifests name them
 *	CACHE/REPOSITORY/blobs/HEX	Hugging Face; snapshots link to them. HEX is a SHA-256, or
 *					for a small file Git's shorter hash
 *	CACHE/blobs/XX/XETHASH		its shared store, to which a repository's blob may link
 *
 * A blob may have been compressed where it lay, which leaves the links to it dead.
 */
#ifndef TFS_HUB_BLOBS_H
#define TFS_HUB_BLOBS_H

#include <limits.h>
#include <time.h>

#include "base/sha256.h"
#include "base/text.h"

#define TFS_BLOBS "blobs"
#define TFS_OLLAMA_TAGS "manifests-v2"
#define TFS_OLLAMA_OLD_TAGS "manifests"

/* hf download --local-dir keeps a short record of TOP/PATH as TOP/RECORDS/PATH.metadata. */
#define TFS_HF_RECORDS ".cache/huggingface/download"
#define TFS_HF_RECORD_SUFFIX ".metadata"
#define TFS_HF_RECORD_BYTES 256

/* Finds the SHA-256 in such a record, unless the file has been written since. */
bool tfs_hf_record_digest(const char *record, struct timespec written,
			  char hex[TFS_SHA256_HEX_BYTES + 1]);

/* A blobs/ beside one of these names is a cache's. One that ends in "--" is a prefix. NULL ends
 * them. */
extern const char *const tfs_marks_of_cache[];

bool tfs_hf_is_repository(const char *name);

static inline bool tfs_ollama_is_tags(struct tfs_text name)
{
	return tfs_text_is(name, TFS_OLLAMA_TAGS) || tfs_text_is(name, TFS_OLLAMA_OLD_TAGS);
}

/* Whether a name is a blob's, with or without a compression's suffix. */
bool tfs_is_blob_name(const char *name);

/* Finds the SHA-256 that names a path in blobs/. A compression's suffix may follow it. */
bool tfs_digest_in_path(const char *path, char hex[TFS_SHA256_HEX_BYTES + 1]);

/*
 * For a path of the host: whether it is a link in a cache that leads to a blob of that same cache,
 * through the shared store or not. If so gives the canonical path of the blob, which need not
 * exist.
 */
bool tfs_blob_of_link(const char *link, char blob[PATH_MAX]);

/* Whether that blob is there, as it is or compressed. */
bool tfs_blob_exists(const char *blob);

#endif
