/*
 * A cell shows the value in it that is furthest from zero, so that shrinking hides no outlier. By
 * magnitude, it shows the root mean square of its values, which chance moves far less.
 */
#include "config.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "model/values.h"
#include "picture/picture.h"

#define CLIP_PERCENTILE 98
#define OUTLIER_FACTOR 4     /* times the clip */
#define LARGEST_SQUARE 1e290 /* so that no sum overflows */

/* A rank orders values by magnitude: the top 31 bits of that as a double, the sign, and 1 more. */
#define NO_VALUE 0
#define LEAST_NONZERO_RANK 3
#define LEAST_NONFINITE_RANK 0xffe00001
#define BUCKET_SHIFT 16

#define LEVELS 125 /* on each side of zero, before the outlier's own */
#define ZERO (TFS_COLOUR_NONFINITE + LEVELS + 2)

struct sum {
	_Atomic uint64_t count;
	_Atomic double squares;
};

struct pooling {
	const struct tfs_picture_layout *layout;
	_Atomic uint32_t *ranks; /* of each cell */
	struct sum *sums;	 /* the same, but only by magnitude */
};

static uint32_t rank_of(double value)
{
	uint64_t bits;

	memcpy(&bits, &value, sizeof(bits));
	if (!isfinite(value))
		return LEAST_NONFINITE_RANK;
	return ((uint32_t)(bits >> 32) << 1 | (uint32_t)(bits >> 63)) + 1;
}

static double value_of(uint32_t rank)
{
	return tfs_double_of_bits((uint64_t)((rank - 1) >> 1) << 32 | (uint64_t)(rank - 1) << 63);
}

static bool sets_scale(uint32_t rank)
{
	return rank >= LEAST_NONZERO_RANK && rank < LEAST_NONFINITE_RANK;
}

static void raise_to(_Atomic uint32_t *cell, uint32_t rank)
{
	uint32_t seen = atomic_load_explicit(cell, memory_order_relaxed);

	while (seen < rank && !atomic_compare_exchange_weak(cell, &seen, rank))
		;
}

static void add_squares(struct sum *sum, const double *values, size_t count)
{
	double squares = 0, seen = sum->squares;

	for (size_t i = 0; i < count; i++)
		squares += values[i] * values[i];
	while (!atomic_compare_exchange_weak(&sum->squares, &seen,
					     seen + fmin(squares, LARGEST_SQUARE)))
		;
	sum->count += count;
}

/* Pools values of one row of one matrix, from the value numbered `first` on. */
static void pool_run(const struct pooling *pooling, const double *values, uint64_t first,
		     size_t count)
{
	const struct tfs_picture_layout *layout = pooling->layout;
	uint64_t row = first / layout->columns, matrix = row / layout->rows;
	uint64_t y = matrix / layout->across * layout->rows + row % layout->rows;
	uint64_t x = matrix % layout->across * layout->columns + first % layout->columns;
	size_t width = tfs_axis_cells(&layout->x);
	uint64_t within = x * width % layout->x.length;
	size_t cell = y * tfs_axis_cells(&layout->y) / layout->y.length * width +
		      x * width / layout->x.length;

	for (size_t i = 0; i < count; cell++, within -= layout->x.length) {
		uint32_t rank = NO_VALUE;
		size_t start = i;

		for (; i < count && within < layout->x.length; i++, within += width)
			rank = (uint32_t)tfs_max(rank, rank_of(values[i]));
		raise_to(&pooling->ranks[cell], rank);
		if (pooling->sums)
			add_squares(&pooling->sums[cell], values + start, i - start);
	}
}

static void pool_segment(const struct tfs_segment *segment, void *result)
{
	const struct pooling *pooling = segment->arg;
	uint64_t columns = pooling->layout->columns;

	(void)result;
	for (size_t at = 0, count; at < segment->count; at += count) {
		count = tfs_min(segment->count - at, columns - (segment->first + at) % columns);
		pool_run(pooling, (const double *)segment->values[0] + at, segment->first + at,
			 count);
	}
}

/* Of the magnitudes, rounded up a little. Zeros do not count, or a sparse matrix would have no
 * scale. */
static int find_percentile(const _Atomic uint32_t *ranks, size_t count, unsigned percent,
			   double *magnitude, struct tfs_ctx *ctx)
{
	uint32_t *buckets = calloc((size_t)1 << (32 - BUCKET_SHIFT), sizeof(*buckets)), bucket = 0,
		 top = 1;
	size_t counted = 0, below;

	if (!buckets)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++) {
		buckets[ranks[i] >> BUCKET_SHIFT] += sets_scale(ranks[i]);
		counted += sets_scale(ranks[i]);
	}
	for (below = (counted - !!counted) * percent / 100; counted && below >= buckets[bucket];)
		below -= buckets[bucket++];
	free(buckets);
	for (size_t i = 0; i < count; i++)
		if (ranks[i] >> BUCKET_SHIFT == bucket && ranks[i] > top)
			top = ranks[i];
	*magnitude = fabs(value_of(top));
	return 0;
}

