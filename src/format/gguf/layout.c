/*
 * A GGUF file stores no sizes: each follows from a type and a shape. Forks of ggml add types and
 * give the same numbers to different ones, so the only bound that always holds is the next offset.
 */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/limits.h"
#include "format/gguf/gguf.h"
#include "model/storage.h"

#define TYPE(name) (&tfs_dtypes[TFS_##name])
#define LEAST_ALIGNMENT 8

static const struct tfs_dtype *const ggml_types[] = {
	[0] = TYPE(F32),      [1] = TYPE(F16),	   [2] = TYPE(Q4_0),	 [3] = TYPE(Q4_1),
	[6] = TYPE(Q5_0),     [7] = TYPE(Q5_1),	   [8] = TYPE(Q8_0),	 [9] = TYPE(Q8_1),
	[10] = TYPE(Q2_K),    [11] = TYPE(Q3_K),   [12] = TYPE(Q4_K),	 [13] = TYPE(Q5_K),
	[14] = TYPE(Q6_K),    [15] = TYPE(Q8_K),   [16] = TYPE(IQ2_XXS), [17] = TYPE(IQ2_XS),
	[18] = TYPE(IQ3_XXS), [19] = TYPE(IQ1_S),  [20] = TYPE(IQ4_NL),	 [21] = TYPE(IQ3_S),
	[22] = TYPE(IQ2_S),   [23] = TYPE(IQ4_XS), [24] = TYPE(I8),	 [25] = TYPE(I16),
	[26] = TYPE(I32),     [27] = TYPE(I64),	   [28] = TYPE(F64),	 [29] = TYPE(IQ1_M),
	[30] = TYPE(BF16),    [34] = TYPE(TQ1_0),  [35] = TYPE(TQ2_0),	 [39] = TYPE(MXFP4),
	[40] = TYPE(NVFP4),   [41] = TYPE(Q1_0),   [42] = TYPE(Q2_0),
};

/* What the sizes in this file say of a number that has several meanings. */
enum verdict {
	UNTRIED,
	AS_IN_GGML,
	FOREIGN
};

struct layout {
	struct tfs_model *model;
	struct tfs_source *file;
	const char *file_name;
	const struct tfs_gguf_table *table;
	uint64_t data_start;
	enum verdict verdicts[TFS_COUNT(ggml_types)];
	bool warned_of_order[TFS_COUNT(ggml_types)];
};

static const struct tfs_dtype *ggml_type(uint32_t number)
{
	return number < TFS_COUNT(ggml_types) ? ggml_types[number] : NULL;
}

/* Forks took the numbers from 39 on before ggml did, and the gguf package has an older Q8_1. */
static bool is_contested(uint32_t number)
{
	return ggml_type(number) && (number >= 39 || ggml_type(number)->id == TFS_Q8_1);
}

static uint64_t round_up(uint64_t value, uint64_t alignment)
{
	return tfs_div_up(value, alignment) * alignment;
}

static int measure(const struct layout *layout, struct tfs_gguf_entry *entry, struct tfs_ctx *ctx)
{
	const struct tfs_dtype *dtype = ggml_type(entry->type);
	uint64_t row = entry->rank ? entry->shape[entry->rank - 1] : 1, elements, bytes = 0;
	bool computable = dtype && row % dtype->block_elements == 0;
	int rc = 0;

	if (!tfs_shape_elements(entry->shape, entry->rank, &elements))
		rc = tfs_corrupt(ctx, "its size overflows");
	else if (computable)
		rc = tfs_shape_bytes(dtype, entry->shape, entry->rank, &bytes, ctx);
	if (!rc && !tfs_fits(entry->offset, bytes, TFS_MAX_FILE_BYTES - layout->data_start))
		rc = tfs_corrupt(ctx, "it lies past the end of any file");
	if (rc)
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(entry->name));
	entry->nbytes = computable || !elements ? bytes : TFS_UNKNOWN;
	return rc;
}

static int by_offset(const void *left, const void *right)
{
	const struct tfs_gguf_entry *a = left, *b = right;

	return tfs_compare(a->offset, b->offset);
}

