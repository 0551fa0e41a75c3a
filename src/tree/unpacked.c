/* Compressed or split files that are shown as plain ones. */
#include "config.h"

#include <stdlib.h>

#include "tree/internal.h"

/* A source remembers what has been decoded and verified, so it outlives its handles. */
#define MOST_KEPT 1024

/* With the lock held. Takes the source that has been unused longest, if there are too many. */
static struct tfs_source *take_oldest(struct tfs_tree *tree)
{
	if (tree->kept_count <= MOST_KEPT)
		return NULL;
	tfs_list_for_each (link, &tree->kept) {
		struct tfs_unpacked *file = TFS_CONTAINER(link, struct tfs_unpacked, link);

		/* Damage that a read found must not be forgotten. */
		if (file->source->refs == 1 && !file->failed_reads)
			return tfs_unpacked_drop(tree, file);
	}
	return NULL;
}

/* Gives a reference to the kept source, which is `offered` if there is none; or NULL. */
static struct tfs_source *keep(struct tfs_node *node, struct tfs_source *offered)
{
	struct tfs_unpacked *file = &node->unpacked;
	struct tfs_tree *tree = node->tree;
	struct tfs_source *source = NULL, *oldest;

	pthread_mutex_lock(&tree->lock);
	if (!file->source && offered) {
		file->source = tfs_source_get(offered);
		tfs_list_init(&file->link);
		tree->kept_count++;
	}
	if (file->source) {
		source = tfs_source_get(file->source);
		tfs_list_remove(&file->link);
		tfs_list_append(&tree->kept, &file->link);
	}
	oldest = take_oldest(tree);
	pthread_mutex_unlock(&tree->lock);
	tfs_source_put(oldest);
	return source;
}

static int get_source(struct tfs_node *node, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = node->tree;
	struct tfs_source *opened = NULL;
	const struct tfs_entry *entry;
	struct tfs_listing *listing;
	int rc;

	*source = keep(node, NULL);
	if (*source)
		return 0;
	pthread_mutex_lock(&tree->lock);
	listing = tfs_listing_get(node->listing);
	entry = node->entry;
	pthread_mutex_unlock(&tree->lock);
	rc = tfs_entry_open(tree->runtime, tree->disk, listing->directory, entry, &opened, ctx);
	tfs_listing_put(listing);
	if (!rc)
		*source = keep(node, opened);
	tfs_source_put(opened);
	return rc;
}

void tfs_unpacked_fault(struct tfs_node *node, struct tfs_ctx *ctx)
{
	struct tfs_unpacked *file = &node->unpacked;
	struct tfs_error *fault;
	bool is_news;

	tfs_error_set_file(ctx, node->path);
	fault = malloc(sizeof(*fault));
	pthread_mutex_lock(&node->tree->lock);
	is_news = fault && (!file->fault || !tfs_is_damage(-file->fault->code)) &&
		  !(file->fault && strcmp(file->fault->cause, ctx->error.cause) == 0);
	if (is_news) {
		*fault = ctx->error;
		free(file->fault);
		file->fault = fault;
	}
	pthread_mutex_unlock(&node->tree->lock);
	if (is_news)
		tfs_tree_log(node->tree, &ctx->error);
	else
		free(fault);
}

/* A failure of the system is over once the file opens. */
static void clear_passing_fault(struct tfs_node *node)
{
	struct tfs_unpacked *file = &node->unpacked;

	pthread_mutex_lock(&node->tree->lock);
	if (file->fault && !tfs_is_damage(-file->fault->code)) {
		free(file->fault);
		file->fault = NULL;
	}
	pthread_mutex_unlock(&node->tree->lock);
}

/* The inode number stands for one size, though the source may have been opened again. */
static int check_size(struct tfs_node *node, uint64_t size, struct tfs_ctx *ctx)
{
	uint64_t known = TFS_UNKNOWN;

	if (atomic_compare_exchange_strong(&node->unpacked.size, &known, size) || known == size)
		return 0;
	return tfs_fail_stale(ctx);
}

int tfs_unpacked_open(struct tfs_node *node, struct tfs_source **out, struct tfs_ctx *ctx)
{
	struct tfs_source *source;
	uint64_t size = 0;
	int rc = get_source(node, &source, ctx);

	if (!rc)
		rc = tfs_source_revalidate(source, ctx);
	if (!rc)
		rc = tfs_source_size(source, &size, ctx);
	if (!rc)
		rc = check_size(node, size, ctx);
	if (!rc)
		rc = tfs_view_give(tfs_slice_new(source, 0, size), out, ctx);
	tfs_source_put(source);
	if (!rc)
		clear_passing_fault(node);
	if (rc == -ESTALE)
		tfs_node_invalidate(node);
	if (!rc || rc == -ESTALE || tfs_ends_request(rc))
		return rc;
	tfs_unpacked_fault(node, ctx);
	return tfs_corrupt(ctx, "it cannot be unpacked");
}

int tfs_unpacked_size(struct tfs_node *node, uint64_t *size, struct tfs_ctx *ctx)
{
	struct tfs_source *source = NULL;
	int rc = node->unpacked.size == TFS_UNKNOWN ? tfs_unpacked_open(node, &source, ctx) : 0;

	tfs_source_put(source);
	*size = node->unpacked.size;
	return tfs_is_damage(rc) ? 0 : rc;
}

int tfs_unpacked_probe(struct tfs_node *node, bool *opens, struct tfs_ctx *ctx)
{
	struct tfs_source *source;
	int rc = get_source(node, &source, ctx);

	tfs_source_put(source);
	*opens = !rc;
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_unpacked_fault(node, ctx);
	return 0;
}
