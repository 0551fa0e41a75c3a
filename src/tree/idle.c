/* Gives back what nobody uses: descriptors, and models past their budget. Closing may stall. */
#include "config.h"

#include <stdlib.h>

#include "tree/internal.h"

/* So that a few models that are each over the budget are not read again at every use. */
#define RECENT_MODELS 8
#define RECENT_NS (60 * TFS_NS_PER_SECOND)

struct sweep {
	struct tfs_job job;
	struct tfs_tree *tree;
	bool closes_descriptors;
};

static bool is_over_budget(const struct tfs_tree *tree)
{
	return tree->runtime->model_bytes > tree->runtime->config.model_bytes;
}

/* Damage that a read found would be forgotten, and its bytes served again. */
static bool may_drop(const struct tfs_loaded *loaded)
{
	struct tfs_node *node = loaded->node;

	return loaded == node->current && loaded->refs == 1 && !node->busy &&
	       tfs_node_owner(node)->refs &&
	       !(loaded->model->has_damage && loaded->model->fault_count != loaded->faults_at_load);
}

/* Takes the reading from its node, and a reference to the node. NULL if none is to go. */
static struct tfs_loaded *take_idle(struct tfs_tree *tree)
{
	struct tfs_loaded *taken = NULL;
	size_t left;

	pthread_mutex_lock(&tree->lock);
	left = tree->runtime->open_models;
	tfs_list_for_each (link, &tree->recent) {
		struct tfs_loaded *loaded = TFS_CONTAINER(link, struct tfs_loaded, recent);

		if (!is_over_budget(tree) ||
		    (left-- <= RECENT_MODELS && tfs_now_ns() - loaded->used_ns < RECENT_NS))
			break;
		if (may_drop(loaded)) {
			taken = loaded;
			break;
		}
	}
	if (taken) {
		taken->node->current = NULL;
		taken->node->dropped_identity = taken->identity;
		taken->node->dropped_generation = taken->generation;
		tfs_node_owner(taken->node)->refs++;
		tfs_loaded_unlist(taken);
	}
	pthread_mutex_unlock(&tree->lock);
	return taken;
}

static void sweep(struct tfs_job *job, struct tfs_ctx *ctx)
{
	struct sweep work = *TFS_CONTAINER(job, struct sweep, job);
	struct tfs_loaded *idle;

	free(job);
	work.tree->sweep_is_queued = false;
	while (!tfs_check_cancel(ctx) && (idle = take_idle(work.tree))) {
		struct tfs_node *node = idle->node;

		tfs_loaded_free(idle);
		tfs_node_put(node);
	}
	if (work.closes_descriptors)
		tfs_disk_close_idle(work.tree->disk);
}

static void submit(struct tfs_tree *tree, bool closes_descriptors)
{
	struct sweep *work = malloc(sizeof(*work));

	if (work)
		*work = (struct sweep){{.run = sweep}, tree, closes_descriptors};
	if (work && tfs_pool_submit_first(tree->runtime->pool, &work->job))
		return;
	tree->sweep_is_queued = false;
	free(work);
}

void tfs_drop_idle_soon(struct tfs_tree *tree)
{
	if (is_over_budget(tree) && tree->runtime->open_models > RECENT_MODELS &&
	    !atomic_exchange(&tree->sweep_is_queued, true))
		submit(tree, false);
}

void tfs_tree_sweep(struct tfs_tree *tree)
{
	submit(tree, true);
}
