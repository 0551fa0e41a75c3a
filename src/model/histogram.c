#include "config.h"

#include "model/histogram.h"

#include <float.h>

#define LEAST_EXPONENT (DBL_MIN_EXP - 1)
#define MOST_EDGE_BITS 50 /* so that every edge is exact */

static void cover(struct tfs_histogram *histogram, double min, double max, int exponent)
{
	double largest = fmax(fmax(fabs(min), fabs(max)), DBL_MIN);

	if (exponent < ilogb(largest) - MOST_EDGE_BITS)
		exponent = ilogb(largest) - MOST_EDGE_BITS;
	*histogram = (struct tfs_histogram){.min = min, .max = max};
	do {
		histogram->exponent = exponent;
		histogram->width = ldexp(1, exponent);
		histogram->per_width = ldexp(1, -exponent++);
		histogram->first = tfs_histogram_floor(histogram, min);
		histogram->bins =
			(size_t)(tfs_histogram_floor(histogram, max) - histogram->first) + 1;
	} while (histogram->bins > TFS_MOST_BINS);
}

void tfs_histogram_init(struct tfs_histogram *histogram, double min, double max, bool integers)
{
	cover(histogram, min, max, integers ? 0 : LEAST_EXPONENT);
}

/* The part's bins are no wider than the total's, and its range is within the total's. */
static void add_bins(struct tfs_histogram *total, const struct tfs_histogram *part)
{
	for (size_t i = 0; i < part->bins; i++) {
		double value = fmax(tfs_histogram_edge(part, i), part->min);

		total->counts[tfs_histogram_floor(total, value) - total->first] += part->counts[i];
	}
}

void tfs_histogram_merge(struct tfs_histogram *total, const struct tfs_histogram *part)
{
	struct tfs_histogram old = *total;

	if (!old.bins)
		*total = *part;
	if (!old.bins || !part->bins)
		return;
	cover(total, fmin(old.min, part->min), fmax(old.max, part->max),
	      old.exponent > part->exponent ? old.exponent : part->exponent);
	add_bins(total, &old);
	add_bins(total, part);
}

void tfs_histogram_widen(struct tfs_histogram *histogram, int exponent)
{
	struct tfs_histogram old = *histogram;

	if (!old.bins || exponent <= old.exponent)
		return;
	cover(histogram, old.min, old.max, exponent);
	add_bins(histogram, &old);
}

double tfs_histogram_edge(const struct tfs_histogram *histogram, size_t edge)
{
	return fmax(-DBL_MAX,
		    fmin((double)(histogram->first + (int64_t)edge) * histogram->width, DBL_MAX));
}
