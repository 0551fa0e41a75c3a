/* Open files. A handle keeps the reading of the model that it was opened on. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "tree/internal.h"

#define STALE_TRIES 3

struct tfs_handle {
	struct tfs_inode inode;
	struct tfs_source *source;
	struct tfs_readahead ahead;
	struct tfs_holds holds;
	enum tfs_caching caching;
};

static int open_plain(struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	struct tfs_node *node = handle->inode.node;
	struct tfs_listing *listing;
	struct tfs_access shown;
	struct tfs_file_info info;
	uint64_t stamp;
	int rc;

	pthread_mutex_lock(&node->tree->lock);
	listing = tfs_listing_get(node->listing);
	stamp = node->entry->stamp;
	shown = node->entry->access;
	pthread_mutex_unlock(&node->tree->lock);
	rc = tfs_file_open(node->tree->disk, listing->directory, node->name, shown, &handle->source,
			   &info, ctx);
	tfs_listing_put(listing);
	handle->caching = TFS_CACHE_ALWAYS;
	if (rc == -ENOENT || (!rc && info.stamp != stamp))
		return tfs_fail_stale(ctx);
	return rc ? rc : tfs_source_revalidate(handle->source, ctx);
}

static int open_unpacked(struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_unpacked *file = &handle->inode.node->unpacked;
	int rc = tfs_unpacked_open(handle->inode.node, &handle->source, ctx);

	handle->caching =
		file->was_dropped || file->failed_reads ? TFS_CACHE_WHILE_OPEN : TFS_CACHE_ALWAYS;
	return rc;
}

/* The tensor that the file is a view of, or NULL. */
static const struct tfs_tensor *tensor_at(const struct tfs_inode *inode)
{
	if (tfs_inode_view(inode)->items != TFS_ITEMS_TENSORS)
		return NULL;
	return &inode->loaded->model->tensors.items[tfs_inode_item(inode)];
}

static int revalidate(struct tfs_source *source, const struct tfs_model_file *file,
		      struct tfs_ctx *ctx)
{
	int rc = tfs_source_revalidate(source, ctx);

	if (rc)
		tfs_error_set_file(ctx, file->name);
	return rc;
}

/* A new open sees the source as it is now, without waiting for the next scan. */
static int check_current(const struct tfs_inode *inode, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = inode->loaded->model;
	const struct tfs_model_file *files = model->files.items;
	const struct tfs_view *view = tfs_inode_view(inode);
	const struct tfs_tensor *tensor = tensor_at(inode);
	int rc = 0;

	if (model->parent && tfs_model_is_outdated(model))
		return tfs_fail_stale(ctx);
	if (tensor && (model->live || view->holds_values))
		rc = revalidate(tensor->source, &files[tensor->file], ctx);
	if (rc || (tensor && model->live))
		return rc;
	if (tensor || view->items == TFS_ITEMS_FILES) {
		files += tensor ? tensor->file : tfs_inode_item(inode);
		return revalidate(files->source, files, ctx);
	}
	/* The rest is made from all files. One that cannot be reached has not changed. */
	for (size_t i = 0; rc != -ESTALE && i < model->files.count; i++)
		rc = tfs_source_revalidate(files[i].source, ctx);
	return rc == -ESTALE || tfs_model_is_outdated(model) ? tfs_fail_stale(ctx) : 0;
}

static int open_in_model(struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_inode *inode = &handle->inode;
	struct tfs_model *model = inode->loaded->model;
	const struct tfs_view *view = tfs_inode_view(inode);
	const struct tfs_tensor *tensor = tensor_at(inode);
	int rc = view->open(model, tfs_inode_item(inode), &handle->source, ctx);

	if (!rc)
		rc = check_current(inode, ctx);
	if (!rc && tensor && view->holds_values && !tfs_tensor_is_present(model, tensor)) {
		rc = tfs_fail(ctx, TFS_ETRUNCATED, "truncated before the end of tensor %.*s",
			      TFS_QUOTE(tensor->name));
		tfs_error_set_file(ctx, model->files.items[tensor->file].name);
		/* The fault that the model opened with says it already. */
		if (model->opened_with_faults)
			return rc;
	}
	if (view->live)
		handle->caching = TFS_CACHE_NEVER;
	else if (model->live || model->fault_count != inode->loaded->faults_at_load)
		handle->caching = TFS_CACHE_WHILE_OPEN;
	else
		handle->caching = TFS_CACHE_ALWAYS;
	return tfs_loaded_fault(inode->loaded, rc, ctx);
}

static int open_source(struct tfs_tree *tree, struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_inode *inode = &handle->inode;
	int rc;

	if (tfs_inode_is_directory(inode))
		return tfs_fail(ctx, EISDIR, "a directory");
	if (!inode->node)
		return tfs_open_own_file(tree, inode->index, &handle->source, ctx);
	ctx->holds = &handle->holds;
	if (inode->loaded)
		rc = open_in_model(handle, ctx);
	else
		rc = inode->node->is_unpacked ? open_unpacked(handle, ctx)
					      : open_plain(handle, ctx);
	ctx->holds = NULL;
	if (rc == -ESTALE)
		tfs_node_invalidate(inode->node);
	if (tree->numbers_reused && handle->caching == TFS_CACHE_ALWAYS)
		handle->caching = TFS_CACHE_WHILE_OPEN;
	return rc;
}

