/* Makes the restart points of a zstd frame, from its blocks and what they decoded to. */
#ifndef TFS_STREAM_ZSTD_RECORDER_H
#define TFS_STREAM_ZSTD_RECORDER_H

#include "stream/zstd/frames.h"

struct tfs_zstd_recorder;

/* `in_start` is the offset of the first block. */
struct tfs_zstd_recorder *tfs_zstd_recorder_new(uint64_t in_start, uint64_t window_bytes);
void tfs_zstd_recorder_free(struct tfs_zstd_recorder *recorder);
uint64_t tfs_zstd_recorder_memory(const struct tfs_zstd_recorder *recorder);

/* Each block in turn, once libzstd has accepted it. */
void tfs_zstd_record_block(struct tfs_zstd_recorder *recorder, const struct tfs_zstd_block *block,
			   const uint8_t *body, const uint8_t *decoded, size_t decoded_len);

/* A piece ends after the last block given. Sets `point` if a span ends with it. */
int tfs_zstd_record_piece(struct tfs_zstd_recorder *recorder, bool last, struct tfs_restart *point,
			  struct tfs_ctx *ctx);

#endif
