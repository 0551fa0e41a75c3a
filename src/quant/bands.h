/*
 * Where the inputs of some rows of a layer lie, and the bands of a layer that is stored transposed.
 *
 * Any row of such a layer is spread over all of its stored codes, so they are reordered for many
 * rows at once. A band holds all else that those rows need too. A read then uses one chunk, which
 * even the smallest cache keeps; chunks of each input would push one another out.
 */
#ifndef TFS_QUANT_BANDS_H
#define TFS_QUANT_BANDS_H

#include "quant/encoding.h"

struct tfs_input_range {
	uint64_t offset, len;
};

/* What the rows from `first` to `last` need of an input that the layer has. */
struct tfs_input_range tfs_input_range(const struct tfs_encoding *encoding, enum tfs_input input,
				       uint64_t first, uint64_t last);

struct tfs_band {
	struct tfs_chunk *chunk;
	uint64_t first_row, last_row;
	uint64_t starts[TFS_INPUTS]; /* in the chunk */
	struct tfs_input_range ranges[TFS_INPUTS];
};

struct tfs_bands {
	struct tfs_runtime *runtime;
	struct tfs_cache_owner chunks;
	const struct tfs_encoding *encoding;
	uint64_t rows;	/* in each band, but for the last of a matrix */
	bool fit_cache; /* well enough for read-ahead */
};

/* Borrows the encoding. End with tfs_cache_forget() of `chunks`. */
void tfs_bands_init(struct tfs_bands *bands, struct tfs_runtime *runtime,
		    const struct tfs_encoding *encoding);

/* Fills in all but the chunk of the band that holds this row, and returns its key. */
struct tfs_chunk_key tfs_band_find(struct tfs_bands *bands, uint64_t row, struct tfs_band *band);

/* For the cache. `arg` is the bands. */
tfs_decode_fn tfs_band_make;

#endif
