/* Keeps a folder's children in step with the disk. Nothing is watched: each use checks the age. */
#include "config.h"

#include <search.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tree/internal.h"

struct scan {
	struct tfs_list link;
	struct tfs_node *folder;
	const char *name; /* NULL for all */
	uint64_t number;  /* of two scans that see a name, the later counts */
	struct tfs_listing *listing;
};

static int by_name(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* With the lock held. */
static struct tfs_node *find_child(const struct tfs_node *folder, const char *name)
{
	void *const *key = tfind(&name, &folder->folder->children, by_name);

	return key ? tfs_node_of_key(*key) : NULL;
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
		(node->kind != TFS_ENTRY_FILE || entry->signature == node->entry->signature));
}

static void set_entry(struct tfs_node *node, struct tfs_listing *listing,
		      const struct tfs_entry *entry)
{
	if (entry->signature != node->entry->signature)
		node->fresh_until_ns = 0;
	tfs_listing_get(listing);
	tfs_listing_put(node->listing);
	node->listing = listing;
	node->entry = entry;
	if (node->mirror)
		set_entry(node->mirror, listing, entry);
}

/* These three need the lock. */
static void note_seen(const struct scan *scan, struct tfs_node *node, const struct tfs_entry *entry)
{
	node->scan_number = scan->number;
	node->unreachable = entry->unreachable;
	node->listed_until_ns = entry->unreachable ? 0 : tfs_now_ns() + TFS_FRESH_NS;
	if (entry->unreachable)
		return;
	scan->folder->folder->stored_bytes += entry->size - node->entry->size;
	set_entry(node, scan->listing, entry);
}

static void remove_child(struct tfs_folder_state *folder, struct tfs_node *node)
{
	tdelete(&node->name, &folder->children, by_name);
	folder->child_count--;
	folder->stored_bytes -= node->entry->size;
	node->gone = true;
}

/* Returns a reference, even to a node that there was no memory to list, which is then gone. */
static struct tfs_node *add_child(const struct scan *scan, const struct tfs_entry *entry)
{
	struct tfs_folder_state *folder = scan->folder->folder;
	struct tfs_node *node =
		tfs_node_new(scan->folder->tree, scan->folder, entry->name, entry->kind);

	if (!node)
		return NULL;
	tfs_node_register(node, scan->listing, entry);
	node->gone = !tsearch(&node->name, &folder->children, by_name);
	if (node->gone)
		return node;
	node->refs++;
	folder->child_count++;
	folder->stored_bytes += entry->size;
	note_seen(scan, node, entry);
	return node;
}

/* A model or an unpacked file reports its own when it is read. */
static void log_diagnostics(const struct tfs_node *node, const struct tfs_entry *entry)
{
	struct tfs_ctx ctx;

	if (entry->kind == TFS_ENTRY_MODEL || entry->is_unpacked || !entry->diagnostics)
		return;
	tfs_fail_diagnosed(&ctx, entry->diagnostics, node->path);
	tfs_tree_log(node->tree, &ctx.error);
}

/* Makes the child of this name agree with its entry, which is NULL if it has gone. */
static int update_child(const struct scan *scan, const char *name, const struct tfs_entry *entry,
			struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = scan->folder->tree;
	struct tfs_node *old, *added = NULL;
	bool failed = false, is_news = false;

	pthread_mutex_lock(&tree->lock);
	old = find_child(scan->folder, name);
	if (entry && is_hidden(scan->folder, entry))
		entry = NULL;
	if (old && old->scan_number > scan->number && !old->unreachable) {
		old->refs++;
	} else if (old && entry && stays(old, entry)) {
		is_news = !old->entry->diagnostics;
		note_seen(scan, old, entry);
		old->refs++;
	} else {
		if (old)
			remove_child(scan->folder->folder, old);
		added = entry ? add_child(scan, entry) : NULL;
		failed = entry && (!added || added->gone);
		is_news = added != NULL;
	}
	pthread_mutex_unlock(&tree->lock);
	if (is_news)
		log_diagnostics(added ? added : old, entry);
	if (old && old->kind == TFS_ENTRY_MODEL)
		tfs_loaded_drop_replaced(old);
	tfs_node_put(old);
	tfs_node_put(added);
	return failed ? tfs_no_memory(ctx) : 0;
}

