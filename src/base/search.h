/* Binary search. */
#ifndef TFS_BASE_SEARCH_H
#define TFS_BASE_SEARCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef bool tfs_before_fn(const void *arg, size_t index);

/* How many indexes below `count` are `before` what is sought. Those that are come first. */
static inline size_t tfs_lower_bound(size_t count, tfs_before_fn *before, const void *arg)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;

		if (before(arg, middle))
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

struct tfs_field_search {
	const char *items;
	size_t item_bytes, field;
	uint64_t value;
};

static inline bool tfs_field_is_at_most(const void *arg, size_t index)
{
	const struct tfs_field_search *search = arg;
	const void *field = search->items + index * search->item_bytes + search->field;

	return *(const uint64_t *)field <= search->value;
}

/* How many items of an array, which is sorted by this uint64_t field, have it at most `value`. */
#define TFS_COUNT_UP_TO(items, count, field, value) \
	tfs_lower_bound(count, tfs_field_is_at_most, \
			&(struct tfs_field_search){(const char *)(items), sizeof(*(items)), \
						   offsetof(__typeof__(*(items)), field), value})

#endif