/* An empty tensor bounds no other, and nor does one at the same offset. */
static void find_rooms(struct tfs_gguf_entry *entries, size_t count)
{
	uint64_t lowest = TFS_UNKNOWN, next = TFS_UNKNOWN;

	qsort(entries, count, sizeof(*entries), by_offset);
	while (count--) {
		struct tfs_gguf_entry *entry = &entries[count];

		if (entry->offset < lowest)
			next = lowest;
		entry->room = next == TFS_UNKNOWN ? TFS_UNKNOWN : next - entry->offset;
		if (entry->nbytes)
			lowest = entry->offset;
	}
}

/* One tensor of the wrong size casts doubt on all of its type: padding can hide a small error. */
static void try_contested(struct layout *layout, const struct tfs_gguf_entry *entry)
{
	enum verdict *verdict = &layout->verdicts[entry->type];
	uint64_t size = layout->file->size, start = layout->data_start + entry->offset;
	uint64_t room = entry->room;

	if (room == TFS_UNKNOWN) {
		/* The file's end is weak evidence: it may be cut off, or have trailing bytes. */
		if (*verdict != UNTRIED || size == TFS_UNKNOWN ||
		    !tfs_fits(start, entry->nbytes, size))
			return;
		room = size - start;
	}
	if (entry->nbytes > room || room - entry->nbytes >= layout->table->alignment)
		*verdict = FOREIGN;
	else if (*verdict == UNTRIED)
		*verdict = AS_IN_GGML;
}

/* Whether the file is as long as a writer with this alignment would have made it. */
static bool size_fits(const struct layout *layout, uint64_t data_bytes, uint64_t alignment)
{
	return layout->file->size ==
	       round_up(layout->table->header_bytes, alignment) + round_up(data_bytes, alignment);
}

/*
 * The later parts of a split model record no alignment, and ggml reads them with the default. The
 * gguf package writes them with the first part's, which can move the start of the data.
 */
static bool shows_other_alignment(const struct layout *layout)
{
	const struct tfs_gguf_table *table = layout->table;
	uint64_t offset_bits = 0, end = 0;

	for (size_t i = 0; i < table->entries.count; i++) {
		const struct tfs_gguf_entry *entry = &table->entries.items[i];

		if (entry->offset % table->alignment ||
		    (end != TFS_UNKNOWN && entry->offset > round_up(end, table->alignment)))
			return true;
		offset_bits |= entry->offset;
		if (entry->nbytes)
			end = entry->nbytes == TFS_UNKNOWN || is_contested(entry->type)
				      ? TFS_UNKNOWN
				      : entry->offset + entry->nbytes;
	}
	if (end == TFS_UNKNOWN || size_fits(layout, end, table->alignment))
		return false;
	for (uint64_t other = LEAST_ALIGNMENT; other <= UINT32_MAX; other *= 2)
		if (offset_bits % other == 0 && size_fits(layout, end, other) &&
		    round_up(table->header_bytes, other) != layout->data_start)
			return true;
	return false;
}

/* Why the tensor cannot be taken as ggml's type of that number, or NULL. */
static const char *find_doubt(const struct layout *layout, const struct tfs_gguf_entry *entry)
{
	if (!ggml_type(entry->type))
		return "the type is unknown";
	if (entry->nbytes == TFS_UNKNOWN)
		return "its rows are not whole blocks";
	if (entry->nbytes > entry->room)
		return "it overruns the next tensor";
	if (layout->verdicts[entry->type] == FOREIGN)
		return "the type's size in this file is not ggml's";
	return NULL;
}

static int find_room_at_end(const struct layout *layout, struct tfs_tensor *tensor,
			    struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_size(layout->file, &size, ctx);

	if (rc)
		return rc;
	if (size <= tensor->offset)
		return tfs_fail(ctx, TFS_ETRUNCATED, "truncated before tensor %.*s",
				TFS_QUOTE(tensor->name));
	tensor->nbytes = size - tensor->offset;
	return 0;
}

static int add_in_doubt(const struct layout *layout, const struct tfs_gguf_entry *entry,
			struct tfs_tensor *tensor, const char *doubt, struct tfs_ctx *ctx)
{
	char number[sizeof("4294967295")];
	int rc;

