/* The table of views, and the two that only pass a tensor on. */
#include "config.h"

#include "view/view.h"

#include "tensor/convert.h"

static struct tfs_source *open_f32(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	struct tfs_source *raw = tfs_tensor_open(model, tensor);
	struct tfs_source *values = raw ? tfs_f32_new(raw, tensor->dtype) : NULL;

	tfs_source_put(raw);
	return values;
}

const struct tfs_view tfs_raw_view = {"raw", ".bin", true, NULL, tfs_tensor_open};
const struct tfs_view tfs_f32_view = {"f32", ".bin", true, tfs_tensor_has_f32, open_f32};

const struct tfs_view *const tfs_views[TFS_VIEW_COUNT] = {&tfs_raw_view, &tfs_meta_view,
							  &tfs_npy_view, &tfs_f32_view};

unsigned tfs_view_bit(struct tfs_text name)
{
	for (unsigned i = 0; i < TFS_VIEW_COUNT; i++)
		if (tfs_text_is(name, tfs_views[i]->name))
			return 1U << i;
	if (tfs_text_is(name, "export"))
		return TFS_VIEW_EXPORT;
	return tfs_text_is(name, "files") ? TFS_VIEW_FILES : 0;
}

int tfs_open_text(struct tfs_buf *text, struct tfs_source **source, struct tfs_ctx *ctx)
{
	*source = tfs_memory_new(text);
	return *source ? 0 : tfs_no_memory(ctx);
}
