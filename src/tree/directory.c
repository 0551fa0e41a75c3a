/* Looking up and listing names, in folders and in models alike. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "tree/internal.h"

/*
 * Cursors. From FIRST_CHILD on they count a folder's children or a model's sections, or are one
 * more than the last node of a name tree that was given.
 */
enum {
	DOT,
	DOT_DOT,
	STATS,
	FIRST_CHILD
};

struct tfs_directory {
	struct tfs_tree *tree;
	uint64_t inode;
	struct tfs_inode place;
	struct tfs_children *children;	   /* of a folder */
	const struct tfs_name_tree *names; /* of a section */
};

static void leave(struct tfs_directory *directory)
{
	tfs_children_put(directory->children);
	tfs_inode_put(&directory->place);
}

static int enter(struct tfs_tree *tree, uint64_t inode, struct tfs_directory *directory,
		 struct tfs_ctx *ctx)
{
	struct tfs_inode *place = &directory->place;
	int rc;

	*directory = (struct tfs_directory){.tree = tree, .inode = inode};
	rc = tfs_inode_find(tree, inode, true, place, ctx);
	if (rc)
		return rc;
	if (!tfs_inode_is_directory(place))
		return tfs_fail(ctx, ENOTDIR, "not a directory");
	if (!place->node)
		return 0;
	if (place->section != TFS_SECTION_SELF)
		return tfs_section_names(place, &directory->names, ctx);
	if (place->node->kind == TFS_ENTRY_MODEL)
		return tfs_loaded_current(place->node, &place->loaded, ctx);
	return tfs_folder_children(place->node, &directory->children, ctx);
}

/* A child's place borrows the directory's references. */
static struct tfs_inode section_place(const struct tfs_directory *directory,
				      enum tfs_section_id section)
{
	struct tfs_inode place = directory->place;

	if (section == TFS_SECTION_FILES && place.loaded->entry.is_directory)
		return (struct tfs_inode){.node = place.node->mirror};
	place.section = section;
	return place;
}

static bool find_in_section(const struct tfs_directory *directory, struct tfs_text name,
			    struct tfs_inode *child)
{
	const char *suffix = tfs_section_suffix(directory->place.section);
	bool is_file = tfs_text_ends(name, suffix);

	name.len -= is_file ? strlen(suffix) : 0;
	*child = directory->place;
	child->index = tfs_name_tree_find(directory->names, child->index, name, !is_file);
	return child->index && tfs_section_shows(child->section, tfs_section_node(child));
}

static bool find_child(const struct tfs_directory *directory, const char *name,
		       struct tfs_inode *child)
{
	if (!directory->place.node) {
		*child = (struct tfs_inode){.index = TFS_STATS_FILE};
		return strcmp(name, TFS_STATS_FILE_NAME) == 0;
	}
	if (directory->names)
		return find_in_section(directory, tfs_text_of(name), child);
	if (directory->children) {
		*child = (struct tfs_inode){.node = tfs_children_find(directory->children, name)};
		return child->node != NULL;
	}
	for (enum tfs_section_id section = TFS_SECTION_SUMMARY; section < TFS_SECTION_COUNT;
	     section++) {
		if (strcmp(name, tfs_section_name(section)) == 0) {
			*child = section_place(directory, section);
			return tfs_section_exists(directory->place.loaded, section);
		}
	}
	return false;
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
		rc = find_child(&directory, name, &child)
			     ? tfs_inode_stat(tree, &child, status, ctx)
			     : tfs_fail(ctx, ENOENT, "no such file");
	leave(&directory);
	return rc;
}

int tfs_directory_open(struct tfs_tree *tree, uint64_t inode, struct tfs_directory **out,
		       struct tfs_ctx *ctx)
{
	struct tfs_directory *directory = malloc(sizeof(*directory));
	int rc = directory ? enter(tree, inode, directory, ctx) : tfs_no_memory(ctx);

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
	struct tfs_inode parent = directory->place;
	uint64_t inode;

