/* A sheet of images, spread evenly over those that the tensor holds. The others are not read. */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "picture/picture.h"

#define COLOURS 3
#define PIXELS_PER_READ 4096
#define MOST_CHANNELS 4

/* What one row of an image's cells adds up to. */
struct band {
	uint64_t sums[TFS_PICTURE_SIDE][COLOURS];
	uint64_t pixels[TFS_PICTURE_SIDE];
};

/* Adds one row of one plane. An image that is not planar has one plane, with all its channels. */
static int add_row(const struct tfs_picture_layout *layout, struct tfs_source *bytes,
		   uint64_t offset, unsigned plane, struct band *band, struct tfs_ctx *ctx)
{
	size_t stride = layout->planar ? 1 : layout->channels;
	uint8_t room[PIXELS_PER_READ * MOST_CHANNELS];
	int rc = 0;

	for (uint64_t x = 0, count; !rc && x < layout->columns; x += count) {
		count = tfs_min(layout->columns - x, PIXELS_PER_READ);
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = tfs_source_read(bytes, room, count * stride, offset + x * stride, ctx);
		tfs_work_note_progress();
		for (size_t i = 0; !rc && i < count; i++) {
			uint64_t cell = (x + i) * layout->x.cells / layout->columns;

			band->pixels[cell] += !plane;
			for (size_t channel = 0; channel < tfs_min(stride, COLOURS); channel++)
				band->sums[cell][plane + channel] += room[i * stride + channel];
		}
	}
	return rc;
}

static void put_band(const struct tfs_picture_layout *layout, const struct band *band, uint8_t *out)
{
	for (size_t cell = 0; cell < layout->x.cells; cell++, out += COLOURS) {
		uint64_t pixels = tfs_max(band->pixels[cell], 1);

		for (size_t i = 0; i < COLOURS; i++)
			out[i] = (uint8_t)((band->sums[cell][layout->channels > 1 ? i : 0] +
					    pixels / 2) /
					   pixels);
		/* Pure magenta is kept for what is not finite. */
		if (out[0] == UINT8_MAX && !out[1] && out[2] == UINT8_MAX)
			out[1] = 1;
	}
}

static int draw_image(const struct tfs_picture_layout *layout, uint8_t *cells,
		      struct tfs_source *bytes, unsigned tile, struct band *band,
		      struct tfs_ctx *ctx)
{
	uint64_t image = tile ? tile * (layout->matrices - 1) / (layout->shown - 1) : 0;
	unsigned planes = layout->planar ? layout->channels : 1;
	uint64_t row_bytes = layout->columns * layout->channels / planes, row = 0;
	int rc = 0;

	for (size_t y = 0; !rc && y < layout->y.cells; y++) {
		size_t line = tile / layout->across * layout->y.cells + y;

		memset(band, 0, sizeof(*band));
		for (; !rc && row * layout->y.cells / layout->rows == y; row++)
			for (unsigned plane = 0; !rc && plane < planes; plane++)
				rc = add_row(layout, bytes,
					     ((image * planes + plane) * layout->rows + row) *
						     row_bytes,
					     plane, band, ctx);
		if (!rc)
			put_band(layout, band,
				 cells + (line * layout->across + tile % layout->across) *
						 layout->x.cells * COLOURS);
	}
	return rc;
}

int tfs_draw_images(struct tfs_picture *picture, uint8_t *cells, const struct tfs_model *model,
		    const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct tfs_source *bytes = tfs_tensor_open(model, tensor);
	struct band *band = malloc(sizeof(*band));
	int rc = bytes && band ? 0 : tfs_no_memory(ctx);

	for (unsigned tile = 0; !rc && tile < picture->layout.shown; tile++)
		rc = draw_image(&picture->layout, cells, bytes, tile, band, ctx);
	free(band);
	tfs_source_put(bytes);
	snprintf(picture->scale, sizeof(picture->scale), "0 to 255; %u of %" PRIu64 " images",
		 picture->layout.shown, picture->layout.matrices);
	return rc;
}
