/* Opens SOURCE, which is a directory, a model or an archive. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "archive/archive.h"
#include "format/identify.h"
#include "format/mismatch.h"
#include "tree/disks.h"
#include "tree/internal.h"

/* Makes the top folder, and looks in it for a model under the name `focus`. */
static int open_top(struct tfs_tree *tree, const char *folder, bool *is_model, struct tfs_ctx *ctx)
{
	struct tfs_file_info info;
	int rc = tfs_disk_stat(tree->disk, folder, "", &info, ctx);

	if (rc)
		return rc;
	tree->top_entry = tfs_folder_entry(&info);
	tree->top = tfs_node_new(tree, NULL, folder, TFS_ENTRY_FOLDER);
	if (!tree->top)
		return tfs_no_memory(ctx);
	tfs_node_register(tree->top, NULL, &tree->top_entry);
	rc = tfs_folder_scan(tree->top, false, ctx);
	*is_model = tree->top->folder->child_count > 0;
	return rc;
}

/* The file is sound, so this is wrong usage whatever it is. */
static int refuse_file(struct tfs_tree *tree, struct tfs_ctx *ctx)
{
	struct tfs_identity identity;
	struct tfs_source *file = NULL;
	bool is_known =
		!tfs_file_open(tree->disk, "", tree->focus, TFS_NOBODY, &file,
			       &(struct tfs_file_info){0}, ctx) &&
		!tfs_identify(tree->runtime, file, tree->focus, &identity, ctx) &&
		tfs_fail_if_unsupported((struct tfs_text){(char *)identity.head, identity.head_len},
					tfs_without_compression(tfs_text_of(tree->focus)), ctx);

	tfs_source_put(file);
	if (!is_known)
		return tfs_cure(
			ctx,
			tfs_fail(ctx, EINVAL, "neither a directory nor a model nor an archive"),
			"give the directory that holds it");
	ctx->error.code = EINVAL;
	return -EINVAL;
}

/* Starts again, with the folder that the file holds as SOURCE, or with a model `inside` that. */
static int enter_archive(struct tfs_tree *tree, const char *inside, bool *is_model,
			 struct tfs_ctx *ctx)
{
	const char *slash = inside ? strrchr(inside, '/') : NULL;
	char folder[PATH_MAX];
	int rc = tfs_download_examine(tree->runtime, tree->disk, tree->focus, &tree->digest, ctx);

	if (!rc)
		rc = tfs_archive_disk_new(tree->runtime, tree->focus, tree->config.log, &tree->disk,
					  ctx);
	if (rc == -EINVAL)
		return refuse_file(tree, ctx);
	if (rc)
		return rc;
	tfs_node_put(tree->top);
	tree->top = NULL;
	tree->last_serial = 0;
	free(tree->focus);
	tree->focus = strdup(slash ? slash + 1 : inside ? inside : ".");
	snprintf(folder, sizeof(folder), "%.*s", slash ? (int)(slash - inside) : 0,
		 slash ? inside : "");
	rc = tree->focus ? open_top(tree, folder, is_model, ctx) : tfs_no_memory(ctx);
	return rc || *is_model || !inside ? rc
					  : tfs_fail(ctx, ENOENT, "the archive has no such model");
}

static int open_disk(struct tfs_tree *tree, struct tfs_ctx *ctx)
{
	const struct tfs_tree_config *config = &tree->config;
	int rc = tfs_disk_open(tree->runtime, config->source,
			       &(struct tfs_disk_config){config->mount_point,
							 config->links_inside_only, config->shared},
			       &tree->place, ctx);

	if (!rc && !tree->place.is_remote)
		stat(config->source, &tree->source_status);
	tree->disk = tree->place.disk;
	tree->focus = rc ? NULL : strdup(tree->place.name);
	return rc || tree->focus ? rc : tfs_no_memory(ctx);
}

static int check_exists(struct tfs_tree *tree, struct tfs_ctx *ctx)
{
	int rc = tfs_disk_stat(tree->disk, "", tree->focus, &(struct tfs_file_info){0}, ctx);

	if (rc != -ENOENT && rc != -ENOLINK)
		return rc;
	errno = ENOENT;
	return tfs_cure(ctx, tfs_fail_errno(ctx, "open"), "check the path");
}

