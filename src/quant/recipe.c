#include "config.h"

#include "quant/recipe.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "tensor/convert/kernel.h"
#include "tensor/convert/tables.h"
#include "tensor/strided.h"

#define FLAT_COLUMNS 4096
#define TERM_BAND_BYTES TFS_MIB
#define LARGEST_LOADED_BYTES (TFS_MAX_COLUMNS * sizeof(int32_t))

const struct tfs_tensor *tfs_recipe_part(struct tfs_recipe *recipe, const char *leaf)
{
	for (size_t i = 0; i < recipe->part_count; i++) {
		if (tfs_text_is(recipe->parts[i].leaf, leaf)) {
			recipe->parts[i].used = true;
			return recipe->parts[i].tensor;
		}
	}
	return NULL;
}

const struct tfs_tensor *tfs_recipe_weight_part(struct tfs_recipe *recipe, const char *suffix)
{
	char leaf[64];

	snprintf(leaf, sizeof(leaf), "%s%s", tfs_layer_is_module(recipe->layer) ? "weight" : "",
		 suffix);
	return tfs_recipe_part(recipe, leaf);
}

int tfs_recipe_require(struct tfs_recipe *recipe, const char *leaf, uint64_t dtypes, size_t rank,
		       const struct tfs_tensor **part, struct tfs_ctx *ctx)
{
	*part = tfs_recipe_part(recipe, leaf);
	if (!*part)
		return tfs_refuse(ctx, "%.*s%s is missing", TFS_QUOTE(recipe->layer->stem), leaf);
	if (!tfs_has_dtype(*part, dtypes) || (rank && (*part)->rank != rank))
		return tfs_refuse_misfit(*part, ctx);
	return 0;
}

bool tfs_is_matrix(const struct tfs_tensor *part, const struct tfs_tensor *like, uint64_t rows,
		   uint64_t columns)
{
	size_t rank = part->rank;

	return rank >= 2 && rank == like->rank && part->shape[rank - 2] == rows &&
	       part->shape[rank - 1] == columns &&
	       memcmp(part->shape, like->shape, (rank - 2) * sizeof(*part->shape)) == 0;
}

static struct tfs_encoding rows_encoding(uint64_t count, uint64_t columns, unsigned bits)
{
	struct tfs_encoding encoding = {.count = count,
					.columns = columns,
					.matrix_rows = tfs_div_up(count, columns),
					.bits = bits,
					.row_bytes = tfs_div_up(columns * bits, 8),
					.factor = 1,
					.bias = -0.0F};

	tfs_encoding_group(&encoding, TFS_WHOLE_AXIS, TFS_WHOLE_AXIS);
	return encoding;
}

int tfs_recipe_matrix(struct tfs_recipe *recipe, const struct tfs_tensor *like, uint64_t rows,
		      uint64_t columns, unsigned bits, struct tfs_ctx *ctx)
{
	uint64_t count;

	if (like->rank < 2)
		return tfs_refuse_misfit(like, ctx);
	tfs_recipe_shape_like(recipe, like);
	recipe->shape[recipe->rank - 2] = rows;
	recipe->shape[recipe->rank - 1] = columns;
	if (!tfs_shape_elements(recipe->shape, recipe->rank, &count) || !count)
		return tfs_refuse_misfit(like, ctx);
	if (columns > TFS_MAX_COLUMNS)
		return tfs_refuse(ctx, "it has more columns than the limit of %d", TFS_MAX_COLUMNS);
	recipe->encoding = rows_encoding(count, columns, bits);
	recipe->encoding.matrix_rows = rows;
	return 0;
}

int tfs_recipe_check_whole(const struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	if (recipe->model->opened_with_faults)
		return tfs_refuse(ctx, "a part may be in a file that is missing");
	return 0;
}

void tfs_encoding_group(struct tfs_encoding *encoding, uint64_t rows, uint64_t columns)
{
	encoding->group_rows = tfs_min(rows, encoding->matrix_rows);
	encoding->group_columns = tfs_min(columns, encoding->columns);
	encoding->groups_per_row = tfs_div_up(encoding->columns, columns);
}

