#include "config.h"

#include "model/storage.h"

#include "base/limits.h"

/* Left without a source, such a tensor is reported and refused like any other that is cut off. */
static bool is_cut_off(const struct tfs_model *model, const struct tfs_tensor *tensor,
		       const struct tfs_storage *storage, const struct tfs_layout *layout)
{
	uint64_t end;

	return storage->verbatim && !tfs_tensor_is_present(model, tensor) &&
	       (!tfs_layout_end(layout, &end) ||
		!tfs_fits(storage->offset, end, model->files.items[tensor->file].source->size));
}

int tfs_model_add_strided(struct tfs_model *model, struct tfs_tensor tensor,
			  const struct tfs_storage *storage, const struct tfs_layout *layout,
			  struct tfs_ctx *ctx)
{
	bool is_range = !tensor.nbytes || (storage->verbatim && storage->word_bytes <= 1 &&
					   tfs_layout_is_one_range(layout));
	struct tfs_source *ordered;
	int rc;

	tensor.offset = storage->offset + (storage->verbatim && tensor.nbytes ? layout->offset : 0);
	tensor.deferred = storage->deferred;
	tensor.has_range_source = storage->is_member && is_range;
	if ((is_range && !storage->is_member) ||
	    (!storage->deferred && is_cut_off(model, &tensor, storage, layout)))
		return tfs_model_add_tensor(model, &tensor, ctx);
	ordered = tensor.nbytes ? tfs_strided_new(model->runtime, storage->source, layout)
				: tfs_slice_new(storage->source, 0, 0);
	if (!ordered)
		return tfs_no_memory(ctx);
	tensor.source = storage->word_bytes > 1 ? tfs_swapped_new(ordered, storage->word_bytes)
						: tfs_source_get(ordered);
	rc = tensor.source ? tfs_model_add_tensor(model, &tensor, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	tfs_source_put(ordered);
	return rc;
}

int tfs_model_add_big_endian(struct tfs_model *model, struct tfs_tensor tensor, struct tfs_ctx *ctx)
{
	struct tfs_storage file = {.source = model->files.items[tensor.file].source,
				   .verbatim = true,
				   .word_bytes = tfs_dtype_word_bytes(tensor.dtype)};
	struct tfs_layout range = {.offset = tensor.offset, .element_bytes = tensor.nbytes};

	return tfs_model_add_strided(model, tensor, &file, &range, ctx);
}