	snprintf(number, sizeof(number), "%" PRIu32, entry->type);
	tensor->dtype = tfs_model_foreign_dtype(
		layout->model, tfs_text_of(tensor->dtype ? tensor->dtype->name : number));
	if (!tensor->dtype)
		return tfs_no_memory(ctx);
	tensor->layout_in_doubt = true;
	tensor->nbytes = entry->nbytes ? entry->room : 0;
	rc = tensor->nbytes == TFS_UNKNOWN ? find_room_at_end(layout, tensor, ctx) : 0;
	if (tfs_is_damage(rc)) {
		tfs_model_fault(layout->model, &ctx->error);
		return 0;
	}
	if (!rc)
		rc = tfs_model_warn(
			layout->model, ctx,
			"tensor %.*s of type %s is served raw, up to the next offset: %s",
			TFS_QUOTE(tensor->name), tensor->dtype->name, doubt);
	return rc ? rc : tfs_model_add_tensor(layout->model, tensor, ctx);
}

static int warn_of_order(struct layout *layout, uint32_t type, struct tfs_ctx *ctx)
{
	const struct tfs_dtype *dtype = ggml_type(type);

	if (layout->warned_of_order[type] || (!tfs_dtype_is_block(dtype) && dtype->id != TFS_BF16))
		return 0;
	layout->warned_of_order[type] = true;
	return tfs_model_warn(layout->model, ctx, "%s: writers disagree on big-endian %s; %s",
			      layout->file_name, dtype->name,
			      dtype->id == TFS_BF16 ? "it is taken as big-endian"
						    : "its blocks are served as stored");
}

static int add_tensor(struct layout *layout, const struct tfs_gguf_entry *entry,
		      struct tfs_ctx *ctx)
{
	struct tfs_tensor tensor = {
		.name = entry->name,
		.dtype = ggml_type(entry->type),
		.shape = entry->shape,
		.rank = entry->rank,
		.nbytes = entry->nbytes,
		.offset = layout->data_start + entry->offset,
	};
	const char *doubt = find_doubt(layout, entry);
	int rc = tfs_check_cancel(ctx);

	if (rc)
		return rc;
	if (doubt)
		return add_in_doubt(layout, entry, &tensor, doubt, ctx);
	if (!layout->table->big_endian)
		return tfs_model_add_tensor(layout->model, &tensor, ctx);
	tensor.layout_in_doubt = tfs_dtype_is_block(tensor.dtype);
	rc = warn_of_order(layout, entry->type, ctx);
	return rc ? rc : tfs_model_add_big_endian(layout->model, tensor, ctx);
}

static int check_trailing_bytes(const struct layout *layout, struct tfs_ctx *ctx)
{
	struct tfs_model *model = layout->model;
	uint64_t end = layout->data_start;

	for (size_t i = 0; i < model->tensors.count; i++)
		end = tfs_max(end, model->tensors.items[i].offset + model->tensors.items[i].nbytes);
	if (model->fault_count)
		return 0;
	/* A later part may be padded for an alignment that only the first records. */
	for (uint64_t other = LEAST_ALIGNMENT;
	     layout->table->alignment_assumed && other <= UINT32_MAX; other *= 2)
		if (size_fits(layout, end - layout->data_start, other))
			return 0;
	return tfs_model_expect_end(model, round_up(end, layout->table->alignment), ctx);
}

int tfs_gguf_add_tensors(struct tfs_model *model, struct tfs_source *file,
			 struct tfs_gguf_table *table, struct tfs_ctx *ctx)
{
	struct layout layout = {
		.model = model,
		.file = file,
		.file_name = model->files.items[0].name,
		.table = table,
		.data_start = round_up(table->header_bytes, table->alignment),
	};
	struct tfs_gguf_entry *entries = table->entries.items;
	size_t count = table->entries.count;
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++)
		rc = measure(&layout, &entries[i], ctx);
	if (rc || !count)
		return rc ? rc : check_trailing_bytes(&layout, ctx);
	find_rooms(entries, count);
	if (table->alignment_assumed && shows_other_alignment(&layout))
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"this part is laid out for an alignment that it does not record");
	for (size_t i = 0; i < count; i++)
		if (is_contested(entries[i].type) && entries[i].nbytes)
			try_contested(&layout, &entries[i]);
	for (size_t i = 0; !rc && i < count; i++)
		rc = add_tensor(&layout, &entries[i], ctx);
	return rc ? rc : check_trailing_bytes(&layout, ctx);
}
