/* What the makers of restart points share: the index's budget, and the packing of a state. */
#ifndef TFS_STREAM_POINT_H
#define TFS_STREAM_POINT_H

#include "base/bytes.h"
#include "stream/compression.h"

/*
 * What the index may spend on so many compressed and decoded bytes. A whole index must stay under
 * 10% of the one or 0.1% of the other, whichever is more. A weighted mean of the two is never more
 * than that, and unlike their maximum it adds up over the frames of a file.
 */
static inline uint64_t tfs_index_allowance(uint64_t compressed_bytes, uint64_t decoded_bytes)
{
	return compressed_bytes / 25 * 2 + decoded_bytes / 5000;
}

/* Appends `plain` to `state`, compressed if that helps. Fails if `plain` has failed. */
int tfs_state_pack(const struct tfs_buf *plain, struct tfs_buf *state, struct tfs_ctx *ctx);

/* Points `plain` into `state`, or else into `storage`, which the caller frees. */
int tfs_state_unpack(const struct tfs_buf *state, uint64_t max_bytes, struct tfs_buf *storage,
		     struct tfs_cursor *plain, struct tfs_ctx *ctx);

static inline int tfs_fail_state(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "a restart point in the seek index is damaged");
}

#endif
