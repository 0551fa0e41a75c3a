/* Models that show another model's files in a different way. */
#include "config.h"

#include "model/model.h"

/* A note of how the stored tensors are quantised would mislead about any others. */
static bool is_about_quantization(struct tfs_text key)
{
	return tfs_text_is(key, "_quantization_metadata") ||
	       tfs_text_is(key, "quantization_config");
}

static int copy_description(struct tfs_model *model, const struct tfs_model *parent,
			    bool keeps_quantization, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < parent->files.count; i++)
		rc = tfs_model_add_file(model, &parent->files.items[i], ctx);
	for (size_t i = 0; !rc && i < parent->warnings.count; i++)
		rc = tfs_model_warn(model, ctx, "%s", parent->warnings.items[i]);
	for (size_t i = 0; !rc && i < parent->metadata.count; i++)
		if (keeps_quantization || !is_about_quantization(parent->metadata.items[i].key))
			rc = tfs_model_add_long_array(model, &parent->metadata.items[i], ctx);
	for (size_t i = 0; !rc && i < parent->summary_fields.count; i++)
		rc = tfs_model_add_summary_field(model, parent->summary_fields.items[i].key,
						 parent->summary_fields.items[i].value, ctx);
	for (size_t i = 0; !rc && i < parent->checks.count; i++) {
		rc = tfs_model_add_check(model, tfs_source_get(parent->checks.items[i].source),
					 ctx);
		if (!rc)
			model->checks.items[i].file = parent->checks.items[i].file;
	}
	return rc;
}

int tfs_model_derive(struct tfs_model *parent, struct tfs_store *store, bool keeps_quantization,
		     struct tfs_model **out, struct tfs_ctx *ctx)
{
	struct tfs_model *model = tfs_model_new(parent->runtime);
	int rc;

	*out = NULL;
	if (!model)
		return tfs_no_memory(ctx);
	model->parent = parent;
	model->store = tfs_store_get(store);
	model->format = parent->format;
	model->skipped_count = parent->skipped_count;
	model->stored_bytes = parent->stored_bytes;
	model->live = parent->live;
	model->is_directory = parent->is_directory;
	model->opened_with_faults = parent->opened_with_faults;
	if (parent->opened_with_faults)
		tfs_model_adopt_faults(model, parent);
	rc = copy_description(model, parent, keeps_quantization, ctx);
	if (rc)
		tfs_model_free(model);
	else
		*out = model;
	return rc;
}
