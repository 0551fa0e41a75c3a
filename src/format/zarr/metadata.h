/* Loads the JSON files that say what one folder of a store is. */
#ifndef TFS_FORMAT_ZARR_METADATA_H
#define TFS_FORMAT_ZARR_METADATA_H

#include "base/json.h"
#include "source/store.h"

/* The first of these that a folder has says what it is. The last only adds to version 2. */
enum tfs_zarr_document_kind {
	TFS_ZARR_JSON,
	TFS_ZARRAY,
	TFS_ZGROUP,
	TFS_ZATTRS,
	TFS_ZARR_DOCUMENT_KINDS,
};

struct tfs_zarr_document {
	struct tfs_buf path; /* empty if it was not looked for */
	uint64_t stamp;
	struct tfs_buf text;
	struct tfs_json root;	 /* an object; absent unless the file was read */
	struct tfs_error *error; /* why a file that exists could not be read */
};

struct tfs_zarr_metadata {
	struct tfs_zarr_document documents[TFS_ZARR_DOCUMENT_KINDS];
};

/*
 * `metadata` starts as zeros, and the caller frees it either way. Fails only for cancellation or a
 * lack of memory. Adds the files' sizes to `total_bytes`, which TFS_MAX_HEADER_BYTES limits.
 */
int tfs_zarr_metadata_load(struct tfs_zarr_metadata *metadata, struct tfs_store *store,
			   const char *folder, _Atomic uint64_t *total_bytes, struct tfs_ctx *ctx);
void tfs_zarr_metadata_free(struct tfs_zarr_metadata *metadata);

static inline bool tfs_zarr_document_exists(const struct tfs_zarr_document *document)
{
	return document->root.len || document->error;
}

/* If `rc` says that JSON is malformed or has a bad value, sets the cure for that. Returns `rc`. */
int tfs_zarr_cure_json(int rc, struct tfs_ctx *ctx);

/* Appends "FOLDER/NAME", or only the name if the folder is "". */
void tfs_zarr_join_path(struct tfs_buf *out, const char *folder, const char *name);

#endif
