/* A read loads the inputs of a few rows at a time, and decodes each row in short strips. */
#include "config.h"

#include "quant/encoding.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "quant/bands.h"
#include "quant/kernels/kernels.h"

#define BATCH_VALUES 131072
#define STRIP_VALUES 4096 /* stays in the processor's first cache from step to step */
#define WORD_BITS 32
#define WORD_BYTES 4
#define MOST_LEVELS 256

struct dequantized {
	struct tfs_source source;
	struct tfs_encoding encoding;
	const struct tfs_quant_kernels *kernels;
	struct tfs_bands bands; /* if it is transposed */
};

/* The state of one read. */
struct reader {
	const struct tfs_encoding *encoding;
	const struct tfs_quant_kernels *kernels;
	struct tfs_band band; /* if the layer is transposed */
	struct tfs_buf loaded[TFS_INPUTS];
	uint64_t offsets[TFS_INPUTS]; /* of what is loaded */
	float levels[MOST_LEVELS];
	enum tfs_level_kind level_kind;
	struct tfs_term_pair *pairs; /* the terms of one row, if its groups are scattered */
	uint64_t paired_row;
};

static bool has_only_column_scales(const struct tfs_encoding *encoding)
{
	return encoding->group_columns == 1 && encoding->factor == 1 && encoding->bias == 0 &&
	       !encoding->inputs[TFS_ZEROS] && !encoding->inputs[TFS_BIASES] &&
	       !encoding->inputs[TFS_COLUMN_GROUPS];
}

/* Loads what the rows from `first` to `last` need of an input. */
static int load(struct reader *reader, enum tfs_input input, uint64_t first, uint64_t last,
		struct tfs_ctx *ctx)
{
	struct tfs_input_range range = tfs_input_range(reader->encoding, input, first, last);
	struct tfs_buf *loaded = &reader->loaded[input];
	const struct tfs_band *band = &reader->band;
	char *room;
	int rc;

	tfs_buf_truncate(loaded, 0);
	room = tfs_buf_extend(loaded, range.len + TFS_UNPACK_SLACK_BYTES);
	if (!room)
		return tfs_no_memory(ctx);
	memset(room + range.len, 0, TFS_UNPACK_SLACK_BYTES);
	reader->offsets[input] = range.offset;
	if (band->chunk)
		rc = tfs_chunk_read(band->chunk, room, range.len,
				    band->starts[input] + range.offset - band->ranges[input].offset,
				    ctx);
	else
		rc = tfs_source_read(reader->encoding->inputs[input], room, range.len, range.offset,
				     ctx);
	if (BYTE_ORDER == BIG_ENDIAN && input != TFS_CODES)
		tfs_swap_bytes(room, room, range.len / WORD_BYTES, WORD_BYTES);
	return rc;
}

static const void *loaded_row(const struct reader *reader, enum tfs_input input, uint64_t row)
{
	if (!reader->encoding->inputs[input])
		return reader->loaded[input].data;
	return reader->loaded[input].data +
	       (tfs_input_range(reader->encoding, input, row, row).offset - reader->offsets[input]);
}

/* A term that the layer lacks is one row of a constant. */
static int fill_term(struct reader *reader, enum tfs_input input, float value, struct tfs_ctx *ctx)
{
	size_t count = reader->encoding->groups_per_row;
	float *row;

	if (reader->encoding->inputs[input] || has_only_column_scales(reader->encoding))
		return 0;
	row = (void *)tfs_buf_extend(&reader->loaded[input], count * sizeof(float));
	for (size_t i = 0; row && i < count; i++)
		row[i] = value;
	return row ? 0 : tfs_no_memory(ctx);
}

static int load_levels(struct reader *reader, struct tfs_ctx *ctx)
{
	const struct tfs_encoding *encoding = reader->encoding;
	const void *levels = encoding->levels;
	unsigned count = 1U << encoding->bits;

	if (encoding->inputs[TFS_LEVELS]) {
		int rc = load(reader, TFS_LEVELS, 0, 0, ctx);

		if (rc)
			return rc;
		levels = reader->loaded[TFS_LEVELS].data;
	}
	reader->level_kind = encoding->bits <= 4 ? TFS_FEW_LEVELS : TFS_ANY_LEVELS;
	if (!levels && !encoding->rotation)
		reader->level_kind = TFS_INTEGER_LEVELS;
	if (levels)
		memcpy(reader->levels, levels, count * sizeof(float));
	for (unsigned code = 0; !levels && code < count; code++)
		reader->levels[code] =
			(float)((int)((code + encoding->rotation) % count) + encoding->lowest);
	return 0;
}

