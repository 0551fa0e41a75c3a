#include "config.h"

#include "source/readahead.h"

#include "base/limits.h"

/* The kernel's own read-ahead makes any read look like a run of up to this length. */
#define SHORTEST_RUN_BYTES TFS_MIB
#define STEP_BYTES (256 * TFS_KIB)
#define LONGEST_STEP_BYTES (2 * TFS_MIB)
#define WINDOW_BYTES_PER_THREAD (32 * TFS_MIB) /* holds a block of xz -T */
#define COARSE_GROWTH 16
#define UNITS_PER_THREAD 8
#define OVERTAKING_REQUESTS 4

/* A loader first touches each tensor of a mapped file in turn, and then reads them all. */
#define LONGEST_SKIP_BYTES (2 * TFS_MIB)

/* A reader may stop at any source's end, so only this fraction of its run is risked past one. */
#define RISKED_FRACTION 8
#define MOST_SOURCES_SKIPPED 2

void tfs_readahead_init(struct tfs_readahead *ahead, struct tfs_runtime *runtime,
			struct tfs_source *source)
{
	*ahead = (struct tfs_readahead){.runtime = runtime, .source = source};
	pthread_mutex_init(&ahead->lock, NULL);
}

void tfs_readahead_end(struct tfs_readahead *ahead)
{
	ahead->runtime->sequential_readers -= ahead->counted;
	pthread_mutex_destroy(&ahead->lock);
}

void tfs_readahead_follow(struct tfs_readahead *ahead, struct tfs_chain *chain, size_t position)
{
	ahead->chain = chain;
	ahead->position = position;
}

void tfs_readahead_read_all(struct tfs_readahead *ahead)
{
	ahead->runs[0].bytes =
		SHORTEST_RUN_BYTES + WINDOW_BYTES_PER_THREAD * ahead->runtime->config.threads;
}

/* No further than keeps the workers busy, so that what they make is still warm when it is read. */
static uint64_t window_per_thread(const struct tfs_readahead *ahead)
{
	if (ahead->unit_bytes > WINDOW_BYTES_PER_THREAD / UNITS_PER_THREAD ||
	    tfs_pool_is_wide(ahead->runtime->pool))
		return WINDOW_BYTES_PER_THREAD;
	return tfs_max(UNITS_PER_THREAD * ahead->unit_bytes, SHORTEST_RUN_BYTES);
}

/* All windows together stay within half the cache, or they would evict each other. */
static uint64_t window_of(struct tfs_readahead *ahead, const struct tfs_run *run)
{
	struct tfs_runtime *runtime = ahead->runtime;
	uint64_t earned = run->bytes - SHORTEST_RUN_BYTES, most;

	if (run->bytes <= SHORTEST_RUN_BYTES)
		return 0;
	runtime->sequential_readers += !ahead->counted;
	ahead->counted = true;
	most = runtime->config.cache_bytes / 2 / tfs_max(runtime->sequential_readers, 2);
	most = tfs_min(most, window_per_thread(ahead) * runtime->config.threads);
	/* A coarse source has work for a second core only far ahead, so it gets there sooner. */
	if (ahead->unit_bytes >= TFS_COARSE)
		earned = tfs_min(earned, most) * COARSE_GROWTH;
	return most < SHORTEST_RUN_BYTES ? 0 : tfs_min(most, earned);
}

/* Work comes in batches, so that whichever worker has a core to itself can take most of it. */
static uint64_t step_of(uint64_t window)
{
	return tfs_max(STEP_BYTES, tfs_min(window / 4, LONGEST_STEP_BYTES));
}

/* The run that this read continues, or else a new one in place of the shortest. */
static struct tfs_run *find_run(struct tfs_readahead *ahead, uint64_t offset, uint64_t len)
{
	struct tfs_run *shortest = ahead->runs;

	for (struct tfs_run *run = ahead->runs; run < ahead->runs + TFS_READAHEAD_RUNS; run++) {
		if (tfs_max(offset, run->end) - tfs_min(offset, run->end) <=
			    OVERTAKING_REQUESTS * len &&
		    (run->bytes || !offset))
			return run;
		if (run->bytes && offset - run->end <= LONGEST_SKIP_BYTES)
			return run;
		if (run->bytes < shortest->bytes)
			shortest = run;
	}
	*shortest = (struct tfs_run){.end = offset};
	return shortest;
}

static void follow_chain(struct tfs_readahead *ahead, const struct tfs_run *run, uint64_t window)
{
	struct tfs_chain *chain = ahead->chain;
	uint64_t left = ahead->source->size - run->end;
	uint64_t beyond = window > left
				  ? tfs_min(window - left, ahead->inherited_bytes / RISKED_FRACTION)
				  : 0;

	/* Each time covers the same sources again, so it is not done at every read. */
	if (beyond && run->bytes - chain->extended_at >= tfs_max(STEP_BYTES, beyond / 4)) {
		chain->extended_at = run->bytes;
		chain->prefetch(chain->arg, ahead->position + 1, beyond);
	}
	if (!left) {
		chain->next = ahead->position + 1;
		chain->run_bytes = run->bytes;
		chain->unit_bytes = ahead->unit_bytes;
	}
}

bool tfs_readahead_note(struct tfs_readahead *ahead, uint64_t offset, uint64_t len)
{
	uint64_t window, from, to;
	struct tfs_run *run;

	if (!len)
		return false;
	pthread_mutex_lock(&ahead->lock);
	run = find_run(ahead, offset, len);
	if (ahead->chain && !offset && !ahead->inherited_bytes &&
	    ahead->position - ahead->chain->next <= MOST_SOURCES_SKIPPED) {
		ahead->inherited_bytes = atomic_exchange(&ahead->chain->run_bytes, 0);
		run->bytes = tfs_max(run->bytes, ahead->inherited_bytes);
		ahead->unit_bytes = ahead->chain->unit_bytes;
	}
	/* What a run skips is decoded too, but reads that are close by chance start no run. */
	if (run->bytes >= SHORTEST_RUN_BYTES / 2 && offset > run->end)
		run->bytes += offset - run->end;
	run->bytes += len;
	run->end = tfs_max(run->end, offset + len);

	window = window_of(ahead, run);
	from = tfs_max(run->prefetched, run->end);
	to = tfs_min(run->end + window, ahead->source->size);
	if (to > from && (to - from >= step_of(window) || to == ahead->source->size)) {
		ahead->unit_bytes = tfs_source_prefetch(ahead->source, from, to - from);
		run->prefetched = to;
	}
	if (ahead->chain)
		follow_chain(ahead, run, window);
	pthread_mutex_unlock(&ahead->lock);
	return window > 0;
}
