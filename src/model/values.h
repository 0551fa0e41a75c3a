/* A tensor as a row of doubles, read in segments on all cores, for statistics and comparison. */
#ifndef TFS_MODEL_VALUES_H
#define TFS_MODEL_VALUES_H

#include "model/model.h"

#define TFS_SEGMENT_BYTES ((size_t)256 * 1024) /* that a thread holds of each input */

struct tfs_values {
	struct tfs_readahead readahead;
	const struct tfs_dtype *dtype; /* of the readahead's source: one element a block */
	uint64_t count;
};

/* Whether the tensor's values are known. A complex number counts as two values. */
bool tfs_tensor_has_values(const struct tfs_tensor *tensor);

static inline unsigned tfs_values_per_element(const struct tfs_dtype *dtype)
{
	return dtype->id == TFS_C64 || dtype->id == TFS_C128 ? 2 : 1;
}

/* With `as_bytes`, which any tensor allows, the values are its raw bytes. */
int tfs_values_open(struct tfs_values *values, const struct tfs_model *model,
		    const struct tfs_tensor *tensor, bool as_bytes, struct tfs_ctx *ctx);

/* The value at `bytes`, for the dtype of such values. */
double tfs_value_at(const struct tfs_dtype *dtype, const void *bytes);

/* All zeros may be closed too. */
void tfs_values_close(struct tfs_values *values);

/* The same run of values from each input. */
struct tfs_segment {
	const void *values[2];
	uint64_t first;
	size_t count;
	void *arg; /* the sweep's */
};

struct tfs_sweep {
	struct tfs_values *inputs; /* one or two, with the same count */
	size_t input_count;
	bool as_stored; /* `measure` gets values of the inputs' dtype, not doubles */
	size_t result_bytes;
	/* Runs on any thread, and fills a zeroed result. */
	void (*measure)(const struct tfs_segment *segment, void *result);
	void *arg;
	/* Runs on the caller's thread, in order, so the total is the same on every run. */
	void (*merge)(void *total, const void *result);
	void *total;
};

int tfs_sweep_run(const struct tfs_sweep *sweep, struct tfs_ctx *ctx);

#endif
