/* The steps between a chunk's little-endian elements and its stored bytes, in a writer's order. */
#ifndef TFS_FORMAT_ZARR_CHAIN_H
#define TFS_FORMAT_ZARR_CHAIN_H

#include "codec/codec.h"
#include "format/zarr/checksum.h"
#include "format/zarr/filter.h"

enum tfs_zarr_step_kind {
	TFS_ZARR_SWAP,
	TFS_ZARR_FILTER,
	TFS_ZARR_PACK_BITS,
	TFS_ZARR_SHUFFLE,
	TFS_ZARR_CHECKSUM,
	TFS_ZARR_COMPRESS,
};

struct tfs_zarr_step {
	enum tfs_zarr_step_kind kind;
	union {
		size_t width; /* of a swap or a shuffle */
		struct tfs_zarr_filter filter;
		struct {
			enum tfs_zarr_checksum kind;
			bool at_start;
			uint32_t seed;
		} checksum;
		enum tfs_codec codec;
	};
	struct tfs_zarr_step *previous;
};

/* All zeros is a chain that changes nothing. */
struct tfs_zarr_chain {
	struct tfs_zarr_step *last;
	unsigned count;
};

int tfs_zarr_chain_add(struct tfs_zarr_chain *chain, struct tfs_zarr_step step,
		       struct tfs_ctx *ctx);
void tfs_zarr_chain_free(struct tfs_zarr_chain *chain);

/* The most that `decoded_bytes` can take when stored; exactly that, if nothing compresses. */
uint64_t tfs_zarr_chain_bound(const struct tfs_zarr_chain *chain, uint64_t decoded_bytes);
bool tfs_zarr_chain_compresses(const struct tfs_zarr_chain *chain);

/*
 * Replaces the bytes with decoded ones, and fails if a step would give more than `limit` decoded
 * bytes account for. The caller checks the final length, and frees the bytes either way.
 */
int tfs_zarr_chain_decode(const struct tfs_zarr_chain *chain, struct tfs_bytes *bytes,
			  uint64_t limit, struct tfs_ctx *ctx);

#endif
