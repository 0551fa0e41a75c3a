/*
 * Inode numbers. From the top bit down: the node's serial, the view, the node of the view's
 * name tree, the generation of the reading, and a bit for a directory. So numbers follow storage
 * order, and a model that is read again gets new ones.
 */
#include "config.h"

#include <unistd.h>

#include "tree/internal.h"

#define GENERATION_SHIFT 1
#define INDEX_SHIFT (GENERATION_SHIFT + TFS_GENERATION_BITS)
#define VIEW_SHIFT (INDEX_SHIFT + 24)
#define SERIAL_SHIFT (VIEW_SHIFT + 4)
_Static_assert(TFS_MAX_NAME_NODES == 1U << (VIEW_SHIFT - INDEX_SHIFT), "the index fills its bits");
_Static_assert(TFS_MAX_VIEWS < 1U << (SERIAL_SHIFT - VIEW_SHIFT), "the views fit");
_Static_assert(SERIAL_SHIFT + TFS_SERIAL_BITS == 64, "the serial takes the rest");

#define STAT_BLOCK_BYTES 512
#define PREFERRED_READ_BYTES (128 * 1024)

static uint32_t bits(uint64_t number, unsigned from, unsigned to)
{
	return (uint32_t)(number >> from & ((UINT64_C(1) << (to - from)) - 1));
}

bool tfs_inode_is_directory(const struct tfs_inode *inode)
{
	if (!inode->node)
		return inode->index == TFS_STATS_DIRECTORY;
	if (!inode->view)
		return inode->node->kind != TFS_ENTRY_FILE;
	return inode->index ? tfs_inode_name(inode)->is_directory
			    : tfs_inode_view(inode)->items != TFS_ITEMS_NONE;
}

static bool is_root(const struct tfs_node *node)
{
	const struct tfs_tree *tree = node->tree;

	return node == tree->top || (tree->focus && node->parent_serial == tree->top->serial);
}

uint64_t tfs_inode_number(const struct tfs_inode *inode)
{
	bool is_directory = tfs_inode_is_directory(inode);
	uint64_t generation = 0;

	if (!inode->node)
		return inode->index;
	if (!inode->view)
		return is_root(inode->node) ? TFS_ROOT_INODE
					    : (uint64_t)inode->node->serial << SERIAL_SHIFT;
	if (!is_directory)
		generation = inode->loaded->generation;
	else if (inode->index)
		generation = inode->loaded->layout_generation;
	return (uint64_t)inode->node->serial << SERIAL_SHIFT | (uint64_t)inode->view << VIEW_SHIFT |
	       (uint64_t)inode->index << INDEX_SHIFT | generation << GENERATION_SHIFT |
	       is_directory;
}

void tfs_inode_put(struct tfs_inode *inode)
{
	tfs_loaded_put(inode->loaded);
	tfs_node_put(inode->node);
	*inode = (struct tfs_inode){0};
}

/* The root of a model that has gone is its empty folder. */
static int find_root(struct tfs_tree *tree, bool fresh, struct tfs_inode *inode,
		     struct tfs_ctx *ctx)
{
	void *const *only_child;
	int rc = tree->focus && fresh ? tfs_folder_scan(tree->top, false, ctx) : 0;

	pthread_mutex_lock(&tree->lock);
	only_child = tree->focus ? tree->top->folder->children : NULL;
	inode->node = only_child ? tfs_node_of_key(*only_child) : tree->top;
	inode->node->refs++;
	pthread_mutex_unlock(&tree->lock);
	return rc == -ENOENT ? 0 : rc;
}