static uint8_t index_of(uint32_t rank, double clip)
{
	double share;

	if (rank == NO_VALUE)
		return TFS_COLOUR_BACKGROUND;
	if (!sets_scale(rank))
		return rank < LEAST_NONZERO_RANK ? ZERO : TFS_COLOUR_NONFINITE;
	share = value_of(rank) / clip;
	if (fabs(share) > OUTLIER_FACTOR)
		return share < 0 ? ZERO - LEVELS - 1 : ZERO + LEVELS + 1;
	return (uint8_t)(ZERO + lround(fmax(-1, fmin(share, 1)) * LEVELS));
}

static uint8_t mix(uint8_t from, uint8_t to, double share)
{
	return (uint8_t)lround(from + (to - from) * share);
}

struct tfs_colour tfs_palette_colour(uint8_t index)
{
	/* From zero to the clip in even steps, and then the outlier. */
	static const struct tfs_colour ramps[2][6] = {
		{{248, 248, 248},
		 {253, 219, 190},
		 {244, 160, 110},
		 {220, 90, 55},
		 {175, 25, 30},
		 {50, 0, 0}},
		{{248, 248, 248},
		 {209, 229, 240},
		 {140, 192, 222},
		 {67, 143, 197},
		 {25, 85, 170},
		 {0, 5, 60}},
	};
	const struct tfs_colour *ramp = ramps[index < ZERO], *from;
	int level = abs(index - ZERO), steps = TFS_COUNT(ramps[0]) - 2;
	double share;

	if (index == TFS_COLOUR_BACKGROUND)
		return (struct tfs_colour){170, 170, 170};
	if (index == TFS_COLOUR_NONFINITE)
		return (struct tfs_colour){255, 0, 255};
	if (index == TFS_COLOUR_HALO)
		return (struct tfs_colour){0, 255, 0};
	if (level > LEVELS)
		return ramp[steps + 1];
	from = &ramp[level * steps / LEVELS];
	share = (double)(level * steps % LEVELS) / LEVELS;
	return (struct tfs_colour){mix(from->red, from[1].red, share),
				   mix(from->green, from[1].green, share),
				   mix(from->blue, from[1].blue, share)};
}

bool tfs_is_outlier_colour(uint8_t index)
{
	return abs(index - ZERO) == LEVELS + 1;
}

static int pool(struct pooling *pooling, const struct tfs_model *model,
		const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct tfs_values values;
	int rc = tfs_values_open(&values, model, tensor, false, ctx);

	if (!rc)
		rc = tfs_sweep_run(&(struct tfs_sweep){.inputs = &values,
						       .input_count = 1,
						       .measure = pool_segment,
						       .arg = pooling},
				   ctx);
	tfs_values_close(&values);
	return rc;
}

/*
 * Ranks each cell by its root mean square, unless it holds an outlier, and finds the clip for that.
 * The usual cell gets a middle colour, so that a matrix with little structure is not all dark.
 */
static int rank_by_magnitude(_Atomic uint32_t *ranks, const struct sum *sums, size_t count,
			     double *clip, struct tfs_ctx *ctx)
{
	double median = 0;
	int rc;

	for (size_t i = 0; i < count; i++)
		if (sets_scale(ranks[i]))
			ranks[i] = rank_of(fabs(value_of(ranks[i])) / *clip > OUTLIER_FACTOR
						   ? DBL_MAX
						   : sqrt(sums[i].squares / (double)sums[i].count));
	rc = find_percentile(ranks, count, CLIP_PERCENTILE, clip, ctx);
	if (!rc)
		rc = find_percentile(ranks, count, 50, &median, ctx);
	*clip = fmax(*clip, 2 * median);
	return rc;
}

static void write_scale(struct tfs_picture *picture, double clip)
{
	if (picture->by_magnitude)
		snprintf(
			picture->scale, sizeof(picture->scale),
			"RMS from 0 (white) to %.4g; darkest holds an outlier; magenta is not finite",
			clip);
	else
		snprintf(
			picture->scale, sizeof(picture->scale),
			"%.4g (blue) to %.4g (red); darkest past %d times that; magenta is not finite",
			0 - clip, clip, OUTLIER_FACTOR);
}

int tfs_draw_heat_map(struct tfs_picture *picture, uint8_t *cells, const struct tfs_model *model,
		      const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	size_t count = tfs_axis_cells(&picture->layout.x) * tfs_axis_cells(&picture->layout.y);
	struct sum *sums = picture->by_magnitude ? calloc(count, sizeof(*sums)) : NULL;
	_Atomic uint32_t *ranks = calloc(count, sizeof(*ranks));
	double clip = 0;
	int rc = ranks && (sums || !picture->by_magnitude) ? 0 : tfs_no_memory(ctx);

	if (!rc)
		rc = pool(&(struct pooling){&picture->layout, ranks, sums}, model, tensor, ctx);
	if (!rc)
		rc = find_percentile(ranks, count, CLIP_PERCENTILE, &clip, ctx);
	if (!rc && sums)
		rc = rank_by_magnitude(ranks, sums, count, &clip, ctx);
	for (size_t i = 0; !rc && i < count; i++)
		cells[i] = index_of(ranks[i], clip);
	free(ranks);
	free(sums);
	write_scale(picture, clip);
	return rc;
}
