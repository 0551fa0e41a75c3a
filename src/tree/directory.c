/* Looking up and listing names, in folders and in models alike. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "tree/internal.h"

/*
 * Cursors. From FIRST_CHILD on they count a folder's children or a model's views, or are one
 * more than the last node of a name tree that was given. A derived child comes last, and
 * leaves the cursor at AFTER_DERIVED.
 */
#define AFTER_DERIVED UINT32_MAX
enum {
	DOT,
	DOT_DOT,
	STATS,
	FIRST_CHILD
};

struct tfs_directory {
	struct tfs_tree *tree;
	uint64_t number;
	struct tfs_inode inode;
	struct tfs_children *children;	   /* of a folder */
	const struct tfs_name_tree *names; /* of a view */
	struct tfs_inode found; /* the child that was looked for, or listed last, if it is a node */
};

static void leave(struct tfs_directory *directory)
{
	tfs_children_free(directory->children);
	tfs_inode_put(&directory->found);
	tfs_inode_put(&directory->inode);
}

static int enter(struct tfs_tree *tree, uint64_t number, struct tfs_directory *directory,
		 struct tfs_ctx *ctx)
{
	struct tfs_inode *inode = &directory->inode;
	int rc;

	*directory = (struct tfs_directory){.tree = tree, .number = number};
	rc = tfs_inode_find(tree, number, true, inode, ctx);
	if (rc)
		return rc;
	if (!tfs_inode_is_directory(inode))
		return tfs_fail(ctx, ENOTDIR, "not a directory");
	if (!inode->node)
		return 0;
	if (inode->view)
		return tfs_inode_names(inode, &directory->names, ctx);
	return inode->node->folder ? 0 : tfs_loaded_current(inode->node, &inode->loaded, ctx);
}

static bool is_folder(const struct tfs_directory *directory)
{
	return directory->inode.node && directory->inode.node->folder;
}

/* The name of the derived child that the directory may have, or NULL. */
static const char *derived_name(const struct tfs_directory *directory)
{
	if (!directory->inode.loaded || directory->inode.node->origin)
		return NULL;
	if (!directory->inode.view)
		return TFS_DEQUANTIZED_NAME;
	return tfs_inode_view(&directory->inode) == &tfs_export_view ? TFS_CONFIG_NAME : NULL;
}

/* Looks for it if `name` is its name, or NULL. */
static int find_derived(struct tfs_directory *directory, const char *name, struct tfs_ctx *ctx)
{
	const char *own = derived_name(directory);

	if (!own || (name && strcmp(name, own) != 0))
		return 0;
	if (directory->inode.view)
		return tfs_find_export_config(&directory->inode, &directory->found, ctx);
	return tfs_find_dequantized(&directory->inode, &directory->found, ctx);
}

/* A child borrows the directory's references. False if the model lacks the view. */
static bool find_view(const struct tfs_directory *directory, unsigned position,
		      struct tfs_inode *child)
{
	*child = directory->inode;
	child->view = position + 1;
	if (!tfs_inode_exists(child))
		return false;
	if (tfs_views[position] == &tfs_files_view && child->loaded->entry.is_directory)
		*child = (struct tfs_inode){.node = child->node->mirror};
	return true;
}

static bool find_in_view(const struct tfs_directory *directory, struct tfs_text name,
			 struct tfs_inode *child)
{
	const char *suffix = tfs_inode_view(&directory->inode)->suffix;
	bool is_file = tfs_text_ends(name, suffix);

	name.len -= is_file ? strlen(suffix) : 0;
	*child = directory->inode;
	child->index = tfs_name_tree_find(directory->names, child->index, name, !is_file);
	if (!child->index && !suffix[0])
		child->index =
			tfs_name_tree_find(directory->names, directory->inode.index, name, true);
	return child->index && tfs_inode_exists(child);
}

static bool find_child(const struct tfs_directory *directory, const char *name,
		       struct tfs_inode *child)
{
	int view;

