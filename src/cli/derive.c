/* The models that commands derive from the one that they are given. */
#include "config.h"

#include <fnmatch.h>

#include "cli/cli.h"
#include "quant/quant.h"
#include "tensor/convert.h"
#include "tensor/narrow.h"
#include "view/view.h"

bool matches(const char *pattern, const struct tfs_tensor *tensor)
{
	return !pattern || fnmatch(pattern, tensor->name.data, 0) == 0;
}

int dequantize(struct tfs_model *model, struct tfs_model **dequantized, struct tfs_ctx *ctx)
{
	int rc;

	*dequantized = NULL;
	if (tfs_quantization_of(model) == TFS_NOT_QUANTIZED)
		return 0;
	rc = tfs_dequantize(model, model->store, dequantized, ctx);
	if (!rc && !(*dequantized)->layer_count) {
		tfs_model_free(*dequantized);
		*dequantized = NULL;
	}
	return rc;
}

bool report_refusals(const char *path, const struct tfs_model *model)
{
	if (!model->refused_count)
		return false;
	for (size_t i = model->parent->warnings.count; i < model->warnings.count; i++)
		print_note(path, model->warnings.items[i]);
	return true;
}

int note_if_scaled(const char *path, const struct tfs_model *model, const struct tfs_tensor *tensor,
		   bool *noted, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *scale = NULL;
	int rc = model->parent ? 0 : tfs_find_scale(model, tensor, &scale, ctx);

	*noted = scale != NULL;
	if (scale && tfs_quantization_of(model) != TFS_NOT_QUANTIZED)
		print_note(
			path,
			"stored values are used without their scales; for the weights, add --dequantize");
	return rc;
}

int note_stored_values(const char *path, const struct tfs_model *model, const char *pattern,
		       struct tfs_ctx *ctx)
{
	bool noted = false;
	int rc = 0;

	for (size_t i = 0; !rc && !noted && i < model->tensors.count; i++)
		if (matches(pattern, &model->tensors.items[i]))
			rc = note_if_scaled(path, model, &model->tensors.items[i], &noted, ctx);
	return rc;
}

static bool is_convertible(const struct tfs_tensor *tensor)
{
	enum tfs_dtype_id id = tensor->dtype->id;

	if (id == TFS_F64)
		return !tensor->layout_in_doubt;
	return !tfs_dtype_is_integer(tensor->dtype) && tfs_tensor_has_f32(tensor);
}

static int add_converted(struct tfs_model *selection, struct tfs_tensor tensor,
			 const struct tfs_dtype *dtype, struct tfs_ctx *ctx)
{
	enum tfs_dtype_id wide = tensor.dtype->id == TFS_F64 ? TFS_F64 : TFS_F32;
	struct tfs_source *raw = tfs_tensor_open(selection->parent, &tensor), *floats = NULL;
	int rc;

	if (raw)
		floats = wide == TFS_F64 ? tfs_source_get(raw) : tfs_f32_new(raw, tensor.dtype);
	tfs_tensor_replace_source(&tensor,
				  floats ? tfs_narrowed_new(floats, wide, dtype->id) : NULL);
	tensor.dtype = dtype;
	tensor.nbytes = tfs_tensor_elements(&tensor) * dtype->block_bytes;
	rc = tensor.source ? tfs_model_add_tensor(selection, &tensor, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	tfs_source_put(floats);
	tfs_source_put(raw);
	return rc;
}

int select_tensors(struct tfs_model *model, const char *pattern, const struct tfs_dtype *dtype,
		   struct tfs_model **selection, struct tfs_ctx *ctx)
{
	int rc = tfs_model_derive(model, model->store, true, selection, ctx);

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!matches(pattern, tensor))
			continue;
		rc = dtype && dtype != tensor->dtype && is_convertible(tensor)
			     ? add_converted(*selection, *tensor, dtype, ctx)
			     : tfs_model_add_tensor(*selection, tensor, ctx);
	}
	return rc;
}