struct tfs_encoding tfs_flat_encoding(uint64_t count, unsigned bits, uint64_t group_size)
{
	struct tfs_encoding encoding;

	if (group_size == TFS_WHOLE_AXIS)
		return rows_encoding(count, FLAT_COLUMNS, bits);
	/* An even number of groups fills whole bytes with nibbles. */
	encoding = rows_encoding(count, 2 * group_size * tfs_div_up(FLAT_COLUMNS, 2 * group_size),
				 bits);
	tfs_encoding_group(&encoding, 1, group_size);
	return encoding;
}

struct tfs_encoding tfs_columns_encoding(uint64_t rows, uint64_t columns, unsigned bits)
{
	struct tfs_encoding encoding = rows_encoding(rows * columns, columns, bits);

	encoding.packing = TFS_DOWN_COLUMNS;
	encoding.row_bytes = columns * sizeof(uint32_t);
	return encoding;
}

const float *tfs_levels_of(enum tfs_dtype_id id)
{
	static const float e2m1[] = {0,	    0.5F,  1,  1.5F,  2,  3,  4,  6,
				     -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

	if (id == TFS_F4)
		return e2m1;
	tfs_prepare_tables();
	return id == TFS_F8_E4M3 ? tfs_byte_tables.e4m3 : tfs_byte_tables.e5m2;
}

struct tfs_source *tfs_recipe_hold(struct tfs_recipe *recipe, struct tfs_source *made)
{
	assert(recipe->source_count < TFS_MAX_RECIPE_SOURCES);
	recipe->sources[recipe->source_count++] = made;
	recipe->out_of_memory |= !made;
	return recipe->out_of_memory ? NULL : made;
}

/* A worker may read them after the model is gone, so they have their own copy of the file's name.
 */
struct tfs_source *tfs_recipe_bytes(struct tfs_recipe *recipe, const struct tfs_tensor *part)
{
	const struct tfs_model_file *file = &recipe->model->files.items[part->file];
	struct tfs_source *slice = tfs_recipe_hold(
		recipe, tfs_slice_new(part->source ? part->source : file->source,
				      part->source ? 0 : part->offset, part->nbytes));

	return tfs_recipe_hold(
		recipe,
		tfs_guarded_new(slice ? tfs_labelled_new(slice, file->name) : NULL, part->guard));
}

struct tfs_source *tfs_recipe_decode(struct tfs_recipe *recipe, const struct tfs_encoding *encoding)
{
	struct tfs_encoding copy = *encoding;

	copy.cut_off = recipe->cut_off;
	return tfs_recipe_hold(
		recipe,
		recipe->out_of_memory ? NULL : tfs_dequantized_new(recipe->model->runtime, &copy));
}

struct tfs_source *tfs_recipe_transposed(struct tfs_recipe *recipe, const struct tfs_tensor *part,
					 uint64_t rows, uint64_t columns)
{
	const uint64_t shape[] = {tfs_tensor_elements(part) / rows / columns, columns, rows};
	const uint64_t strides[] = {rows * columns, 1, columns};
	struct tfs_layout layout = {0, part->dtype->block_bytes, TFS_COUNT(shape), shape, strides};
	struct tfs_source *bytes = tfs_recipe_bytes(recipe, part);

	return tfs_recipe_hold(recipe, bytes ? tfs_strided_in_bands(recipe->model->runtime, bytes,
								    &layout, TERM_BAND_BYTES)
					     : NULL);
}

struct tfs_source *tfs_recipe_widen(struct tfs_recipe *recipe, const struct tfs_dtype *dtype,
				    struct tfs_source *bytes)
{
	if (dtype->id == TFS_U8)
		dtype = &tfs_dtypes[TFS_F8_E8M0];
	return tfs_recipe_hold(recipe, bytes ? tfs_f32_new(bytes, dtype) : NULL);
}

void tfs_recipe_rescale(struct tfs_recipe *recipe, const struct tfs_channels *channels)
{
	if (recipe->values)
		recipe->values =
			tfs_recipe_hold(recipe, tfs_rescaled_new(recipe->values, channels));
}

int tfs_recipe_rescale_by(struct tfs_recipe *recipe, const struct tfs_tensor *part, uint64_t run,
			  bool divides, struct tfs_ctx *ctx)
{
	struct tfs_channels channels = {.run = run, .divides = divides};
	struct tfs_source *floats = tfs_recipe_floats(recipe, part);
	struct tfs_buf scales = {0};
	int rc;

	if (part->nbytes > LARGEST_LOADED_BYTES)
		return tfs_refuse_misfit(part, ctx);
	rc = floats ? tfs_source_load(floats, 0, floats->size, &scales, ctx) : tfs_no_memory(ctx);
	for (size_t at = 0; !rc && at < scales.len; at += sizeof(float)) {
		struct tfs_channel *channel = TFS_PUSH(&channels.terms);

		if (channel)
			channel->scale = tfs_float_of_bits(tfs_le32(scales.data + at));
		else
			rc = tfs_no_memory(ctx);
	}
	if (!rc)
		tfs_recipe_rescale(recipe, &channels);
	free(channels.terms.items);
	tfs_buf_free(&scales);
	return rc;
}

void tfs_recipe_transpose(struct tfs_recipe *recipe)
{
	uint64_t rows = recipe->shape[0], columns = recipe->shape[1];
	const uint64_t strides[] = {1, columns};
	struct tfs_layout layout = {0, sizeof(float), 2, recipe->shape, strides};

	recipe->shape[0] = columns;
	recipe->shape[1] = rows;
	if (recipe->values)
		recipe->values = tfs_recipe_hold(
			recipe, tfs_strided_new(recipe->model->runtime, recipe->values, &layout));
}

int tfs_recipe_load(struct tfs_recipe *recipe, const struct tfs_tensor *part, struct tfs_buf *out,
		    struct tfs_ctx *ctx)
{
	struct tfs_source *bytes = tfs_recipe_bytes(recipe, part);

	if (part->nbytes > LARGEST_LOADED_BYTES)
		return tfs_refuse_misfit(part, ctx);
	return bytes ? tfs_source_load(bytes, 0, part->nbytes, out, ctx) : tfs_no_memory(ctx);
}

static int set_column_groups(struct tfs_recipe *recipe, const struct tfs_tensor *g_idx,
			     const char *groups, bool may_be_unset, struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding;
	bool in_order = true, in_range = true;
	uint32_t width = 1;

	while (width < encoding->columns && !tfs_le32(groups + width * sizeof(int32_t)))
		width++;
	for (uint32_t i = 0; i < encoding->columns; i++) {
		uint32_t group = tfs_le32(groups + i * sizeof(int32_t));

		if (may_be_unset && group == UINT32_MAX)
			return 0;
		in_range &= group < encoding->groups_per_row;
		in_order = in_order && group == i / width;
	}
	if (!in_range)
		return tfs_refuse(ctx, "%.*s names a group that does not exist",
				  TFS_QUOTE(g_idx->name));
	if (in_order)
		encoding->group_columns = width;
	else
		encoding->inputs[TFS_COLUMN_GROUPS] = tfs_recipe_bytes(recipe, g_idx);
	return 0;
}

int tfs_recipe_column_groups(struct tfs_recipe *recipe, const struct tfs_tensor *g_idx,
			     bool may_be_unset, struct tfs_ctx *ctx)
{
	struct tfs_buf groups = {0};
	int rc;

	if (g_idx->dtype->id != TFS_I32 || g_idx->rank != 1 ||
	    g_idx->shape[0] != recipe->encoding.columns)
		return tfs_refuse_misfit(g_idx, ctx);
	rc = tfs_recipe_load(recipe, g_idx, &groups, ctx);
	if (!rc)
		rc = set_column_groups(recipe, g_idx, groups.data, may_be_unset, ctx);
	tfs_buf_free(&groups);
	return rc;
}
