/* The life of nodes and of what they hold, and the table that finds one by its serial number. */
#include "config.h"

#include <malloc.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tree/internal.h"

#define TENSORS_WORTH_TRIMMING 1000
#define LOG_AGAIN_NS (10 * TFS_NS_PER_SECOND)

static struct tfs_node **link_to(struct tfs_tree *tree, uint32_t serial)
{
	struct tfs_node **link = &tree->buckets[serial % TFS_NODE_BUCKETS];

	while (*link && (*link)->serial != serial)
		link = &(*link)->next_in_bucket;
	return link;
}

struct tfs_node *tfs_node_find_locked(struct tfs_tree *tree, uint32_t serial)
{
	return *link_to(tree, serial);
}

/* Serials rise, so inode numbers follow the order of a listing. */
static uint32_t next_serial(struct tfs_tree *tree)
{
	do {
		if (++tree->last_serial >> TFS_SERIAL_BITS) {
			tree->last_serial = 1;
			tree->numbers_reused = true;
		}
	} while (*link_to(tree, tree->last_serial));
	return tree->last_serial;
}

static struct tfs_folder_state *new_folder(void)
{
	struct tfs_folder_state *folder = calloc(1, sizeof(*folder));

	if (!folder || !(folder->memo = tfs_memo_new())) {
		free(folder);
		return NULL;
	}
	tfs_stalls_init(&folder->stalls);
	tfs_list_init(&folder->scans);
	return folder;
}

struct tfs_node *tfs_node_new(struct tfs_tree *tree, const struct tfs_node *parent,
			      const char *name, enum tfs_entry_kind kind)
{
	const char *directory = parent ? parent->path : "";
	size_t path_bytes = strlen(directory) + strlen(name) + 2;
	bool is_folder = kind == TFS_ENTRY_FOLDER || kind == TFS_ENTRY_PLAIN_FOLDER;
	struct tfs_node *node = calloc(1, sizeof(*node) + path_bytes);

	if (!node || (is_folder && !(node->folder = new_folder()))) {
		free(node);
		return NULL;
	}
	snprintf(node->path, path_bytes, "%s%s%s", directory, directory[0] && name[0] ? "/" : "",
		 name);
	node->name = node->path + strlen(node->path) - strlen(name);
	node->tree = tree;
	node->parent_serial = parent ? parent->serial : 0;
	node->kind = kind;
	node->refs = 1;
	node->unpacked.size = TFS_UNKNOWN;
	tfs_list_init(&node->generations);
	return node;
}

void tfs_node_register(struct tfs_node *node, struct tfs_listing *listing,
		       const struct tfs_entry *entry)
{
	node->listing = listing ? tfs_listing_get(listing) : NULL;
	node->entry = entry;
	node->is_unpacked = entry && entry->is_unpacked;
	node->unlisted = entry && entry->unlisted;
	node->serial = next_serial(node->tree);
	*link_to(node->tree, node->serial) = node;
}

struct tfs_node *tfs_node_find(struct tfs_tree *tree, uint32_t serial)
{
	struct tfs_node *node;

	pthread_mutex_lock(&tree->lock);
	node = *link_to(tree, serial);
	if (node)
		tfs_node_owner(node)->refs++;
	pthread_mutex_unlock(&tree->lock);
	return node;
}

void tfs_loaded_free(struct tfs_loaded *loaded)
{
	bool large = loaded->model && loaded->model->tensors.count > TENSORS_WORTH_TRIMMING;

	for (size_t i = 0; i < TFS_COUNT(loaded->names); i++) {
		tfs_name_tree_free(&loaded->names[i].tree);
		free(loaded->names[i].sizes);
	}
	tfs_model_free(loaded->model);
	tfs_loaded_put(loaded->parent);
	pthread_mutex_destroy(&loaded->lock);
	free(loaded);
	if (large)
		malloc_trim(0);
}

void tfs_children_free(struct tfs_children *children)
{
	for (size_t i = 0; children && i < children->count; i++)
		tfs_node_put(children->nodes[i]);
	free(children);
}

static void put_child(void *key)
{
	tfs_node_put(tfs_node_of_key(key));
}

