/* Reads a model when it is first entered, and again when its files have changed. */
#include "config.h"

#include <stdlib.h>

#include "base/clock.h"
#include "tree/internal.h"

#define NAME_BYTES 64 /* roughly, of a tensor in the tree of names */
#define LOGGED_NO_MEMORY 1
#define RETRY_COST_FACTOR 10 /* retries take at most this fraction of the time */

/* What a model is read from: files of a listing, or for a derived node, its origin's reading. */
struct input {
	struct tfs_listing *listing;
	struct tfs_loaded *parent;
	struct tfs_entry entry;
};

static struct tfs_loaded *find_locked(struct tfs_node *node, unsigned generation)
{
	tfs_list_for_each (link, &node->generations)
		if (TFS_CONTAINER(link, struct tfs_loaded, link)->generation == generation)
			return TFS_CONTAINER(link, struct tfs_loaded, link);
	return NULL;
}

static struct tfs_loaded *get_locked(struct tfs_loaded *loaded)
{
	if (!loaded)
		return NULL;
	loaded->refs++;
	loaded->used_ns = tfs_now_ns();
	tfs_list_remove(&loaded->recent);
	tfs_list_append(&loaded->node->tree->recent, &loaded->recent);
	return loaded;
}

/* With the lock held. */
static bool is_replaced(const struct tfs_node *node)
{
	return node->origin ? node->current->parent != node->origin->current
			    : node->current->entry.signature != node->entry->signature;
}

void tfs_loaded_drop_replaced(struct tfs_node *node)
{
	struct tfs_node *derived[TFS_DERIVED_KINDS];
	struct tfs_loaded *replaced = NULL;

	pthread_mutex_lock(&node->tree->lock);
	if (!node->busy && node->current && is_replaced(node)) {
		replaced = node->current;
		node->current = NULL;
	}
	memcpy(derived, node->derived, sizeof(derived));
	pthread_mutex_unlock(&node->tree->lock);
	tfs_loaded_put(replaced);
	for (size_t i = 0; i < TFS_DERIVED_KINDS; i++)
		if (derived[i])
			tfs_loaded_drop_replaced(derived[i]);
}

int tfs_loaded_fault(struct tfs_loaded *loaded, int rc, struct tfs_ctx *ctx)
{
	if (rc == -ESTALE)
		tfs_node_invalidate(loaded->node);
	else if (rc && rc != -EINTR)
		tfs_model_fault(loaded->model, &ctx->error);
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
	for (size_t i = 0; i < model->files.count; i++)
		hash = hash_if_nested(hash, tfs_text_of(model->files.items[i].shown_name), i);
	for (size_t i = 0; i < model->metadata.count; i++)
		if (model->metadata.items[i].long_count)
			hash = hash_if_nested(hash, model->metadata.items[i].key, arrays++);
	return hash;
}

static uint64_t hash_faults(struct tfs_model *model)
{
	struct tfs_buf lines = {0};
	uint64_t hash;

	tfs_model_copy_faults(model, &lines);
	hash = tfs_hash(tfs_buf_text(&lines), lines.len, 0);
	tfs_buf_free(&lines);
	return hash;
}

static void log_faults(struct tfs_model *model)
{
	struct tfs_buf lines = {0};

	tfs_model_copy_faults(model, &lines);
	model->log(lines.failed ? tfs_text_of("out of memory\n") : tfs_text_in(&lines));
	tfs_buf_free(&lines);
}

static uint64_t hash_identity(const struct tfs_loaded *loaded)
{
	const struct tfs_model *model = loaded->model;
	uint64_t parts[] = {loaded->entry.signature,
			    loaded->faults_hash,
			    loaded->layout_hash,
			    model->files_version,
			    loaded->parent ? loaded->parent->identity : 0,
			    0};

	/* Files that are read side by side are watched in no fixed order. */
	for (const struct tfs_watch *watch = model->watches.items;
	     watch && watch < model->watches.items + model->watches.count; watch++)
		parts[TFS_COUNT(parts) - 1] +=
			tfs_hash(watch->name, strlen(watch->name), watch->stamp);
	return tfs_hash(parts, sizeof(parts), 0) | 1;
}

static int load(struct tfs_node *node, const struct input *input, struct tfs_loaded **out,
		struct tfs_ctx *ctx)
{
	struct tfs_loaded *loaded = calloc(1, sizeof(*loaded));
	uint64_t start_ns = tfs_now_ns();
	struct tfs_model *model;
	int rc;

	if (!loaded)
		return tfs_no_memory(ctx);
	pthread_mutex_init(&loaded->lock, NULL);
	if (input->parent)
		rc = tfs_derived_load(node, input->parent->model, &input->entry, &loaded->model,
				      ctx);
	else
		rc = tfs_model_load(node->tree->runtime, node->tree->disk,
				    input->listing->directory, &input->entry, &loaded->model, ctx);
	model = loaded->model;
	if (rc) {
		tfs_loaded_free(loaded);
		return rc;
	}
	loaded->node = node;
	loaded->refs = 1;
	tfs_list_init(&loaded->link);
	tfs_list_init(&loaded->recent);
	loaded->entry = input->entry;
	if (input->parent) {
		pthread_mutex_lock(&node->tree->lock);
		loaded->parent = get_locked(input->parent);
		pthread_mutex_unlock(&node->tree->lock);
	}
	loaded->faults_at_load = model->fault_count;
	loaded->faults_hash = hash_faults(model);
	loaded->layout_hash = hash_layout(model);
	loaded->identity = hash_identity(loaded);
	loaded->bytes =
		sizeof(*loaded) + tfs_model_bytes(model) + model->tensors.count * NAME_BYTES;
	if (model->has_passing_fault)
		loaded->retry_ns = start_ns + RETRY_COST_FACTOR * (tfs_now_ns() - start_ns);
	/* That time went into waiting for a server, which may be back at any moment. */
	if (node->tree->place.is_remote)
		loaded->retry_ns = tfs_min(loaded->retry_ns, tfs_now_ns() + TFS_FRESH_NS);
	model->log = node->tree->config.log;
	*out = loaded;
	return 0;
}

