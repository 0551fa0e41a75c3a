/* Turns cells into pixels, and marks those that are not finite. */
#include "config.h"

#include "picture/picture.h"

#include <math.h>
#include <stdlib.h>

#define HALO_RADII_PER_SIDE 24 /* so that a halo still shows in a thumbnail */
#define LEAST_HALO_RADIUS 2
#define AREA_PER_HALO_AREA 16 /* many halos shrink, so that they leave the picture to be seen */

static unsigned first_pixel(const struct tfs_picture_axis *axis, size_t cell)
{
	return (unsigned)(cell * axis->zoom + cell / axis->cells * axis->gap);
}

static void enlarge(struct tfs_picture *picture, const uint8_t *cell)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	size_t bytes = tfs_pixel_bytes(layout), row_bytes = layout->width * bytes;

	for (size_t y = 0; y < tfs_axis_cells(&layout->y); y++) {
		uint8_t *row = picture->pixels + first_pixel(&layout->y, y) * row_bytes;

		for (size_t x = 0; x < tfs_axis_cells(&layout->x); x++, cell += bytes) {
			uint8_t *pixel = row + first_pixel(&layout->x, x) * bytes;

			for (unsigned copy = 0; copy < layout->x.zoom; copy++)
				for (size_t part = 0; part < bytes; part++)
					*pixel++ = cell[part];
		}
		for (unsigned copy = 1; copy < layout->y.zoom; copy++)
			memcpy(row + copy * row_bytes, row, row_bytes);
	}
}

/* A dot of the cell's own colour, in a halo. Neither covers an outlier. */
static void draw_mark(struct tfs_picture *picture, size_t column, size_t row, int radius)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	int middle_x = (int)(first_pixel(&layout->x, column) + layout->x.zoom / 2);
	int middle_y = (int)(first_pixel(&layout->y, row) + layout->y.zoom / 2);

	for (int down = -radius; down <= radius; down++) {
		for (int right = -radius; right <= radius; right++) {
			unsigned x = (unsigned)(middle_x + right), y = (unsigned)(middle_y + down);
			int square = down * down + right * right;
			uint8_t *pixel;

			if (x >= layout->width || y >= layout->height ||
			    square > radius * (radius + 1))
				continue;
			pixel = &picture->pixels[(size_t)y * layout->width + x];
			if (*pixel != TFS_COLOUR_NONFINITE && !tfs_is_outlier_colour(*pixel))
				*pixel = 4 * square < radius * radius ? TFS_COLOUR_NONFINITE
								      : TFS_COLOUR_HALO;
		}
	}
}

/* One pixel in a million would not be seen. */
static void mark_nonfinite(struct tfs_picture *picture, const uint8_t *cells)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	size_t columns = tfs_axis_cells(&layout->x), count = columns * tfs_axis_cells(&layout->y);
	double area = (double)layout->width * layout->height, radius;
	size_t marks = 0;

	for (size_t i = 0; i < count; i++)
		marks += cells[i] == TFS_COLOUR_NONFINITE;
	if (!marks)
		return;
	radius = fmax(fmax(layout->width, layout->height) / HALO_RADII_PER_SIDE, LEAST_HALO_RADIUS);
	radius = fmin(radius, sqrt(area / AREA_PER_HALO_AREA / (double)marks / M_PI));
	if (radius <= fmin(layout->x.zoom, layout->y.zoom))
		return;
	for (size_t i = 0; i < count; i++)
		if (cells[i] == TFS_COLOUR_NONFINITE)
			draw_mark(picture, i % columns, i / columns, (int)radius);
}

int tfs_picture_draw(struct tfs_picture *picture, const struct tfs_model *model,
		     const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_picture_layout *layout = &picture->layout;
	size_t bytes = tfs_pixel_bytes(layout);
	uint8_t *cells = calloc(tfs_axis_cells(&layout->x) * tfs_axis_cells(&layout->y), bytes);
	int rc = cells ? 0 : tfs_no_memory(ctx);

	if (!rc)
		rc = (layout->channels ? tfs_draw_images : tfs_draw_heat_map)(picture, cells, model,
									      tensor, ctx);
	if (!rc && !(picture->pixels = calloc((size_t)layout->width * layout->height, bytes)))
		rc = tfs_no_memory(ctx);
	if (!rc)
		enlarge(picture, cells);
	if (!rc && !layout->channels)
		mark_nonfinite(picture, cells);
	free(cells);
	return rc;
}

struct tfs_colour tfs_picture_colour(const struct tfs_picture *picture, unsigned x, unsigned y)
{
	const uint8_t *pixel = picture->pixels + ((size_t)y * picture->layout.width + x) *
							 tfs_pixel_bytes(&picture->layout);

	return picture->layout.channels ? (struct tfs_colour){pixel[0], pixel[1], pixel[2]}
					: tfs_palette_colour(*pixel);
}