/* They were checked when the layer was described, but the chunks of a store can change. */
static int load_column_groups(struct reader *reader, struct tfs_ctx *ctx)
{
	const struct tfs_encoding *encoding = reader->encoding;
	int rc = load(reader, TFS_COLUMN_GROUPS, 0, 0, ctx);
	const uint32_t *groups = (void *)reader->loaded[TFS_COLUMN_GROUPS].data;

	for (size_t i = 0; !rc && i < encoding->columns; i++)
		if (groups[i] >= encoding->groups_per_row)
			rc = tfs_corrupt(ctx, "a column's group does not exist");
	reader->pairs = malloc(encoding->groups_per_row * sizeof(*reader->pairs));
	reader->paired_row = TFS_UNKNOWN;
	return rc || reader->pairs ? rc : tfs_no_memory(ctx);
}

static int prepare(struct reader *reader, struct tfs_ctx *ctx)
{
	int rc = load_levels(reader, ctx);

	if (!rc)
		rc = fill_term(reader, TFS_ZEROS, 0, ctx);
	if (!rc)
		rc = fill_term(reader, TFS_BIASES, reader->encoding->bias, ctx);
	if (!rc && reader->encoding->inputs[TFS_COLUMN_GROUPS])
		rc = load_column_groups(reader, ctx);
	return rc;
}

static void unpack_down_columns(const struct reader *reader, const uint8_t *words, uint64_t row,
				size_t count, uint8_t *codes)
{
	const struct tfs_encoding *encoding = reader->encoding;
	uint64_t field =
		encoding->packing == TFS_DOWN_COLUMNS_AWQ ? row % 2 * 4 + row % 8 / 2 : row;
	unsigned bits = encoding->bits, shift = (unsigned)(field * bits % WORD_BITS);

	reader->kernels->unpack_words(words, codes, count, shift, bits);
	/* The rest of a field lies in the word below. */
	for (size_t i = 0; shift + bits > WORD_BITS && i < count; i++)
		codes[i] |= (uint8_t)((unsigned)words[encoding->row_bytes + WORD_BYTES * i]
					      << (WORD_BITS - shift) &
				      ((1U << bits) - 1));
}

/* The codes of a strip, a byte each; in `room` unless they are stored so. */
static const uint8_t *unpack(const struct reader *reader, uint64_t row, size_t first, size_t count,
			     uint8_t *room)
{
	const struct tfs_encoding *encoding = reader->encoding;
	const uint8_t *stored = loaded_row(reader, TFS_CODES, row);
	size_t skip = first % 8; /* every eighth field starts a byte */

	if (tfs_is_down_columns(encoding)) {
		unpack_down_columns(reader, stored + first * WORD_BYTES, row, count, room);
		return room;
	}
	if (encoding->bits == 8)
		return stored + first;
	stored += first / 8 * encoding->bits;
	if (encoding->packing == TFS_HIGH_NIBBLE_FIRST)
		reader->kernels->unpack_high_nibble_first(stored, room, skip + count);
	else
		reader->kernels->unpack_stream(stored, room, skip + count, encoding->bits);
	return room + skip;
}

static const struct tfs_term_pair *pair_terms(struct reader *reader, uint64_t row,
					      const struct tfs_row_terms *terms)
{
	for (size_t i = 0; reader->paired_row != row && i < reader->encoding->groups_per_row; i++)
		reader->pairs[i] = (struct tfs_term_pair){terms->zeros[i], terms->scales[i]};
	reader->paired_row = row;
	return reader->pairs;
}

