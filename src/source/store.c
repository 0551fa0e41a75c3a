#include "config.h"

#include "source/store.h"

#include <string.h>

struct tfs_store *tfs_store_get(struct tfs_store *store)
{
	store->refs++;
	return store;
}

void tfs_store_put(struct tfs_store *store)
{
	if (store && --store->refs == 0)
		store->ops->destroy(store);
}

int tfs_store_check_name(const char *name, struct tfs_ctx *ctx)
{
	bool escapes = name[0] == '/';

	for (const char *dots = name; !escapes && (dots = strstr(dots, "..")); dots++)
		escapes = (dots == name || dots[-1] == '/') && (!dots[2] || dots[2] == '/');
	if (!escapes)
		return 0;
	return tfs_cure(ctx,
			tfs_corrupt(ctx, "the name \"%.120s\" points outside its folder", name),
			"get the model from a source that you trust");
}

int tfs_store_stamp(struct tfs_store *store, const char *name, uint64_t *stamp, struct tfs_ctx *ctx)
{
	int rc = tfs_store_check_name(name, ctx);

	return rc ? rc : store->ops->stamp(store, name, stamp, ctx);
}

int tfs_store_open(struct tfs_store *store, const char *name, struct tfs_source **source,
		   uint64_t *stamp, struct tfs_ctx *ctx)
{
	uint64_t unwanted;
	int rc = tfs_store_check_name(name, ctx);

	*source = NULL;
	if (stamp)
		*stamp = TFS_ABSENT;
	return rc ? rc : store->ops->open(store, name, source, stamp ? stamp : &unwanted, ctx);
}

int tfs_store_list(struct tfs_store *store, const char *directory, tfs_name_fn *each, void *arg,
		   struct tfs_ctx *ctx)
{
	int rc = tfs_store_check_name(directory, ctx);

	return rc ? rc : store->ops->list(store, directory, each, arg, ctx);
}
