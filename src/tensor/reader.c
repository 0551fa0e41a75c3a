#include "config.h"

#include "tensor/reader.h"

#include "base/limits.h"

/* The kernel's own read-ahead makes any read look like a run of up to this length. */
#define SHORTEST_RUN_BYTES TFS_MIB
#define STEP_BYTES (256 * TFS_KIB)
#define LONGEST_STEP_BYTES (2 * TFS_MIB)
#define WINDOW_BYTES_PER_THREAD (32 * TFS_MIB) /* holds a block of xz -T */
#define COARSE_GROWTH 16
#define GRAINS_PER_THREAD 8
#define OVERTAKING_REQUESTS 4

/* A reader may stop at any tensor's end, so only this fraction of its run is risked past one. */
#define RISKED_FRACTION 8
#define MOST_TENSORS_AHEAD 64
#define MOST_TENSORS_SKIPPED 2

void tfs_reader_init(struct tfs_reader *reader, struct tfs_runtime *runtime,
		     struct tfs_source *source)
{
	*reader = (struct tfs_reader){.runtime = runtime, .source = source};
	pthread_mutex_init(&reader->lock, NULL);
}

void tfs_reader_end(struct tfs_reader *reader)
{
	reader->runtime->sequential_readers -= reader->counted;
	pthread_mutex_destroy(&reader->lock);
}

void tfs_reader_follow(struct tfs_reader *reader, const struct tfs_model *model,
		       const struct tfs_tensor *tensor, struct tfs_trail *trail)
{
	reader->model = model;
	reader->tensor = (size_t)(tensor - model->tensors.items);
	reader->trail = trail;
}

void tfs_reader_read_all(struct tfs_reader *reader)
{
	reader->runs[0].bytes =
		SHORTEST_RUN_BYTES + WINDOW_BYTES_PER_THREAD * reader->runtime->config.threads;
}

/* No further than keeps the workers busy, so that what they make is still warm when it is read. */
static uint64_t window_per_thread(const struct tfs_reader *reader)
{
	if (reader->grain > WINDOW_BYTES_PER_THREAD / GRAINS_PER_THREAD ||
	    tfs_pool_is_wide(reader->runtime->pool))
		return WINDOW_BYTES_PER_THREAD;
	return tfs_max(GRAINS_PER_THREAD * reader->grain, SHORTEST_RUN_BYTES);
}

/* All windows together stay within half the cache, or they would evict each other. */
static uint64_t window_of(struct tfs_reader *reader, const struct tfs_run *run)
{
	struct tfs_runtime *runtime = reader->runtime;
	uint64_t earned = run->bytes - SHORTEST_RUN_BYTES, most;

	if (run->bytes <= SHORTEST_RUN_BYTES)
		return 0;
	runtime->sequential_readers += !reader->counted;
	reader->counted = true;
	most = runtime->config.cache_bytes / 2 / tfs_max(runtime->sequential_readers, 2);
	most = tfs_min(most, window_per_thread(reader) * runtime->config.threads);
	/* A coarse source has work for a second core only far ahead, so it gets there sooner. */
	if (reader->grain >= TFS_COARSE)
		earned = tfs_min(earned, most) * COARSE_GROWTH;
	return most < SHORTEST_RUN_BYTES ? 0 : tfs_min(most, earned);
}

/* Work comes in batches, so that whichever worker has a core to itself can take most of it. */
static uint64_t step_of(uint64_t window)
{
	return tfs_max(STEP_BYTES, tfs_min(window / 4, LONGEST_STEP_BYTES));
}

/* The run that this read continues, or else a new one in place of the shortest. */
static struct tfs_run *find_run(struct tfs_reader *reader, uint64_t offset, uint64_t len)
{
	struct tfs_run *shortest = reader->runs;

	for (struct tfs_run *run = reader->runs; run < reader->runs + TFS_READER_RUNS; run++) {
		if (tfs_max(offset, run->end) - tfs_min(offset, run->end) <=
			    OVERTAKING_REQUESTS * len &&
		    (run->bytes || !offset))
			return run;
		if (run->bytes < shortest->bytes)
			shortest = run;
	}
	*shortest = (struct tfs_run){.end = offset};
	return shortest;
}

static void prefetch_next_tensors(const struct tfs_reader *reader, uint64_t len)
{
	const struct tfs_model *model = reader->model;
	size_t end = tfs_min(reader->tensor + 1 + MOST_TENSORS_AHEAD, model->tensors.count);

	for (size_t i = reader->tensor + 1; len && i < end; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];
		uint64_t step = tfs_min(len, tensor->nbytes);

		if (tensor->source)
			tfs_source_prefetch(tensor->source, 0, step);
		else
			tfs_source_prefetch(model->files.items[tensor->file].source, tensor->offset,
					    step);
		len -= step;
	}
}

static void follow_trail(struct tfs_reader *reader, const struct tfs_run *run, uint64_t window)
{
	struct tfs_trail *trail = reader->trail;
	uint64_t left = reader->source->size - run->end;
	uint64_t beyond =
		window > left ? tfs_min(window - left, reader->inherited_bytes / RISKED_FRACTION)
			      : 0;

	/* Each time covers the same tensors again, so it is not done at every read. */
	if (beyond && run->bytes - trail->extended_at >= tfs_max(STEP_BYTES, beyond / 4)) {
		trail->extended_at = run->bytes;
		prefetch_next_tensors(reader, beyond);
	}
	if (!left) {
		trail->next_tensor = reader->tensor + 1;
		trail->run_bytes = run->bytes;
		trail->grain = reader->grain;
	}
}

void tfs_reader_note(struct tfs_reader *reader, uint64_t offset, uint64_t len)
{
	uint64_t window, from, to;
	struct tfs_run *run;

	if (!len)
		return;
	pthread_mutex_lock(&reader->lock);
	run = find_run(reader, offset, len);
	if (reader->trail && !offset && !reader->inherited_bytes &&
	    reader->tensor - reader->trail->next_tensor <= MOST_TENSORS_SKIPPED) {
		reader->inherited_bytes = atomic_exchange(&reader->trail->run_bytes, 0);
		run->bytes = tfs_max(run->bytes, reader->inherited_bytes);
		reader->grain = reader->trail->grain;
	}
	run->bytes += len;
	run->end = tfs_max(run->end, offset + len);

	window = window_of(reader, run);
	from = tfs_max(run->prefetched, run->end);
	to = tfs_min(run->end + window, reader->source->size);
	if (to > from && (to - from >= step_of(window) || to == reader->source->size)) {
		reader->grain = tfs_source_prefetch(reader->source, from, to - from);
		run->prefetched = to;
	}
	if (reader->trail)
		follow_trail(reader, run, window);
	pthread_mutex_unlock(&reader->lock);
}
