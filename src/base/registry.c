#include "config.h"

#include "base/registry.h"

#include <stdbool.h>

/* An object with no references is being destroyed. */
static bool try_reference(atomic_uint *refs)
{
	unsigned seen = *refs;

	while (seen && !atomic_compare_exchange_weak(refs, &seen, seen + 1))
		;
	return seen > 0;
}

struct tfs_registered *tfs_registry_share(struct tfs_registry *registry, struct tfs_registered *new,
					  uint64_t key, atomic_uint *refs)
{
	struct tfs_registered **bucket = &registry->buckets[key % TFS_REGISTRY_BUCKETS], *found;

	pthread_mutex_lock(&registry->lock);
	for (found = *bucket; found && !(found->key == key && try_reference(found->refs));)
		found = found->next;
	if (!found) {
		*new = (struct tfs_registered){key, refs, *bucket};
		*bucket = found = new;
	}
	pthread_mutex_unlock(&registry->lock);
	return found;
}

void tfs_registry_remove(struct tfs_registry *registry, struct tfs_registered *object)
{
	struct tfs_registered **link = &registry->buckets[object->key % TFS_REGISTRY_BUCKETS];

	if (!object->refs)
		return;
	pthread_mutex_lock(&registry->lock);
	while (*link && *link != object)
		link = &(*link)->next;
	if (*link)
		*link = object->next;
	pthread_mutex_unlock(&registry->lock);
}
