/* Restart points: what the index may spend on them, and how their states are packed and kept. */
#ifndef TFS_STREAM_POINT_H
#define TFS_STREAM_POINT_H

#include <lzma.h>

#include "base/bytes.h"
#include "cache/runtime.h"
#include "stream/map.h"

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

static inline uint64_t tfs_index_crc(const struct tfs_buf *bytes)
{
	return lzma_crc64((const uint8_t *)tfs_buf_text(bytes), bytes->len, 0);
}

/*
 * Turns a new restart into a point whose holder the caller puts. Its state goes onto *shelf, which
 * starts as NULL and is one thread's. The point has no holder if memory fails, or if there is no
 * spill and many states are in memory: its pieces are then reached in a slower way.
 */
void tfs_point_make(struct tfs_runtime *runtime, struct tfs_source **shelf,
		    const struct tfs_restart *restart, struct tfs_point *point);

/* Moves the shelf's states to the spill if it can, puts it, and sets *shelf to NULL. */
void tfs_shelf_close(struct tfs_source **shelf);

/* The reverse. A state that is gone or altered is TFS_ECORRUPT. The caller frees the state. */
int tfs_point_load(const struct tfs_point *point, struct tfs_restart *restart, struct tfs_ctx *ctx);

#endif
