#include "config.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/bytes.h"

#define FIRST_CAPACITY 16

struct tfs_hash_slot {
	uint32_t hash;
	uint32_t position_plus_one; /* 0 marks a free slot */
};

static uint64_t mix(uint64_t state, uint64_t word)
{
	state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	state = (state ^ state >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return state ^ state >> 29;
}

uint64_t tfs_hash(const void *bytes, size_t len, uint64_t seed)
{
	/* The kernel places its random bytes at a random address; the address is secret enough. */
	uint64_t state = mix(mix(getauxval(AT_RANDOM), seed), len);
	const uint8_t *at = bytes;

	for (; len >= 8; at += 8, len -= 8)
		state = mix(state, tfs_le64(at));
	return mix(state, tfs_load_uint(at, len, false));
}

static void place(struct tfs_hash_table *table, struct tfs_hash_slot slot)
{
	size_t at = slot.hash & (table->capacity - 1);

	while (table->slots[at].position_plus_one)
		at = (at + 1) & (table->capacity - 1);
	table->slots[at] = slot;
	table->count++;
}

static bool grow(struct tfs_hash_table *table)
{
	struct tfs_hash_table grown = {.capacity = table->capacity ? 2 * table->capacity
								   : FIRST_CAPACITY};

	grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
	if (!grown.slots)
		return false;
	for (size_t i = 0; i < table->capacity; i++)
		if (table->slots[i].position_plus_one)
			place(&grown, table->slots[i]);
	free(table->slots);
	*table = grown;
	return true;
}

bool tfs_hash_add(struct tfs_hash_table *table, uint64_t hash, size_t position)
{
	if (position >= UINT32_MAX || (table->count >= table->capacity / 4 * 3 && !grow(table)))
		return false;
	place(table, (struct tfs_hash_slot){(uint32_t)hash, (uint32_t)position + 1});
	return true;
}

bool tfs_hash_next(const struct tfs_hash_table *table, struct tfs_hash_search *search,
		   size_t *position)
{
	while (table->capacity) {
		size_t at = ((uint32_t)search->hash + search->steps++) & (table->capacity - 1);

		if (!table->slots[at].position_plus_one)
			break;
		if (table->slots[at].hash == (uint32_t)search->hash) {
			*position = table->slots[at].position_plus_one - 1;
			return true;
		}
	}
	return false;
}

void tfs_hash_free(struct tfs_hash_table *table)
{
	free(table->slots);
	*table = (struct tfs_hash_table){0};
}

bool tfs_hash_add_text(struct tfs_hash_table *table, struct tfs_text key, size_t position)
{
	return tfs_hash_add(table, tfs_hash(key.data, key.len, 0), position);
}

void *tfs_hash_find_text(const struct tfs_hash_table *table, void *items, size_t item_bytes,
			 size_t field, struct tfs_text key)
{
	struct tfs_hash_search search = {.hash = tfs_hash(key.data, key.len, 0)};

	for (size_t at; tfs_hash_next(table, &search, &at);) {
		char *item = (char *)items + at * item_bytes;

		if (tfs_text_equal(*(const struct tfs_text *)(void *)(item + field), key))
			return item;
	}
	return NULL;
}
