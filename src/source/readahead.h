/*
 * Watches where one reader reads, and has workers decode what it will want next. The longer a run
 * of reads has been, the further ahead they go; a random reader starts no work at all.
 */
#ifndef TFS_SOURCE_READAHEAD_H
#define TFS_SOURCE_READAHEAD_H

#include "cache/runtime.h"
#include "source/source.h"

#define TFS_READAHEAD_RUNS 4

/* Sources that are often read in a row, as a model's tensors are. A run passes along it. */
struct tfs_chain {
	/* Prefetches `len` bytes in all, from the start of source number `first` on. */
	void (*prefetch)(const void *arg, size_t first, uint64_t len);
	const void *arg;
	/* The rest is private, and starts as zeros. */
	atomic_size_t next;
	_Atomic uint64_t run_bytes;
	_Atomic uint64_t unit_bytes;
	_Atomic uint64_t extended_at; /* the run's length when it last reached past a source */
};

struct tfs_readahead {
	struct tfs_runtime *runtime;
	struct tfs_source *source;   /* borrowed; its size is known */
	_Atomic uint64_t unit_bytes; /* from the latest tfs_source_prefetch() */
	/* The rest is private. */
	struct tfs_chain *chain;
	size_t position;      /* in the chain */
	pthread_mutex_t lock; /* guards the rest */
	uint64_t inherited_bytes;
	bool counted; /* among the runtime's sequential readers */
	struct tfs_run {
		uint64_t end;
		uint64_t bytes;
		uint64_t prefetched; /* up to here */
	} runs[TFS_READAHEAD_RUNS];  /* threads that share a handle each make their own */
};

void tfs_readahead_init(struct tfs_readahead *ahead, struct tfs_runtime *runtime,
			struct tfs_source *source);
void tfs_readahead_end(struct tfs_readahead *ahead);

/* Says where the source stands in a chain, so that a run can go on into the next. */
void tfs_readahead_follow(struct tfs_readahead *ahead, struct tfs_chain *chain, size_t position);

/* Says that all of the source will be read in order, so there is no run to wait for. */
void tfs_readahead_read_all(struct tfs_readahead *ahead);

/* Call before each read. Returns the value for the read's `sequential`. Thread-safe. */
bool tfs_readahead_note(struct tfs_readahead *ahead, uint64_t offset, uint64_t len);

#endif
