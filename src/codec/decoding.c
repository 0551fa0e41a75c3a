#include "config.h"

#include "codec/decoding.h"

#include <stdlib.h>

#include "base/limits.h"

/* The first buffer, where the limit allows: room for most chunks, so that they need no second. */
#define FIRST_BYTES (4 * TFS_MIB)
#define FIRST_RATIO 4

/* Between two looks at whether the request was cancelled. */
#define STEP_BYTES (4 * TFS_MIB)

int tfs_decoding_damaged(struct tfs_decoding *job, const char *reason)
{
	return tfs_corrupt(job->ctx, "the %s data is damaged%s%s", job->name, reason ? ": " : "",
			   reason ? reason : "");
}

int tfs_decoding_ends_early(struct tfs_decoding *job)
{
	return tfs_corrupt(job->ctx, "the %s data ends early", job->name);
}

int tfs_decoding_too_long(struct tfs_decoding *job)
{
	return tfs_corrupt(job->ctx, "the %s data holds more than the %zu bytes expected",
			   job->name, job->limit);
}

const uint8_t *tfs_decoding_take(struct tfs_decoding *job, size_t len)
{
	if (len > job->input_left)
		return NULL;
	job->input += len;
	job->input_left -= len;
	return job->input - len;
}

int tfs_decoding_reserve(struct tfs_decoding *job, size_t capacity)
{
	uint8_t *data = realloc(job->out.data, capacity ? capacity : 1);

	if (!data)
		return tfs_no_memory(job->ctx);
	job->out.data = data;
	job->capacity = capacity;
	return 0;
}

int tfs_decoding_grow(struct tfs_decoding *job)
{
	uint64_t first = tfs_max(FIRST_BYTES, (uint64_t)job->input_left * FIRST_RATIO);
	uint64_t wanted = tfs_max(first, (uint64_t)job->capacity * 2);

	if (job->capacity > job->limit)
		return tfs_decoding_too_long(job);
	return tfs_decoding_reserve(job, wanted < job->limit ? (size_t)wanted : job->limit + 1);
}

int tfs_decoding_expect(struct tfs_decoding *job, uint64_t size, uint64_t max_ratio)
{
	if (size > job->limit)
		return tfs_decoding_too_long(job);
	if (size / max_ratio > job->input_left)
		return tfs_decoding_damaged(job, "it is too short for the size that it declares");
	return tfs_decoding_reserve(job, (size_t)size);
}

/* Returns 1 at the end of the stream. */
static int take_step(struct tfs_decoding *job, tfs_codec_step_fn *run_library, void *state)
{
	const unsigned input = (unsigned)tfs_min(job->input_left, STEP_BYTES);
	const unsigned output = (unsigned)tfs_min(job->capacity - job->out.len, STEP_BYTES);
	struct tfs_codec_step step = {
		.input = job->input,
		.input_left = input,
		.output = job->out.data + job->out.len,
		.output_left = output,
		.input_ends = input == job->input_left,
	};
	int rc = run_library(state, &step, job);

	if (rc)
		return rc;
	job->input += input - step.input_left;
	job->input_left -= input - step.input_left;
	job->out.len += output - step.output_left;
	if (!step.done && step.input_left == input && step.output_left == output)
		return tfs_decoding_ends_early(job);
	return step.done;
}

int tfs_decoding_run(struct tfs_decoding *job, tfs_codec_step_fn *run_library, void *state)
{
	int rc = 0;

	while (!rc) {
		rc = tfs_check_cancel(job->ctx);
		if (!rc && job->out.len == job->capacity)
			rc = tfs_decoding_grow(job);
		if (!rc)
			rc = take_step(job, run_library, state);
	}
	return rc < 0 ? rc : 0;
}
