/* What all the sources of one mount share. It outlives them. */
#ifndef TFS_CACHE_RUNTIME_H
#define TFS_CACHE_RUNTIME_H

#include <stdatomic.h>

#include "base/pool.h"
#include "base/registry.h"
#include "cache/admission.h"
#include "cache/cache.h"

struct tfs_runtime_config {
	uint64_t cache_bytes;
	uint64_t spill_bytes;
	uint64_t model_bytes; /* past this, idle models are dropped */
	unsigned threads;
	const char *cache_dir; /* absolute and borrowed; NULL writes nothing to disk */
	bool indexing;	       /* the user has asked for all of each stream to be decoded */
	bool keeps_atimes;     /* of source files, where we may */
	bool verify_at_end;    /* values are served before the checksum over them has passed */
};

struct tfs_runtime {
	struct tfs_runtime_config config;
	struct tfs_pool *pool;
	struct tfs_spill *spill;
	struct tfs_cache *cache;
	struct tfs_admission admission;
	struct tfs_decoder_pool *decoders; /* idle ones */
	struct tfs_registry streams;	   /* by their input */
	atomic_uint sequential_readers;
	atomic_uint gathering_tensors;	   /* of those with large bands; see tensor/strided.c */
	_Atomic uint64_t crowded_until_ns; /* so long they take small bands */
	_Atomic uint64_t bytes_served;
	_Atomic uint64_t bytes_decoded; /* every decoder adds its output */
	_Atomic uint64_t source_bytes_read;
	_Atomic uint64_t requests, bytes_fetched; /* for URLs */
	_Atomic uint64_t paused_until_ns;	  /* as a server has asked; by tfs_now_ns() */
	/* Compressed bytes that the running passes have to check in all, and have checked. */
	_Atomic uint64_t verifying_bytes, verified_bytes;
	_Atomic uint64_t index_bytes_written;
	_Atomic uint64_t state_bytes; /* of restart points, in memory */
	_Atomic uint64_t states_offered;
	_Atomic uint64_t open_models, model_bytes; /* in the tree */
	_Atomic uint64_t descriptors;		   /* of source files */
	_Atomic uint64_t waiting_reads;		   /* that the mount has not answered */
	_Atomic uint64_t faults;		   /* that were logged */
};

struct tfs_runtime *tfs_runtime_new(const struct tfs_runtime_config *config);
void tfs_runtime_free(struct tfs_runtime *runtime);

/*
 * Whether this is a sequential read of a source that is larger than the cache. The chunks that it
 * has passed would be evicted before it ends, and push out all else on the way.
 */
static inline bool tfs_is_long_scan(const struct tfs_runtime *runtime, uint64_t source_bytes,
				    const struct tfs_ctx *ctx)
{
	return ctx->sequential && source_bytes > runtime->config.cache_bytes;
}

#endif