	if (directory->found.node) {
		*child = directory->found;
		return true;
	}
	if (!directory->inode.node) {
		bool is_stats = strcmp(name, TFS_STATS_FILE_NAME) == 0;

		*child = (struct tfs_inode){.index = is_stats ? TFS_STATS_FILE : TFS_ERRORS_FILE};
		return is_stats || strcmp(name, TFS_ERRORS_FILE_NAME) == 0;
	}
	if (directory->names)
		return find_in_view(directory, tfs_text_of(name), child);
	if (is_folder(directory))
		return false;
	view = tfs_view_find(tfs_text_of(name));
	return view >= 0 && find_view(directory, (unsigned)view, child);
}

int tfs_tree_lookup(struct tfs_tree *tree, uint64_t parent, const char *name,
		    struct tfs_status *status, struct tfs_ctx *ctx)
{
	struct tfs_directory directory;
	struct tfs_inode child;
	int rc;

	if (parent == TFS_ROOT_INODE && strcmp(name, TFS_STATS_DIRECTORY_NAME) == 0)
		return tfs_tree_stat(tree, TFS_STATS_DIRECTORY, status, ctx);
	rc = enter(tree, parent, &directory, ctx);
	if (!rc)
		rc = is_folder(&directory) ? tfs_folder_find(directory.inode.node, name,
							     &directory.found.node, ctx)
					   : find_derived(&directory, name, ctx);
	if (!rc)
		rc = find_child(&directory, name, &child)
			     ? tfs_inode_stat(tree, &child, status, ctx)
			     : tfs_fail(ctx, ENOENT, "no such file");
	leave(&directory);
	return rc;
}

int tfs_directory_open(struct tfs_tree *tree, uint64_t number, struct tfs_directory **out,
		       struct tfs_ctx *ctx)
{
	struct tfs_directory *directory = malloc(sizeof(*directory));
	int rc = directory ? enter(tree, number, directory, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = is_folder(directory)
			     ? tfs_lister_children(directory->inode.node, &directory->children, ctx)
			     : find_derived(directory, NULL, ctx);
	if (rc)
		tfs_directory_close(directory);
	*out = rc ? NULL : directory;
	return rc;
}

void tfs_directory_close(struct tfs_directory *directory)
{
	if (directory)
		leave(directory);
	free(directory);
}

static uint64_t parent_inode(const struct tfs_directory *directory)
{
	struct tfs_inode parent = directory->inode;
	uint64_t number;

	if (!parent.node || directory->number == TFS_ROOT_INODE)
		return TFS_ROOT_INODE;
	if (parent.view) {
		if (parent.index)
			parent.index = tfs_inode_name(&parent)->parent;
		else
			parent.view = 0;
		return tfs_inode_number(&parent);
	}
	parent = (struct tfs_inode){
		.node = tfs_node_find(directory->tree, parent.node->parent_serial)};
	number = parent.node ? tfs_inode_number(&parent) : TFS_ROOT_INODE;
	tfs_inode_put(&parent);
	return number;
}

static void set_name(struct tfs_dirent *entry, struct tfs_text name, const char *suffix)
{
	size_t len = tfs_min(name.len, NAME_MAX - strlen(suffix));

	memcpy(mempcpy(entry->name, name.data, len), suffix, strlen(suffix) + 1);
}

static bool next_in_view(const struct tfs_directory *directory, uint64_t *position,
			 struct tfs_inode *child, struct tfs_dirent *entry)
{
	const struct tfs_name_node *nodes = directory->names->nodes.items;
	const char *suffix = tfs_inode_view(&directory->inode)->suffix;
	char room[NAME_MAX];
	struct tfs_text name;
	uint32_t at;

