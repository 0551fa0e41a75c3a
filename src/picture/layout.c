/* Where a tensor's values go in its picture. */
#include "config.h"

#include <math.h>

#include "model/values.h"
#include "picture/picture.h"

#define MOST_VALUES (UINT64_C(1) << 48) /* a position times a count of cells must not overflow */
#define LONGEST_KERNEL 16
#define LONGEST_UNFOLDED 32
#define LEAST_TILE_CELLS 8 /* for a tile that must shrink to be worth its gap */
#define LEAST_TILE_PIXELS 6
#define LEAST_IMAGE_SIDE 8
#define LEAST_GREY_SIDE 16
#define PIXELS_PER_IMAGE 128 /* along each side of a sheet that is full */

bool tfs_has_picture(const struct tfs_tensor *tensor)
{
	return tfs_tensor_has_values(tensor) && tfs_tensor_elements(tensor) <= MOST_VALUES;
}

/* The length of the axis that is this many from the end, or 1. */
static uint64_t from_end(const uint64_t *shape, size_t rank, size_t back)
{
	return back <= rank ? shape[rank - back] : 1;
}

static bool find_images(const struct tfs_tensor *tensor, struct tfs_picture_layout *layout)
{
	uint64_t last = from_end(tensor->shape, tensor->rank, 1),
		 second = from_end(tensor->shape, tensor->rank, 2),
		 third = from_end(tensor->shape, tensor->rank, 3);
	bool interleaved =
		(last == 1 || last == 3 || last == 4) && tfs_min(second, third) >= LEAST_IMAGE_SIDE;
	bool planar = (third == 1 || third == 3) && tfs_min(last, second) >= LEAST_IMAGE_SIDE;
	bool grey = tensor->rank == 3 && tfs_min(last, second) >= LEAST_GREY_SIDE;

	if (tensor->dtype->id != TFS_U8 || tensor->rank < 3 || !(interleaved || planar || grey))
		return false;
	layout->planar = !interleaved;
	layout->channels = (unsigned)(interleaved ? last : planar ? third : 1);
	layout->rows = interleaved ? third : second;
	layout->columns = interleaved ? second : last;
	layout->matrices =
		tfs_tensor_elements(tensor) / layout->channels / layout->rows / layout->columns;
	return true;
}

static uint64_t nearest_power_of_two(double number)
{
	return UINT64_C(1) << lround(fmax(log2(number), 0));
}

/* Puts whole groups on a line, as many as make the picture about square. */
static void choose_across(struct tfs_picture_layout *layout, uint64_t count, uint64_t group)
{
	double square = sqrt((double)count * (double)layout->rows / (double)layout->columns);

	layout->across = tfs_min(count, group * nearest_power_of_two(square / (double)group));
}

/* A vector is a column of rows, of which the last may be short. */
static void fold_vector(struct tfs_picture_layout *layout, uint64_t length)
{
	layout->columns = length <= LONGEST_UNFOLDED
				  ? length
				  : nearest_power_of_two(sqrt(2 * (double)length));
	layout->rows = tfs_div_up(length, layout->columns);
}

static void find_matrices(const struct tfs_tensor *tensor, struct tfs_picture_layout *layout)
{
	uint64_t parts = tfs_values_per_element(tensor->dtype),
		 count = tfs_tensor_elements(tensor) * parts;
	uint64_t shape[TFS_MAX_RANK], group = 1;
	size_t rank = 0;

	for (size_t i = 0; i < tensor->rank; i++)
		if (tensor->shape[i] > 1 || tensor->rank == 2)
			shape[rank++] = tensor->shape[i];
	layout->rows = from_end(shape, rank, 2);
	layout->columns = from_end(shape, rank, 1) * parts;
	if (rank < 2) {
		fold_vector(layout, count);
		return;
	}
	/* Kernels of a convolution: those of one output stay on one line. */
	if (rank == 3 && layout->columns <= LONGEST_KERNEL && layout->rows > LONGEST_KERNEL) {
		group = layout->rows;
		layout->rows = 1;
	} else if (rank > 3 && tfs_max(layout->rows, layout->columns) <= LONGEST_KERNEL) {
		group = shape[rank - 3];
	}
	layout->matrices = count / layout->rows / layout->columns;
	choose_across(layout, layout->matrices, group);
}

