#include "config.h"

#include "model/statistics.h"

#include <endian.h>
#include <math.h>

#include "base/bytes.h"
#include "model/values.h"
#include "tensor/convert/kernel.h"

#define CANCELLED_SHARE 1e-3 /* of the largest magnitude */
#define LANES 4

/* If a value is not finite then neither is `squares`, and the rest means nothing. */
struct sums {
	double total;
	/* From the first value, so that the squares keep their digits when the mean is large. */
	double distances, squares;
	double min, max;
	size_t zeros;
};

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t masks __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef double doubles __attribute__((vector_size(LANES * sizeof(double))));

/* Two of these take turns, so that an addition need not wait for the last. */
struct chain {
	doubles total, distances, squares;
	floats min, max;
	masks zeros;
};

/* Compilers make one instruction of each loop over the lanes. */
static inline __attribute__((always_inline)) void add_lanes(struct chain *chain, const char *bytes,
							    double origin)
{
	doubles wide, distance;
	floats values;

	memcpy(&values, bytes, sizeof(values));
	wide = (doubles){values[0], values[1], values[2], values[3]};
	distance = wide - origin;
	chain->total += wide;
	chain->distances += distance;
	chain->squares += distance * distance;
	chain->zeros -= values == 0;
	for (size_t i = 0; i < LANES; i++)
		chain->min[i] = values[i] < chain->min[i] ? values[i] : chain->min[i];
	for (size_t i = 0; i < LANES; i++)
		chain->max[i] = values[i] > chain->max[i] ? values[i] : chain->max[i];
}

