/* Reads a model when it is first entered, and again when its files have changed. */
#include "config.h"

#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tree/internal.h"

#define GENERATIONS (1U << TFS_GENERATION_BITS)
#define RETRY_COST_FACTOR 10 /* retries take at most this fraction of the time */
#define TENSORS_WORTH_TRIMMING 1000

static void free_contents(struct tfs_contents *contents)
{
	bool large = contents->model && contents->model->tensors.count > TENSORS_WORTH_TRIMMING;

	tfs_name_tree_free(&contents->tensors.tree);
	tfs_name_tree_free(&contents->arrays.tree);
	tfs_name_tree_free(&contents->files.tree);
	tfs_name_tree_free(&contents->export.tree);
	tfs_model_free(contents->model);
	pthread_mutex_destroy(&contents->lock);
	free(contents->array_sizes);
	free(contents);
	if (large)
		malloc_trim(0);
}

void tfs_contents_put(struct tfs_contents *contents)
{
	bool last;

	if (!contents)
		return;
	pthread_mutex_lock(&contents->node->tree->lock);
	last = --contents->refs == 0;
	if (last)
		tfs_list_remove(&contents->link);
	pthread_mutex_unlock(&contents->node->tree->lock);
	if (last)
		free_contents(contents);
}

static struct tfs_contents *find_locked(struct tfs_node *node, unsigned generation)
{
	tfs_list_for_each (link, &node->generations)
		if (TFS_CONTAINER(link, struct tfs_contents, link)->generation == generation)
			return TFS_CONTAINER(link, struct tfs_contents, link);
	return NULL;
}

struct tfs_contents *tfs_contents_find(struct tfs_node *node, unsigned generation)
{
	struct tfs_contents *contents;

	pthread_mutex_lock(&node->tree->lock);
	contents = find_locked(node, generation);
	if (contents)
		contents->refs++;
	pthread_mutex_unlock(&node->tree->lock);
	return contents;
}

void tfs_contents_drop_replaced(struct tfs_node *node)
{
	struct tfs_contents *replaced = NULL;

	pthread_mutex_lock(&node->tree->lock);
	if (!node->busy && node->current &&
	    node->current->entry.signature != node->entry->signature) {
		replaced = node->current;
		node->current = NULL;
	}
	pthread_mutex_unlock(&node->tree->lock);
	tfs_contents_put(replaced);
}

int tfs_contents_fault(struct tfs_contents *contents, int rc, struct tfs_ctx *ctx)
{
	if (rc == -ESTALE)
		tfs_node_doubt(contents->node);
	else if (rc && rc != -EINTR)
		tfs_model_fault(contents->model, &ctx->error);
	return rc;
}

static uint64_t hash_if_nested(uint64_t hash, struct tfs_text name, size_t position)
{
	return memchr(name.data, '/', name.len) ? tfs_hash(name.data, name.len, hash + position)
						: hash;
}

/* Two models with the same hash have the same subdirectories under the same numbers. */
static uint64_t hash_layout(const struct tfs_model *model)
{
	uint64_t hash = 1;
	size_t arrays = 0;

	for (size_t i = 0; i < model->tensors.count; i++)
		hash = hash_if_nested(hash, model->tensors.items[i].name, i);
	for (size_t i = 0; i < model->metadata.count; i++)
		if (model->metadata.items[i].long_count)
			hash = hash_if_nested(hash, model->metadata.items[i].key, arrays++);
	return hash;
}

static int load(struct tfs_node *node, const struct tfs_listing *listing,
		const struct tfs_entry *entry, struct tfs_contents **out, struct tfs_ctx *ctx)
{
	struct tfs_contents *contents = calloc(1, sizeof(*contents));
	uint64_t start_ns = tfs_now_ns();
	struct tfs_model *model;
	int rc;

	if (!contents)
		return tfs_no_memory(ctx);
	pthread_mutex_init(&contents->lock, NULL);
	rc = tfs_model_load(node->tree->runtime, node->tree->disk, listing->directory, entry,
			    &contents->model, ctx);
	model = contents->model;
	if (!rc)
		rc = tfs_export_check_size(model, ctx);
	if (!rc && !(contents->array_sizes =
			     calloc(model->metadata.count + 1, sizeof(*contents->array_sizes))))
		rc = tfs_no_memory(ctx);
	if (rc) {
		free_contents(contents);
		return rc;
	}
	contents->node = node;
	contents->refs = 1;
	tfs_list_init(&contents->link);
	contents->entry = *entry;
	contents->faults_at_load = model->fault_count;
	contents->faults_hash = tfs_hash(tfs_buf_text(&model->faults), model->faults.len, 0);
	contents->layout_hash = hash_layout(model);
	for (size_t i = 0; i < model->metadata.count; i++)
		contents->has_arrays |= model->metadata.items[i].long_count > 0;
	if (model->has_passing_fault)
		contents->retry_ns = start_ns + RETRY_COST_FACTOR * (tfs_now_ns() - start_ns);
	model->log = node->tree->config.log;
	*out = contents;
	return 0;
}

