/* Turns cells into pixels. */
#include "config.h"

#include "picture/picture.h"

#include <stdlib.h>

int tfs_picture_draw(struct tfs_picture *picture, const struct tfs_model *model,
		     const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_picture_layout *layout = &picture->layout;

	picture->cells = calloc(tfs_axis_cells(&layout->x) * tfs_axis_cells(&layout->y),
				tfs_pixel_bytes(layout));
	if (!picture->cells)
		return tfs_no_memory(ctx);
	return (layout->channels ? tfs_draw_images : tfs_draw_heat_map)(picture, model, tensor,
									ctx);
}

/* False in a gap. */
static bool find_cell(const struct tfs_picture_axis *axis, unsigned pixel, size_t *cell)
{
	unsigned period = axis->cells * axis->zoom + axis->gap,
		 within = pixel % period / axis->zoom;

	*cell = (size_t)(pixel / period) * axis->cells + within;
	return within < axis->cells;
}

void tfs_picture_row(const struct tfs_picture *picture, unsigned y, uint8_t *pixels)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	size_t bytes = tfs_pixel_bytes(layout), row;
	const uint8_t *cell;

	memset(pixels, 0, layout->width * bytes);
	if (!find_cell(&layout->y, y, &row))
		return;
	cell = picture->cells + row * tfs_axis_cells(&layout->x) * bytes;
	for (unsigned x = 0, tile = 0; tile < layout->x.tiles; tile++, x += layout->x.gap)
		for (unsigned i = 0; i < layout->x.cells; i++, cell += bytes)
			for (unsigned end = x + layout->x.zoom; x < end; x++)
				for (size_t part = 0; part < bytes; part++)
					pixels[x * bytes + part] = cell[part];
}
