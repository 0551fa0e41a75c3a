/* What holds for every model that is a zip archive. */
#ifndef TFS_FORMAT_ZIP_CHECKS_H
#define TFS_FORMAT_ZIP_CHECKS_H

#include "model/storage.h"
#include "zip/zip.h"

/* Borrows the member's source. */
static inline struct tfs_storage tfs_storage_of_member(const struct tfs_zip_member *member)
{
	return (struct tfs_storage){member->source, member->offset, member->stored,
				    .is_member = true, .deferred = member->deferred};
}

/* Warns of bytes after the archive, and has the model verify the CRC-32 of each member. */
static inline int tfs_model_check_zip(struct tfs_model *model, struct tfs_store *zip,
				      struct tfs_ctx *ctx)
{
	bool is_compressed = model->files.count && model->files.items[0].compression;
	int rc = tfs_model_warn_of_trailing(model, tfs_zip_end(zip), ctx);

	return rc ? rc : tfs_model_add_check(model, tfs_zip_checker_new(zip, is_compressed), ctx);
}

#endif
