/* What a tensor's values are like. */
#ifndef TFS_MODEL_STATISTICS_H
#define TFS_MODEL_STATISTICS_H

#include "model/histogram.h"
#include "model/model.h"

#define TFS_NONFINITE_KEPT 5

/* The figures cover the finite values, and are NaN if there are none. */
struct tfs_statistics {
	uint64_t finite, nans, infinities, zeros;
	double min, max, mean;
	double squares; /* the sum of squared distances from the mean */
	struct tfs_nonfinite {
		uint64_t position; /* among the elements */
		double value;
	} first_nonfinite[TFS_NONFINITE_KEPT];
	size_t nonfinite_kept;
	struct tfs_histogram histogram; /* empty unless it was asked for */
};

enum tfs_detail {
	TFS_READ_ONLY, /* as for a tensor with no values to speak of */
	TFS_FIGURES,
	TFS_FIGURES_AND_HISTOGRAM,
};

/* Reads all of the tensor, once. */
int tfs_measure(const struct tfs_model *model, const struct tfs_tensor *tensor,
		enum tfs_detail detail, struct tfs_statistics *statistics, struct tfs_ctx *ctx);
double tfs_standard_deviation(const struct tfs_statistics *statistics);
bool tfs_is_all_zero(const struct tfs_statistics *statistics);

/* A coordinate for each axis. */
void tfs_place_of_element(const struct tfs_tensor *tensor, uint64_t position, uint64_t *place);

#endif