/* With the lock held. False if every number is held by an old handle. */
static bool choose_generation(struct tfs_node *node, struct tfs_loaded *loaded)
{
	loaded->generation = node->dropped_generation;
	if (loaded->identity == node->dropped_identity)
		return true;
	for (unsigned tries = 0; tries < TFS_GENERATIONS; tries++) {
		loaded->generation = node->generations_made++ % TFS_GENERATIONS;
		if (!find_locked(node, loaded->generation))
			return true;
	}
	return false;
}

static bool install(struct tfs_node *node, struct tfs_loaded *loaded)
{
	if (!choose_generation(node, loaded))
		return false;
	node->dropped_identity = 0;
	if (node->generations_made > TFS_GENERATIONS)
		node->tree->numbers_reused = true;
	if (node->layout_hash != loaded->layout_hash)
		node->layout_generation = loaded->generation;
	node->layout_hash = loaded->layout_hash;
	loaded->layout_generation = node->layout_generation;
	tfs_list_append(&node->generations, &loaded->link);
	node->tree->runtime->open_models++;
	node->tree->runtime->model_bytes += loaded->bytes;
	node->current = loaded;
	return true;
}

/* The node is busy, so nobody else loads it. */
static int renew(struct tfs_node *node, const struct input *input, struct tfs_ctx *ctx)
{
	struct tfs_loaded *old = node->current, *loaded;
	bool same_files = old && old->parent == input->parent &&
			  old->entry.signature == input->entry.signature &&
			  !tfs_model_is_outdated(old->model);
	bool installed;
	int rc;

	if (same_files && (!old->retry_ns || tfs_now_ns() < old->retry_ns))
		return 0;
	rc = load(node, input, &loaded, ctx);
	if (rc == -ENOMEM && node->logged_hash != LOGGED_NO_MEMORY) {
		node->logged_hash = LOGGED_NO_MEMORY;
		tfs_error_set_file(ctx, node->path);
		tfs_tree_log(node->tree, &ctx->error);
	}
	if (rc)
		return rc;
	if (same_files && old->faults_hash == loaded->faults_hash) {
		old->retry_ns = loaded->retry_ns;
		tfs_loaded_free(loaded);
		return 0;
	}
	if (loaded->faults_at_load && loaded->model->log &&
	    loaded->faults_hash != node->logged_hash &&
	    !(input->parent && loaded->faults_hash == input->parent->faults_hash)) {
		node->tree->runtime->faults += loaded->faults_at_load;
		log_faults(loaded->model);
	}
	node->logged_hash = loaded->faults_hash;
	pthread_mutex_lock(&node->tree->lock);
	installed = install(node, loaded);
	pthread_mutex_unlock(&node->tree->lock);
	tfs_loaded_put(installed ? old : loaded);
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

/* With the lock held, which it releases meanwhile. */
static int look_again(struct tfs_node *node, struct tfs_loaded *parent, struct tfs_ctx *ctx)
{
	struct input input = {.listing = parent ? NULL : tfs_listing_get(node->listing),
			      .parent = parent,
			      .entry = parent ? parent->entry : *node->entry};
	int rc;

	node->busy = true;
	pthread_mutex_unlock(&node->tree->lock);
	if (parent)
		tfs_derived_count_neighbours(node, &input.entry);
	rc = renew(node, &input, ctx);
	pthread_mutex_lock(&node->tree->lock);
	node->busy = false;
	node->fresh_until_ns = !rc && (parent || input.entry.signature == node->entry->signature)
				       ? tfs_now_ns() + TFS_FRESH_NS
				       : 0;
	pthread_cond_broadcast(&node->tree->finished);
	tfs_listing_put(input.listing);
	return rc;
}

int tfs_loaded_current(struct tfs_node *node, struct tfs_loaded **loaded, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = node->tree;
	struct tfs_loaded *parent = NULL;
	int rc = node->origin ? tfs_loaded_current(node->origin, &parent, ctx) : 0;

	pthread_mutex_lock(&tree->lock);
	while (!rc && node->busy)
		rc = tfs_wait(&tree->finished, &tree->lock, ctx);
	if (!rc && !parent)
		rc = add_mirror(node, ctx);
	if (!rc && (!node->current || node->current->parent != parent ||
		    tfs_now_ns() >= node->fresh_until_ns))
		rc = look_again(node, parent, ctx);
	*loaded = rc ? NULL : get_locked(node->current);
	pthread_mutex_unlock(&tree->lock);
	tfs_loaded_put(parent);
	tfs_drop_idle_soon(tree);
	return rc;
}

int tfs_loaded_find(struct tfs_node *node, unsigned generation, struct tfs_loaded **loaded,
		    struct tfs_ctx *ctx)
{
	bool dropped;

	pthread_mutex_lock(&node->tree->lock);
	*loaded = get_locked(find_locked(node, generation));
	dropped = node->dropped_identity && node->dropped_generation == generation;
	pthread_mutex_unlock(&node->tree->lock);
	return dropped ? tfs_loaded_current(node, loaded, ctx) : 0;
}
