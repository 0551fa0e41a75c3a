/* Offset, shape and strides count elements of the tensor's type: the storage's, unless given. */
#include "config.h"

#include "format/pytorch/view.h"

#include "base/limits.h"

enum {
	STORAGE,
	OFFSET,
	SHAPE,
	STRIDES
};

static int read_layout(struct tfs_torch_view *view, const struct tfs_py *arguments,
		       const struct tfs_torch_reference *reference, struct tfs_ctx *ctx)
{
	const struct tfs_py *shape = tfs_py_item(arguments, SHAPE);
	size_t rank = tfs_py_length(shape);
	uint64_t offset, view_start;

	if (rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	if (!tfs_py_u64(tfs_py_item(arguments, OFFSET), &offset) ||
	    !tfs_py_u64s(shape, view->shape, rank) ||
	    !tfs_py_u64s(tfs_py_item(arguments, STRIDES), view->strides, rank))
		return tfs_corrupt(ctx, "its offset, shape or strides are malformed");
	if (!tfs_mul(reference->view_offset, reference->type.bytes, &view_start) ||
	    !tfs_mul(offset, view->type.bytes, &offset) || !tfs_add(view_start, offset, &offset))
		return tfs_corrupt(ctx, "its offset overflows");
	view->layout =
		(struct tfs_layout){offset, view->type.bytes, rank, view->shape, view->strides};
	return 0;
}

int tfs_torch_view_parse(struct tfs_torch_view *view, const struct tfs_py *arguments,
			 const struct tfs_py *dtype, const struct tfs_torch_storages *storages,
			 struct tfs_ctx *ctx)
{
	const struct tfs_py *storage = tfs_py_item(arguments, STORAGE);
	struct tfs_torch_reference reference;

	if (!tfs_torch_parse_reference(storage, &reference)) {
		if (tfs_py_is(storage, TFS_PY_OBJECT) || tfs_py_is(storage, TFS_PY_PERSISTENT))
			return tfs_fail(ctx, TFS_EUNSUPPORTED,
					"its storage is saved in an unsupported way");
		return tfs_corrupt(ctx, "it refers to no storage");
	}
	view->type = dtype ? tfs_torch_dtype(dtype) : reference.type;
	if (!view->type.bytes)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its dtype has an unknown size");
	view->place = tfs_torch_storages_find(storages, reference.key)->place;
	view->place.word_bytes = storages->big_endian ? view->type.word_bytes : 1;
	return read_layout(view, arguments, &reference, ctx);
}

int tfs_torch_view_measure(const struct tfs_torch_view *view, uint64_t *nbytes, struct tfs_ctx *ctx)
{
	const struct tfs_layout *layout = &view->layout;
	uint64_t elements, end;

	if (!tfs_shape_elements(layout->shape, layout->rank, &elements) ||
	    !tfs_mul(elements, layout->element_bytes, nbytes) || *nbytes > TFS_MAX_FILE_BYTES / 2)
		return tfs_corrupt(ctx, "its size overflows");
	if (!tfs_layout_end(layout, &end) || end > view->place.source->size)
		return tfs_corrupt(ctx, "it reaches past the end of its storage");
	return 0;
}

int tfs_torch_view_add(const struct tfs_torch_view *view, struct tfs_model *model,
		       struct tfs_text name, const char *attributes, struct tfs_ctx *ctx)
{
	uint64_t shape[TFS_MAX_RANK] = {1};
	struct tfs_tensor tensor = {name, view->type.dtype, shape, .attributes = attributes,
				    .rank = (uint8_t)view->layout.rank};
	int rc = tfs_torch_view_measure(view, &tensor.nbytes, ctx);

	if (rc)
		return rc;
	memcpy(shape, view->shape, tensor.rank * sizeof(*shape));
	if (!tensor.dtype) {
		rc = tfs_model_serve_raw(model, &tensor, tfs_text_of(view->type.name), ctx);
	} else if (tensor.dtype->block_elements > 1) {
		/* Torch counts a byte of packed values as one element. */
		tensor.rank = (uint8_t)tfs_max(tensor.rank, 1);
		shape[tensor.rank - 1] *= tensor.dtype->block_elements;
	}
	return rc ? rc : tfs_model_add_strided(model, tensor, &view->place, &view->layout, ctx);
}
