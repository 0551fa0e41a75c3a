/*
 * The one form in which every scheme describes a layer, and the source that decodes it.
 *
 * A layer is rows of codes. A code stands for a level. Rows and columns are cut into groups, each
 * with its terms, and a value is (level - zero) * scale * factor + bias. The terms are sources of
 * float32, so one that is quantised in turn is simply another such source.
 */
#ifndef TFS_QUANT_ENCODING_H
#define TFS_QUANT_ENCODING_H

#include "cache/runtime.h"
#include "source/source.h"

/* A read holds the codes and terms of whole rows. */
#define TFS_MAX_COLUMNS 262144

enum tfs_packing {
	TFS_ALONG_ROWS,	       /* a row is a stream of fields, from the lowest bit up */
	TFS_HIGH_NIBBLE_FIRST, /* the same, with the halves of each byte exchanged */
	TFS_DOWN_COLUMNS,      /* a matrix of 32-bit words, each column of which is a stream */
	TFS_DOWN_COLUMNS_AWQ,  /* the same, with even rows in the low half of a word */
};

enum tfs_input {
	TFS_CODES,
	TFS_SCALES, /* this and the next two: a row for each row of groups */
	TFS_ZEROS,
	TFS_BIASES,
	TFS_LEVELS,	   /* a float32 for each code */
	TFS_COLUMN_GROUPS, /* an I32 for each column: its group, in place of `group_columns` */
	TFS_INPUTS,
};

struct tfs_encoding {
	struct tfs_source *inputs[TFS_INPUTS]; /* all but the codes may be NULL */
	uint64_t count;			       /* of values; the last row may be short */
	uint64_t columns;
	uint64_t matrix_rows; /* groups start again after this many rows */

	enum tfs_packing packing;
	unsigned bits;
	uint64_t row_bytes; /* of the codes */
	bool transposed;    /* each matrix of 32-bit words of the codes is stored so */

	/* Without TFS_LEVELS or `levels`, a level is (code + rotation) mod 2^bits + lowest. */
	const float *levels; /* static; at least 16 */
	unsigned rotation;
	int lowest;

	uint64_t group_rows, group_columns; /* the groups at the edges may be smaller */
	uint64_t groups_per_row;
	float factor;
	float bias;   /* without TFS_BIASES; -0 changes no value */
	bool divides; /* a value is level / scale, and there is one group */
	bool cut_off; /* an input lies past the end of its file, so opening fails */
};

static inline bool tfs_is_down_columns(const struct tfs_encoding *encoding)
{
	return encoding->packing == TFS_DOWN_COLUMNS || encoding->packing == TFS_DOWN_COLUMNS_AWQ;
}

/*
 * The inputs have the sizes that the rest implies. Takes its own references to them. A worker may
 * read those of a transposed layer after its model is gone.
 */
struct tfs_source *tfs_dequantized_new(struct tfs_runtime *runtime,
				       const struct tfs_encoding *encoding);

/*
 * Where scales follow another axis, or the codes have a type of their own, the scales apply to
 * values that are float32 already. A scale is as wide as PyTorch's; with a float32 in it, the
 * result is that of float32.
 */
struct tfs_channel {
	float zero;
	double scale;
};

/* Value i is (value - zero) * scale, with the terms of channel i / run % count. */
struct tfs_channels {
	TFS_ARRAY(struct tfs_channel) terms;
	uint64_t run;
	bool divides; /* by the scale, where it would multiply */
};

/* There is at least one channel, and `run` is not 0. Copies the terms. */
struct tfs_source *tfs_rescaled_new(struct tfs_source *floats, const struct tfs_channels *channels);

#endif
