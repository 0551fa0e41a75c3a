#include "config.h"

#include "format/dcp/assembly.h"

#include <stdlib.h>

static int add_whole(struct tfs_assembly *assembly, const struct tfs_whole *like,
		     struct tfs_whole **added, struct tfs_ctx *ctx)
{
	struct tfs_whole whole = *like;

	if (assembly->wholes.count == TFS_MAX_TENSORS)
		return tfs_fail_too_many(ctx, "tensors", TFS_MAX_TENSORS);
	whole.tensor.name.data =
		tfs_arena_text(&assembly->arena, like->tensor.name.data, like->tensor.name.len);
	whole.shape = tfs_arena_copy(&assembly->arena, like->shape,
				     like->tensor.rank * sizeof(*like->shape));
	*added = whole.tensor.name.data && whole.shape
			 ? TFS_PUSH_KEYED(&assembly->names, &assembly->wholes, whole.tensor.name)
			 : NULL;
	if (!*added)
		return tfs_no_memory(ctx);
	**added = whole;
	return 0;
}

int tfs_assembly_find(struct tfs_assembly *assembly, const struct tfs_whole *like,
		      struct tfs_whole **whole, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensor = &like->tensor;
	struct tfs_whole *known =
		TFS_FIND(&assembly->names, &assembly->wholes, tensor.name, like->tensor.name);

	*whole = NULL;
	if (!known)
		return add_whole(assembly, like, whole, ctx);
	if (known->tensor.rank == tensor->rank &&
	    strcmp(known->tensor.dtype->name, tensor->dtype->name) == 0) {
		*whole = known;
		return 0;
	}
	tfs_error_set(ctx, TFS_ECORRUPT, "tensor %.*s has another dtype or rank in other files",
		      TFS_QUOTE(tensor->name));
	tfs_error_set_file(ctx, assembly->model->files.items[tensor->file].name);
	return tfs_whole_doom(known, ctx);
}

struct tfs_source *tfs_assembly_file(struct tfs_assembly *assembly, uint32_t file)
{
	const struct tfs_model_file *files = assembly->model->files.items;

	if (!assembly->labelled)
		assembly->labelled =
			calloc(assembly->model->files.count, sizeof(struct tfs_source *));
	if (!assembly->labelled)
		return NULL;
	if (!assembly->labelled[file])
		assembly->labelled[file] = tfs_labelled_new(files[file].source, files[file].name);
	return assembly->labelled[file];
}

int tfs_assembly_add_box(struct tfs_assembly *assembly, struct tfs_whole *whole, struct tfs_box box,
			 uint32_t file, uint64_t offset, struct tfs_ctx *ctx)
{
	size_t bytes = whole->tensor.rank * sizeof(uint64_t);
	struct tfs_piece *piece = TFS_PUSH(&assembly->model->pieces);
	struct tfs_box *added;

	box.start = tfs_arena_copy(&assembly->arena, box.start, bytes);
	box.size = tfs_arena_copy(&assembly->arena, box.size, bytes);
	added = piece && box.start && box.size && box.source ? TFS_PUSH(&whole->boxes) : NULL;
	if (!added) {
		tfs_source_put(box.source);
		return tfs_no_memory(ctx);
	}
	*added = box;
	*piece = (struct tfs_piece){offset, whole->tensor.dtype, file};
	if (whole->boxes.count == 1) {
		whole->tensor.file = file;
		whole->tensor.offset = offset;
	}
	return 0;
}

int tfs_whole_lose_piece(struct tfs_whole *whole, const struct tfs_error *error,
			 struct tfs_ctx *ctx)
{
	if (!whole->failure)
		whole->failure = tfs_failed_new(error);
	return whole->failure ? 0 : tfs_no_memory(ctx);
}

int tfs_whole_doom(struct tfs_whole *whole, struct tfs_ctx *ctx)
{
	whole->doomed = true;
	return tfs_whole_lose_piece(whole, &ctx->error, ctx);
}

static int join(struct tfs_model *model, const struct tfs_whole *whole, struct tfs_tensor *tensor,
		struct tfs_ctx *ctx)
{
	struct tfs_box_shape shape = {tensor->rank, whole->shape, whole->element_bytes};
	int rc = 0;

	if (!whole->doomed && tensor->nbytes)
		rc = tfs_boxes_join(model->runtime, &shape, whole->boxes.items, whole->boxes.count,
				    &tensor->source, ctx);
	if (tfs_ends_request(rc) || (!rc && !whole->doomed))
		return rc;
	if (whole->failure)
		return tfs_source_revalidate(whole->failure, ctx);
	tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(tensor->name));
	return tfs_cure(ctx, rc, "get all files of one save");
}

static int add_tensor(struct tfs_model *model, const struct tfs_whole *whole, struct tfs_ctx *ctx)
{
	struct tfs_tensor tensor = whole->tensor;
	uint64_t shape[TFS_MAX_RANK] = {1}, elements;
	struct tfs_source *joined;
	int rc;

	if (!tfs_shape_elements(whole->shape, tensor.rank, &elements) ||
	    !tfs_mul(elements, whole->element_bytes, &tensor.nbytes) ||
	    tensor.nbytes > TFS_MAX_FILE_BYTES / 2) {
		model->skipped_count++;
		return tfs_corrupt(ctx, "tensor %.*s: its size overflows", TFS_QUOTE(tensor.name));
	}
	rc = join(model, whole, &tensor, ctx);
	if (tfs_ends_request(rc))
		return rc;
	joined = tensor.source;
	tensor.shape = memcpy(shape, whole->shape, tensor.rank * sizeof(*shape));
	if (whole->packing > 1) {
		tensor.rank = (uint8_t)tfs_max(tensor.rank, 1);
		shape[tensor.rank - 1] *= whole->packing;
	}
	if (whole->verbatim && whole->boxes.count == 1)
		tensor.source = NULL;
	rc = rc ? tfs_model_add_lost(model, tensor, &ctx->error, ctx)
		: tfs_model_add_tensor(model, &tensor, ctx);
	tfs_source_put(joined);
	return rc;
}

int tfs_assembly_finish(struct tfs_assembly *assembly, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < assembly->wholes.count; i++) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = add_tensor(assembly->model, &assembly->wholes.items[i], ctx);
		rc = tfs_model_absorb(assembly->model, rc, ctx);
	}
	return rc;
}

void tfs_assembly_free(struct tfs_assembly *assembly)
{
	for (size_t i = 0; i < assembly->wholes.count; i++) {
		struct tfs_whole *whole = &assembly->wholes.items[i];

		for (size_t n = 0; n < whole->boxes.count; n++)
			tfs_source_put(whole->boxes.items[n].source);
		free(whole->boxes.items);
		tfs_source_put(whole->failure);
	}
	for (size_t i = 0; assembly->labelled && i < assembly->model->files.count; i++)
		tfs_source_put(assembly->labelled[i]);
	free(assembly->labelled);
	free(assembly->wholes.items);
	tfs_hash_free(&assembly->names);
	tfs_arena_free(&assembly->arena);
}
