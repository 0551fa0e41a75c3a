/* The steps between a chunk's little-endian elements and its stored bytes, in a writer's order. */
#ifndef TFS_FORMAT_ZARR_CHAIN_H
#define TFS_FORMAT_ZARR_CHAIN_H

#include "codec/codec.h"
#include "format/zarr/filter.h"

/* All zeros is a chain that changes nothing. */
struct tfs_zarr_chain {
	struct tfs_zarr_step *last;
	unsigned count;
};

/* Appends the change from little-endian to the type's byte order, if there is any. */
int tfs_zarr_chain_add_swap(struct tfs_zarr_chain *chain, struct tfs_zarr_type type,
			    struct tfs_ctx *ctx);

/* Appends a compressor, a filter or a checksum, named with or without "numcodecs." before it. */
int tfs_zarr_chain_add(struct tfs_zarr_chain *chain, struct tfs_json name, struct tfs_json config,
		       struct tfs_ctx *ctx);
void tfs_zarr_chain_free(struct tfs_zarr_chain *chain);

/* The most that `decoded_bytes` can take when stored; exactly that, if nothing compresses. */
uint64_t tfs_zarr_chain_bound(const struct tfs_zarr_chain *chain, uint64_t decoded_bytes);
bool tfs_zarr_chain_compresses(const struct tfs_zarr_chain *chain);

/* Replaces the bytes with about `limit` decoded ones at most. The caller frees them either way. */
int tfs_zarr_chain_decode(const struct tfs_zarr_chain *chain, struct tfs_bytes *bytes,
			  uint64_t limit, struct tfs_ctx *ctx);

#endif
