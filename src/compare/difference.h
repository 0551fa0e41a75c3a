/* How two tensors differ. */
#ifndef TFS_COMPARE_DIFFERENCE_H
#define TFS_COMPARE_DIFFERENCE_H

#include "model/model.h"

struct tfs_side {
	const struct tfs_model *model;
	const struct tfs_tensor *tensor;
};

/* The figures cover the places where both values are finite. Two NaNs are equal. */
struct tfs_difference {
	bool measured;
	uint64_t finite, changed;
	uint64_t changed_nonfinite; /* those of `changed` with a NaN or an infinity on one side */
	double largest;
	long double squares, dot, norms[2]; /* sums, which for F64 outgrow a double */
};

/* Both take two tensors of one shape. The first needs one dtype and one size too. */
int tfs_same_bytes(struct tfs_side sides[2], bool *same, struct tfs_ctx *ctx);
int tfs_measure_difference(struct tfs_side sides[2], struct tfs_difference *difference,
			   struct tfs_ctx *ctx);

/* The figures of a tensor against itself, for the cost of reading it once. */
int tfs_measure_unchanged(struct tfs_side side, struct tfs_difference *difference,
			  struct tfs_ctx *ctx);

void tfs_difference_add(struct tfs_difference *total, const struct tfs_difference *part);
double tfs_rms_difference(const struct tfs_difference *difference);
double tfs_cosine(const struct tfs_difference *difference);

/* The norm of B - A over that of A. */
double tfs_relative_error(const struct tfs_difference *difference);

#endif
