/* The files of a model's views: which exist, their names and their sizes. */
#include "config.h"

#include <stdlib.h>

#include "tree/internal.h"
#include "view/name.h"

static struct tfs_lazy_names *names_of(const struct tfs_inode *inode)
{
	return &inode->loaded->names[tfs_inode_view(inode)->items];
}

const struct tfs_name_node *tfs_inode_name(const struct tfs_inode *inode)
{
	return inode->index ? &names_of(inode)->tree.nodes.items[inode->index] : NULL;
}

bool tfs_inode_exists(const struct tfs_inode *inode)
{
	const struct tfs_view *view = tfs_inode_view(inode);
	unsigned bit = 1U << inode->view >> 1;

	if (!view)
		return false;
	if (inode->index)
		return tfs_inode_name(inode)->marks & bit;
	return (!view->optional || inode->node->tree->config.views & bit) &&
	       tfs_view_exists(view, inode->loaded->model);
}

static struct tfs_text escaped(struct tfs_text raw, bool is_directory, char room[NAME_MAX])
{
	struct tfs_component component;

	tfs_escape_component(raw, is_directory, &component);
	return (struct tfs_text){memcpy(room, component.text, component.len), component.len};
}

static int build_names(const struct tfs_model *model, enum tfs_items items,
		       struct tfs_lazy_names *names, struct tfs_ctx *ctx)
{
	size_t count = tfs_item_count(model, items);
	int rc = tfs_name_tree_init(&names->tree, ctx);

	for (size_t item = 0; !rc && item < count; item++) {
		bool escape;
		struct tfs_text name = tfs_item_name(model, items, item, &escape);
		unsigned views = 0;

		for (unsigned i = 0; tfs_views[i]; i++)
			if (tfs_views[i]->items == items &&
			    tfs_view_shows(tfs_views[i], model, item))
				views |= 1U << i;
		names->tree.spell = escape ? escaped : NULL;
		if (views)
			rc = tfs_name_tree_add(&names->tree, name, item, views, ctx);
	}
	tfs_name_tree_finish(&names->tree);
	if (!rc && items != TFS_ITEMS_TENSORS &&
	    !(names->sizes = calloc(count + 1, sizeof(*names->sizes))))
		rc = tfs_no_memory(ctx);
	if (rc)
		tfs_name_tree_free(&names->tree);
	return rc;
}

int tfs_inode_names(const struct tfs_inode *inode, const struct tfs_name_tree **names,
		    struct tfs_ctx *ctx)
{
	struct tfs_lazy_names *lazy = names_of(inode);
	int rc = 0;

	*names = &lazy->tree;
	if (lazy->built)
		return 0;
	pthread_mutex_lock(&inode->loaded->lock);
	if (!lazy->built) {
		rc = build_names(inode->loaded->model, tfs_inode_view(inode)->items, lazy, ctx);
		lazy->built = !rc;
	}
	pthread_mutex_unlock(&inode->loaded->lock);
	return tfs_loaded_fault(inode->loaded, rc, ctx);
}

/* Where a size that is slow to find is remembered, or NULL. */
static _Atomic uint64_t *known_size(const struct tfs_inode *inode)
{
	if (!tfs_inode_view(inode)->slow_size)
		return NULL;
	if (!inode->index)
		return &inode->loaded->sizes[inode->view - 1];
	return names_of(inode)->sizes ? &names_of(inode)->sizes[tfs_inode_item(inode)] : NULL;
}

int tfs_inode_size(const struct tfs_inode *inode, uint64_t *size, struct tfs_ctx *ctx)
{
	struct tfs_model *model = inode->loaded->model;
	_Atomic uint64_t *known = known_size(inode);
	int rc;

	*size = known ? *known : 0;
	if (*size)
		return 0;
	rc = tfs_view_size(tfs_inode_view(inode), model, tfs_inode_item(inode), size, ctx);
	if (!rc && known)
		*known = *size;
	/* A damaged file stays listed and fails to open. Some tools would not open an empty one. */
	if (rc)
		*size = 1;
	return tfs_is_damage(tfs_loaded_fault(inode->loaded, rc, ctx)) ? 0 : rc;
}
