/* Walks the models of a tree, for the commands. */
#include "config.h"

#include "catalog/download.h"
#include "hub/manifest.h"
#include "tree/internal.h"

/* Folders that all link to one another can be reached by more paths than anyone could wait for. */
#define MOST_PATHS_TO_A_FOLDER 8

struct walk {
	const struct tfs_visitor *visitor;
	struct tfs_hash_table folders; /* an entry for each visit */
};

static bool is_well_known(const struct walk *walk, uint64_t number)
{
	struct tfs_hash_search search = {.hash = number};
	size_t visits = 0, unused;

	while (tfs_hash_next(&walk->folders, &search, &unused))
		visits++;
	return visits >= MOST_PATHS_TO_A_FOLDER;
}

static int visit_model(struct tfs_node *node, const struct tfs_visitor *visitor,
		       struct tfs_ctx *ctx)
{
	struct tfs_tree *tree = node->tree;
	bool is_further = tree->focus && strcmp(node->name, tree->focus) != 0 &&
			  tfs_manifest_suffix(tfs_text_of(node->name));
	const char *path = tree->focus && !is_further ? "" : node->path;
	struct tfs_model *model = NULL;
	int rc;

	if (visitor->wants && !visitor->wants(visitor->arg, path))
		return 0;
	rc = tfs_model_load(tree->runtime, tree->disk, node->listing->directory, node->entry,
			    &model, ctx);
	if (rc == -ENOMEM && !tree->focus) {
		tfs_error_set_file(ctx, path);
		visitor->unreadable(visitor->arg, ctx);
		return 0;
	}
	if (!rc)
		rc = visitor->model(visitor->arg, path, &model, ctx);
	tfs_model_free(model);
	return rc;
}

static bool is_blobs(const struct tfs_node *folder)
{
	return folder->kind == TFS_ENTRY_PLAIN_FOLDER && strcmp(folder->name, "blobs") == 0;
}

static int visit_download(const struct tfs_node *folder, const struct tfs_node *file,
			  const struct tfs_visitor *visitor, struct tfs_ctx *ctx)
{
	struct tfs_model *model;
	int rc = tfs_download_load(file->tree->runtime, file->tree->disk, file->listing,
				   file->entry, is_blobs(folder), &model, ctx);

	if (!rc && model)
		rc = visitor->download(visitor->arg, file->path, model, ctx);
	tfs_model_free(model);
	return rc;
}

static int visit_folder(struct tfs_node *folder, struct walk *walk, struct tfs_ctx *ctx);

/* The files of a directory that is a model have a SHA-256 only where a hub has put them. */
static int visit_files_of(struct tfs_node *model, struct walk *walk, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = {.disk = model->tree->disk, .directory = model->path};
	struct tfs_node *mirror;
	int rc;

	if (!model->tree->place.is_remote && !strstr(model->path, "snapshots/") &&
	    !strstr(tfs_disk_root(folder.disk), "/snapshots") && !tfs_download_depth(&folder))
		return 0;
	mirror = tfs_node_new(model->tree, model, "", TFS_ENTRY_PLAIN_FOLDER);
	if (!mirror)
		return tfs_no_memory(ctx);
	tfs_node_register(mirror, model->listing, model->entry);
	rc = visit_folder(mirror, walk, ctx);
	tfs_node_put(mirror);
	return rc;
}

static int visit_child(struct tfs_node *folder, struct tfs_node *child, struct walk *walk,
		       struct tfs_ctx *ctx)
{
	const struct tfs_visitor *visitor = walk->visitor;
	int rc;

	if (child->entry->is_unpacked)
		return visitor->download ? visit_download(folder, child, visitor, ctx) : 0;
	rc = child->kind == TFS_ENTRY_MODEL ? visit_model(child, visitor, ctx) : 0;
	if (child->kind != TFS_ENTRY_MODEL && child->entry->diagnostics) {
		tfs_fail_diagnosed(ctx, child->entry->diagnostics, child->path);
		visitor->unreadable(visitor->arg, ctx);
	}
	if (child->kind == TFS_ENTRY_FOLDER)
		return visit_folder(child, walk, ctx);
	if (rc || !visitor->download)
		return rc;
	if (child->kind == TFS_ENTRY_MODEL)
		return child->entry->is_directory ? visit_files_of(child, walk, ctx) : 0;
	if (child->kind == TFS_ENTRY_FILE)
		return visit_download(folder, child, visitor, ctx);
	if (is_blobs(child) || (folder->kind == TFS_ENTRY_PLAIN_FOLDER && !is_blobs(folder)))
		return visit_folder(child, walk, ctx);
	return 0;
}

static int visit_folder(struct tfs_node *folder, struct walk *walk, struct tfs_ctx *ctx)
{
	const struct tfs_visitor *visitor = walk->visitor;
	struct tfs_children *children;
	int rc;

	if (is_well_known(walk, folder->entry->inode))
		return 0;
	if (!tfs_hash_add(&walk->folders, folder->entry->inode, 0))
		return tfs_no_memory(ctx);
	rc = tfs_folder_children(folder, &children, ctx);
	if (rc && !tfs_ends_request(rc)) {
		tfs_error_set_file(ctx,
				   folder->path[0] ? folder->path : folder->tree->config.source);
		visitor->unreadable(visitor->arg, ctx);
		return 0;
	}
	for (size_t i = 0; !rc && i < children->count; i++)
		rc = visit_child(folder, children->nodes[i], walk, ctx);
	tfs_children_free(children);
	return rc;
}

/* Comes first, since a checksum that fails here spoils the bytes of the models under it. */
static int visit_disk(struct tfs_tree *tree, const struct tfs_visitor *visitor, struct tfs_ctx *ctx)
{
	int rc = visitor->verifies && tree->digest ? tfs_source_verify(tree->digest, ctx) : 0;
	struct tfs_model *model;

	if (rc && !visitor->download)
		return rc;
	if (!rc)
		rc = tfs_disk_check(tree->disk, visitor->download != NULL, ctx);
	if (!rc || tfs_ends_request(rc))
		return rc;
	if (!visitor->download) {
		visitor->unreadable(visitor->arg, ctx);
		return 0;
	}
	model = tfs_model_new(tree->runtime);
	if (!model)
		return tfs_no_memory(ctx);
	model->format = "file";
	tfs_model_fault(model, &ctx->error);
	rc = visitor->download(visitor->arg, "", model, ctx);
	tfs_model_free(model);
	return rc;
}

int tfs_tree_visit(struct tfs_tree *tree, const struct tfs_visitor *visitor, struct tfs_ctx *ctx)
{
	struct walk walk = {.visitor = visitor};
	int rc = visit_disk(tree, visitor, ctx);

	if (!rc)
		rc = visit_folder(tree->top, &walk, ctx);
	tfs_hash_free(&walk.folders);
	return rc;
}
