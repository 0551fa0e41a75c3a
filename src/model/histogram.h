/*
 * A histogram that needs no first pass to find the range. The bins' width is a power of two and
 * their edges are multiples of it, so two histograms merge exactly. All zeros is an empty one.
 */
#ifndef TFS_MODEL_HISTOGRAM_H
#define TFS_MODEL_HISTOGRAM_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TFS_MOST_BINS 64

struct tfs_histogram {
	int exponent;
	double width, per_width; /* 2 to the exponent, and its inverse */
	double min, max;
	int64_t first; /* the first edge, in widths */
	size_t bins;
	uint64_t counts[TFS_MOST_BINS]; /* from an edge up to, but without, the next */
};

/* Chooses the narrowest bins that cover the range. Those of `integers` are at least 1 wide. */
void tfs_histogram_init(struct tfs_histogram *histogram, double min, double max, bool integers);

/* The product can round to 0 from below, so it alone would not give the floor. */
static inline int64_t tfs_histogram_floor(const struct tfs_histogram *histogram, double value)
{
	int64_t widths = (int64_t)(value * histogram->per_width);

	return widths - ((double)widths * histogram->width > value);
}

/* The value is in the range, or else is not finite and is left out. */
static inline void tfs_histogram_add(struct tfs_histogram *histogram, double value)
{
	if (isfinite(value))
		histogram->counts[tfs_histogram_floor(histogram, value) - histogram->first]++;
}

void tfs_histogram_merge(struct tfs_histogram *total, const struct tfs_histogram *part);

/* Joins bins until their width has at least this exponent. */
void tfs_histogram_widen(struct tfs_histogram *histogram, int exponent);

/* For `edge` up to the number of bins. It is finite. */
double tfs_histogram_edge(const struct tfs_histogram *histogram, size_t edge);

#endif
