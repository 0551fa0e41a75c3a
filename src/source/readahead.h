/*
 * Watches where one reader reads, and has workers decode what it will want next. The longer a run
 * of reads has been, the further ahead they go; a random reader starts no work at all.
 */
#ifndef TFS_SOURCE_READAHEAD_H
#define TFS_SOURCE_READAHEAD_H

#include "model/model.h"

#define TFS_READAHEAD_RUNS 4

/* Passes a run from one tensor of a model to the next in storage order. All zeros to begin. */
struct tfs_chain {
	atomic_size_t next_tensor;
	_Atomic uint64_t run_bytes;
	_Atomic uint64_t grain;
	_Atomic uint64_t extended_at; /* the run's length when it last reached past a tensor */
};

struct tfs_readahead {
	struct tfs_runtime *runtime;
	struct tfs_source *source; /* borrowed; its size is known */
	/* The rest is private. */
	const struct tfs_model *model;
	size_t tensor;
	struct tfs_chain *chain;
	pthread_mutex_t lock; /* guards the rest */
	uint64_t inherited_bytes;
	uint64_t grain; /* of the source, as last heard */
	bool counted;	/* among the runtime's sequential readers */
	struct tfs_run {
		uint64_t end;
		uint64_t bytes;
		uint64_t prefetched; /* up to here */
	} runs[TFS_READAHEAD_RUNS];  /* threads that share a handle each make their own */
};

void tfs_readahead_init(struct tfs_readahead *reader, struct tfs_runtime *runtime,
			struct tfs_source *source);
void tfs_readahead_end(struct tfs_readahead *reader);

/* Says that the source is a view of this tensor, so that a run can go on into the next. */
void tfs_readahead_follow(struct tfs_readahead *reader, const struct tfs_model *model,
			  const struct tfs_tensor *tensor, struct tfs_chain *chain);

/* Says that all of the source will be read in order, so there is no run to wait for. */
void tfs_readahead_read_all(struct tfs_readahead *reader);

/* Call before each read. Thread-safe. */
void tfs_readahead_note(struct tfs_readahead *reader, uint64_t offset, uint64_t len);

#endif
