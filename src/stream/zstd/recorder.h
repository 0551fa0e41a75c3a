/* Makes the restart points of a zstd frame, from its pieces and their matches. */
#ifndef TFS_STREAM_ZSTD_RECORDER_H
#define TFS_STREAM_ZSTD_RECORDER_H

#include "stream/zstd/span.h"

struct tfs_zstd_recorder;

/* `in_start` is the offset of the first block. */
struct tfs_zstd_recorder *tfs_zstd_recorder_new(uint64_t in_start);
void tfs_zstd_recorder_free(struct tfs_zstd_recorder *recorder);
uint64_t tfs_zstd_recorder_memory(const struct tfs_zstd_recorder *recorder);

/* Each piece in turn, as it was skimmed and finished. Sets `point` if a span ends with it. */
int tfs_zstd_record(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_span *piece,
		    const struct tfs_draft *draft, struct tfs_restart *point, struct tfs_ctx *ctx);

#endif