/* With the lock held. False if every number is held by an old handle. */
static bool install(struct tfs_node *node, struct tfs_contents *contents)
{
	unsigned tries = 0;

	do {
		if (++tries > GENERATIONS)
			return false;
		contents->generation = node->generations_made++ % GENERATIONS;
	} while (find_locked(node, contents->generation));
	if (node->generations_made > GENERATIONS)
		node->tree->numbers_reused = true;
	if (node->layout_hash != contents->layout_hash)
		node->layout_generation = contents->generation;
	node->layout_hash = contents->layout_hash;
	contents->layout_generation = node->layout_generation;
	tfs_list_append(&node->generations, &contents->link);
	node->current = contents;
	return true;
}

/* The node is busy, so nobody else changes its contents. */
static int renew(struct tfs_node *node, const struct tfs_listing *listing,
		 const struct tfs_entry *entry, struct tfs_ctx *ctx)
{
	struct tfs_contents *old = node->current, *contents;
	bool same_files = old && old->entry.signature == entry->signature &&
			  !tfs_model_is_outdated(old->model);
	bool installed;
	int rc;

	if (same_files && (!old->retry_ns || tfs_now_ns() < old->retry_ns))
		return 0;
	rc = load(node, listing, entry, &contents, ctx);
	if (rc)
		return rc;
	if (same_files && old->faults_hash == contents->faults_hash) {
		old->retry_ns = contents->retry_ns;
		free_contents(contents);
		return 0;
	}
	if (contents->faults_at_load && contents->model->log &&
	    contents->faults_hash != node->logged_hash)
		contents->model->log(tfs_text_in(&contents->model->faults));
	node->logged_hash = contents->faults_hash;
	pthread_mutex_lock(&node->tree->lock);
	installed = install(node, contents);
	pthread_mutex_unlock(&node->tree->lock);
	tfs_contents_put(installed ? old : contents);
	return installed ? 0 : tfs_fail(ctx, ENFILE, "too many versions of the model are open");
}

/* With the lock held. A directory's files/ is the directory itself, with no models in it. */
static int add_mirror(struct tfs_node *node, struct tfs_ctx *ctx)
{
	if (node->mirror || !node->entry->is_directory)
		return 0;
	node->mirror = tfs_node_new(node->tree, node, "", TFS_ENTRY_PLAIN_FOLDER);
	if (!node->mirror)
		return tfs_no_memory(ctx);
	tfs_node_register(node->mirror, node->listing, node->entry);
	return 0;
}

int tfs_contents_current(struct tfs_node *node, struct tfs_contents **contents, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = node->tree;
	int rc;

	pthread_mutex_lock(&tree->lock);
	rc = tfs_node_await(node, ctx);
	if (!rc)
		rc = add_mirror(node, ctx);
	if (!rc && (!node->current || tfs_now_ns() >= node->fresh_until_ns)) {
		struct tfs_listing *listing = tfs_listing_get(node->listing);
		const struct tfs_entry *entry = node->entry;

		node->busy = true;
		pthread_mutex_unlock(&tree->lock);
		rc = renew(node, listing, entry, ctx);
		pthread_mutex_lock(&tree->lock);
		tfs_node_settle(node, !rc && entry->signature == node->entry->signature);
		tfs_listing_put(listing);
	}
	*contents = rc ? NULL : node->current;
	if (*contents)
		(*contents)->refs++;
	pthread_mutex_unlock(&tree->lock);
	return rc;
}
