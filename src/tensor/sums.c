#include "config.h"

#include "tensor/sums.h"

#include <endian.h>
#include <math.h>
#include <string.h>

#include "base/bytes.h"
#include "tensor/convert/kernel.h"

#define LANES 4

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

static inline __attribute__((always_inline)) struct tfs_sums sum(const char *bytes, size_t count)
{
	float first = tfs_float_of_bits(tfs_le32(bytes));
	struct tfs_sums sums = {.min = first, .max = first};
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
__attribute__((target("avx2"))) static struct tfs_sums sum_with_avx2(const char *bytes,
								     size_t count)
{
	return sum(bytes, count);
}
#endif

struct tfs_sums tfs_sum_floats(const void *values, size_t count)
{
#ifdef __x86_64__
	if (tfs_avx2_kernels())
		return sum_with_avx2(values, count);
#endif
	return sum(values, count);
}