/* The number is ours, but the model may have been read again since, so each part is checked. */
static int find_in_model(uint64_t number, bool fresh, struct tfs_inode *inode, struct tfs_ctx *ctx)
{
	const struct tfs_name_tree *names;
	int rc = 0;

	inode->view = bits(number, VIEW_SHIFT, SERIAL_SHIFT);
	if (inode->node->kind != TFS_ENTRY_MODEL || !tfs_inode_view(inode))
		return tfs_fail_stale(ctx);
	if (fresh || number & 1)
		rc = tfs_loaded_current(inode->node, &inode->loaded, ctx);
	else
		rc = tfs_loaded_find(inode->node, bits(number, GENERATION_SHIFT, INDEX_SHIFT),
				     &inode->loaded, ctx);
	if (rc || !inode->loaded || !tfs_inode_exists(inode))
		return rc ? rc : tfs_fail_stale(ctx);
	if (bits(number, INDEX_SHIFT, VIEW_SHIFT) &&
	    tfs_inode_view(inode)->items != TFS_ITEMS_NONE) {
		rc = tfs_inode_names(inode, &names, ctx);
		if (rc || bits(number, INDEX_SHIFT, VIEW_SHIFT) >= names->nodes.count)
			return rc ? rc : tfs_fail_stale(ctx);
		inode->index = bits(number, INDEX_SHIFT, VIEW_SHIFT);
	}
	if (tfs_inode_number(inode) != number || !tfs_inode_exists(inode))
		return tfs_fail_stale(ctx);
	return 0;
}

int tfs_inode_find(struct tfs_tree *tree, uint64_t number, bool fresh, struct tfs_inode *inode,
		   struct tfs_ctx *ctx)
{
	int rc = 0;

	*inode = (struct tfs_inode){0};
	if (number >= TFS_STATS_DIRECTORY && number <= TFS_ERRORS_FILE)
		inode->index = (uint32_t)number;
	else if (number == TFS_ROOT_INODE)
		rc = find_root(tree, fresh, inode, ctx);
	else if (!(inode->node = tfs_node_find(tree, (uint32_t)(number >> SERIAL_SHIFT))))
		rc = tfs_fail_stale(ctx);
	else if (fresh)
		rc = tfs_node_refresh(inode->node, ctx);
	if (!rc && inode->node && bits(number, VIEW_SHIFT, SERIAL_SHIFT))
		rc = find_in_model(number, fresh, inode, ctx);
	if (rc)
		tfs_inode_put(inode);
	return rc;
}

static void copy_entry(const struct tfs_entry *entry, struct tfs_status *status)
{
	status->access = entry->access;
	if (entry->access.uid == (uid_t)-1) {
		status->access.uid = getuid();
		status->access.gid = getgid();
	}
	status->stat.st_size = entry->kind == TFS_ENTRY_FILE ? (off_t)entry->size : 0;
	status->stat.st_atim = entry->atime;
	status->stat.st_mtim = entry->mtime;
	status->stat.st_ctim = entry->ctime;
}

/* A late fault moves the time by a nanosecond, which makes the kernel drop the pages it has. */
static void mark_late_faults(unsigned count, struct stat *status)
{
	status->st_mtim.tv_nsec = (status->st_mtim.tv_nsec + (long)count) % (long)TFS_NS_PER_SECOND;
}

/* No folder lists the top, so nothing else keeps its mode and times current. */
static void copy_top_entry(struct tfs_tree *tree, struct tfs_status *status)
{
	struct tfs_entry entry = tree->top_entry;
	struct tfs_file_info now;

	if (!tfs_disk_stat(tree->disk, tree->top->path, "", &now, &(struct tfs_ctx){0}))
		entry = tfs_folder_entry(&now);
	copy_entry(&entry, status);
}

static void copy_node_entry(struct tfs_node *node, struct tfs_status *status)
{
	struct tfs_entry entry;

	pthread_mutex_lock(&node->tree->lock);
	entry = *tfs_node_owner(node)->entry;
	pthread_mutex_unlock(&node->tree->lock);
	if (node->origin)
		tfs_derived_count_neighbours(node, &entry);
	copy_entry(&entry, status);
}

static int find_size(struct tfs_tree *tree, const struct tfs_inode *inode, uint64_t *size,
		     struct tfs_ctx *ctx)
{
	struct tfs_source *stats;
	int rc;

