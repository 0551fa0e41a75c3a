/* Open files. A handle keeps the reading of the model that it was opened on. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "tree/internal.h"

#define STALE_TRIES 3

struct tfs_handle {
	struct tfs_inode place;
	struct tfs_source *source;
	struct tfs_readahead reader;
	enum tfs_caching caching;
};

static int open_plain(struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	struct tfs_node *node = handle->place.node;
	struct tfs_listing *listing;
	struct tfs_access shown;
	struct stat status;
	uint64_t stamp;
	int rc;

	pthread_mutex_lock(&node->tree->lock);
	listing = tfs_listing_get(node->listing);
	stamp = node->entry->stamp;
	shown = node->entry->access;
	pthread_mutex_unlock(&node->tree->lock);
	rc = tfs_file_open(node->tree->disk, listing->directory, node->name, shown, &handle->source,
			   &status, ctx);
	tfs_listing_put(listing);
	handle->caching = TFS_CACHE_ALWAYS;
	return rc == -ENOENT || (!rc && tfs_stamp_of(&status) != stamp) ? tfs_fail_stale(ctx) : rc;
}

static const struct tfs_tensor *tensor_at(const struct tfs_inode *place)
{
	if (!tfs_section_view(place->section))
		return NULL;
	return &place->loaded->model->tensors.items[tfs_section_node(place)->item];
}

static int revalidate_files(const struct tfs_model *model, size_t first, size_t end,
			    struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = first; !rc && i < end; i++)
		if (model->files.items[i].source)
			rc = tfs_source_revalidate(model->files.items[i].source, ctx);
	return rc;
}

/* A new open sees the source as it is now, without waiting for the next scan. */
static int check_current(const struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = handle->place.loaded->model;
	const struct tfs_tensor *tensor = tensor_at(&handle->place);

	if (model->live && tensor && tensor->source)
		return tfs_source_revalidate(tensor->source, ctx);
	if (tensor)
		return revalidate_files(model, tensor->file, tensor->file + 1, ctx);
	if (handle->place.section == TFS_SECTION_FILES)
		return tfs_source_revalidate(handle->source, ctx);
	/* The rest is made from all files. One that cannot be reached has not changed. */
	if (tfs_model_is_outdated(model) ||
	    revalidate_files(model, 0, model->files.count, ctx) == -ESTALE)
		return tfs_fail_stale(ctx);
	return 0;
}

static int open_in_model(struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_inode *place = &handle->place;
	const struct tfs_model *model = place->loaded->model;
	const struct tfs_tensor *tensor = tensor_at(place);
	int rc = tfs_section_open(place, &handle->source, ctx);

	if (!rc)
		rc = check_current(handle, ctx);
	if (!rc && tensor && tfs_section_view(place->section)->holds_values &&
	    !tfs_tensor_is_present(model, tensor)) {
		rc = tfs_fail(ctx, TFS_ETRUNCATED, "truncated before the end of tensor %.*s",
			      TFS_QUOTE(tensor->name));
		tfs_error_set_file(ctx, model->files.items[tensor->file].name);
		/* The fault that the model opened with says it already. */
		if (model->opened_with_faults)
			return rc;
	}
	if (place->section == TFS_SECTION_ERRORS)
		handle->caching = TFS_CACHE_NEVER;
	else if (model->live || model->fault_count != place->loaded->faults_at_load)
		handle->caching = TFS_CACHE_WHILE_OPEN;
	else
		handle->caching = TFS_CACHE_ALWAYS;
	return tfs_loaded_fault(place->loaded, rc, ctx);
}

static int open_source(struct tfs_tree *tree, struct tfs_handle *handle, struct tfs_ctx *ctx)
{
	const struct tfs_inode *place = &handle->place;
	int rc;

	if (tfs_inode_is_directory(place))
		return tfs_fail(ctx, EISDIR, "a directory");
	if (!place->node)
		return tfs_open_stats(tree->runtime, &handle->source, ctx);
	rc = place->loaded ? open_in_model(handle, ctx) : open_plain(handle, ctx);
	if (rc == -ESTALE)
		tfs_node_invalidate(place->node);
	if (tree->numbers_reused && handle->caching == TFS_CACHE_ALWAYS)
		handle->caching = TFS_CACHE_WHILE_OPEN;
	return rc;
}

