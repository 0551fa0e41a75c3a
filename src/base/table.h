/*
 * A hash index over an array that the caller keeps. It maps a hash to candidate positions, and the
 * caller compares the keys. All zeros is an empty table.
 */
#ifndef TFS_BASE_TABLE_H
#define TFS_BASE_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tfs_table {
	struct tfs_table_slot *slots;
	size_t capacity;
	size_t count;
};

/* Start one as `{.hash = hash}`. */
struct tfs_table_search {
	uint64_t hash;
	size_t steps;
};

/* Differs from run to run, so that a file cannot aim its names at one slot. Never store it. */
uint64_t tfs_hash(const void *bytes, size_t len, uint64_t seed);

/* False if there is no memory. Positions are below 2^32 - 1. */
bool tfs_table_add(struct tfs_table *table, uint64_t hash, size_t position);

/* Gives the next candidate, or returns false. */
bool tfs_table_next(const struct tfs_table *table, struct tfs_table_search *search,
		    size_t *position);
void tfs_table_free(struct tfs_table *table);

#endif
