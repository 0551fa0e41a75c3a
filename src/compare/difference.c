#include "config.h"

#include "compare/difference.h"

#include <math.h>

#include "model/statistics.h"
#include "model/values.h"

/* Sets *comparable to false, and reads nothing, if the sides have different counts. */
static int sweep_sides(struct tfs_side sides[2], struct tfs_sweep sweep, bool *comparable,
		       struct tfs_ctx *ctx)
{
	struct tfs_values values[2] = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < 2; i++)
		rc = tfs_values_open(&values[i], sides[i].model, sides[i].tensor, sweep.as_stored,
				     ctx);
	sweep.inputs = values;
	sweep.input_count = 2;
	*comparable = !rc && values[0].count == values[1].count;
	if (*comparable)
		rc = tfs_sweep_run(&sweep, ctx);
	tfs_values_close(&values[0]);
	tfs_values_close(&values[1]);
	return rc;
}

static void compare_bytes(const struct tfs_segment *segment, void *differs)
{
	*(bool *)differs = memcmp(segment->values[0], segment->values[1], segment->count) != 0;
}

static void merge_flags(void *total, const void *part)
{
	*(bool *)total |= *(const bool *)part;
}

int tfs_same_bytes(struct tfs_side sides[2], bool *same, struct tfs_ctx *ctx)
{
	bool differs = false;
	struct tfs_sweep sweep = {.as_stored = true,
				  .result_bytes = sizeof(differs),
				  .measure = compare_bytes,
				  .merge = merge_flags,
				  .total = &differs};
	int rc = sweep_sides(sides, sweep, same, ctx);

	*same &= !differs;
	return rc;
}

static void measure_pairs(const struct tfs_segment *segment, void *result)
{
	const double *a = segment->values[0], *b = segment->values[1];
	struct tfs_difference sums = {0};
	double squares = 0, dot = 0, norms[2] = {0};

	for (size_t i = 0; i < segment->count; i++) {
		double distance = fabs(a[i] - b[i]);
		bool changed = a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]));

		sums.changed += changed;
		if (!isfinite(a[i]) || !isfinite(b[i])) {
			sums.changed_nonfinite += changed;
			continue;
		}
		sums.finite++;
		sums.largest = distance > sums.largest ? distance : sums.largest;
		squares += distance * distance;
		dot += a[i] * b[i];
		norms[0] += a[i] * a[i];
		norms[1] += b[i] * b[i];
	}
	sums.squares = squares;
	sums.dot = dot;
	sums.norms[0] = norms[0];
	sums.norms[1] = norms[1];
	*(struct tfs_difference *)result = sums;
}

/* Only the squares of F64 can leave a double's range, so only they take the slow type. */
static bool is_wide(struct tfs_side side)
{
	return side.tensor->dtype->id == TFS_F64;
}

static void measure_wide_pairs(const struct tfs_segment *segment, void *result)
{
	const double *const values[] = {segment->values[0], segment->values[1]};
	struct tfs_difference *sums = result;

	measure_pairs(segment, sums);
	sums->squares = sums->dot = sums->norms[0] = sums->norms[1] = 0;
	for (size_t i = 0; i < segment->count; i++) {
		long double a = values[0][i], b = values[1][i];

		if (!isfinite(a) || !isfinite(b))
			continue;
		sums->squares += (a - b) * (a - b);
		sums->dot += a * b;
		sums->norms[0] += a * a;
		sums->norms[1] += b * b;
	}
}

void tfs_difference_add(struct tfs_difference *total, const struct tfs_difference *part)
{
	total->finite += part->finite;
	total->changed += part->changed;
	total->changed_nonfinite += part->changed_nonfinite;
	total->largest = fmax(total->largest, part->largest);
	total->squares += part->squares;
	total->dot += part->dot;
	total->norms[0] += part->norms[0];
	total->norms[1] += part->norms[1];
}

static void merge_pairs(void *total, const void *part)
{
	tfs_difference_add(total, part);
}

int tfs_measure_difference(struct tfs_side sides[2], struct tfs_difference *difference,
			   struct tfs_ctx *ctx)
{
	struct tfs_sweep sweep = {.result_bytes = sizeof(*difference),
				  .measure = measure_pairs,
				  .merge = merge_pairs,
				  .total = difference};

	if (is_wide(sides[0]) || is_wide(sides[1]))
		sweep.measure = measure_wide_pairs;
	*difference = (struct tfs_difference){0};
	if (!tfs_tensor_has_values(sides[0].tensor) || !tfs_tensor_has_values(sides[1].tensor))
		return 0;
	return sweep_sides(sides, sweep, &difference->measured, ctx);
}

int tfs_measure_unchanged(struct tfs_side side, struct tfs_difference *difference,
			  struct tfs_ctx *ctx)
{
	struct tfs_statistics figures;
	double norm;
	int rc;

	if (!tfs_tensor_has_values(side.tensor))
		return 0;
	if (is_wide(side))
		return tfs_measure_difference((struct tfs_side[]){side, side}, difference, ctx);
	rc = tfs_measure(side.model, side.tensor, TFS_FIGURES, &figures, ctx);
	if (rc || !figures.finite)
		return rc;
	norm = figures.squares + (double)figures.finite * figures.mean * figures.mean;
	*difference = (struct tfs_difference){
		.measured = true, .finite = figures.finite, .dot = norm, .norms = {norm, norm}};
	return 0;
}

double tfs_rms_difference(const struct tfs_difference *difference)
{
	return difference->finite ? (double)sqrtl(difference->squares / difference->finite) : 0;
}

double tfs_cosine(const struct tfs_difference *difference)
{
	long double norms = sqrtl(difference->norms[0]) * sqrtl(difference->norms[1]);

	return norms > 0 ? fmax(-1, fmin((double)(difference->dot / norms), 1)) : NAN;
}

double tfs_relative_error(const struct tfs_difference *difference)
{
	return difference->squares > 0 ? (double)sqrtl(difference->squares / difference->norms[0])
				       : 0;
}
