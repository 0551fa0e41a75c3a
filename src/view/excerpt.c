#include "config.h"

#include "view/excerpt.h"

#include "tensor/convert.h"
#include "tensor/strided.h"

bool tfs_tensor_can_cast(const struct tfs_tensor *tensor)
{
	return !tensor->layout_in_doubt && tfs_can_cast(tensor->dtype) &&
	       tfs_tensor_elements(tensor) <= TFS_MAX_FILE_BYTES / 2 / sizeof(double);
}

const struct tfs_dtype *tfs_tensor_element_type(const struct tfs_tensor *tensor)
{
	return tensor->dtype->block_elements > 1 && tfs_tensor_has_f32(tensor)
		       ? &tfs_dtypes[TFS_F32]
		       : tensor->dtype;
}

static struct tfs_source *open_elements(const struct tfs_model *model,
					const struct tfs_tensor *tensor)
{
	return tfs_tensor_element_type(tensor) == tensor->dtype
		       ? tfs_tensor_open(model, tensor)
		       : tfs_tensor_open_f32(model, tensor);
}

struct tfs_source *tfs_tensor_open_as(const struct tfs_model *model,
				      const struct tfs_tensor *tensor,
				      const struct tfs_dtype *dtype)
{
	struct tfs_source *elements, *cast;

	if (dtype == tensor->dtype)
		return tfs_tensor_open(model, tensor);
	elements = open_elements(model, tensor);
	if (!elements)
		return NULL;
	cast = tfs_cast_new(elements, tfs_tensor_element_type(tensor), dtype, tensor->name);
	tfs_source_put(elements);
	return cast;
}

int tfs_refuse_codes(const struct tfs_quant_map *map, const struct tfs_tensor *tensor,
		     struct tfs_ctx *ctx)
{
	if (tfs_quant_role_of(map, tensor) == TFS_QUANT_PLAIN)
		return 0;
	return tfs_cure(ctx,
			tfs_fail(ctx, EINVAL, "tensor %.*s is part of a quantised layer",
				 TFS_QUOTE(tensor->name)),
			"add --dequantize to convert the weights that it stands for");
}

/* Takes over a source that was made from the excerpt's, and is NULL if there was no memory. */
static int wrap(struct tfs_excerpt *excerpt, struct tfs_source *outer, struct tfs_ctx *ctx)
{
	tfs_source_put(excerpt->tensor.source);
	excerpt->tensor.source = outer;
	if (!outer)
		return tfs_no_memory(ctx);
	excerpt->tensor.nbytes = outer->size;
	return 0;
}

static int convert(struct tfs_excerpt *excerpt, const struct tfs_dtype *dtype, struct tfs_ctx *ctx)
{
	struct tfs_tensor *tensor = &excerpt->tensor;
	struct tfs_source *cast = tfs_cast_new(tensor->source, tensor->dtype, dtype, tensor->name);

	tensor->dtype = dtype;
	return wrap(excerpt, cast, ctx);
}

static int transpose(struct tfs_excerpt *excerpt, struct tfs_runtime *runtime, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensor = &excerpt->tensor;
	uint64_t *shape = excerpt->shape, strides[TFS_MAX_RANK], columns;
	size_t rank = tensor->rank;

	if (rank < 2)
		return tfs_fail_usage(ctx, "it takes two axes to transpose, and there %s",
				      rank ? "is only one" : "are none");
	tfs_dense_strides(shape, rank, false, strides);
	columns = shape[rank - 1];
	shape[rank - 1] = shape[rank - 2];
	shape[rank - 2] = strides[rank - 1] = columns;
	strides[rank - 2] = 1;
	if (!tensor->nbytes)
		return 0;
	return wrap(excerpt,
		    tfs_strided_new(runtime, tensor->source,
				    &(struct tfs_layout){0, tensor->dtype->block_bytes, rank, shape,
							 strides}),
		    ctx);
}

static int check_request(const struct tfs_tensor *whole, struct tfs_excerpt_request request,
			 struct tfs_ctx *ctx)
{
	const struct tfs_dtype *elements = tfs_tensor_element_type(whole);
	bool opaque = whole->layout_in_doubt || elements->id == TFS_FOREIGN ||
		      elements->block_elements > 1;

	if (opaque && (request.slice || request.transpose || request.dtype != whole->dtype))
		return tfs_fail_usage(
			ctx,
			"the values of tensor %.*s are unknown, so it comes only whole and as stored",
			TFS_QUOTE(whole->name));
	if (request.dtype != whole->dtype && !tfs_tensor_can_cast(whole))
		return tfs_fail_usage(ctx, "tensor %.*s is %s, which cannot become %s",
				      TFS_QUOTE(whole->name), whole->dtype->name,
				      request.dtype->name);
	return 0;
}

int tfs_excerpt_open(struct tfs_excerpt *excerpt, const struct tfs_model *model,
		     const struct tfs_tensor *whole, struct tfs_excerpt_request request,
		     struct tfs_ctx *ctx)
{
	const struct tfs_dtype *elements = tfs_tensor_element_type(whole);
	struct tfs_tensor *tensor = &excerpt->tensor;
	int rc;

	*tensor = *whole;
	tfs_tensor_replace_source(tensor, NULL);
	if (request.dtype == whole->dtype && (request.slice || request.transpose))
		request.dtype = elements;
	else if (request.dtype == whole->dtype)
		elements = whole->dtype;
	rc = check_request(whole, request, ctx);
	if (!rc)
		rc = tfs_selection_parse(request.slice ? request.slice : "", whole->shape,
					 whole->rank, &excerpt->selection, ctx);
	if (rc)
		return rc;
	tensor->dtype = elements;
	tensor->shape = excerpt->shape;
	tensor->rank = (uint8_t)tfs_selection_shape(&excerpt->selection, excerpt->shape);
	rc = wrap(excerpt, tfs_tensor_open_as(model, whole, elements), ctx);
	/* Slicing comes first, so that no value outside the slice can overflow. */
	if (!rc && request.slice)
		rc = wrap(excerpt,
			  tfs_selected_new(tensor->source, elements->block_bytes,
					   &excerpt->selection),
			  ctx);
	/* In the narrower type, more of the tensor is transposed in one pass. */
	if (!rc && request.dtype->block_bytes < elements->block_bytes)
		rc = convert(excerpt, request.dtype, ctx);
	if (!rc && request.transpose)
		rc = transpose(excerpt, model->runtime, ctx);
	return rc ? rc : convert(excerpt, request.dtype, ctx);
}

void tfs_excerpt_close(struct tfs_excerpt *excerpt)
{
	tfs_source_put(excerpt->tensor.source);
	excerpt->tensor.source = NULL;
}