	if (!parent.node || directory->inode == TFS_ROOT_INODE)
		return TFS_ROOT_INODE;
	if (parent.section != TFS_SECTION_SELF) {
		if (parent.index)
			parent.index = tfs_section_node(&parent)->parent;
		else
			parent.section = TFS_SECTION_SELF;
		return tfs_inode_number(&parent);
	}
	parent = (struct tfs_inode){
		.node = tfs_node_find(directory->tree, parent.node->parent_serial)};
	inode = parent.node ? tfs_inode_number(&parent) : TFS_ROOT_INODE;
	tfs_inode_put(&parent);
	return inode;
}

static void set_name(struct tfs_dirent *entry, struct tfs_text name, const char *suffix)
{
	size_t len = tfs_min(name.len, NAME_MAX - strlen(suffix));

	memcpy(mempcpy(entry->name, name.data, len), suffix, strlen(suffix) + 1);
}

static bool next_in_section(const struct tfs_directory *directory, uint64_t *position,
			    struct tfs_inode *child, struct tfs_dirent *entry)
{
	const struct tfs_name_node *nodes = directory->names->nodes.items;
	struct tfs_component room;
	uint32_t at;

	*child = directory->place;
	if (*position >= directory->names->nodes.count ||
	    (*position && nodes[*position].parent != child->index))
		return false;
	at = *position ? nodes[*position].next_sibling : nodes[child->index].first_child;
	while (at && !tfs_section_shows(child->section, &nodes[at]))
		at = nodes[at].next_sibling;
	if (!at)
		return false;
	*position = child->index = at;
	set_name(entry, tfs_name_tree_name(directory->names, &nodes[at], &room),
		 nodes[at].is_directory ? "" : tfs_section_suffix(child->section));
	return true;
}

static bool next_child(const struct tfs_directory *directory, uint64_t *position,
		       struct tfs_inode *child, struct tfs_dirent *entry)
{
	if (!directory->place.node) {
		*child = (struct tfs_inode){.index = TFS_STATS_FILE};
		set_name(entry, tfs_text_of(TFS_STATS_FILE_NAME), "");
		return (*position)++ == 0;
	}
	if (directory->names)
		return next_in_section(directory, position, child, entry);
	if (directory->children) {
		if (*position >= directory->children->count)
			return false;
		*child = (struct tfs_inode){.node = directory->children->nodes[(*position)++]};
		set_name(entry, tfs_text_of(child->node->name), "");
		return true;
	}
	while (++*position < TFS_SECTION_COUNT) {
		enum tfs_section_id section = (enum tfs_section_id)(*position);

		if (tfs_section_exists(directory->place.loaded, section)) {
			*child = section_place(directory, section);
			set_name(entry, tfs_text_of(tfs_section_name(section)), "");
			return true;
		}
	}
	return false;
}

static bool name_only(struct tfs_dirent *entry, uint64_t inode, bool is_directory)
{
	entry->status = (struct tfs_status){
		.stat = {.st_ino = inode, .st_mode = is_directory ? S_IFDIR : S_IFREG}};
	entry->complete = false;
	return true;
}

bool tfs_directory_next(struct tfs_directory *directory, uint64_t *cursor, bool with_status,
			struct tfs_dirent *entry)
{
	static const char *const fixed_names[] = {".", "..", TFS_STATS_DIRECTORY_NAME};
	struct tfs_inode child;
	uint64_t position;
	bool cheap;

	if (*cursor == STATS && directory->inode != TFS_ROOT_INODE)
		++*cursor;
	if (*cursor < FIRST_CHILD) {
		position = (*cursor)++;
		set_name(entry, tfs_text_of(fixed_names[position]), "");
		if (position == STATS)
			return name_only(entry, TFS_STATS_DIRECTORY, true);
		return name_only(
			entry, position == DOT ? directory->inode : parent_inode(directory), true);
	}
	position = *cursor - FIRST_CHILD;
	if (!next_child(directory, &position, &child, entry))
		return false;
	*cursor = position + FIRST_CHILD;
	/* Other sizes take generating or decoding a whole file: too much for a listing. */
	cheap = child.section == TFS_SECTION_SELF || tfs_section_view(child.section);
	entry->complete =
		with_status && cheap &&
		!tfs_inode_stat(directory->tree, &child, &entry->status, &(struct tfs_ctx){0});
	return entry->complete ||
	       name_only(entry, tfs_inode_number(&child), tfs_inode_is_directory(&child));
}
