#include "config.h"

#include "quant/inputs.h"

#include <stdlib.h>

#include "base/heap.h"
#include "tensor/gather.h"

#define WORD_BITS 32
#define WORD_BYTES 4
#define FEWEST_BANDS 8		 /* of a large matrix, so that one row does not take all of it */
#define SHORTEST_READ_BYTES 4096 /* a band takes a read from each stored row */
#define BANDS_IN_CACHE 4	 /* the one being read, two ahead, and room for their input */
/* A small cache is exceeded by one band. */
#define LARGEST_BAND_BYTES (16 * TFS_MIB)
#define OVERSIZE_BAND_BYTES (8 * TFS_MIB)

static uint64_t row_of_groups(const struct tfs_encoding *encoding, uint64_t row)
{
	return row / encoding->matrix_rows *
		       tfs_div_up(encoding->matrix_rows, encoding->group_rows) +
	       row % encoding->matrix_rows / encoding->group_rows;
}

struct tfs_input_range tfs_input_range(const struct tfs_encoding *encoding, enum tfs_input input,
				       uint64_t first, uint64_t last)
{
	uint64_t size = encoding->inputs[input]->size, bytes = encoding->row_bytes, end = last + 1;

	if (input == TFS_LEVELS || input == TFS_COLUMN_GROUPS)
		return (struct tfs_input_range){0, size};
	if (input != TFS_CODES) {
		bytes = encoding->groups_per_row * sizeof(float);
		first = row_of_groups(encoding, first);
		end = row_of_groups(encoding, last) + 1;
	} else if (tfs_is_down_columns(encoding)) {
		first = first * encoding->bits / WORD_BITS;
		end = tfs_div_up(end * encoding->bits, WORD_BITS);
	}
	return (struct tfs_input_range){first * bytes, tfs_min(end * bytes, size) - first * bytes};
}

/* Fills in all but the chunk, and returns its size. */
static uint64_t lay_out(const struct tfs_encoding *encoding, uint64_t rows, uint64_t row,
			struct tfs_band *band)
{
	uint64_t matrix_end = row - row % encoding->matrix_rows + encoding->matrix_rows, size = 0;

	*band = (struct tfs_band){.first_row = row - row % encoding->matrix_rows % rows};
	band->last_row = tfs_min(band->first_row + rows, matrix_end) - 1;
	for (enum tfs_input input = 0; input < TFS_INPUTS; input++) {
		if (encoding->inputs[input])
			band->ranges[input] =
				tfs_input_range(encoding, input, band->first_row, band->last_row);
		band->starts[input] = size;
		size += band->ranges[input].len;
	}
	return size;
}

static int gather_codes(const struct tfs_encoding *encoding, struct tfs_input_range range,
			void *out, struct tfs_ctx *ctx)
{
	uint64_t matrix_bytes =
		tfs_input_range(encoding, TFS_CODES, 0, encoding->matrix_rows - 1).len;
	uint64_t into = range.offset % matrix_bytes, row_bytes = encoding->row_bytes;
	struct tfs_gather_box box = {
		.offset = range.offset - into + into / row_bytes * WORD_BYTES,
		.run_bytes = WORD_BYTES,
		.rank = 2,
		.axes = {{range.len / row_bytes, WORD_BYTES},
			 {row_bytes / WORD_BYTES, matrix_bytes / row_bytes * WORD_BYTES}}};

	return tfs_gather(encoding->inputs[TFS_CODES], &box, out, ctx);
}

static int fill_band(const struct tfs_encoding *encoding, const struct tfs_band *band, char *data,
		     struct tfs_ctx *ctx)
{
	int rc = gather_codes(encoding, band->ranges[TFS_CODES], data, ctx);

	for (enum tfs_input input = TFS_SCALES; !rc && input < TFS_INPUTS; input++)
		if (encoding->inputs[input])
			rc = tfs_source_read(encoding->inputs[input], data + band->starts[input],
					     band->ranges[input].len, band->ranges[input].offset,
					     ctx);
	return rc;
}

int tfs_band_make(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		  struct tfs_ctx *ctx)
{
	const struct tfs_bands *bands = arg;
	struct tfs_runtime *runtime = bands->runtime;
	struct tfs_band band;
	size_t size = lay_out(bands->encoding, bands->rows, key->index, &band);
	struct tfs_permit permit;
	char *data;
	int rc = tfs_throttle_enter(&runtime->bands, size, &permit, ctx);

	if (rc)
		return rc;
	tfs_cache_reserve(runtime->cache, (int64_t)size);
	data = tfs_heap_alloc_large(size);
	rc = data ? fill_band(bands->encoding, &band, data, ctx) : tfs_no_memory(ctx);
	tfs_cache_reserve(runtime->cache, -(int64_t)size);
	tfs_throttle_leave(&runtime->bands, permit);
	if (rc)
		free(data);
	else
		*out = (struct tfs_decoded){.data = data, .size = size};
	return rc;
}

struct tfs_chunk_key tfs_band_find(struct tfs_bands *bands, uint64_t row, struct tfs_band *band)
{
	lay_out(bands->encoding, bands->rows, row, band);
	return (struct tfs_chunk_key){.owner = &bands->chunks, .index = band->first_row};
}

/* Each band costs a pass over its matrix, so there are few unless the cache can hold that. */
void tfs_bands_init(struct tfs_bands *bands, struct tfs_runtime *runtime,
		    const struct tfs_encoding *encoding)
{
	uint64_t share = runtime->config.cache_bytes / BANDS_IN_CACHE;
	uint64_t most = tfs_min(tfs_max(share, OVERSIZE_BAND_BYTES), LARGEST_BAND_BYTES);
	struct tfs_band band;
	uint64_t bytes = lay_out(encoding, encoding->matrix_rows, 0, &band);
	uint64_t wanted = tfs_max(bytes > share ? bytes / FEWEST_BANDS : 0,
				  encoding->row_bytes / WORD_BYTES * SHORTEST_READ_BYTES);

	tfs_cache_owner_init(&bands->chunks, runtime->cache);
	bands->runtime = runtime;
	bands->encoding = encoding;
	bands->rows = tfs_div_up(encoding->matrix_rows, tfs_div_up(bytes, tfs_min(wanted, most)));
	bands->fit_cache = lay_out(encoding, bands->rows, 0, &band) <= share;
}