static void free_handle(struct tfs_handle *handle)
{
	tfs_source_put(handle->source);
	tfs_holds_release(&handle->holds);
	tfs_inode_put(&handle->inode);
	free(handle);
}

int tfs_handle_open(struct tfs_tree *tree, uint64_t number, struct tfs_handle **out,
		    struct tfs_ctx *ctx)
{
	struct tfs_handle *handle = calloc(1, sizeof(*handle));
	int rc;

	if (!handle)
		return tfs_no_memory(ctx);
	rc = tfs_inode_find(tree, number, true, &handle->inode, ctx);
	if (!rc)
		rc = open_source(tree, handle, ctx);
	if (rc) {
		free_handle(handle);
		return rc;
	}
	tfs_readahead_init(&handle->ahead, tree->runtime, handle->source);
	if (handle->inode.view && tfs_inode_view(&handle->inode)->holds_values)
		tfs_readahead_follow(&handle->ahead, handle->inode.loaded->model->chain,
				     tfs_inode_item(&handle->inode));
	*out = handle;
	return 0;
}

static int follow_path(struct tfs_tree *tree, const char *path, uint64_t *number,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	*number = TFS_ROOT_INODE;
	for (size_t len; !rc && *path; path += len + (path[len] == '/')) {
		char name[NAME_MAX + 1];
		struct tfs_status status;

		len = strcspn(path, "/");
		if (len > NAME_MAX)
			return tfs_fail(ctx, ENOENT, "no such file");
		snprintf(name, sizeof(name), "%.*s", (int)len, path);
		if (!len || strcmp(name, ".") == 0)
			continue;
		rc = tfs_tree_lookup(tree, *number, name, &status, ctx);
		*number = rc ? 0 : status.stat.st_ino;
	}
	return rc;
}

int tfs_handle_open_path(struct tfs_tree *tree, const char *path, struct tfs_handle **handle,
			 struct tfs_ctx *ctx)
{
	int rc = -ESTALE;

	for (unsigned tries = 0; rc == -ESTALE && tries < STALE_TRIES; tries++) {
		uint64_t number;

		rc = follow_path(tree, path, &number, ctx);
		if (!rc)
			rc = tfs_handle_open(tree, number, handle, ctx);
	}
	return rc;
}

void tfs_handle_close(struct tfs_handle *handle)
{
	if (!handle)
		return;
	tfs_readahead_end(&handle->ahead);
	free_handle(handle);
}

enum tfs_caching tfs_handle_caching(const struct tfs_handle *handle)
{
	return handle->caching;
}

struct tfs_source *tfs_handle_source(const struct tfs_handle *handle)
{
	return handle->source;
}

static int fill_reply(struct tfs_source *source, uint64_t offset, size_t len,
		      struct tfs_reply *reply, struct tfs_ctx *ctx)
{
	for (struct tfs_chunk_ref *ref = reply->refs; len && reply->ref_count < TFS_MAX_REFS;
	     ref++) {
		int rc = tfs_source_pin(source, offset, len, ref, ctx);

		if (rc)
			return rc;
		if (!ref->chunk || !tfs_chunk_data(ref->chunk)) {
			tfs_chunk_put(ref->chunk);
			break;
		}
		reply->ref_count++;
		offset += ref->len;
		len -= ref->len;
	}
	if (!len)
		return 0;
	reply->copy = malloc(len);
	reply->copy_len = len;
	return reply->copy ? tfs_source_read(source, reply->copy, len, offset, ctx)
			   : tfs_no_memory(ctx);
}

static void report_failed_read(const struct tfs_inode *inode, int rc, struct tfs_ctx *ctx)
{
	if (inode->loaded)
		tfs_loaded_fault(inode->loaded, rc, ctx);
	if (inode->node->is_unpacked && tfs_is_damage(rc)) {
		inode->node->unpacked.failed_reads = true;
		tfs_unpacked_fault(inode->node, ctx);
	} else if (!inode->loaded || rc == -ESTALE) {
		tfs_log_failed_read(inode->node, ctx);
	}
}

int tfs_handle_read(struct tfs_handle *handle, uint64_t offset, size_t len, struct tfs_reply *reply,
		    struct tfs_ctx *ctx)
{
	int rc;

	*reply = (struct tfs_reply){0};
	ctx->sequential = tfs_readahead_note(&handle->ahead, offset, len);
	rc = fill_reply(handle->source, offset, len, reply, ctx);
	if (!rc && handle->inode.node)
		handle->ahead.runtime->bytes_served += len;
	if (rc && rc != -EINTR && handle->inode.node)
		report_failed_read(&handle->inode, rc, ctx);
	return rc;
}

void tfs_reply_free(struct tfs_reply *reply)
{
	while (reply->ref_count)
		tfs_chunk_put(reply->refs[--reply->ref_count].chunk);
	free(reply->copy);
}
