/* The views that add no bytes of their own: raw/, f32/, f16/, bf16/ and files/. */
#include "config.h"

#include "view/excerpt.h"
#include "view/view.h"

static int raw_size(struct tfs_model *model, size_t item, uint64_t *size, struct tfs_ctx *ctx)
{
	(void)ctx;
	*size = model->tensors.items[item].nbytes;
	return 0;
}

static int open_raw(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	return tfs_view_give(tfs_tensor_open(model, &model->tensors.items[item]), source, ctx);
}

const struct tfs_view tfs_raw_view = {
	.name = "raw",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".bin",
	.optional = true,
	.holds_values = true,
	.size = raw_size,
	.open = open_raw,
};

static bool shows_f32(const struct tfs_model *model, size_t item)
{
	return tfs_tensor_has_f32(&model->tensors.items[item]);
}

static int open_f32(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	return tfs_view_give(tfs_tensor_open_f32(model, &model->tensors.items[item]), source, ctx);
}

const struct tfs_view tfs_f32_view = {
	.name = "f32",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".bin",
	.optional = true,
	.holds_values = true,
	.shows = shows_f32,
	.open = open_f32,
};

/* Floats of 8 bits or fewer may be codes, whose scale only dequantized/ is sure to find. */
static bool shows_rounded(const struct tfs_model *model, size_t item)
{
	const struct tfs_tensor *tensor = &model->tensors.items[item];

	if (!tfs_tensor_can_cast(tensor) || tfs_dtype_is_integer(tensor->dtype))
		return false;
	return model->parent || (tensor->dtype->block_bytes > 1 && !tfs_find_scale(model, tensor));
}

static int open_f16(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	return tfs_view_give(
		tfs_tensor_open_as(model, &model->tensors.items[item], &tfs_dtypes[TFS_F16]),
		source, ctx);
}

static int open_bf16(struct tfs_model *model, size_t item, struct tfs_source **source,
		     struct tfs_ctx *ctx)
{
	return tfs_view_give(
		tfs_tensor_open_as(model, &model->tensors.items[item], &tfs_dtypes[TFS_BF16]),
		source, ctx);
}

const struct tfs_view tfs_f16_view = {
	.name = "f16",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".bin",
	.optional = true,
	.on_request = true,
	.holds_values = true,
	.shows = shows_rounded,
	.open = open_f16,
};

const struct tfs_view tfs_bf16_view = {
	.name = "bf16",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".bin",
	.optional = true,
	.on_request = true,
	.holds_values = true,
	.shows = shows_rounded,
	.open = open_bf16,
};

static bool has_own_files(const struct tfs_model *model)
{
	return !model->parent;
}

static bool shows_file(const struct tfs_model *model, size_t item)
{
	return model->files.items[item].source != NULL;
}

static int open_file(struct tfs_model *model, size_t item, struct tfs_source **source,
		     struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file = &model->files.items[item];
	uint64_t size;
	int rc;

	/* A model that is damaged already is not worth an endless decode. */
	ctx->listing = model->opened_with_faults;
	rc = tfs_source_size(file->source, &size, ctx);
	ctx->listing = false;
	if (rc) {
		tfs_error_set_file(ctx, file->name);
		return rc;
	}
	return tfs_view_give(tfs_named_slice_new(file->source, 0, size, file->name), source, ctx);
}

const struct tfs_view tfs_files_view = {
	.name = "files",
	.items = TFS_ITEMS_FILES,
	.suffix = "",
	.optional = true,
	.slow_size = true,
	.exists = has_own_files,
	.shows = shows_file,
	.open = open_file,
};
