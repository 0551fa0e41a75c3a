/*
 * A hash index over an array that the caller keeps. It maps a hash to candidate positions, and the
 * caller compares the keys. All zeros is an empty table.
 */
#ifndef TFS_BASE_HASH_H
#define TFS_BASE_HASH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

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

/* For an array whose items are keyed by a struct tfs_text, which lies `field` bytes into each. */
bool tfs_hash_add_text(struct tfs_hash_table *table, struct tfs_text key, size_t position);
void *tfs_hash_find_text(const struct tfs_hash_table *table, void *items, size_t item_bytes,
			 size_t field, struct tfs_text key);

/* The item of a TFS_ARRAY whose `field` is this text, or NULL. */
#define TFS_FIND(table, array, field, key) \
	((__typeof__((array)->items))tfs_hash_find_text( \
		table, (array)->items, sizeof(*(array)->items), \
		offsetof(__typeof__(*(array)->items), field), key))

/* Appends a zeroed item for TFS_FIND() to find, or gives NULL. The caller sets its field. */
#define TFS_PUSH_KEYED(table, array, key) \
	(!TFS_PUSH(array)				     ? NULL \
	 : tfs_hash_add_text(table, key, (array)->count - 1) ? &(array)->items[(array)->count - 1] \
							     : ((array)->count--, NULL))

#endif
