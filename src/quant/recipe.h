/* A layer while a scheme describes it: its stored parts on one side, an encoding on the other. */
#ifndef TFS_QUANT_RECIPE_H
#define TFS_QUANT_RECIPE_H

#include "quant/encoding.h"
#include "quant/layers.h"
#include "tensor/convert.h"

#define TFS_MAX_PARTS 16
#define TFS_MAX_RECIPE_SOURCES 32

/* A set of dtypes. */
#define TFS_DTYPE(name) (UINT64_C(1) << TFS_##name)
#define TFS_FLOATS (TFS_DTYPE(F32) | TFS_DTYPE(BF16) | TFS_DTYPE(F16))
#define TFS_FP8 (TFS_DTYPE(F8_E4M3) | TFS_DTYPE(F8_E5M2))
#define TFS_E8M0 (TFS_DTYPE(F8_E8M0) | TFS_DTYPE(U8))
#define TFS_ANY_DTYPE UINT64_MAX

struct tfs_recipe {
	const struct tfs_model *model; /* the parent */
	const struct tfs_settings *settings;
	const struct tfs_layer *layer;
	struct tfs_part {
		struct tfs_text leaf;
		const struct tfs_tensor *tensor;
		bool used; /* a part that no scheme asks for is a reason to refuse */
	} parts[TFS_MAX_PARTS];
	size_t part_count;
	unsigned methods; /* that may apply to it */
	bool cut_off;	  /* a part lies past the end of its file */

	/* What the scheme fills in: */
	const char *scheme;
	uint64_t shape[TFS_MAX_RANK];
	size_t rank;
	struct tfs_encoding encoding;
	struct tfs_source *values; /* float32; NULL until the encoding is decoded */

	/* The sources made so far, which the recipe holds. Once one fails, all are NULL. */
	struct tfs_source *sources[TFS_MAX_RECIPE_SOURCES];
	size_t source_count;
	bool out_of_memory;
};

static inline bool tfs_has_dtype(const struct tfs_tensor *tensor, uint64_t dtypes)
{
	return dtypes == TFS_ANY_DTYPE ||
	       (tensor->dtype->id < 64 && dtypes >> tensor->dtype->id & 1);
}

/* The part with this leaf, which then counts as used; or NULL. */
const struct tfs_tensor *tfs_recipe_part(struct tfs_recipe *recipe, const char *leaf);

/* The same for "weight" and a suffix, or in a bare parameter, for the suffix alone. */
const struct tfs_tensor *tfs_recipe_weight_part(struct tfs_recipe *recipe, const char *suffix);

/* Refuses a part that is missing, or has another dtype or, unless `rank` is 0, another rank. */
int tfs_recipe_require(struct tfs_recipe *recipe, const char *leaf, uint64_t dtypes, size_t rank,
		       const struct tfs_tensor **part, struct tfs_ctx *ctx);

static inline int tfs_refuse_misfit(const struct tfs_tensor *part, struct tfs_ctx *ctx)
{
	return tfs_refuse(ctx, "the dtype or shape of %.*s does not fit", TFS_QUOTE(part->name));
}

/* Whether the part has the leading dimensions of `like`, and then these two. */
bool tfs_is_matrix(const struct tfs_tensor *part, const struct tfs_tensor *like, uint64_t rows,
		   uint64_t columns);

/* Sets the shape: the leading dimensions of `like`, and then these two. Codes lie along rows. */
int tfs_recipe_matrix(struct tfs_recipe *recipe, const struct tfs_tensor *like, uint64_t rows,
		      uint64_t columns, unsigned bits, struct tfs_ctx *ctx);

static inline void tfs_recipe_shape_like(struct tfs_recipe *recipe, const struct tfs_tensor *like)
{
	recipe->rank = like->rank;
	for (size_t i = 0; i < like->rank; i++)
		recipe->shape[i] = like->shape[i];
}

/* For a layer that lacks an optional part: refuses if that may be in a file that is missing. */
int tfs_recipe_check_whole(const struct tfs_recipe *recipe, struct tfs_ctx *ctx);

/* Sets the size of a group. */
void tfs_encoding_group(struct tfs_encoding *encoding, uint64_t rows, uint64_t columns);

/* Values with no rows to speak of, in groups of up to TFS_MAX_COLUMNS / 2 or of TFS_WHOLE_AXIS. */
struct tfs_encoding tfs_flat_encoding(uint64_t count, unsigned bits, uint64_t group_size);

/* `rows` by `columns` fields, packed down the columns of 32-bit words. */
struct tfs_encoding tfs_columns_encoding(uint64_t rows, uint64_t columns, unsigned bits);

/* The levels of FP8 or E2M1 codes. */
const float *tfs_levels_of(enum tfs_dtype_id id);

/* These give sources that the recipe holds, or NULL if there is no memory. They accept NULL too. */
struct tfs_source *tfs_recipe_hold(struct tfs_recipe *recipe, struct tfs_source *made);
struct tfs_source *tfs_recipe_bytes(struct tfs_recipe *recipe, const struct tfs_tensor *part);
struct tfs_source *tfs_recipe_decode(struct tfs_recipe *recipe,
				     const struct tfs_encoding *encoding);

/* A term of a transposed layer, which is stored as matrices of `rows` by `columns` elements. */
struct tfs_source *tfs_recipe_transposed(struct tfs_recipe *recipe, const struct tfs_tensor *part,
					 uint64_t rows, uint64_t columns);

/* Bytes of this type as float32. U8 is taken for E8M0. */
struct tfs_source *tfs_recipe_widen(struct tfs_recipe *recipe, const struct tfs_dtype *dtype,
				    struct tfs_source *bytes);

static inline struct tfs_source *tfs_recipe_floats(struct tfs_recipe *recipe,
						   const struct tfs_tensor *part)
{
	return tfs_recipe_widen(recipe, part->dtype, tfs_recipe_bytes(recipe, part));
}

/* These change the recipe's `values`. The second takes a channel for each element of a part. */
void tfs_recipe_rescale(struct tfs_recipe *recipe, const struct tfs_channels *channels);
int tfs_recipe_rescale_by(struct tfs_recipe *recipe, const struct tfs_tensor *part, uint64_t run,
			  bool divides, struct tfs_ctx *ctx);
void tfs_recipe_transpose(struct tfs_recipe *recipe);

/* Appends all of a small part to `out`. */
int tfs_recipe_load(struct tfs_recipe *recipe, const struct tfs_tensor *part, struct tfs_buf *out,
		    struct tfs_ctx *ctx);

/*
 * Takes each column's group from a g_idx, once `groups_per_row` is set. If `may_be_unset`, one that
 * holds -1 changes nothing.
 */
int tfs_recipe_column_groups(struct tfs_recipe *recipe, const struct tfs_tensor *g_idx,
			     bool may_be_unset, struct tfs_ctx *ctx);

#endif