/* Tiles that are too many for the room lose their gaps, and shrink as one. */
static struct tfs_picture_axis fit(uint64_t tiles, uint64_t tile_length, unsigned most)
{
	struct tfs_picture_axis axis = {.length = tiles * tile_length, .tiles = 1, .zoom = 1};
	unsigned gap = tiles * 64 <= most ? (unsigned)tfs_div_up(most, 256) : 1;
	uint64_t period = (most + gap) / tiles;

	axis.cells = (unsigned)tfs_min(axis.length, most);
	if (tiles > 1 && tile_length > 1 &&
	    period >= gap + tfs_min(tile_length, LEAST_TILE_CELLS)) {
		axis.tiles = (unsigned)tiles;
		axis.cells = (unsigned)tfs_min(tile_length, period - gap);
		axis.gap = gap;
	}
	return axis;
}

static unsigned pixels_of(const struct tfs_picture_axis *axis)
{
	return axis->tiles * (axis->cells * axis->zoom + axis->gap) - axis->gap;
}

/* The largest zoom that keeps the axis within so many pixels, and at least 1. */
static unsigned zoom_to(const struct tfs_picture_axis *axis, unsigned pixels)
{
	unsigned period = (pixels + axis->gap) / axis->tiles;

	return (unsigned)tfs_max((period - tfs_min(period, axis->gap)) / axis->cells, 1);
}

/* A thin matrix would be a line, and tiny tiles would be lost among their gaps. */
static void make_readable(struct tfs_picture_axis *axis, unsigned most)
{
	axis->zoom = (unsigned)tfs_max(axis->zoom, zoom_to(axis, most / 8));
	if (axis->cells * axis->zoom < LEAST_TILE_PIXELS)
		axis->gap = 0;
}

/* An image keeps its proportions, and its own tile. */
static void fit_images(struct tfs_picture_layout *layout, unsigned width, unsigned height)
{
	uint64_t most = tfs_max(tfs_min(width, height) / PIXELS_PER_IMAGE, 2), down;
	double shrink;

	layout->shown = (unsigned)tfs_min(layout->matrices, most * most);
	layout->across = (uint64_t)ceil(sqrt(layout->shown));
	down = tfs_div_up(layout->shown, layout->across);
	layout->x = fit(layout->across, layout->columns, width);
	layout->y = fit(down, layout->rows, height);
	shrink = fmin(layout->x.cells / (double)layout->columns,
		      layout->y.cells / (double)layout->rows);
	layout->x.cells = (unsigned)fmax(round(shrink * (double)layout->columns), 1);
	layout->y.cells = (unsigned)fmax(round(shrink * (double)layout->rows), 1);
}

struct tfs_picture_layout tfs_picture_lay_out(const struct tfs_tensor *tensor, unsigned width,
					      unsigned height)
{
	struct tfs_picture_layout layout = {.matrices = 1, .rows = 1, .columns = 1, .across = 1};
	struct tfs_picture_axis *x = &layout.x, *y = &layout.y;
	bool is_empty = !tfs_tensor_elements(tensor);

	if (!is_empty && find_images(tensor, &layout)) {
		fit_images(&layout, width, height);
	} else {
		if (!is_empty)
			find_matrices(tensor, &layout);
		*x = fit(layout.across, layout.columns, width);
		*y = fit(tfs_div_up(layout.matrices, layout.across), layout.rows, height);
	}
	x->zoom = y->zoom =
		(unsigned)tfs_min(zoom_to(x, width * 5 / 8), zoom_to(y, height * 5 / 8));
	if (!layout.channels) {
		make_readable(x, width);
		make_readable(y, height);
	}
	layout.width = pixels_of(x);
	layout.height = pixels_of(y);
	return layout;
}
