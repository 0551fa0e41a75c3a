/* png/NAME.png */
#include "config.h"

#include <stdlib.h>

#include "picture/picture.h"
#include "view/computed.h"

static struct tfs_picture_layout layout_of(const struct tfs_tensor *tensor)
{
	return tfs_picture_lay_out(tensor, TFS_PICTURE_SIDE, TFS_PICTURE_SIDE);
}

static bool shows(const struct tfs_model *model, size_t item)
{
	return tfs_has_picture(&model->tensors.items[item]);
}

static int find_size(struct tfs_model *model, size_t item, uint64_t *size, struct tfs_ctx *ctx)
{
	struct tfs_picture_layout layout = layout_of(&model->tensors.items[item]);

	(void)ctx;
	*size = tfs_png_bytes(&layout);
	return 0;
}

static int compute(const struct tfs_model *model, const struct tfs_tensor *tensor,
		   struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct tfs_picture picture = {.layout = layout_of(tensor)};
	int rc = tfs_picture_draw(&picture, model, tensor, ctx);

	if (!rc)
		tfs_png_write(&picture, out);
	free(picture.pixels);
	return rc;
}

static int open_png(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	return tfs_open_computed(
		&(struct tfs_computation){TFS_COMPUTED_PICTURE, &tfs_png_view, compute}, model,
		item, source, ctx);
}

const struct tfs_view tfs_png_view = {
	.name = "png",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".png",
	.optional = true,
	.holds_values = true,
	.shows = shows,
	.size = find_size,
	.open = open_png,
};