static int open_source(struct tfs_tree *tree, struct tfs_ctx *ctx)
{
	int rc = open_disk(tree, ctx);
	const char *inside = tree->place.inside[0] ? tree->place.inside : NULL;
	bool is_model = false;

	if (!rc)
		rc = open_top(tree, "", &is_model, ctx);
	if (!rc && !is_model)
		rc = check_exists(tree, ctx);
	/* A tar file starts with a member's name, which may look like the magic of a model. */
	if (!rc && strcmp(tree->focus, ".") != 0 &&
	    (!is_model || inside || tfs_is_tar_file(tree->runtime, tree->disk, tree->focus)))
		rc = enter_archive(tree, inside, &is_model, ctx);
	if (rc || (is_model && !tree->config.unpack))
		return rc;
	tree->unpack = tree->config.unpack;
	if (is_model && strcmp(tree->focus, ".") != 0)
		tree->unpacked_focus = tree->focus;
	else
		free(tree->focus);
	tree->focus = NULL;
	tfs_node_invalidate(tree->top);
	return 0;
}

int tfs_tree_new(const struct tfs_tree_config *config, struct tfs_tree **out, struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = calloc(1, sizeof(*tree));
	int rc;

	if (!tree)
		return tfs_no_memory(ctx);
	tree->config = *config;
	pthread_mutex_init(&tree->lock, NULL);
	pthread_cond_init(&tree->finished, NULL);
	tfs_list_init(&tree->recent);
	tfs_list_init(&tree->kept);
	tree->runtime = tfs_runtime_new(&config->runtime);
	if (config->watch)
		config->watch(tree->runtime);
	rc = tree->runtime ? open_source(tree, ctx) : tfs_no_memory(ctx);
	if (config->watch)
		config->watch(NULL);
	if (rc) {
		tfs_error_set_file(ctx, tree->place.is_remote ? tree->place.label : config->source);
		if (rc == -ENOENT && !tree->place.is_remote)
			ctx->error.cure = "check the path";
		tfs_tree_free(tree);
	}
	*out = rc ? NULL : tree;
	return rc;
}

void tfs_tree_free(struct tfs_tree *tree)
{
	if (!tree)
		return;
	tfs_listers_stop(tree);
	if (tree->runtime)
		tfs_pool_drain(tree->runtime->pool);
	tfs_node_put(tree->top);
	tfs_source_put(tree->digest);
	tfs_disk_free(tree->disk);
	tfs_runtime_free(tree->runtime);
	pthread_cond_destroy(&tree->finished);
	pthread_mutex_destroy(&tree->lock);
	free(tree->focus);
	free(tree->unpacked_focus);
	free(tree);
}

struct tfs_runtime *tfs_tree_runtime(const struct tfs_tree *tree)
{
	return tree->runtime;
}

struct tfs_disk *tfs_tree_disk(const struct tfs_tree *tree)
{
	return tree->disk;
}

const char *tfs_tree_label(const struct tfs_tree *tree)
{
	return tree->place.label;
}

bool tfs_tree_is_shared(const struct tfs_tree *tree)
{
	return tree->config.shared;
}

bool tfs_tree_is_model(const struct tfs_tree *tree)
{
	return tree->focus != NULL;
}

static bool has_bytes(const struct tfs_model *model)
{
	for (size_t i = 0; i < model->tensors.count; i++)
		if (tfs_tensor_is_present(model, &model->tensors.items[i]))
			return true;
	return false;
}

/* With layout=plain, a model is readable if any of its files is. */
static int preload_unpacked(struct tfs_tree *tree, bool *readable, struct tfs_ctx *ctx)
{
	struct tfs_children *files;
	int rc = tfs_folder_children(tree->top, &files, ctx);

	*readable = false;
	for (size_t i = 0; !rc && !*readable && i < files->count; i++) {
		if (files->nodes[i]->is_unpacked)
			rc = tfs_unpacked_probe(files->nodes[i], readable, ctx);
	}
	tfs_children_free(files);
	return rc;
}

int tfs_tree_preload(struct tfs_tree *tree, bool *readable, struct tfs_ctx *ctx)
{
	struct tfs_inode root;
	int rc;

	if (tree->unpacked_focus)
		return preload_unpacked(tree, readable, ctx);
	rc = tfs_inode_find(tree, TFS_ROOT_INODE, false, &root, ctx);
	if (!rc && root.node->kind == TFS_ENTRY_MODEL)
		rc = tfs_loaded_current(root.node, &root.loaded, ctx);
	*readable = !root.loaded || !root.loaded->faults_at_load || has_bytes(root.loaded->model);
	tfs_inode_put(&root);
	return rc;
}

uint64_t tfs_tree_stored_bytes(struct tfs_tree *tree)
{
	uint64_t bytes;

	pthread_mutex_lock(&tree->lock);
	bytes = tree->top->folder->stored_bytes;
	pthread_mutex_unlock(&tree->lock);
	return bytes;
}
