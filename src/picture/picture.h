/* A tensor as a picture: a heat map of its values, or the images that it holds. */
#ifndef TFS_PICTURE_PICTURE_H
#define TFS_PICTURE_PICTURE_H

#include "model/model.h"

#define TFS_PICTURE_SIDE 1024 /* the most pixels */
#define TFS_SCALE_TEXT_BYTES 100
#define TFS_PALETTE_COLOURS 256

/* One direction of a picture: `tiles` runs of `cells`, with `gap` pixels between the runs. */
struct tfs_picture_axis {
	uint64_t length; /* the values along it, over all tiles */
	unsigned tiles, cells;
	unsigned zoom; /* pixels for each cell */
	unsigned gap;
};

/*
 * The tensor is a row of matrices, which are placed `across` to a line. All of this follows from
 * its dtype and shape.
 */
struct tfs_picture_layout {
	uint64_t matrices, rows, columns;
	uint64_t across;
	struct tfs_picture_axis x, y;
	unsigned width, height;
	unsigned channels; /* of each image that the tensor holds; 0 for a heat map */
	bool planar;	   /* an image has one channel after another */
	unsigned shown;	   /* of its images */
};

struct tfs_colour {
	uint8_t red, green, blue;
};

struct tfs_picture {
	struct tfs_picture_layout layout;
	bool by_magnitude; /* a heat map shows the size of the values, and no signs */
	/* Row by row: a byte of the palette for a heat map, and otherwise a colour. */
	uint8_t *pixels;
	char scale[TFS_SCALE_TEXT_BYTES]; /* what the colours mean */
};

/* Colours of the palette that stand for no level. */
enum {
	TFS_COLOUR_BACKGROUND = 0,
	TFS_COLOUR_NONFINITE = 1,
	TFS_COLOUR_HALO = TFS_PALETTE_COLOURS - 1,
};

/* layout.c. The picture is at most this wide and high, each of which is from 20 to the limit. */
bool tfs_has_picture(const struct tfs_tensor *tensor);
struct tfs_picture_layout tfs_picture_lay_out(const struct tfs_tensor *tensor, unsigned width,
					      unsigned height);

static inline size_t tfs_axis_cells(const struct tfs_picture_axis *axis)
{
	return (size_t)axis->tiles * axis->cells;
}

/* Whether a cell stands for several values. */
static inline bool tfs_is_shrunk(const struct tfs_picture_layout *layout)
{
	return tfs_axis_cells(&layout->x) < layout->x.length ||
	       tfs_axis_cells(&layout->y) < layout->y.length;
}

static inline size_t tfs_pixel_bytes(const struct tfs_picture_layout *layout)
{
	return layout->channels ? sizeof(struct tfs_colour) : 1;
}

/* picture.c: draws a picture that has its layout. The caller frees `pixels`, on failure too. */
int tfs_picture_draw(struct tfs_picture *picture, const struct tfs_model *model,
		     const struct tfs_tensor *tensor, struct tfs_ctx *ctx);
struct tfs_colour tfs_picture_colour(const struct tfs_picture *picture, unsigned x, unsigned y);

/* heat_map.c and images.c: each sets the scale and fills `cells`, which are laid out as pixels. */
int tfs_draw_heat_map(struct tfs_picture *picture, uint8_t *cells, const struct tfs_model *model,
		      const struct tfs_tensor *tensor, struct tfs_ctx *ctx);
int tfs_draw_images(struct tfs_picture *picture, uint8_t *cells, const struct tfs_model *model,
		    const struct tfs_tensor *tensor, struct tfs_ctx *ctx);

struct tfs_colour tfs_palette_colour(uint8_t index);
bool tfs_is_outlier_colour(uint8_t index);

/* png.c. Nothing is compressed, so that the size follows from the layout. */
uint64_t tfs_png_bytes(const struct tfs_picture_layout *layout);
void tfs_png_write(const struct tfs_picture *picture, struct tfs_buf *out);

#endif
