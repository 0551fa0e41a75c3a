/* What an array's metadata says about its bytes, the same for both versions of the format. */
#ifndef TFS_FORMAT_ZARR_LAYOUT_H
#define TFS_FORMAT_ZARR_LAYOUT_H

#include "base/limits.h"
#include "format/zarr/chain.h"
#include "format/zarr/element.h"

#define TFS_ZARR_MAX_SHARD_DEPTH 8
#define TFS_ZARR_ENTRY_BYTES 16 /* of a shard's index */

/* A block of the array: a chunk, or a shard that holds smaller blocks. */
struct tfs_zarr_level {
	struct tfs_zarr_level *inner; /* NULL for a chunk */
	struct tfs_zarr_chain chain;
	uint64_t bytes; /* before the chain: exactly for a chunk, at most for a shard */
	struct tfs_zarr_chain index_chain;
	uint64_t index_bytes; /* before its chain */
	bool index_at_start;
	bool transposed;
	uint8_t order[TFS_MAX_RANK]; /* its stored axis i is the array's axis order[i] */
	uint64_t shape[];	     /* along the array's axes */
};

struct tfs_zarr_layout {
	const struct tfs_dtype *dtype;
	bool is_time; /* dates or durations, held as I64 */
	uint64_t nbytes;
	uint8_t fill[TFS_ZARR_MAX_ELEMENT_BYTES];
	struct tfs_zarr_level *file; /* what one file holds */
	uint64_t encoding;	     /* see tfs_zarr_encoding() */
	bool keys_start_with_c;
	char separator;
	bool may_be_nested; /* no separator is stated, so "1/0" stands in for an absent "1.0" */
	size_t rank;
	uint64_t shape[];
};

/* From a .zarray (version 2) or a zarr.json (version 3). On failure there is nothing to free. */
int tfs_zarr_layout_parse(struct tfs_json metadata, unsigned version,
			  struct tfs_zarr_layout **layout, struct tfs_ctx *ctx);
void tfs_zarr_layout_free(struct tfs_zarr_layout *layout);

/* A hash of all members but "shape" and "attributes": of those that say how chunks decode. */
uint64_t tfs_zarr_encoding(struct tfs_json metadata);

#endif
