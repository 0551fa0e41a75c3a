/* What zstd.c, restart.c and parallel.c share. */
#ifndef TFS_STREAM_ZSTD_DECODER_H
#define TFS_STREAM_ZSTD_DECODER_H

#include <xxhash.h>
#include <zstd.h>

#include "stream/decoder.h"
#include "stream/zstd/span.h"

struct tfs_zstd_decoder {
	struct tfs_library_decoder common;
	ZSTD_DCtx *context;
	size_t wanted; /* the input that libzstd asks for next */
	struct tfs_zstd_header header;

	/* For a pass. */
	XXH64_state_t *hash; /* if only a seek table has the frame's checksum */
	bool cut;	     /* the input has run out, perhaps inside a block */

	/* For a restart. */
	struct tfs_zstd_span span;
	struct tfs_zstd_dictionary dictionary;
	struct tfs_buf span_bytes;
};

static inline struct tfs_zstd_decoder *tfs_zstd_of(struct tfs_decoder *decoder)
{
	return TFS_CONTAINER(decoder, struct tfs_zstd_decoder, common.decoder);
}

int tfs_zstd_start_parallel(const struct tfs_decoder_start *start, struct tfs_decoder **decoder,
			    struct tfs_ctx *ctx);

/* NULL if there is no memory. */
static inline XXH64_state_t *tfs_zstd_hash_new(void)
{
	XXH64_state_t *hash = XXH64_createState();

	if (hash)
		XXH64_reset(hash, 0);
	return hash;
}

/* Compares a frame's hash with the checksum that it has `stated`, or else with a seek table's. */
static inline int tfs_zstd_check_hash(const struct tfs_library_decoder *common,
				      const XXH64_state_t *hash, const uint8_t *stated,
				      struct tfs_ctx *ctx)
{
	if ((uint32_t)XXH64_digest(hash) !=
	    (stated ? tfs_le32(stated) : (uint32_t)common->frame.detail))
		return tfs_input_corrupt(&common->in, "checksum mismatch", ctx);
	return 0;
}

/* Call only when libzstd is needed: it asks the processor what it can do, which is slow in a VM. */
int tfs_zstd_open_context(struct tfs_zstd_decoder *zstd, struct tfs_ctx *ctx);

/* 0, or the error that a result of libzstd stands for. */
int tfs_zstd_check(const struct tfs_zstd_decoder *zstd, size_t result, struct tfs_ctx *ctx);

/* Makes a new decoder give the pieces of this point. */
int tfs_zstd_start_span(struct tfs_zstd_decoder *zstd, const struct tfs_restart *point,
			struct tfs_ctx *ctx);

#endif