static void free_folder(struct tfs_folder_state *folder)
{
	if (!folder)
		return;
	tdestroy(folder->children, put_child);
	tfs_memo_free(folder->memo);
	free(folder);
}

void tfs_loaded_unlist(struct tfs_loaded *loaded)
{
	struct tfs_runtime *runtime = loaded->node->tree->runtime;

	tfs_list_remove(&loaded->link);
	tfs_list_remove(&loaded->recent);
	runtime->open_models--;
	runtime->model_bytes -= loaded->bytes;
}

void tfs_loaded_put(struct tfs_loaded *loaded)
{
	bool last;

	if (!loaded)
		return;
	pthread_mutex_lock(&loaded->node->tree->lock);
	last = --loaded->refs == 0;
	if (last && !tfs_list_empty(&loaded->link))
		tfs_loaded_unlist(loaded);
	pthread_mutex_unlock(&loaded->node->tree->lock);
	if (last)
		tfs_loaded_free(loaded);
}

static void unregister(struct tfs_node *node)
{
	if (node->serial)
		*link_to(node->tree, node->serial) = node->next_in_bucket;
	for (size_t i = 0; i < TFS_DERIVED_KINDS; i++)
		if (node->derived[i])
			unregister(node->derived[i]);
}

struct tfs_source *tfs_unpacked_drop(struct tfs_tree *tree, struct tfs_unpacked *file)
{
	struct tfs_source *source = file->source;

	if (source) {
		tfs_list_remove(&file->link);
		tree->kept_count--;
	}
	file->source = NULL;
	file->was_dropped = true;
	return source;
}

void tfs_node_put(struct tfs_node *node)
{
	struct tfs_source *content = NULL;
	bool last;

	if (!node)
		return;
	node = tfs_node_owner(node);
	pthread_mutex_lock(&node->tree->lock);
	last = --node->refs == 0;
	if (last) {
		unregister(node);
		content = tfs_unpacked_drop(node->tree, &node->unpacked);
	}
	pthread_mutex_unlock(&node->tree->lock);
	if (!last)
		return;
	for (size_t i = 0; i < TFS_DERIVED_KINDS; i++) {
		if (node->derived[i])
			tfs_loaded_put(node->derived[i]->current);
		free(node->derived[i]);
	}
	tfs_source_put(content);
	free(node->unpacked.fault);
	free_folder(node->folder);
	tfs_loaded_put(node->current);
	tfs_node_put(node->mirror);
	tfs_listing_put(node->listing);
	free(node);
}

void tfs_node_invalidate(struct tfs_node *node)
{
	struct tfs_node *parent = tfs_node_find(node->tree, node->parent_serial);

	if (node->origin)
		tfs_node_invalidate(node->origin);
	if (parent && parent->folder)
		tfs_memo_expire(parent->folder->memo);
	pthread_mutex_lock(&node->tree->lock);
	if (parent)
		parent->fresh_until_ns = 0;
	node->listed_until_ns = node->fresh_until_ns = 0;
	pthread_mutex_unlock(&node->tree->lock);
	tfs_node_put(parent);
}

void tfs_tree_log(struct tfs_tree *tree, const struct tfs_error *error)
{
	struct tfs_buf line = {0};

	tree->runtime->faults++;
	tfs_buf_error(&line, error);
	tfs_buf_putc(&line, '\n');
	if (tree->config.log)
		tree->config.log(line.failed ? tfs_text_of("out of memory\n") : tfs_text_in(&line));
	tfs_buf_free(&line);
}

void tfs_log_failed_read(const struct tfs_node *node, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = node->tree;
	uint64_t hash = tfs_hash(ctx->error.cause, strlen(ctx->error.cause),
				 tfs_now_ns() / LOG_AGAIN_NS << TFS_SERIAL_BITS | node->serial);

	tfs_error_set_file(ctx, node->path);
	if (tree->config.log &&
	    atomic_exchange(&tree->recent_failures[hash % TFS_COUNT(tree->recent_failures)],
			    hash) != hash)
		tfs_tree_log(tree, &ctx->error);
}