static void decode_strip(struct reader *reader, uint64_t row, size_t first, size_t count,
			 tfs_any_float *out)
{
	const struct tfs_encoding *encoding = reader->encoding;
	const uint32_t *groups = (void *)reader->loaded[TFS_COLUMN_GROUPS].data;
	uint8_t room[STRIP_VALUES + TFS_UNPACK_SLACK_BYTES];
	struct tfs_strip strip = {unpack(reader, row, first, count, room), out, count,
				  reader->levels, reader->level_kind};
	struct tfs_row_terms terms = {loaded_row(reader, TFS_ZEROS, row),
				      loaded_row(reader, TFS_SCALES, row),
				      loaded_row(reader, TFS_BIASES, row), encoding->factor};

	if (!terms.scales || encoding->divides)
		reader->kernels->look_up(&strip);
	else if (has_only_column_scales(encoding))
		reader->kernels->scale_columns(&strip, terms.scales + first);
	else if (groups)
		reader->kernels->scale_scattered(&strip, groups + first,
						 pair_terms(reader, row, &terms));
	else
		reader->kernels->scale_groups(&strip, first, encoding->group_columns, &terms);
	for (size_t i = 0; terms.scales && encoding->divides && i < count; i++)
		out[i] /= terms.scales[0];
}

static int read_batch(struct reader *reader, uint64_t first, size_t count, tfs_any_float *out,
		      struct tfs_ctx *ctx)
{
	const struct tfs_encoding *encoding = reader->encoding;
	uint64_t row = first / encoding->columns, last = (first + count - 1) / encoding->columns;
	size_t column = first % encoding->columns;
	int rc = 0;

	for (enum tfs_input input = TFS_CODES; !rc && input <= TFS_BIASES; input++)
		if (encoding->inputs[input])
			rc = load(reader, input, row, last, ctx);
	for (size_t step; !rc && count; count -= step, out += step) {
		step = tfs_min(tfs_min(count, STRIP_VALUES), encoding->columns - column);
		decode_strip(reader, row, column, step, out);
		if (BYTE_ORDER == BIG_ENDIAN)
			tfs_swap_bytes(out, out, step, sizeof(float));
		column += step;
		if (column == encoding->columns) {
			column = 0;
			row++;
		}
	}
	return rc;
}

static int read_bytes(struct reader *reader, char *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	int rc = prepare(reader, ctx);

	for (size_t step; !rc && len; len -= step, buf += step, offset += step) {
		size_t skip = offset % sizeof(float);
		float edge = 0;

		if (!skip && len >= sizeof(float)) {
			step = tfs_min(len / sizeof(float), BATCH_VALUES) * sizeof(float);
			rc = read_batch(reader, offset / sizeof(float), step / sizeof(float),
					(tfs_any_float *)buf, ctx);
			continue;
		}
		step = tfs_min(len, sizeof(float) - skip);
		rc = read_batch(reader, offset / sizeof(float), 1, &edge, ctx);
		memcpy(buf, (char *)&edge + skip, step);
	}
	return rc;
}

/* A scan gives back each band that it has read, so that the next one reuses its memory. */
static void consume_band(const struct tfs_band *band, uint64_t row_bytes, uint64_t offset,
			 size_t len)
{
	uint64_t into = offset - band->first_row * row_bytes, size = tfs_chunk_size(band->chunk);
	uint64_t whole = (band->last_row + 1 - band->first_row) * row_bytes;

	tfs_chunk_consume(band->chunk, (into + len) * size / whole - into * size / whole);
}

/* Reads as far as the end of the band in which the range starts, and cuts *len to that. */
static int read_in_band(struct dequantized *layer, char *buf, size_t *len, uint64_t offset,
			struct tfs_ctx *ctx)
{
	struct reader reader = {.encoding = &layer->encoding, .kernels = layer->kernels};
	uint64_t row_bytes = layer->encoding.columns * sizeof(float);
	bool sequential = ctx->sequential;
	int rc = 0;

