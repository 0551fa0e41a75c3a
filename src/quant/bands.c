#include "config.h"

#include "quant/bands.h"

#include "tensor/band.h"
#include "tensor/gather.h"

#define WORD_BITS 32
#define WORD_BYTES 4
#define SHORTEST_READ_BYTES 4096 /* a band takes a read from each stored row */
#define LARGEST_WANTED_BYTES (16 * TFS_MIB)
#define OVERSIZE_BYTES \
	(8 * TFS_MIB) /* by which a small cache is exceeded to keep reads that long */

struct band_job {
	const struct tfs_encoding *encoding;
	struct tfs_band band;
	struct tfs_gather_box codes;
};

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

/* Where a range of the codes lies in the stored, transposed matrix. */
static struct tfs_gather_box locate_codes(const struct tfs_encoding *encoding,
					  struct tfs_input_range range)
{
	uint64_t matrix_bytes =
		tfs_input_range(encoding, TFS_CODES, 0, encoding->matrix_rows - 1).len;
	uint64_t into = range.offset % matrix_bytes, row_bytes = encoding->row_bytes;

	return (struct tfs_gather_box){
		.offset = range.offset - into + into / row_bytes * WORD_BYTES,
		.run_bytes = WORD_BYTES,
		.rank = 2,
		.axes = {{range.len / row_bytes, WORD_BYTES},
			 {row_bytes / WORD_BYTES, matrix_bytes / row_bytes * WORD_BYTES}}};
}

static int fill_band(const void *arg, void *data, struct tfs_ctx *ctx)
{
	const struct band_job *job = arg;
	struct tfs_source *const *inputs = job->encoding->inputs;
	const struct tfs_band *band = &job->band;
	int rc = tfs_gather(inputs[TFS_CODES], &job->codes, data, ctx);

	for (enum tfs_input input = TFS_SCALES; !rc && input < TFS_INPUTS; input++)
		if (inputs[input])
			rc = tfs_source_read(inputs[input], (char *)data + band->starts[input],
					     band->ranges[input].len, band->ranges[input].offset,
					     ctx);
	return rc;
}

int tfs_band_make(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		  struct tfs_ctx *ctx)
{
	const struct tfs_bands *bands = arg;
	struct band_job job = {.encoding = bands->encoding};
	size_t size = lay_out(bands->encoding, bands->rows, key->index, &job.band);

	job.codes = locate_codes(bands->encoding, job.band.ranges[TFS_CODES]);
	return tfs_band_run(bands->runtime,
			    &(struct tfs_band_job){size, bands->encoding->inputs[TFS_CODES],
						   job.codes.offset, fill_band, &job},
			    out, ctx);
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
	struct tfs_band band;
	uint64_t bytes = lay_out(encoding, encoding->matrix_rows, 0, &band);
	uint64_t wanted = tfs_min(encoding->row_bytes / WORD_BYTES * SHORTEST_READ_BYTES,
				  LARGEST_WANTED_BYTES);
	uint64_t size =
		tfs_band_bytes(runtime, wanted, tfs_bands_fit_cache(runtime, bytes) ? 0 : bytes);

	size = tfs_max(size, tfs_min(wanted, OVERSIZE_BYTES));
	tfs_cache_owner_init(&bands->chunks, runtime->cache);
	bands->runtime = runtime;
	bands->encoding = encoding;
	bands->rows = tfs_div_up(encoding->matrix_rows, tfs_div_up(bytes, size));
	bands->fit_cache = tfs_bands_fit_cache(runtime, lay_out(encoding, bands->rows, 0, &band));
}
