#include "config.h"

#include "model/values.h"

#include <stdlib.h>

#include "base/bytes.h"

#define SEGMENTS_PER_THREAD 8

struct batch {
	const struct tfs_sweep *sweep;
	uint64_t first; /* value */
	size_t segment_values;
	char *results;
};

/* The type to read a tensor's raw bytes as, where float32 would lose digits; or NULL. */
static const struct tfs_dtype *wide_type(const struct tfs_tensor *tensor)
{
	if (tensor->layout_in_doubt || !tensor->dtype->numpy || tensor->dtype->block_bytes < 4)
		return NULL;
	if (tensor->dtype->numpy[1] == 'c')
		return tfs_dtype_of_kind('f', tfs_dtype_word_bytes(tensor->dtype));
	return tensor->dtype;
}

bool tfs_tensor_has_values(const struct tfs_tensor *tensor)
{
	return wide_type(tensor) || tfs_tensor_has_f32(tensor);
}

int tfs_values_open(struct tfs_values *values, const struct tfs_model *model,
		    const struct tfs_tensor *tensor, bool as_bytes, struct tfs_ctx *ctx)
{
	const struct tfs_dtype *stored = as_bytes ? &tfs_dtypes[TFS_U8] : wide_type(tensor);
	struct tfs_source *source =
		stored ? tfs_tensor_open(model, tensor) : tfs_tensor_open_f32(model, tensor);

	*values = (struct tfs_values){.dtype = stored ? stored : &tfs_dtypes[TFS_F32]};
	if (!source)
		return tfs_no_memory(ctx);
	values->count = source->size / values->dtype->block_bytes;
	tfs_model_read_ahead(&values->readahead, model, tensor, source);
	tfs_readahead_read_all(&values->readahead);
	return 0;
}

void tfs_values_close(struct tfs_values *values)
{
	if (!values->readahead.source)
		return;
	tfs_readahead_end(&values->readahead);
	tfs_source_put(values->readahead.source);
}

static inline double load_value(enum tfs_dtype_id id, const char *bytes)
{
	switch (id) {
	case TFS_F32:
		return tfs_float_of_bits(tfs_le32(bytes));
	case TFS_F64:
		return tfs_double_of_bits(tfs_le64(bytes));
	case TFS_I32:
		return (int32_t)tfs_le32(bytes);
	case TFS_U32:
		return tfs_le32(bytes);
	case TFS_I64:
		return (double)(int64_t)tfs_le64(bytes);
	default:
		return (double)tfs_le64(bytes);
	}
}

double tfs_value_at(const struct tfs_dtype *dtype, const void *bytes)
{
	return load_value(dtype->id, bytes);
}

/* In place, from the end, since no double is narrower than what it replaces. */
static void widen(const struct tfs_dtype *dtype, char *segment, size_t count)
{
	enum tfs_dtype_id id = dtype->id;
	size_t width = dtype->block_bytes;

	while (count--) {
		double value = load_value(id, segment + count * width);

		memcpy(segment + count * sizeof(value), &value, sizeof(value));
	}
}

/* With nothing to measure, bytes that lie in the cache need no copy. */
static int touch(struct tfs_source *source, char *room, size_t len, uint64_t offset,
		 struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t done = 0, step; !rc && done < len; done += step) {
		struct tfs_chunk_ref ref;

		step = len - done;
		rc = tfs_source_borrow(source, offset + done, &step, room, &ref, &(const void *){0},
				       ctx);
		tfs_chunk_put(ref.chunk);
	}
	return rc;
}

static int run_segment(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct batch *batch = arg;
	const struct tfs_sweep *sweep = batch->sweep;
	uint64_t first = batch->first + index * batch->segment_values;
	size_t count = tfs_min(batch->segment_values, sweep->inputs[0].count - first);
	struct tfs_segment all = {.first = first, .count = count, .arg = sweep->arg};
	char *room = malloc(sweep->input_count * TFS_SEGMENT_BYTES);
	int rc = room ? 0 : tfs_no_memory(ctx);

	for (size_t i = 0; !rc && i < sweep->input_count; i++) {
		const struct tfs_values *input = &sweep->inputs[i];
		size_t width = input->dtype->block_bytes;
		char *segment = room + i * TFS_SEGMENT_BYTES;

		rc = sweep->measure ? tfs_source_read(input->readahead.source, segment,
						      count * width, first * width, ctx)
				    : touch(input->readahead.source, segment, count * width,
					    first * width, ctx);
		if (!rc && !sweep->as_stored)
			widen(input->dtype, segment, count);
		all.values[i] = segment;
	}
	if (!rc && sweep->measure)
		sweep->measure(&all, batch->results + index * sweep->result_bytes);
	free(room);
	tfs_work_note_progress();
	return rc;
}

/* Workers that only waited for read-ahead would keep it from running. */
static int run_batch(struct batch *batch, size_t segments, struct tfs_ctx *ctx)
{
	const struct tfs_readahead *ahead = &batch->sweep->inputs[0].readahead;
	int rc = 0;

	if (batch->sweep->measure || !ahead->unit_bytes)
		return tfs_pool_for_each(ahead->runtime->pool, segments, run_segment, batch, ctx);
	for (size_t i = 0; !rc && i < segments; i++)
		rc = run_segment(batch, i, ctx);
	return rc ? rc : tfs_check_cancel(ctx);
}

int tfs_sweep_run(const struct tfs_sweep *sweep, struct tfs_ctx *ctx)
{
	struct tfs_runtime *runtime = sweep->inputs[0].readahead.runtime;
	struct batch batch = {sweep, 0,
			      TFS_SEGMENT_BYTES / (sweep->as_stored
							   ? sweep->inputs[0].dtype->block_bytes
							   : sizeof(double)),
			      NULL};
	size_t most_segments = SEGMENTS_PER_THREAD * tfs_max(runtime->config.threads, 1);
	uint64_t total = sweep->inputs[0].count;
	int rc;

	batch.results = malloc(most_segments * sweep->result_bytes + 1);
	rc = batch.results ? tfs_check_cancel(ctx) : tfs_no_memory(ctx);
	for (uint64_t count; !rc && batch.first < total; batch.first += count) {
		size_t segments;

		count = tfs_min(total - batch.first, most_segments * batch.segment_values);
		segments = tfs_div_up(count, batch.segment_values);
		for (struct tfs_values *input = sweep->inputs;
		     input < sweep->inputs + sweep->input_count; input++)
			ctx->sequential = tfs_readahead_note(
				&input->readahead, batch.first * input->dtype->block_bytes,
				count * input->dtype->block_bytes);
		memset(batch.results, 0, segments * sweep->result_bytes);
		rc = run_batch(&batch, segments, ctx);
		for (size_t i = 0; !rc && sweep->merge && i < segments; i++)
			sweep->merge(sweep->total, batch.results + i * sweep->result_bytes);
	}
	ctx->sequential = false;
	free(batch.results);
	return rc;
}
