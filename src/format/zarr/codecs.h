/* Turns the codecs that an array's metadata lists into the steps of a chain. */
#ifndef TFS_FORMAT_ZARR_CODECS_H
#define TFS_FORMAT_ZARR_CODECS_H

#include "format/zarr/chain.h"
#include "format/zarr/element.h"
#include "format/zarr/extension.h"

/* One list of codecs, while it is being added to a chain. */
struct tfs_zarr_codecs {
	struct tfs_zarr_chain *chain;
	unsigned version;
	const struct tfs_dtype *dtype; /* the array's; version 3 lets filters leave it out */
	struct tfs_zarr_type stored;   /* what the last filter writes; at first, the array's type */
	bool flattened;		       /* a filter has made the chunk one-dimensional */
};

/* Appends the change from little-endian to the type's byte order, if there is any. */
int tfs_zarr_add_swap(struct tfs_zarr_chain *chain, struct tfs_zarr_type type, struct tfs_ctx *ctx);

/* Whether version 3 puts this codec before "bytes". A transpose is no filter. */
bool tfs_zarr_is_filter(struct tfs_json name);

/* Appends a filter, a compressor or a checksum, named with or without "numcodecs." before it. */
int tfs_zarr_add_codec(struct tfs_zarr_codecs *list, struct tfs_zarr_extension codec,
		       struct tfs_ctx *ctx);

/* Appends version 3's "bytes", which gives the byte order of what the filters write. */
int tfs_zarr_add_bytes_codec(struct tfs_zarr_codecs *list, struct tfs_zarr_extension codec,
			     struct tfs_ctx *ctx);

#endif
