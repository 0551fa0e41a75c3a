/* Reverses the byte order of elements. */
#include "config.h"

#include <string.h>

#include "source/source.h"

/* Inlined with a constant width, this is one load, one swap and one store for each element. */
static inline void swap_each(const char *in, char *out, size_t count, size_t width)
{
	for (size_t at = 0; at < count * width; at += width) {
		uint64_t value = 0;

		memcpy(&value, in + at, width);
		value = __builtin_bswap64(value);
		memcpy(out + at, (char *)&value + sizeof(value) - width, width);
	}
}

void tfs_swap_bytes(const void *in, void *out, size_t count, size_t width)
{
	if (width == 2)
		swap_each(in, out, count, 2);
	else if (width == 4)
		swap_each(in, out, count, 4);
	else
		swap_each(in, out, count, 8);
}

static void apply_swap(const struct tfs_transform *map, const void *in, void *out, size_t blocks)
{
	tfs_swap_bytes(in, out, blocks, map->in_bytes);
}

struct tfs_source *tfs_swapped_new(struct tfs_source *inner, size_t width)
{
	return tfs_transformed_new(inner, (struct tfs_transform){width, width, apply_swap, NULL});
}
