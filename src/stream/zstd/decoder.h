/* What zstd.c, restart.c, skim.c and entry.c share. */
#ifndef TFS_STREAM_ZSTD_DECODER_H
#define TFS_STREAM_ZSTD_DECODER_H

#include <zstd.h>

#include "stream/decoder.h"
#include "stream/zstd/recorder.h"
#include "stream/zstd/span.h"

struct tfs_zstd_decoder {
	struct tfs_library_decoder common;
	ZSTD_DCtx *context;
	size_t wanted; /* the input that libzstd asks for next */
	struct tfs_zstd_header header;

	/* For the first decode. */
	struct tfs_zstd_recorder *recorder;
	bool cut; /* the input has run out, perhaps inside a block */

	/* For a restart. */
	struct tfs_zstd_span span;
	struct tfs_zstd_dictionary dictionary;
	struct tfs_buf span_bytes;
};

static inline struct tfs_zstd_decoder *tfs_zstd_of(struct tfs_decoder *decoder)
{
	return TFS_CONTAINER(decoder, struct tfs_zstd_decoder, common.decoder);
}

/* Only a heap of empty blocks makes a piece's input longer. */
#define TFS_ZSTD_MAX_PIECE_INPUT_BYTES (2 * TFS_PIECE_BYTES)

extern const struct tfs_entry_ops tfs_zstd_entry;

int tfs_zstd_skim(struct tfs_source *input, const struct tfs_frame *frame, uint64_t until,
		  struct tfs_skim *result, struct tfs_ctx *ctx);

/* Call only when libzstd is needed: it asks the processor what it can do, which is slow in a VM. */
int tfs_zstd_open_context(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx);

/* 0, or the error that a result of libzstd stands for. */
int tfs_zstd_check(const struct tfs_zstd_decoder *zstd, size_t result, struct tfs_ctx *ctx);

/* Makes a new decoder give the pieces of this point. */
int tfs_zstd_start_span(struct tfs_zstd_decoder *zstd, const struct tfs_restart *point,
			struct tfs_ctx *ctx);

#endif