	*child = directory->inode;
	if (*position >= directory->names->nodes.count ||
	    (*position && nodes[*position].parent != child->index))
		return false;
	at = *position ? nodes[*position].next_sibling : nodes[child->index].first_child;
	while (at && !(nodes[at].marks & 1U << (child->view - 1)))
		at = nodes[at].next_sibling;
	if (!at)
		return false;
	*position = child->index = at;
	name = tfs_name_tree_name(directory->names, &nodes[at], room);
	set_name(entry, name, nodes[at].is_directory ? "" : suffix);
	return true;
}

static bool next_child(const struct tfs_directory *directory, uint64_t *position,
		       struct tfs_inode *child, struct tfs_dirent *entry)
{
	if (!directory->inode.node) {
		*child = (struct tfs_inode){.index = *position ? TFS_ERRORS_FILE : TFS_STATS_FILE};
		set_name(entry, tfs_text_of(*position ? TFS_ERRORS_FILE_NAME : TFS_STATS_FILE_NAME),
			 "");
		return (*position)++ <= directory->tree->unpack;
	}
	if (directory->names)
		return next_in_view(directory, position, child, entry);
	if (directory->children) {
		while (*position < directory->children->count &&
		       directory->children->nodes[*position]->unlisted)
			++*position;
		if (*position >= directory->children->count)
			return false;
		*child = (struct tfs_inode){.node = directory->children->nodes[(*position)++]};
		set_name(entry, tfs_text_of(child->node->name), "");
		return true;
	}
	while (*position < TFS_MAX_VIEWS && tfs_views[*position]) {
		set_name(entry, tfs_text_of(tfs_views[*position]->name), "");
		if (find_view(directory, (unsigned)(*position)++, child))
			return true;
	}
	return false;
}

static bool next_derived(const struct tfs_directory *directory, uint64_t *position,
			 struct tfs_inode *child, struct tfs_dirent *entry)
{
	if (!directory->found.node || *position == AFTER_DERIVED)
		return false;
	*position = AFTER_DERIVED;
	*child = directory->found;
	set_name(entry, tfs_text_of(derived_name(directory)), "");
	return true;
}

static bool name_only(struct tfs_dirent *entry, uint64_t number, bool is_directory)
{
	entry->status = (struct tfs_status){
		.stat = {.st_ino = number, .st_mode = is_directory ? S_IFDIR : S_IFREG}};
	entry->complete = false;
	return true;
}

static bool is_cheap_to_stat(const struct tfs_inode *inode)
{
	const struct tfs_view *view = tfs_inode_view(inode);

	if (!view)
		return !inode->node || !inode->node->is_unpacked ||
		       inode->node->unpacked.size != TFS_UNKNOWN;
	if (view->slow_size || view->live)
		return false;
	return !view->size_reads_file || tfs_inode_is_directory(inode) ||
	       !view->size_reads_file(inode->loaded->model, tfs_inode_item(inode));
}

bool tfs_directory_next(struct tfs_directory *directory, uint64_t *cursor, bool with_status,
			struct tfs_dirent *entry)
{
	static const char *const fixed_names[] = {".", "..", TFS_STATS_DIRECTORY_NAME};
	struct tfs_inode child;
	uint64_t position;

	if (*cursor == STATS && directory->number != TFS_ROOT_INODE)
		++*cursor;
	if (*cursor < FIRST_CHILD) {
		position = (*cursor)++;
		set_name(entry, tfs_text_of(fixed_names[position]), "");
		if (position == STATS)
			return name_only(entry, TFS_STATS_DIRECTORY, true);
		return name_only(
			entry, position == DOT ? directory->number : parent_inode(directory), true);
	}
	position = *cursor - FIRST_CHILD;
	if (!next_child(directory, &position, &child, entry) &&
	    !next_derived(directory, &position, &child, entry))
		return false;
	*cursor = position + FIRST_CHILD;
	if (!child.view && child.node && child.node->unreachable) {
		name_only(entry, tfs_inode_number(&child), false);
		entry->status.stat.st_mode = 0;
		return true;
	}
	entry->complete =
		with_status && is_cheap_to_stat(&child) &&
		!tfs_inode_stat(directory->tree, &child, &entry->status, &(struct tfs_ctx){0});
	return entry->complete ||
	       name_only(entry, tfs_inode_number(&child), tfs_inode_is_directory(&child));
}
