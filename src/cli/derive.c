/* The models that commands derive from the one that they are given. */
#include "config.h"

#include <fnmatch.h>

#include "cli/cli.h"
#include "quant/quant.h"
#include "view/view.h"

bool matches(const char *pattern, const struct tfs_tensor *tensor)
{
	return !pattern || fnmatch(pattern, tensor->name.data, 0) == 0;
}

int dequantize(struct tfs_model *model, struct tfs_model **dequantized, struct tfs_ctx *ctx)
{
	int rc;

	*dequantized = NULL;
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
