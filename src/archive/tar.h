/* The headers of a tar file. */
#ifndef TFS_ARCHIVE_TAR_H
#define TFS_ARCHIVE_TAR_H

#include "archive/table.h"
#include "source/source.h"

#define TFS_TAR_BLOCK_BYTES 512

/* Whether a file's first bytes are a tar header, sound or not. */
bool tfs_tar_recognise(const uint8_t *head, size_t len);

/*
 * Adds the members to an empty table. Those before a failure stay. If `archive` is a stream, its
 * note spares a later call the decoding.
 */
int tfs_tar_read(struct tfs_source *archive, struct tfs_table *table, struct tfs_ctx *ctx);

#endif
