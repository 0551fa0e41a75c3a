#include "config.h"

#include "tensor/copy.h"

#include <string.h>

#include "base/math.h"

#define SQUARE_RUNS 8 /* this many lines stay in the nearest cache, however they are aligned */
#define INLINE inline __attribute__((always_inline))

static INLINE void copy_square(char *to, const char *from, struct tfs_copy_axis rows,
			       struct tfs_copy_axis columns, size_t run_bytes)
{
	for (size_t row = 0; row < rows.count; row++, to += rows.to, from += rows.from) {
#pragma GCC unroll 8
		for (size_t i = 0; i < columns.count; i++)
			memcpy(to + i * columns.to, from + i * columns.from, run_bytes);
	}
}

static INLINE struct tfs_copy_axis with_count(struct tfs_copy_axis axis, size_t count)
{
	axis.count = count;
	return axis;
}

static INLINE void copy_squares(char *to, const char *from, struct tfs_copy_axis rows,
				struct tfs_copy_axis columns, size_t run_bytes)
{
	for (size_t row = 0; row < rows.count; row += SQUARE_RUNS) {
		struct tfs_copy_axis some =
			with_count(rows, tfs_min(rows.count - row, SQUARE_RUNS));
		char *out = to + row * rows.to;
		const char *in = from + row * rows.from;
		size_t i;

		for (i = 0; i + SQUARE_RUNS <= columns.count; i += SQUARE_RUNS)
			copy_square(out + i * columns.to, in + i * columns.from, some,
				    with_count(columns, SQUARE_RUNS), run_bytes);
		if (i < columns.count)
			copy_square(out + i * columns.to, in + i * columns.from, some,
				    with_count(columns, columns.count - i), run_bytes);
	}
}

/* With a constant length, each memcpy is one load and one store. */
static void copy_plane(char *to, const char *from, struct tfs_copy_axis rows,
		       struct tfs_copy_axis columns, size_t run_bytes)
{
	if (run_bytes == 1)
		copy_squares(to, from, rows, columns, 1);
	else if (run_bytes == 2)
		copy_squares(to, from, rows, columns, 2);
	else if (run_bytes == 4)
		copy_squares(to, from, rows, columns, 4);
	else if (run_bytes == 8)
		copy_squares(to, from, rows, columns, 8);
	else if (run_bytes == 16)
		copy_squares(to, from, rows, columns, 16);
	else
		copy_squares(to, from, rows, columns, run_bytes);
}

void tfs_copy_runs(void *to, const void *from, const struct tfs_copy_axis *axes, size_t rank,
		   size_t run_bytes)
{
	static const struct tfs_copy_axis single = {.count = 1};

	while (rank && axes[rank - 1].from == run_bytes && axes[rank - 1].to == run_bytes)
		run_bytes *= axes[--rank].count;
	if (rank <= 2)
		copy_plane(to, from, rank == 2 ? axes[0] : single, rank ? axes[rank - 1] : single,
			   run_bytes);
	else
		for (size_t i = 0; i < axes->count; i++)
			tfs_copy_runs((char *)to + i * axes->to,
				      (const char *)from + i * axes->from, axes + 1, rank - 1,
				      run_bytes);
}
