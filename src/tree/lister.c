/*
 * A listing needs every file of a folder, and a call on stalled storage cannot be left. So a thread
 * of its own scans the folder, and if that stalls, another starts over and skips what held it.
 */
#include "config.h"

#include <stdlib.h>

#include "tree/internal.h"

#define MOST_LISTERS 8 /* of one folder */

struct lister {
	struct tfs_node *folder;
	uint64_t number;
};

static bool is_superseded(void *arg)
{
	const struct lister *lister = arg;

	return lister->folder->folder->lister_number != lister->number ||
	       lister->folder->tree->stopping;
}

static void *list(void *arg)
{
	struct lister *lister = arg;
	struct tfs_folder_state *state = lister->folder->folder;
	struct tfs_tree *tree = lister->folder->tree;
	struct tfs_ctx ctx = {.cancelled = is_superseded, .cancel_arg = lister};
	int rc = tfs_folder_scan(lister->folder, true, &ctx);

	pthread_mutex_lock(&tree->lock);
	state->listers--;
	if (state->lister_number == lister->number) {
		state->lister_number = 0;
		state->result = rc;
		state->results_given++;
	}
	pthread_mutex_unlock(&tree->lock);
	tfs_node_put(lister->folder);
	free(lister);
	pthread_mutex_lock(&tree->lock);
	tree->listers--;
	pthread_cond_broadcast(&tree->finished);
	pthread_mutex_unlock(&tree->lock);
	return NULL;
}

/* With the lock held. */
static bool start_lister(struct tfs_node *folder)
{
	struct tfs_folder_state *state = folder->folder;
	struct lister *lister = malloc(sizeof(*lister));
	pthread_t thread;

	if (!lister)
		return false;
	*lister = (struct lister){folder, ++folder->tree->scans_begun};
	if (!tfs_thread_start(&thread, list, lister)) {
		free(lister);
		return false;
	}
	pthread_detach(thread);
	folder->refs++;
	folder->tree->listers++;
	state->listers++;
	state->lister_number = folder->tree->scans_begun;
	state->lister_start_ns = tfs_now_ns();
	return true;
}

static bool needs_lister(struct tfs_folder_state *state)
{
	return !state->lister_number || (state->listers < MOST_LISTERS &&
					 tfs_stalled_at(&state->stalls) > state->lister_start_ns);
}

int tfs_lister_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx)
{
	struct tfs_folder_state *state = folder->folder;
	struct tfs_tree *tree = folder->tree;
	bool threaded = tree->config.mount_point;
	uint64_t results;
	int rc = 0;

	pthread_mutex_lock(&tree->lock);
	results = state->results_given;
	while (!rc && threaded && results == state->results_given &&
	       tfs_now_ns() >= folder->fresh_until_ns) {
		threaded = !needs_lister(state) || start_lister(folder);
		if (threaded)
			rc = tfs_wait(&tree->finished, &tree->lock, ctx);
	}
	if (!rc && results != state->results_given && state->result) {
		errno = -state->result;
		rc = tfs_fail_errno(ctx, "list");
	}
	pthread_mutex_unlock(&tree->lock);
	if (rc)
		return rc;
	return threaded ? tfs_folder_copy(folder, children, ctx)
			: tfs_folder_children(folder, children, ctx);
}

void tfs_listers_stop(struct tfs_tree *tree)
{
	pthread_mutex_lock(&tree->lock);
	tree->stopping = true;
	while (tree->listers)
		pthread_cond_wait(&tree->finished, &tree->lock);
	pthread_mutex_unlock(&tree->lock);
}