static void copy_child(const void *key, VISIT visit, void *arg)
{
	struct tfs_node *node = tfs_node_of_key(*(void *const *)key);
	struct tfs_children *children = arg;

	if (visit != postorder && visit != leaf)
		return;
	node->refs++;
	children->nodes[children->count++] = node;
}

static int compare_positions(const struct tfs_entry *a, const struct tfs_entry *b)
{
	return a->position != b->position ? tfs_compare(a->position, b->position)
					  : strcmp(a->name, b->name);
}

static int entry_by_position(const void *a, const void *b)
{
	return compare_positions(*(const struct tfs_entry *const *)a,
				 *(const struct tfs_entry *const *)b);
}

static int node_by_position(const void *a, const void *b)
{
	return compare_positions((*(struct tfs_node *const *)a)->entry,
				 (*(struct tfs_node *const *)b)->entry);
}

int tfs_folder_copy(struct tfs_node *folder, struct tfs_children **children, struct tfs_ctx *ctx)
{
	pthread_mutex_lock(&folder->tree->lock);
	*children = calloc(1, sizeof(**children) +
				      folder->folder->child_count * sizeof(struct tfs_node *));
	if (*children) {
		twalk_r(folder->folder->children, copy_child, *children);
		qsort((*children)->nodes, (*children)->count, sizeof(struct tfs_node *),
		      node_by_position);
	}
	pthread_mutex_unlock(&folder->tree->lock);
	return *children ? 0 : tfs_no_memory(ctx);
}

/* With a `name`, the scan knows no others, so only those with no file left are removed. */
static int remove_missing(const struct scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_children *old;
	int rc = tfs_folder_copy(scan->folder, &old, ctx);

	for (size_t i = 0; !rc && i < old->count; i++) {
		const char *name = old->nodes[i]->name;

		if (scan->name ? !tfs_memo_has_family(scan->folder->folder->memo, name)
			       : !tfs_listing_find(scan->listing, name))
			rc = update_child(scan, name, NULL, ctx);
	}
	tfs_children_free(old);
	return rc;
}

/* A folder that is never listed would keep a node for every file that it ever had. */
static bool has_many_missing(struct tfs_node *folder)
{
	size_t names = tfs_memo_count(folder->folder->memo);
	struct tfs_folder_state *state = folder->folder;
	bool many;

	pthread_mutex_lock(&folder->tree->lock);
	many = ++state->scans_since_removal > state->child_count / 2 &&
	       state->child_count > names + names / 2;
	if (many)
		state->scans_since_removal = 0;
	pthread_mutex_unlock(&folder->tree->lock);
	return many;
}

/* In the order of the listing, since cp -r goes by inode numbers. */
static int update_all(const struct scan *scan, struct tfs_ctx *ctx)
{
	size_t count = scan->listing->entries.count;
	const struct tfs_entry **order = calloc(count + 1, sizeof(struct tfs_entry *));
	int rc = 0;

	if (!order)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++)
		order[i] = &scan->listing->entries.items[i];
	qsort(order, count, sizeof(struct tfs_entry *), entry_by_position);
	for (size_t i = 0; !rc && i < count; i++)
		rc = update_child(scan, order[i]->name, order[i], ctx);
	free(order);
	return rc;
}

static int update_children(const struct scan *scan, struct tfs_ctx *ctx)
{
	const struct tfs_listing *listing = scan->listing;
	int rc = listing->is_closed || !scan->name ? update_all(scan, ctx) : 0;

	if (!rc && scan->name)
		rc = update_child(scan, scan->name, tfs_listing_find(listing, scan->name), ctx);
	return rc || (scan->name && !has_many_missing(scan->folder)) ? rc
								     : remove_missing(scan, ctx);
}

static const char *focus_of(const struct tfs_node *folder)
{
	const struct tfs_tree *tree = folder->tree;

	if (folder != tree->top)
		return NULL;
	return tree->focus ? tree->focus : tree->unpacked_focus;
}

