/*
 * A tensor's elements are taken to go on up to the next tensor. That is near enough for views of a
 * storage and for the headers between tensors, and needs only the place where each starts.
 */
#include "config.h"

#include <stdlib.h>

#include "pack/internal.h"

/* A shorter run would not pay for the codes of its planes. */
#define SHORTEST_RUN_BYTES (2 * TFS_KIB)

static struct tfs_tfz_element element_of(const struct tfs_dtype *dtype)
{
	if (tfs_dtype_is_block(dtype))
		return (struct tfs_tfz_element){.width = (uint16_t)dtype->block_bytes};
	return (struct tfs_tfz_element){.width = (uint16_t)tfs_max(tfs_dtype_word_bytes(dtype), 1),
					.rotated = dtype->id == TFS_BF16 || dtype->id == TFS_F32 ||
						   dtype->id == TFS_C64};
}

static int add_run(struct tfs_pack_file *file, uint64_t offset, const struct tfs_dtype *dtype,
		   struct tfs_ctx *ctx)
{
	struct tfs_tfz_run *run = TFS_PUSH(&file->runs);

	if (!run)
		return tfs_no_memory(ctx);
	*run = (struct tfs_tfz_run){offset, element_of(dtype)};
	return 0;
}

static int compare_runs(const void *left, const void *right)
{
	const struct tfs_tfz_run *a = left, *b = right;

	if (a->offset != b->offset)
		return tfs_compare(a->offset, b->offset);
	return tfs_compare(2U * a->element.width + a->element.rotated,
			   2U * b->element.width + b->element.rotated);
}

static bool continues(const struct tfs_tfz_run *run, const struct tfs_tfz_run *next)
{
	return run->element.width == next->element.width &&
	       run->element.rotated == next->element.rotated &&
	       (next->offset - run->offset) % run->element.width == 0;
}

/* Leaves each run that continues another, or is shorter than this, to the one before it. */
static void merge_runs(struct tfs_pack_file *file, uint64_t shortest_bytes)
{
	struct tfs_tfz_run *runs = file->runs.items;
	size_t kept = 1;

	for (size_t i = 1; i < file->runs.count; i++)
		if (!continues(&runs[kept - 1], &runs[i]) &&
		    (i + 1 == file->runs.count ||
		     runs[i + 1].offset - runs[i].offset >= shortest_bytes))
			runs[kept++] = runs[i];
	file->runs.count = kept;
}

static int add_tensor(const struct tfs_tensor *tensor, struct tfs_pack_file *file,
		      struct tfs_ctx *ctx)
{
	uint64_t offset;
	int rc;

	if (!tensor->nbytes)
		return 0;
	rc = tfs_tensor_find_offset(tensor, &offset, ctx);
	return rc ? rc : add_run(file, offset, tensor->dtype, ctx);
}

int tfs_pack_plan(const struct tfs_model *model, struct tfs_pack_file *files, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!model->files.items[tensor->file].compression)
			rc = add_tensor(tensor, &files[tensor->file], ctx);
	}
	for (size_t i = 0; !rc && i < model->pieces.count; i++) {
		const struct tfs_piece *piece = &model->pieces.items[i];

		rc = add_run(&files[piece->file], piece->offset, piece->dtype, ctx);
	}
	for (struct tfs_pack_file *file = files; !rc && file < files + model->files.count; file++) {
		if (!file->runs.count)
			continue;
		qsort(file->runs.items, file->runs.count, sizeof(*file->runs.items), compare_runs);
		/* Many short tensors may make one long run. */
		merge_runs(file, 0);
		merge_runs(file, SHORTEST_RUN_BYTES);
	}
	return rc;
}
