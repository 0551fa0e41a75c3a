/* Many small allocations that end together. All zeros is an empty arena. Not thread-safe. */
#ifndef TFS_BASE_ARENA_H
#define TFS_BASE_ARENA_H

#include <stddef.h>

struct tfs_arena {
	struct tfs_arena_block *blocks;
};

/* Zeroed and aligned to 8 bytes. */
void *tfs_arena_alloc(struct tfs_arena *arena, size_t size);

/* A copy aligned to 8 bytes. */
void *tfs_arena_copy(struct tfs_arena *arena, const void *bytes, size_t size);

/* A copy with a NUL after it. */
char *tfs_arena_text(struct tfs_arena *arena, const char *text, size_t len);
char *tfs_arena_string(struct tfs_arena *arena, const char *string);

size_t tfs_arena_bytes(const struct tfs_arena *arena);

/* Moves every allocation of `other` into `arena`. */
void tfs_arena_adopt(struct tfs_arena *arena, struct tfs_arena *other);
void tfs_arena_free(struct tfs_arena *arena);

#endif