static inline __attribute__((always_inline)) struct sums sum(const char *bytes, size_t count)
{
	float first = tfs_float_of_bits(tfs_le32(bytes));
	struct sums sums = {.min = first, .max = first};
	struct chain even = {.min = first - (floats){0}, .max = first - (floats){0}}, odd = even;
	size_t at = 0;

	for (; BYTE_ORDER == LITTLE_ENDIAN && count - at >= 2 * LANES; at += 2 * LANES) {
		add_lanes(&even, bytes + at * sizeof(float), first);
		add_lanes(&odd, bytes + (at + LANES) * sizeof(float), first);
	}
	for (size_t i = 0; i < LANES; i++) {
		sums.total += even.total[i] + odd.total[i];
		sums.distances += even.distances[i] + odd.distances[i];
		sums.squares += even.squares[i] + odd.squares[i];
		sums.min = fmin(sums.min, fminf(even.min[i], odd.min[i]));
		sums.max = fmax(sums.max, fmaxf(even.max[i], odd.max[i]));
		sums.zeros += (size_t)(even.zeros[i] + odd.zeros[i]);
	}
	for (; at < count; at++) {
		double value = tfs_float_of_bits(tfs_le32(bytes + at * sizeof(float)));

		sums.total += value;
		sums.distances += value - first;
		sums.squares += (value - first) * (value - first);
		sums.min = fmin(sums.min, value);
		sums.max = fmax(sums.max, value);
		sums.zeros += value == 0;
	}
	return sums;
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static struct sums sum_with_avx2(const char *bytes, size_t count)
{
	return sum(bytes, count);
}
#endif

/* Of little-endian float32, at least one and fewer than 2^31. The same on every processor. */
static struct sums sum_floats(const void *values, size_t count)
{
#ifdef __x86_64__
	if (tfs_avx2_kernels())
		return sum_with_avx2(values, count);
#endif
	return sum(values, count);
}

struct request {
	const struct tfs_dtype *dtype; /* of the segments */
	bool with_histogram;
	bool integers;
	unsigned parts; /* values in an element */
};

static double value_in(const struct tfs_segment *segment, size_t at)
{
	const struct tfs_dtype *dtype = ((const struct request *)segment->arg)->dtype;

	return tfs_value_at(dtype, (const char *)segment->values[0] + at * dtype->block_bytes);
}

static void note_nonfinite(struct tfs_statistics *statistics, struct tfs_nonfinite found)
{
	size_t kept = statistics->nonfinite_kept;

	if (kept < TFS_NONFINITE_KEPT &&
	    !(kept && statistics->first_nonfinite[kept - 1].position == found.position))
		statistics->first_nonfinite[statistics->nonfinite_kept++] = found;
}

/* Two passes, because a sum of squares loses its digits when the mean is large. */
static void measure_any(const struct tfs_segment *segment, struct tfs_statistics *out)
{
	const struct request *request = segment->arg;
	double min = INFINITY, max = -INFINITY, sum = 0, squares = 0;

	for (size_t i = 0; i < segment->count; i++) {
		double value = value_in(segment, i);

		if (!isfinite(value)) {
			++*(isnan(value) ? &out->nans : &out->infinities);
			note_nonfinite(out, (struct tfs_nonfinite){
						    (segment->first + i) / request->parts, value});
			continue;
		}
		out->zeros += value == 0;
		sum += value;
		min = value < min ? value : min;
		max = value > max ? value : max;
	}
	out->finite = segment->count - out->nans - out->infinities;
	out->mean = out->finite ? sum / (double)out->finite : 0;
	for (size_t i = 0; i < segment->count; i++) {
		double value = value_in(segment, i);

		if (isfinite(value))
			squares += (value - out->mean) * (value - out->mean);
	}
	out->min = min;
	out->max = max;
	out->squares = squares;
}

/* False, with nothing set, if a value is not finite or the sum rests on the order of its terms. */
static bool measure_floats(const struct tfs_segment *segment, struct tfs_statistics *out)
{
	struct sums sums = sum_floats(segment->values[0], segment->count);
	double shift = sums.distances / (double)segment->count;

	if (!isfinite(sums.squares) ||
	    fabs(sums.total) < CANCELLED_SHARE * fmax(-sums.min, sums.max))
		return false;
	out->finite = segment->count;
	out->zeros = sums.zeros;
	out->min = sums.min;
	out->max = sums.max;
	out->mean = sums.total / (double)segment->count;
	out->squares = fmax(sums.squares - sums.distances * shift, 0);
	return true;
}

static void measure(const struct tfs_segment *segment, void *result)
{
	const struct request *request = segment->arg;
	struct tfs_statistics *out = result;

	if (request->dtype->id != TFS_F32 || !measure_floats(segment, out))
		measure_any(segment, out);
	if (!request->with_histogram || !out->finite)
		return;
	tfs_histogram_init(&out->histogram, out->min, out->max, request->integers);
	for (size_t i = 0; i < segment->count; i++)
		tfs_histogram_add(&out->histogram, value_in(segment, i));
}

static void merge(void *arg, const void *result)
{
	struct tfs_statistics *total = arg;
	const struct tfs_statistics *part = result;
	double before = (double)total->finite, added = (double)part->finite;
	double shift = part->mean - total->mean;

	total->nans += part->nans;
	total->infinities += part->infinities;
	for (size_t i = 0; i < part->nonfinite_kept; i++)
		note_nonfinite(total, part->first_nonfinite[i]);
	if (!part->finite)
		return;
	total->zeros += part->zeros;
	total->min = fmin(total->min, part->min);
	total->max = fmax(total->max, part->max);
	total->mean = total->finite ? total->mean + shift * added / (before + added) : part->mean;
	total->squares += part->squares +
			  (total->finite ? shift * shift * before * added / (before + added) : 0);
	total->finite += part->finite;
	tfs_histogram_merge(&total->histogram, &part->histogram);
}

int tfs_measure(const struct tfs_model *model, const struct tfs_tensor *tensor,
		enum tfs_detail detail, struct tfs_statistics *statistics, struct tfs_ctx *ctx)
{
	bool measures = detail != TFS_READ_ONLY && tfs_tensor_has_values(tensor);
	struct tfs_values values;
	int rc = tfs_values_open(&values, model, tensor, !measures, ctx);
	struct request request = {values.dtype, detail == TFS_FIGURES_AND_HISTOGRAM,
				  tfs_dtype_is_integer(tensor->dtype),
				  tfs_values_per_element(tensor->dtype)};
	struct tfs_sweep sweep = {.inputs = &values,
				  .input_count = 1,
				  .as_stored = true,
				  .result_bytes = sizeof(*statistics),
				  .measure = measures ? measure : NULL,
				  .arg = &request,
				  .merge = merge,
				  .total = statistics};

	*statistics = (struct tfs_statistics){.min = NAN, .max = NAN, .mean = NAN};
	if (!rc)
		rc = tfs_sweep_run(&sweep, ctx);
	tfs_values_close(&values);
	if (statistics->min == statistics->max)
		tfs_histogram_widen(&statistics->histogram, 0);
	return rc;
}

double tfs_standard_deviation(const struct tfs_statistics *statistics)
{
	return statistics->finite ? sqrt(statistics->squares / (double)statistics->finite) : NAN;
}

bool tfs_is_all_zero(const struct tfs_statistics *statistics)
{
	return statistics->finite && statistics->zeros == statistics->finite &&
	       !statistics->nonfinite_kept;
}

void tfs_place_of_element(const struct tfs_tensor *tensor, uint64_t position, uint64_t *place)
{
	for (size_t axis = tensor->rank; axis-- > 0; position /= tensor->shape[axis])
		place[axis] = position % tensor->shape[axis];
}