static void free_handle(struct tfs_handle *handle)
{
	tfs_source_put(handle->source);
	tfs_inode_put(&handle->place);
	free(handle);
}

int tfs_handle_open(struct tfs_tree *tree, uint64_t inode, struct tfs_handle **out,
		    struct tfs_ctx *ctx)
{
	struct tfs_handle *handle = calloc(1, sizeof(*handle));
	const struct tfs_tensor *tensor;
	int rc;

	if (!handle)
		return tfs_no_memory(ctx);
	rc = tfs_inode_find(tree, inode, true, &handle->place, ctx);
	if (!rc)
		rc = open_source(tree, handle, ctx);
	if (rc) {
		free_handle(handle);
		return rc;
	}
	tfs_readahead_init(&handle->reader, tree->runtime, handle->source);
	tensor = tensor_at(&handle->place);
	if (tensor && tfs_section_view(handle->place.section)->holds_values)
		tfs_readahead_follow(&handle->reader, handle->place.loaded->model, tensor,
				     &handle->place.loaded->chain);
	*out = handle;
	return 0;
}

static int follow_path(struct tfs_tree *tree, const char *path, uint64_t *inode,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	*inode = TFS_ROOT_INODE;
	for (size_t len; !rc && *path; path += len + (path[len] == '/')) {
		char name[NAME_MAX + 1];
		struct tfs_status status;

		len = strcspn(path, "/");
		if (len > NAME_MAX)
			return tfs_fail(ctx, ENOENT, "no such file");
		snprintf(name, sizeof(name), "%.*s", (int)len, path);
		if (!len || strcmp(name, ".") == 0)
			continue;
		rc = tfs_tree_lookup(tree, *inode, name, &status, ctx);
		*inode = rc ? 0 : status.stat.st_ino;
	}
	return rc;
}

int tfs_handle_open_path(struct tfs_tree *tree, const char *path, struct tfs_handle **handle,
			 struct tfs_ctx *ctx)
{
	int rc = -ESTALE;

	for (unsigned tries = 0; rc == -ESTALE && tries < STALE_TRIES; tries++) {
		uint64_t inode;

		rc = follow_path(tree, path, &inode, ctx);
		if (!rc)
			rc = tfs_handle_open(tree, inode, handle, ctx);
	}
	return rc;
}

void tfs_handle_close(struct tfs_handle *handle)
{
	if (!handle)
		return;
	tfs_readahead_end(&handle->reader);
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
	for (struct tfs_loan *loan = reply->loans; len && reply->loan_count < TFS_MAX_LOANS;
	     loan++) {
		int rc = tfs_source_lend(source, offset, len, loan, ctx);

		if (rc)
			return rc;
		if (!loan->len)
			break;
		reply->loan_count++;
		offset += loan->len;
		len -= loan->len;
	}
	if (!len)
		return 0;
	reply->copy = malloc(len);
	reply->copy_len = len;
	return reply->copy ? tfs_source_read(source, reply->copy, len, offset, ctx)
			   : tfs_no_memory(ctx);
}

int tfs_handle_read(struct tfs_handle *handle, uint64_t offset, size_t len, struct tfs_reply *reply,
		    struct tfs_ctx *ctx)
{
	int rc;

	*reply = (struct tfs_reply){0};
	tfs_readahead_note(&handle->reader, offset, len);
	rc = fill_reply(handle->source, offset, len, reply, ctx);
	if (!rc && handle->place.node)
		handle->reader.runtime->bytes_served += len;
	return handle->place.loaded ? tfs_loaded_fault(handle->place.loaded, rc, ctx) : rc;
}

void tfs_reply_free(struct tfs_reply *reply)
{
	while (reply->loan_count)
		tfs_chunk_put(reply->loans[--reply->loan_count].chunk);
	free(reply->copy);
}