static int scan_and_update(struct scan *scan, bool skips_stalled, struct tfs_ctx *ctx)
{
	struct tfs_node *folder = scan->folder;
	const struct tfs_scan_request request = {
		.runtime = folder->tree->runtime,
		.disk = folder->tree->disk,
		.directory = folder->path,
		.memo = folder->folder->memo,
		.stalls = &folder->folder->stalls,
		.focus = focus_of(folder),
		.whole_tag = folder->tree->config.whole_tag,
		.name = scan->name,
		.unpack = folder->tree->unpack,
		.plain = folder->kind == TFS_ENTRY_PLAIN_FOLDER,
		.skips_stalled = skips_stalled,
	};
	int rc = tfs_listing_scan(&request, &scan->listing, ctx);

	if (!rc)
		rc = tfs_check_cancel(ctx);
	if (!rc)
		rc = update_children(scan, ctx);
	tfs_listing_put(scan->listing);
	return rc;
}

/* With the lock held, which it releases meanwhile. */
static int run_scan(struct tfs_node *folder, const char *name, bool skips_stalled,
		    struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = folder->tree;
	struct scan scan = {.folder = folder, .name = name, .number = ++tree->scans_begun};
	int rc;

	tfs_list_append(&folder->folder->scans, &scan.link);
	pthread_mutex_unlock(&tree->lock);
	rc = scan_and_update(&scan, skips_stalled, ctx);
	pthread_mutex_lock(&tree->lock);
	tfs_list_remove(&scan.link);
	pthread_cond_broadcast(&tree->finished);
	/* While its storage is away a folder keeps its names, and reads give EIO. */
	if ((folder->folder->was_listed || (name && find_child(folder, name))) &&
	    !tfs_ends_request(rc) && rc != -ENOENT && rc != -EACCES)
		rc = 0;
	if (!rc && !name) {
		folder->folder->was_listed = true;
		folder->fresh_until_ns = tfs_now_ns() + TFS_FRESH_NS;
	}
	return rc;
}

static bool is_fresh(const struct tfs_node *folder, const char *name)
{
	const struct tfs_node *child = name ? find_child(folder, name) : NULL;

	if (!name)
		return tfs_now_ns() < folder->fresh_until_ns;
	return child && tfs_now_ns() < child->listed_until_ns;
}

static bool is_being_scanned(const struct tfs_node *folder, const char *name)
{
	tfs_list_for_each (link, &folder->folder->scans) {
		const char *other = TFS_CONTAINER(link, struct scan, link)->name;

		if (name && other ? strcmp(name, other) == 0 : name == other)
			return true;
	}
	return false;
}

/* With the lock held. Those who want the same share one scan. */
static int refresh(struct tfs_node *folder, const char *name, struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!rc && !is_fresh(folder, name)) {
		if (!is_being_scanned(folder, name))
			return run_scan(folder, name, false, ctx);
		rc = tfs_wait(&folder->tree->finished, &folder->tree->lock, ctx);
	}
	return rc;
}

int tfs_folder_scan(struct tfs_node *folder, bool skips_stalled, struct tfs_ctx *ctx)
{
	int rc;

	pthread_mutex_lock(&folder->tree->lock);
	rc = skips_stalled ? run_scan(folder, NULL, true, ctx) : refresh(folder, NULL, ctx);
	pthread_mutex_unlock(&folder->tree->lock);
	return rc;
}

int tfs_folder_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx)
{
	int rc = tfs_folder_scan(folder, false, ctx);

	*children = NULL;
	return rc ? rc : tfs_folder_copy(folder, children, ctx);
}

int tfs_folder_find(struct tfs_node *folder, const char *name, struct tfs_node **child,
		    struct tfs_ctx *ctx)
{
	int rc;

	pthread_mutex_lock(&folder->tree->lock);
	rc = refresh(folder, focus_of(folder) ? NULL : name, ctx);
	*child = rc ? NULL : find_child(folder, name);
	if (*child)
		(*child)->refs++;
	pthread_mutex_unlock(&folder->tree->lock);
	return rc;
}

int tfs_node_refresh(struct tfs_node *any, struct tfs_ctx *ctx)
{
	struct tfs_node *node = tfs_node_owner(any), *now = node;
	struct tfs_node *parent = tfs_node_find(node->tree, node->parent_serial);
	bool gone = !parent && node != node->tree->top;
	int rc = 0;

	if (parent && parent->folder) {
		rc = tfs_folder_find(parent, node->name, &now, ctx);
		gone = now != node;
		tfs_node_put(now);
	}
	tfs_node_put(parent);
	return rc == -ENOENT || (!rc && gone) ? tfs_fail_stale(ctx) : rc;
}
