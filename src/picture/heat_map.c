/* A cell shows the value in it that is furthest from zero, so that shrinking hides no outlier. */
#include "config.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "model/values.h"
#include "picture/picture.h"

#define CLIP_PERCENTILE 98
#define OUTLIER_FACTOR 4 /* times the clip */

/* A rank orders values by magnitude: the top 31 bits of that as a double, the sign, and 1 more. */
#define NO_VALUE 0
#define LEAST_NONZERO_RANK 3
#define LEAST_NONFINITE_RANK 0xffe00001
#define BUCKET_SHIFT 16

#define LEVELS 125 /* on each side of zero, before the outlier's own */
enum {
	BACKGROUND,
	NONFINITE,
	ZERO = NONFINITE + LEVELS + 2,
};

struct pooling {
	const struct tfs_picture_layout *layout;
	_Atomic uint32_t *ranks; /* of each cell */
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

static void raise_to(_Atomic uint32_t *cell, uint32_t rank)
{
	uint32_t seen = atomic_load_explicit(cell, memory_order_relaxed);

	while (seen < rank && !atomic_compare_exchange_weak(cell, &seen, rank))
		;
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
	_Atomic uint32_t *cell = pooling->ranks +
				 y * tfs_axis_cells(&layout->y) / layout->y.length * width +
				 x * width / layout->x.length;

	for (size_t i = 0; i < count; i++) {
		raise_to(cell, rank_of(values[i]));
		within += width;
		if (within >= layout->x.length) {
			within -= layout->x.length;
			cell++;
		}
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

static bool sets_scale(uint32_t rank)
{
	return rank >= LEAST_NONZERO_RANK && rank < LEAST_NONFINITE_RANK;
}

/* Zeros do not count, or a sparse matrix would have no scale. The percentile is rounded up a
 * little. */
static int find_clip(const _Atomic uint32_t *ranks, size_t count, double *clip, struct tfs_ctx *ctx)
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
	for (below = (counted - !!counted) * CLIP_PERCENTILE / 100;
	     counted && below >= buckets[bucket];)
		below -= buckets[bucket++];
	free(buckets);
	for (size_t i = 0; i < count; i++)
		if (ranks[i] >> BUCKET_SHIFT == bucket && ranks[i] > top)
			top = ranks[i];
	*clip = fabs(value_of(top));
	return 0;
}

static uint8_t index_of(uint32_t rank, double clip)
{
	double share;

	if (!sets_scale(rank))
		return rank == NO_VALUE ? BACKGROUND : rank < LEAST_NONZERO_RANK ? ZERO : NONFINITE;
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

	if (index == BACKGROUND)
		return (struct tfs_colour){170, 170, 170};
	if (index == NONFINITE)
		return (struct tfs_colour){255, 0, 255};
	if (level > LEVELS)
		return ramp[steps + 1];
	from = &ramp[level * steps / LEVELS];
	share = (double)(level * steps % LEVELS) / LEVELS;
	return (struct tfs_colour){mix(from->red, from[1].red, share),
				   mix(from->green, from[1].green, share),
				   mix(from->blue, from[1].blue, share)};
}

int tfs_draw_heat_map(struct tfs_picture *picture, const struct tfs_model *model,
		      const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	size_t count = tfs_axis_cells(&picture->layout.x) * tfs_axis_cells(&picture->layout.y);
	struct pooling pooling = {&picture->layout, calloc(count, sizeof(*pooling.ranks))};
	struct tfs_values values = {0};
	double clip = 0;
	int rc = pooling.ranks ? tfs_values_open(&values, model, tensor, false, ctx)
			       : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_sweep_run(&(struct tfs_sweep){.inputs = &values,
						       .input_count = 1,
						       .measure = pool_segment,
						       .arg = &pooling},
				   ctx);
	tfs_values_close(&values);
	if (!rc)
		rc = find_clip(pooling.ranks, count, &clip, ctx);
	for (size_t i = 0; !rc && i < count; i++)
		picture->cells[i] = index_of(pooling.ranks[i], clip);
	free(pooling.ranks);
	snprintf(picture->scale, sizeof(picture->scale),
		 "%.4g (blue) to %.4g (red); darkest past %d times that; magenta is not finite",
		 0 - clip, clip, OUTLIER_FACTOR);
	return rc;
}
