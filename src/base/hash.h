/*
 * A hash index over an array that the caller keeps. It maps a hash to candidate positions, and the
 * caller compares the keys. All zeros is an empty table.
 */
#ifndef TFS_BASE_HASH_H
#define TFS_BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tfs_hash_table {
	struct tfs_hash_slot *slots;
	size_t capacity;
	size_t count;
};

/* Start one as `{.hash = hash}`. */
struct tfs_hash_search {
	uint64_t hash;
	size_t steps;
};

/* Differs from run to run, so that a file cannot aim its names at one slot. Never store it. */
uint64_t tfs_hash(const void *bytes, size_t len, uint64_t seed);

/* False if there is no memory. Positions are below 2^32 - 1. */
bool tfs_hash_add(struct tfs_hash_table *table, uint64_t hash, size_t position);

/* Gives the next candidate, or returns false. */
bool tfs_hash_next(const struct tfs_hash_table *table, struct tfs_hash_search *search,
		   size_t *position);
void tfs_hash_free(struct tfs_hash_table *table);

#endif
