#include "config.h"

#include "quant/draft.h"

#include <assert.h>
#include <stdio.h>

#include "base/bytes.h"
#include "tensor/convert.h"
#include "tensor/convert/kernel.h"
#include "tensor/convert/tables.h"
#include "tensor/strided.h"

#define FLAT_COLUMNS 4096
#define TERM_BAND_BYTES TFS_MIB
#define LARGEST_LOADED_BYTES (TFS_MAX_COLUMNS * sizeof(int32_t))

const struct tfs_tensor *tfs_draft_part(struct tfs_draft *draft, const char *leaf)
{
	for (size_t i = 0; i < draft->part_count; i++) {
		if (tfs_text_is(draft->parts[i].leaf, leaf)) {
			draft->parts[i].used = true;
			return draft->parts[i].tensor;
		}
	}
	return NULL;
}

const struct tfs_tensor *tfs_draft_weight_part(struct tfs_draft *draft, const char *suffix)
{
	char leaf[64];

	snprintf(leaf, sizeof(leaf), "%s%s", tfs_layer_is_module(draft->layer) ? "weight" : "",
		 suffix);
	return tfs_draft_part(draft, leaf);
}

int tfs_draft_require(struct tfs_draft *draft, const char *leaf, uint64_t dtypes, size_t rank,
		      const struct tfs_tensor **part, struct tfs_ctx *ctx)
{
	*part = tfs_draft_part(draft, leaf);
	if (!*part)
		return tfs_refuse(ctx, "%.*s%s is missing", TFS_QUOTE(draft->layer->stem), leaf);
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

int tfs_draft_matrix(struct tfs_draft *draft, const struct tfs_tensor *like, uint64_t rows,
		     uint64_t columns, unsigned bits, struct tfs_ctx *ctx)
{
	uint64_t count;

	if (like->rank < 2)
		return tfs_refuse_misfit(like, ctx);
	draft->rank = like->rank;
	memcpy(draft->shape, like->shape, like->rank * sizeof(*like->shape));
	draft->shape[draft->rank - 2] = rows;
	draft->shape[draft->rank - 1] = columns;
	if (!tfs_shape_elements(draft->shape, draft->rank, &count) || !count)
		return tfs_refuse_misfit(like, ctx);
	if (columns > TFS_MAX_COLUMNS)
		return tfs_refuse(ctx, "it has more columns than the limit of %d", TFS_MAX_COLUMNS);
	draft->encoding = rows_encoding(count, columns, bits);
	draft->encoding.matrix_rows = rows;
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

struct tfs_source *tfs_draft_hold(struct tfs_draft *draft, struct tfs_source *made)
{
	assert(draft->source_count < TFS_MAX_DRAFT_SOURCES);
	draft->sources[draft->source_count++] = made;
	draft->out_of_memory |= !made;
	return draft->out_of_memory ? NULL : made;
}

/* What a worker may read after the model is gone has its own copy of the file's name. */
struct tfs_source *tfs_draft_bytes(struct tfs_draft *draft, const struct tfs_tensor *part)
{
	const struct tfs_model_file *file = &draft->model->files.items[part->file];
	struct tfs_source *slice;

	if (!draft->encoding.transposed)
		return tfs_draft_hold(draft, tfs_tensor_open(draft->model, part));
	slice = tfs_draft_hold(draft, tfs_slice_new(part->source ? part->source : file->source,
						    part->source ? 0 : part->offset, part->nbytes));
	return tfs_draft_hold(draft, slice ? tfs_labelled_new(slice, file->name) : NULL);
}

struct tfs_source *tfs_draft_decode(struct tfs_draft *draft, const struct tfs_encoding *encoding)
{
	return tfs_draft_hold(
		draft,
		draft->out_of_memory ? NULL : tfs_dequantized_new(draft->model->runtime, encoding));
}

struct tfs_source *tfs_draft_transposed(struct tfs_draft *draft, const struct tfs_tensor *part,
					uint64_t rows, uint64_t columns)
{
	const uint64_t shape[] = {tfs_tensor_elements(part) / rows / columns, columns, rows};
	const uint64_t strides[] = {rows * columns, 1, columns};
	struct tfs_layout layout = {0, part->dtype->block_bytes, TFS_COUNT(shape), shape, strides};
	struct tfs_source *bytes = tfs_draft_bytes(draft, part);

	return tfs_draft_hold(draft, bytes ? tfs_strided_in_bands(draft->model->runtime, bytes,
								  &layout, TERM_BAND_BYTES)
					   : NULL);
}

struct tfs_source *tfs_draft_widen(struct tfs_draft *draft, const struct tfs_tensor *part,
				   struct tfs_source *bytes)
{
	const struct tfs_dtype *dtype =
		part->dtype->id == TFS_U8 ? &tfs_dtypes[TFS_F8_E8M0] : part->dtype;

	return tfs_draft_hold(draft, bytes ? tfs_f32_new(bytes, dtype) : NULL);
}

int tfs_draft_load(struct tfs_draft *draft, const struct tfs_tensor *part, struct tfs_buf *out,
		   struct tfs_ctx *ctx)
{
	struct tfs_source *bytes = tfs_draft_bytes(draft, part);

	if (part->nbytes > LARGEST_LOADED_BYTES)
		return tfs_refuse_misfit(part, ctx);
	return bytes ? tfs_source_load(bytes, 0, part->nbytes, out, ctx) : tfs_no_memory(ctx);
}

static int set_column_groups(struct tfs_draft *draft, const struct tfs_tensor *g_idx,
			     const char *groups, bool may_be_unset, struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &draft->encoding;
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
		encoding->inputs[TFS_COLUMN_GROUPS] = tfs_draft_bytes(draft, g_idx);
	return 0;
}

int tfs_draft_column_groups(struct tfs_draft *draft, const struct tfs_tensor *g_idx,
			    bool may_be_unset, struct tfs_ctx *ctx)
{
	struct tfs_buf groups = {0};
	int rc;

	if (g_idx->dtype->id != TFS_I32 || g_idx->rank != 1 ||
	    g_idx->shape[0] != draft->encoding.columns)
		return tfs_refuse_misfit(g_idx, ctx);
	rc = tfs_draft_load(draft, g_idx, &groups, ctx);
	if (!rc)
		rc = set_column_groups(draft, g_idx, groups.data, may_be_unset, ctx);
	tfs_buf_free(&groups);
	return rc;
}
