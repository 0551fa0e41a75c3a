#include "config.h"

#include "model/statistics.h"

#include <math.h>

#include "model/values.h"

#define SEGMENT_SAMPLES 512

struct moments {
	uint64_t finite, nans, infinities;
	double min, max, mean, squares;
	double samples[SEGMENT_SAMPLES];
	size_t sample_count;
};

/* Two passes, because a sum of squares loses its digits when the mean is large. */
static void measure_moments(const void *const segments[], size_t count, void *result)
{
	const double *values = segments[0];
	struct moments *out = result;
	double min = INFINITY, max = -INFINITY, sum = 0, squares = 0, mean;
	uint64_t finite = 0, nans = 0;

	for (size_t i = 0; i < count; i++) {
		if (!isfinite(values[i])) {
			nans += isnan(values[i]) != 0;
			continue;
		}
		finite++;
		sum += values[i];
		min = values[i] < min ? values[i] : min;
		max = values[i] > max ? values[i] : max;
	}
	mean = finite ? sum / (double)finite : 0;
	for (size_t i = 0; i < count; i++)
		if (isfinite(values[i]))
			squares += (values[i] - mean) * (values[i] - mean);
	*out = (struct moments){.finite = finite,
				.nans = nans,
				.infinities = count - finite - nans,
				.min = min,
				.max = max,
				.mean = mean,
				.squares = squares};
	/* An odd step does not keep hitting one column. */
	for (size_t i = 0; i < count; i += tfs_div_up(count, SEGMENT_SAMPLES) | 1)
		if (isfinite(values[i]))
			out->samples[out->sample_count++] = values[i];
}

static void offer_sample(struct tfs_statistics *total, double value)
{
	if (total->samples_offered++ % total->sample_stride)
		return;
	total->samples[total->sample_count++] = value;
	if (total->sample_count < TFS_SAMPLES)
		return;
	total->sample_count /= 2;
	total->sample_stride *= 2;
	for (size_t i = 0; i < total->sample_count; i++)
		total->samples[i] = total->samples[2 * i];
}

static void merge_moments(void *arg, const void *result)
{
	struct tfs_statistics *total = arg;
	const struct moments *part = result;
	double before = (double)total->finite, added = (double)part->finite;
	double shift = part->mean - total->mean;

	total->nans += part->nans;
	total->infinities += part->infinities;
	if (!part->finite)
		return;
	total->min = fmin(total->min, part->min);
	total->max = fmax(total->max, part->max);
	total->mean = total->finite ? total->mean + shift * added / (before + added) : part->mean;
	total->squares += part->squares +
			  (total->finite ? shift * shift * before * added / (before + added) : 0);
	total->finite += part->finite;
	for (size_t i = 0; i < part->sample_count; i++)
		offer_sample(total, part->samples[i]);
}

int tfs_measure(const struct tfs_model *model, const struct tfs_tensor *tensor,
		struct tfs_statistics *statistics, struct tfs_ctx *ctx)
{
	struct tfs_values values;
	struct tfs_sweep sweep = {.inputs = &values,
				  .input_count = 1,
				  .result_bytes = sizeof(struct moments),
				  .measure = measure_moments,
				  .merge = merge_moments,
				  .total = statistics};
	int rc;

	if (statistics)
		*statistics = (struct tfs_statistics){
			.min = NAN, .max = NAN, .mean = NAN, .sample_stride = 1};
	if (!statistics || !tfs_tensor_has_values(tensor))
		sweep = (struct tfs_sweep){.inputs = &values, .input_count = 1, .as_bytes = true};
	rc = tfs_values_open(&values, model, tensor, sweep.as_bytes, ctx);
	if (!rc)
		rc = tfs_sweep_run(&sweep, ctx);
	tfs_values_close(&values);
	return rc;
}

double tfs_standard_deviation(const struct tfs_statistics *statistics)
{
	return statistics->finite ? sqrt(statistics->squares / (double)statistics->finite) : NAN;
}

bool tfs_is_all_zero(const struct tfs_statistics *statistics)
{
	return !statistics->nans && !statistics->infinities && statistics->min == 0 &&
	       statistics->max == 0;
}

/* Sets *comparable to false, and reads nothing, if the sides have different counts. */
static int sweep_sides(struct tfs_side sides[2], struct tfs_sweep sweep, bool *comparable,
		       struct tfs_ctx *ctx)
{
	struct tfs_values values[2] = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < 2; i++)
		rc = tfs_values_open(&values[i], sides[i].model, sides[i].tensor, sweep.as_bytes,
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

static void compare_bytes(const void *const segments[], size_t count, void *differs)
{
	*(bool *)differs = memcmp(segments[0], segments[1], count) != 0;
}

static void merge_flags(void *total, const void *part)
{
	*(bool *)total |= *(const bool *)part;
}

int tfs_same_bytes(struct tfs_side sides[2], bool *same, struct tfs_ctx *ctx)
{
	bool differs = false;
	struct tfs_sweep sweep = {.as_bytes = true,
				  .result_bytes = sizeof(differs),
				  .measure = compare_bytes,
				  .merge = merge_flags,
				  .total = &differs};
	int rc = sweep_sides(sides, sweep, same, ctx);

	*same &= !differs;
	return rc;
}

static void measure_pairs(const void *const segments[], size_t count, void *result)
{
	const double *a = segments[0], *b = segments[1];
	struct tfs_difference sums = {0};

	for (size_t i = 0; i < count; i++) {
		double distance = fabs(a[i] - b[i]);
		bool changed = a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]));

		sums.changed += changed;
		if (!isfinite(a[i]) || !isfinite(b[i])) {
			sums.changed_nonfinite += changed;
			continue;
		}
		sums.finite++;
		sums.largest = distance > sums.largest ? distance : sums.largest;
		sums.squares += distance * distance;
		sums.dot += a[i] * b[i];
		sums.norms[0] += a[i] * a[i];
		sums.norms[1] += b[i] * b[i];
	}
	*(struct tfs_difference *)result = sums;
}

static void merge_pairs(void *arg, const void *result)
{
	struct tfs_difference *total = arg;
	const struct tfs_difference *part = result;

	total->finite += part->finite;
	total->changed += part->changed;
	total->changed_nonfinite += part->changed_nonfinite;
	total->largest = fmax(total->largest, part->largest);
	total->squares += part->squares;
	total->dot += part->dot;
	total->norms[0] += part->norms[0];
	total->norms[1] += part->norms[1];
}

int tfs_measure_difference(struct tfs_side sides[2], struct tfs_difference *difference,
			   struct tfs_ctx *ctx)
{
	struct tfs_sweep sweep = {.result_bytes = sizeof(*difference),
				  .measure = measure_pairs,
				  .merge = merge_pairs,
				  .total = difference};

	*difference = (struct tfs_difference){0};
	if (!tfs_tensor_has_values(sides[0].tensor) || !tfs_tensor_has_values(sides[1].tensor))
		return 0;
	return sweep_sides(sides, sweep, &difference->measured, ctx);
}

double tfs_rms_difference(const struct tfs_difference *difference)
{
	return difference->finite ? sqrt(difference->squares / (double)difference->finite) : 0;
}

double tfs_cosine(const struct tfs_difference *difference)
{
	double norms = sqrt(difference->norms[0]) * sqrt(difference->norms[1]);

	return norms > 0 ? fmax(-1, fmin(difference->dot / norms, 1)) : NAN;
}

double tfs_relative_error(const struct tfs_difference *difference)
{
	return difference->squares > 0 ? sqrt(difference->squares) / sqrt(difference->norms[0]) : 0;
}