	if (inode->node)
		return tfs_inode_size(inode, size, ctx);
	rc = tfs_open_own_file(tree, inode->index, &stats, ctx);
	*size = rc ? 0 : stats->size;
	tfs_source_put(stats);
	return rc;
}

/* A damaged file stays listed and fails to open. Some tools would not open an empty one. */
static int stat_unpacked(struct tfs_node *node, struct tfs_status *status, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_unpacked_size(node, &size, ctx);

	status->live = size == TFS_UNKNOWN;
	status->stat.st_size = status->live ? 1 : (off_t)size;
	mark_late_faults(node->unpacked.failed_reads, &status->stat);
	return rc;
}

/* Turns the access of the entry into that of the inode. */
static void adapt_access(const struct tfs_tree *tree, const struct tfs_inode *inode,
			 struct tfs_access *access)
{
	const struct tfs_node *node = inode->node;
	bool generated = !node || node->kind == TFS_ENTRY_MODEL;
	bool is_mirror = !generated && node != tree->top && !node->name[0];

	if (tfs_inode_is_directory(inode) && (generated || is_mirror))
		*access = tfs_access_as_directory(*access);
	else
		tfs_access_limit(access, TFS_ALL_READ | (generated ? 0 : TFS_ALL_SEARCH));
	/* It names files in all folders, some of which others may not be able to list. */
	if (!node && inode->index == TFS_ERRORS_FILE)
		*access = (struct tfs_access){.mode = S_IRUSR, .uid = getuid(), .gid = access->gid};
	/* What lies in a model's directory is guarded by that. */
	if (!node || !node->name[0] || inode->view)
		access->hides_status = false;
}

int tfs_inode_stat(struct tfs_tree *tree, const struct tfs_inode *inode, struct tfs_status *status,
		   struct tfs_ctx *ctx)
{
	bool is_directory = tfs_inode_is_directory(inode);
	bool generated = !inode->node || inode->node->kind == TFS_ENTRY_MODEL;
	struct stat *stat = &status->stat;
	uint64_t size = 0;
	int rc = generated && !is_directory ? find_size(tree, inode, &size, ctx) : 0;

	*status = (struct tfs_status){
		.live = !is_directory &&
			(!inode->node || (inode->view && tfs_inode_view(inode)->live))};
	if (inode->view) {
		copy_entry(&inode->loaded->entry, status);
		mark_late_faults(inode->loaded->model->fault_count - inode->loaded->faults_at_load,
				 stat);
	} else if (!inode->node || inode->node == tree->top) {
		copy_top_entry(tree, status);
	} else {
		copy_node_entry(inode->node, status);
	}
	if (generated)
		stat->st_size = (off_t)size;
	else if (inode->node->is_unpacked)
		rc = stat_unpacked(inode->node, status, ctx);
	adapt_access(tree, inode, &status->access);
	stat->st_mode = tfs_access_plain_mode(status->access) | (is_directory ? S_IFDIR : S_IFREG);
	stat->st_uid = status->access.uid;
	stat->st_gid = status->access.gid;
	stat->st_ino = tfs_inode_number(inode);
	stat->st_nlink = 1;
	stat->st_blksize = PREFERRED_READ_BYTES;
	/* With fewer blocks than its size needs, tar -S would take a file for a hole. */
	stat->st_blocks = (blkcnt_t)tfs_div_up((uint64_t)stat->st_size, STAT_BLOCK_BYTES);
	return rc;
}

int tfs_tree_stat(struct tfs_tree *tree, uint64_t number, struct tfs_status *status,
		  struct tfs_ctx *ctx)
{
	struct tfs_inode inode;
	/* The root is never looked up, so this is the only chance to renew it. */
	int rc = tfs_inode_find(tree, number, number == TFS_ROOT_INODE, &inode, ctx);

	if (!rc)
		rc = tfs_inode_stat(tree, &inode, status, ctx);
	tfs_inode_put(&inode);
	return rc;
}
