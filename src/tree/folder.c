/* Keeps a folder's children in step with the disk. Nothing is watched: each use checks the age. */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "tree/internal.h"

static int node_by_name(const void *name, const void *node)
{
	return strcmp(name, (*(struct tfs_node *const *)node)->name);
}

struct tfs_node *tfs_children_find(const struct tfs_children *children, const char *name)
{
	struct tfs_node *const *found = children ? bsearch(name, children->nodes, children->count,
							   sizeof(struct tfs_node *), node_by_name)
						 : NULL;

	return found ? *found : NULL;
}

/* A link to a folder above would make the tree endless. */
static bool is_ancestor(const struct tfs_node *folder, const struct tfs_entry *entry)
{
	for (; folder && entry->inode;
	     folder = tfs_node_find_locked(folder->tree, folder->parent_serial))
		if (folder->entry->inode == entry->inode)
			return true;
	return false;
}

static bool is_hidden(const struct tfs_node *folder, const struct tfs_entry *entry)
{
	if (folder == folder->tree->top)
		return !folder->tree->focus &&
		       (strcmp(entry->name, TFS_STATS_DIRECTORY_NAME) == 0 ||
			is_ancestor(folder, entry));
	return is_ancestor(folder, entry);
}

/* A changed file is a new node. A folder or a model stays, since it may be someone's cwd. */
static bool stays(const struct tfs_node *node, const struct tfs_entry *entry)
{
	return entry->unreachable ||
	       (node->kind == entry->kind && node->is_unpacked == entry->is_unpacked &&
		node->unlisted == entry->unlisted &&
		(entry->kind != TFS_ENTRY_FILE || entry->signature == node->entry->signature));
}

/* With the lock held. The nodes are not changed yet, since this can fail. */
static bool fill_children(struct tfs_node *folder, struct tfs_children *children)
{
	struct tfs_listing *listing = children->listing;

	for (size_t i = 0; i < listing->entries.count; i++) {
		const struct tfs_entry *entry = &listing->entries.items[i];
		struct tfs_node *node = tfs_children_find(folder->children, entry->name);

		if (is_hidden(folder, entry))
			continue;
		if (node && stays(node, entry)) {
			node->refs++;
		} else {
			node = tfs_node_new(folder->tree, folder, entry->name, entry->kind);
			if (!node)
				return false;
			tfs_node_register(node, listing, entry);
		}
		children->nodes[children->count++] = node;
	}
	return true;
}

static void update_node(struct tfs_node *node, struct tfs_listing *listing,
			const struct tfs_entry *entry)
{
	if (entry->unreachable)
		return;
	if (entry->signature != node->entry->signature)
		node->fresh_until_ns = 0;
	tfs_listing_get(listing);
	tfs_listing_put(node->listing);
	node->listing = listing;
	node->entry = entry;
	if (node->mirror)
		update_node(node->mirror, listing, entry);
}

static void commit_children(struct tfs_node *folder, struct tfs_children *children)
{
	struct tfs_listing *listing = children->listing;

	for (size_t i = 0; folder->children && i < folder->children->count; i++) {
		struct tfs_node *old = folder->children->nodes[i];

		old->gone = tfs_children_find(children, old->name) != old;
	}
	for (size_t i = 0, k = 0; k < children->count; i++)
		if (strcmp(children->nodes[k]->name, listing->entries.items[i].name) == 0)
			update_node(children->nodes[k++], listing, &listing->entries.items[i]);
	folder->children = children;
}

/* The folder is busy, so nobody else changes its children. */
static int scan(struct tfs_node *folder, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = folder->tree;
	struct tfs_children *old = folder->children, *children;
	struct tfs_scan_request request = {
		.runtime = tree->runtime,
		.disk = tree->disk,
		.directory = folder->path,
		.unpack = tree->unpack,
		.plain = folder->kind == TFS_ENTRY_PLAIN_FOLDER,
		.previous = old ? old->listing : NULL,
	};
	struct tfs_listing *listing;
	bool filled;
	int rc;

	if (folder == tree->top)
		request.focus = tree->focus ? tree->focus : tree->unpacked_focus;
	rc = tfs_listing_scan(&request, &listing, ctx);
	if (rc)
		return rc;
	children =
		calloc(1, sizeof(*children) + listing->entries.count * sizeof(struct tfs_node *));
	if (!children) {
		tfs_listing_put(listing);
		return tfs_no_memory(ctx);
	}
	children->refs = 1;
	children->listing = listing;
	pthread_mutex_lock(&tree->lock);
	filled = fill_children(folder, children);
	if (filled)
		commit_children(folder, children);
	pthread_mutex_unlock(&tree->lock);
	if (!filled) {
		tfs_children_put(children);
		return tfs_no_memory(ctx);
	}
	tfs_children_put(old);
	for (size_t i = 0; i < children->count; i++)
		if (children->nodes[i]->kind == TFS_ENTRY_MODEL)
			tfs_loaded_drop_replaced(children->nodes[i]);
	return 0;
}

int tfs_folder_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = folder->tree;
	int rc;

	pthread_mutex_lock(&tree->lock);
	rc = tfs_node_await(folder, ctx);
	if (!rc && tfs_now_ns() >= folder->fresh_until_ns) {
		folder->busy = true;
		pthread_mutex_unlock(&tree->lock);
		rc = scan(folder, ctx);
		pthread_mutex_lock(&tree->lock);
		/* While its storage is away a folder keeps its names, and reads give EIO. */
		if (folder->children && !tfs_ends_request(rc) && rc != -ENOENT && rc != -EACCES)
			rc = 0;
		tfs_node_finish(folder, !rc);
	}
	*children = rc ? NULL : folder->children;
	if (*children)
		(*children)->refs++;
	pthread_mutex_unlock(&tree->lock);
	return rc;
}

int tfs_node_refresh(struct tfs_node *any, struct tfs_ctx *ctx)
{
	struct tfs_node *node = tfs_node_owner(any);
	struct tfs_node *parent = tfs_node_find(node->tree, node->parent_serial);
	struct tfs_children *siblings = NULL;
	bool gone = !parent && node != node->tree->top;
	int rc = 0;

	if (parent && parent->kind != TFS_ENTRY_MODEL)
		rc = tfs_folder_children(parent, &siblings, ctx);
	tfs_children_put(siblings);
	tfs_node_put(parent);
	pthread_mutex_lock(&node->tree->lock);
	gone |= node->gone;
	pthread_mutex_unlock(&node->tree->lock);
	return rc == -ENOENT || (!rc && gone) ? tfs_fail_stale(ctx) : rc;
}
