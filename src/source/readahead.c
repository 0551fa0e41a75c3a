#include "config.h"

#include "source/readahead.h"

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

void tfs_readahead_init(struct tfs_readahead *reader, struct tfs_runtime *runtime,
			struct tfs_source *source)
{
	*reader = (struct tfs_readahead){.runtime = runtime, .source = source};
	pthread_mutex_init(&reader->lock, NULL);
}

void tfs_readahead_end(struct tfs_readahead *reader)
{
	reader->runtime->sequential_readers -= reader->counted;
	pthread_mutex_destroy(&reader->lock);
}

void tfs_readahead_follow(struct tfs_readahead *reader, const struct tfs_model *model,
			  const struct tfs_tensor *tensor, struct tfs_chain *chain)
{
	reader->model = model;
	reader->tensor = (size_t)(tensor - model->tensors.items);
	reader->chain = chain;
}

void tfs_readahead_read_all(struct tfs_readahead *reader)
{
	reader->runs[0].bytes =
		SHORTEST_RUN_BYTES + WINDOW_BYTES_PER_THREAD * reader->runtime->config.threads;
}

/* No further than keeps the workers busy, so that what they make is still warm when it is read. */
static uint64_t window_per_thread(const struct tfs_readahead *reader)
{
	if (reader->grain > WINDOW_BYTES_PER_THREAD / GRAINS_PER_THREAD ||
	    tfs_pool_is_wide(reader->runtime->pool))
		return WINDOW_BYTES_PER_THREAD;
	return tfs_max(GRAINS_PER_THREAD * reader->grain, SHORTEST_RUN_BYTES);
}

/* All windows together stay within half the cache, or they would evict each other. */
static uint64_t window_of(struct tfs_readahead *reader, const struct tfs_run *run)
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
static struct tfs_run *find_run(struct tfs_readahead *reader, uint64_t offset, uint64_t len)
{
	struct tfs_run *shortest = reader->runs;

	for (struct tfs_run *run = reader->runs; run < reader->runs + TFS_READAHEAD_RUNS; run++) {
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

static void prefetch_next_tensors(const struct tfs_readahead *reader, uint64_t len)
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

static void follow_trail(struct tfs_readahead *reader, const struct tfs_run *run, uint64_t window)
{
	struct tfs_chain *chain = reader->chain;
	uint64_t left = reader->source->size - run->end;
	uint64_t beyond =
		window > left ? tfs_min(window - left, reader->inherited_bytes / RISKED_FRACTION)
			      : 0;

	/* Each time covers the same tensors again, so it is not done at every read. */
	if (beyond && run->bytes - chain->extended_at >= tfs_max(STEP_BYTES, beyond / 4)) {
		chain->extended_at = run->bytes;
		prefetch_next_tensors(reader, beyond);
	}
	if (!left) {
		chain->next_tensor = reader->tensor + 1;
		chain->run_bytes = run->bytes;
		chain->grain = reader->grain;
	}
}

void tfs_readahead_note(struct tfs_readahead *reader, uint64_t offset, uint64_t len)
{
	uint64_t window, from, to;
	struct tfs_run *run;

	if (!len)
		return;
	pthread_mutex_lock(&reader->lock);
	run = find_run(reader, offset, len);
	if (reader->chain && !offset && !reader->inherited_bytes &&
	    reader->tensor - reader->chain->next_tensor <= MOST_TENSORS_SKIPPED) {
		reader->inherited_bytes = atomic_exchange(&reader->chain->run_bytes, 0);
		run->bytes = tfs_max(run->bytes, reader->inherited_bytes);
		reader->grain = reader->chain->grain;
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
	if (reader->chain)
		follow_trail(reader, run, window);
	pthread_mutex_unlock(&reader->lock);
}
