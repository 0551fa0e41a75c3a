/* The table of views. */
#include "config.h"

#include "view/view.h"

const struct tfs_view *const tfs_views[TFS_MAX_VIEWS + 1] = {
	&tfs_summary_view, &tfs_table_view, &tfs_raw_view,    &tfs_meta_view,	&tfs_npy_view,
	&tfs_f32_view,	   &tfs_f16_view,   &tfs_bf16_view,   &tfs_png_view,	&tfs_stats_view,
	&tfs_export_view,  &tfs_files_view, &tfs_arrays_view, &tfs_errors_view,
};

unsigned tfs_default_views(void)
{
	unsigned views = 0;

	for (unsigned i = 0; tfs_views[i]; i++)
		views |= (unsigned)!tfs_views[i]->on_request << i;
	return views;
}

int tfs_view_find(struct tfs_text name)
{
	for (int i = 0; tfs_views[i]; i++)
		if (tfs_text_is(name, tfs_views[i]->name))
			return i;
	return -1;
}

void tfs_buf_view_names(struct tfs_buf *buf, bool (*passes)(const struct tfs_view *view),
			const char *conjunction)
{
	size_t left = 0;

	for (size_t i = 0; tfs_views[i]; i++)
		left += passes(tfs_views[i]);
	for (size_t i = 0; left; i++) {
		if (!passes(tfs_views[i]))
			continue;
		tfs_buf_puts(buf, tfs_views[i]->name);
		if (--left)
			tfs_buf_puts(buf, left > 1 ? ", " : conjunction);
	}
}

size_t tfs_item_count(const struct tfs_model *model, enum tfs_items items)
{
	switch (items) {
	case TFS_ITEMS_TENSORS:
		return model->tensors.count;
	case TFS_ITEMS_FILES:
		return model->files.count;
	case TFS_ITEMS_METADATA:
		return model->metadata.count;
	case TFS_ITEMS_EXPORT:
		return TFS_EXPORT_ITEMS;
	default:
		return 1;
	}
}

struct tfs_text tfs_item_name(const struct tfs_model *model, enum tfs_items items, size_t item,
			      bool *escape)
{
	*escape = items == TFS_ITEMS_TENSORS || items == TFS_ITEMS_METADATA;
	switch (items) {
	case TFS_ITEMS_TENSORS:
		return model->tensors.items[item].name;
	case TFS_ITEMS_FILES:
		return tfs_text_of(model->files.items[item].shown_name);
	case TFS_ITEMS_METADATA:
		return model->metadata.items[item].key;
	default:
		return tfs_text_of(item == TFS_EXPORT_CONFIG ? TFS_CONFIG_NAME : TFS_EXPORT_NAME);
	}
}

int tfs_view_size(const struct tfs_view *view, struct tfs_model *model, size_t item, uint64_t *size,
		  struct tfs_ctx *ctx)
{
	struct tfs_source *source = NULL;
	int rc = view->size ? view->size(model, item, size, ctx)
			    : view->open(model, item, &source, ctx);

	if (source)
		*size = source->size;
	tfs_source_put(source);
	return rc;
}