	ctx->sequential = false; /* the inputs of a row may be read several times */
	if (layer->encoding.transposed) {
		rc = tfs_cache_get(tfs_band_find(&layer->bands, offset / row_bytes, &reader.band),
				   tfs_band_make, &layer->bands, &reader.band.chunk, ctx);
		*len = tfs_min(*len, (reader.band.last_row + 1) * row_bytes - offset);
	}
	if (!rc)
		rc = read_bytes(&reader, buf, *len, offset, ctx);
	ctx->sequential = sequential;
	if (sequential && reader.band.chunk)
		consume_band(&reader.band, row_bytes, offset, *len);
	tfs_chunk_put(reader.band.chunk);
	for (size_t i = 0; i < TFS_INPUTS; i++)
		tfs_buf_free(&reader.loaded[i]);
	free(reader.pairs);
	return rc;
}

static int dequantized_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			    struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		step = len - done;
		rc = read_in_band((struct dequantized *)source, (char *)buf + done, &step,
				  offset + done, ctx);
	}
	return rc;
}

/* The rest is left to another job, so that bands are made side by side. */
static void warm_first_band(struct tfs_source *source, uint64_t offset, uint64_t len,
			    struct tfs_ctx *ctx)
{
	struct dequantized *layer = (struct dequantized *)source;
	uint64_t row_bytes = layer->encoding.columns * sizeof(float);
	struct tfs_band band;
	struct tfs_chunk_key key = tfs_band_find(&layer->bands, offset / row_bytes, &band);
	uint64_t end = (band.last_row + 1) * row_bytes;

	if (end < offset + len && !tfs_check_cancel(ctx))
		tfs_source_prefetch(source, end, offset + len - end);
	tfs_cache_warm(key, tfs_band_make, &layer->bands, ctx);
}

static uint64_t dequantized_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	const struct dequantized *layer = (struct dequantized *)source;
	const struct tfs_encoding *encoding = &layer->encoding;
	uint64_t row_bytes = encoding->columns * sizeof(float), unit_bytes = 0;

	if (layer->bands.fit_cache) {
		tfs_source_defer(source, layer->bands.runtime->pool, warm_first_band, offset, len);
		return TFS_COARSE;
	}
	for (enum tfs_input input = TFS_CODES; !encoding->transposed && input <= TFS_BIASES;
	     input++) {
		struct tfs_input_range range;
		uint64_t unit;

		if (!encoding->inputs[input])
			continue;
		range = tfs_input_range(encoding, input, offset / row_bytes,
					(offset + len - 1) / row_bytes);
		unit = tfs_source_prefetch(encoding->inputs[input], range.offset, range.len);
		if (input == TFS_CODES)
			unit_bytes = tfs_min(unit, TFS_COARSE) * WORD_BITS / encoding->bits;
	}
	return unit_bytes;
}

static int dequantized_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	const struct tfs_encoding *encoding = &((struct dequantized *)source)->encoding;
	int rc = 0;

	for (size_t i = 0; !rc && i < TFS_INPUTS; i++)
		rc = tfs_source_revalidate(encoding->inputs[i], ctx);
	if (!rc && encoding->cut_off)
		rc = tfs_fail(ctx, TFS_ETRUNCATED, "truncated before the end of a quantised layer");
	return rc;
}

static void dequantized_destroy(struct tfs_source *source)
{
	struct dequantized *layer = (struct dequantized *)source;

	if (layer->encoding.transposed)
		tfs_cache_forget(&layer->bands.chunks);
	for (size_t i = 0; i < TFS_INPUTS; i++)
		tfs_source_put(layer->encoding.inputs[i]);
}

struct tfs_source *tfs_dequantized_new(struct tfs_runtime *runtime,
				       const struct tfs_encoding *encoding)
{
	static const struct tfs_source_ops ops = {
		.read = dequantized_read,
		.prefetch = dequantized_prefetch,
		.revalidate = dequantized_revalidate,
		.destroy = dequantized_destroy,
	};
	struct dequantized *layer =
		tfs_source_alloc(sizeof(*layer), &ops, NULL, encoding->count * sizeof(float));

	if (!layer)
		return NULL;
	layer->encoding = *encoding;
	layer->kernels = tfs_fastest_quant_kernels();
	if (encoding->transposed)
		tfs_bands_init(&layer->bands, runtime, &layer->encoding);
	for (size_t i = 0; i < TFS_INPUTS; i++)
		if (encoding->inputs[i])
			tfs_source_get(encoding->inputs[i]);
	return &layer->source;
}
