#include "config.h"

#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/math.h"

#define ALIGNMENT 8
#define FIRST_BLOCK_BYTES 512
#define LARGEST_BLOCK_BYTES 32768

struct tfs_arena_block {
	struct tfs_arena_block *next;
	size_t size;
	size_t used;
	alignas(ALIGNMENT) char bytes[];
};

void *tfs_arena_alloc(struct tfs_arena *arena, size_t size)
{
	struct tfs_arena_block *block = arena->blocks;

	if (size > SIZE_MAX / 2)
		return NULL;
	size = tfs_div_up(size, ALIGNMENT) * ALIGNMENT;
	if (!block || size > block->size - block->used) {
		size_t usual =
			block ? tfs_min(2 * block->size, LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;

		block = calloc(1, sizeof(*block) + tfs_max(size, usual));
		if (!block)
			return NULL;
		block->size = tfs_max(size, usual);
		block->next = arena->blocks;
		arena->blocks = block;
	}
	block->used += size;
	return block->bytes + block->used - size;
}

void *tfs_arena_copy(struct tfs_arena *arena, const void *bytes, size_t size)
{
	void *copy = tfs_arena_alloc(arena, size);

	return copy && size ? memcpy(copy, bytes, size) : copy;
}

char *tfs_arena_text(struct tfs_arena *arena, const char *text, size_t len)
{
	char *copy = tfs_arena_alloc(arena, len + 1);

	return copy && len ? memcpy(copy, text, len) : copy;
}

char *tfs_arena_string(struct tfs_arena *arena, const char *string)
{
	return tfs_arena_text(arena, string, strlen(string));
}

size_t tfs_arena_bytes(const struct tfs_arena *arena)
{
	size_t bytes = 0;

	for (const struct tfs_arena_block *block = arena->blocks; block; block = block->next)
		bytes += sizeof(*block) + block->size;
	return bytes;
}

void tfs_arena_adopt(struct tfs_arena *arena, struct tfs_arena *other)
{
	while (other->blocks) {
		struct tfs_arena_block *block = other->blocks;

		other->blocks = block->next;
		block->next = arena->blocks;
		arena->blocks = block;
	}
}

void tfs_arena_free(struct tfs_arena *arena)
{
	while (arena->blocks) {
		struct tfs_arena_block *block = arena->blocks;

		arena->blocks = block->next;
		free(block);
	}
}
