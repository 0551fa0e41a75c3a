/*
 * Enters a zstd frame anywhere without decoding what comes before: it skims to a piece, drafts it,
 * and finishes it by a lead-in. Nothing that it gives is verified, and damage that it reports may
 * only mean that the lead-in is too long. Offsets count from the frame's start. Thread-safe.
 */
#ifndef TFS_STREAM_ZSTD_PEEK_H
#define TFS_STREAM_ZSTD_PEEK_H

#include "base/bytes.h"
#include "stream/compression.h"

/* A source, for its references and for tfs_source_prefetch(). Reads nothing yet. */
struct tfs_source *tfs_peeker_new(struct tfs_runtime *runtime, struct tfs_source *input,
				  const struct tfs_frame *frame);

/* Where the pieces end that have been skimmed. */
uint64_t tfs_peeker_known_end(struct tfs_source *peeker);

/* Skims on from a known end. Sets *ends_file if the frame has ended where its input does. */
int tfs_peeker_skim(struct tfs_source *peeker, uint64_t from, bool *ends_file, struct tfs_ctx *ctx);

/* Pins the piece with this byte. */
int tfs_peeker_pin(struct tfs_source *peeker, uint64_t offset, struct tfs_chunk_ref *ref,
		   struct tfs_ctx *ctx);

/* The marks from which a skim can go on, for the seek index. Loading is for a new peeker. */
void tfs_peeker_save(struct tfs_source *peeker, struct tfs_buf *marks);
bool tfs_peeker_load(struct tfs_source *peeker, struct tfs_cursor marks);

#endif
