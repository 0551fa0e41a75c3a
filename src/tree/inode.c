/*
 * Inode numbers. From the top bit down: the node's serial, the section, the node of the section's
 * name tree, the generation of the loaded, and a bit for a directory. So numbers follow storage
 * order, and a model that is read again gets new ones.
 */
#include "config.h"

#include <unistd.h>

#include "tree/internal.h"

#define GENERATION_SHIFT 1
#define INDEX_SHIFT (GENERATION_SHIFT + TFS_GENERATION_BITS)
#define SECTION_SHIFT (INDEX_SHIFT + 24)
#define SERIAL_SHIFT (SECTION_SHIFT + 4)
_Static_assert(TFS_MAX_NAME_NODES == 1U << (SECTION_SHIFT - INDEX_SHIFT),
	       "the index fills its bits");
_Static_assert(TFS_SECTION_COUNT <= 1U << (SERIAL_SHIFT - SECTION_SHIFT), "the sections fit");
_Static_assert(SERIAL_SHIFT + TFS_SERIAL_BITS == 64, "the serial takes the rest");

#define ALL_WRITE (S_IWUSR | S_IWGRP | S_IWOTH)
#define STAT_BLOCK_BYTES 512
#define PREFERRED_READ_BYTES (128 * 1024)

static uint32_t bits(uint64_t inode, unsigned from, unsigned to)
{
	return (uint32_t)(inode >> from & ((UINT64_C(1) << (to - from)) - 1));
}

bool tfs_inode_is_directory(const struct tfs_inode *place)
{
	if (!place->node)
		return place->index == TFS_STATS_DIRECTORY;
	if (place->section == TFS_SECTION_SELF)
		return place->node->kind != TFS_ENTRY_FILE;
	return place->index ? tfs_section_node(place)->is_directory
			    : tfs_section_is_directory(place->section);
}

static bool is_root(const struct tfs_node *node)
{
	const struct tfs_tree *tree = node->tree;

	return node == tree->top || (tree->focus && node->parent_serial == tree->top->serial);
}

uint64_t tfs_inode_number(const struct tfs_inode *place)
{
	bool is_directory = tfs_inode_is_directory(place);
	uint64_t generation = 0;

	if (!place->node)
		return place->index;
	if (place->section == TFS_SECTION_SELF)
		return is_root(place->node) ? TFS_ROOT_INODE
					    : (uint64_t)place->node->serial << SERIAL_SHIFT;
	if (!is_directory)
		generation = place->loaded->generation;
	else if (place->index)
		generation = place->loaded->layout_generation;
	return (uint64_t)place->node->serial << SERIAL_SHIFT |
	       (uint64_t)place->section << SECTION_SHIFT | (uint64_t)place->index << INDEX_SHIFT |
	       generation << GENERATION_SHIFT | is_directory;
}

void tfs_inode_put(struct tfs_inode *place)
{
	tfs_loaded_put(place->loaded);
	tfs_node_put(place->node);
	*place = (struct tfs_inode){0};
}

/* The root of a model that has gone is its empty folder. */
static int find_root(struct tfs_tree *tree, bool fresh, struct tfs_inode *place,
		     struct tfs_ctx *ctx)
{
	struct tfs_children *children = NULL;
	int rc = tree->focus && fresh ? tfs_folder_children(tree->top, &children, ctx) : 0;

	tfs_children_put(children);
	pthread_mutex_lock(&tree->lock);
	children = tree->focus ? tree->top->children : NULL;
	place->node = children && children->count ? children->nodes[0] : tree->top;
	place->node->refs++;
	pthread_mutex_unlock(&tree->lock);
	return rc == -ENOENT ? 0 : rc;
}

/* The number is ours, but the model may have been read again since, so each part is checked. */
static int find_in_model(uint64_t inode, bool fresh, struct tfs_inode *place, struct tfs_ctx *ctx)
{
	const struct tfs_name_tree *names;
	int rc = 0;

	place->section = bits(inode, SECTION_SHIFT, SERIAL_SHIFT);
	if (place->node->kind != TFS_ENTRY_MODEL || place->section >= TFS_SECTION_COUNT)
		return tfs_fail_stale(ctx);
	if (fresh || inode & 1)
		rc = tfs_loaded_current(place->node, &place->loaded, ctx);
	else
		place->loaded =
			tfs_loaded_find(place->node, bits(inode, GENERATION_SHIFT, INDEX_SHIFT));
	if (rc || !place->loaded || !tfs_section_exists(place->loaded, place->section))
		return rc ? rc : tfs_fail_stale(ctx);
	if (bits(inode, INDEX_SHIFT, SECTION_SHIFT)) {
		rc = tfs_section_names(place, &names, ctx);
		if (rc || bits(inode, INDEX_SHIFT, SECTION_SHIFT) >= names->nodes.count)
			return rc ? rc : tfs_fail_stale(ctx);
		place->index = bits(inode, INDEX_SHIFT, SECTION_SHIFT);
	}
	if (tfs_inode_number(place) != inode ||
	    (place->index && !tfs_section_shows(place->section, tfs_section_node(place))))
		return tfs_fail_stale(ctx);
	return 0;
}

int tfs_inode_find(struct tfs_tree *tree, uint64_t inode, bool fresh, struct tfs_inode *place,
		   struct tfs_ctx *ctx)
{
	int rc = 0;

	*place = (struct tfs_inode){0};
	if (inode == TFS_STATS_DIRECTORY || inode == TFS_STATS_FILE)
		place->index = (uint32_t)inode;
	else if (inode == TFS_ROOT_INODE)
		rc = find_root(tree, fresh, place, ctx);
	else if (!(place->node = tfs_node_find(tree, (uint32_t)(inode >> SERIAL_SHIFT))))
		rc = tfs_fail_stale(ctx);
	else if (fresh)
		rc = tfs_node_refresh(place->node, ctx);
	if (!rc && bits(inode, SECTION_SHIFT, SERIAL_SHIFT))
		rc = find_in_model(inode, fresh, place, ctx);
	if (rc)
		tfs_inode_put(place);
	return rc;
}

static void copy_entry(const struct tfs_entry *entry, struct stat *status)
{
	bool owned = entry->access.uid != (uid_t)-1;

	status->st_mode = entry->access.mode & ~(mode_t)ALL_WRITE;
	status->st_uid = owned ? entry->access.uid : getuid();
	status->st_gid = owned ? entry->access.gid : getgid();
	status->st_size = entry->kind == TFS_ENTRY_FILE ? (off_t)entry->size : 0;
	status->st_atim = entry->atime;
	status->st_mtim = entry->mtime;
	status->st_ctim = entry->ctime;
}

/* A late fault moves the time by a nanosecond, which makes the kernel drop the pages it has. */
static void mark_late_faults(const struct tfs_loaded *loaded, struct stat *status)
{
	long late = (long)(loaded->model->fault_count - loaded->faults_at_load);

	status->st_mtim.tv_nsec = (status->st_mtim.tv_nsec + late) % (long)TFS_NS_PER_SECOND;
}

/* No folder lists the top, so nothing else keeps its mode and times current. */
static void copy_top_entry(struct tfs_tree *tree, struct stat *status)
{
	struct tfs_entry entry = tree->top_entry;
	struct stat now;

	if (!tfs_disk_stat(tree->disk, "", "", &now, &(struct tfs_ctx){0}))
		entry = tfs_folder_entry(&now);
	copy_entry(&entry, status);
}

static int find_size(struct tfs_tree *tree, const struct tfs_inode *place, uint64_t *size,
		     struct tfs_ctx *ctx)
{
	struct tfs_source *stats;
	int rc;

	if (place->node)
		return tfs_section_size(place, size, ctx);
	rc = tfs_open_stats(tree->runtime, &stats, ctx);
	*size = rc ? 0 : stats->size;
	tfs_source_put(stats);
	return rc;
}

int tfs_inode_stat(struct tfs_tree *tree, const struct tfs_inode *place, struct tfs_status *status,
		   struct tfs_ctx *ctx)
{
	bool is_directory = tfs_inode_is_directory(place);
	bool generated = !place->node || place->node->kind == TFS_ENTRY_MODEL;
	struct stat *stat = &status->stat;
	uint64_t size = 0;
	int rc = generated && !is_directory ? find_size(tree, place, &size, ctx) : 0;

	*status = (struct tfs_status){
		.live = !is_directory && (!place->node || place->section == TFS_SECTION_ERRORS)};
	if (place->section != TFS_SECTION_SELF) {
		copy_entry(&place->loaded->entry, stat);
		mark_late_faults(place->loaded, stat);
	} else if (!place->node || place->node == tree->top) {
		copy_top_entry(tree, stat);
	} else {
		pthread_mutex_lock(&tree->lock);
		copy_entry(place->node->entry, stat);
		pthread_mutex_unlock(&tree->lock);
	}
	if (generated) {
		stat->st_mode &= TFS_ALL_READ;
		stat->st_size = (off_t)size;
	}
	if (is_directory && (generated || (place->node != tree->top && !place->node->name[0])))
		stat->st_mode |= (stat->st_mode & TFS_ALL_READ) >> 2;
	stat->st_mode |= is_directory ? S_IFDIR : S_IFREG;
	stat->st_ino = tfs_inode_number(place);
	stat->st_nlink = 1;
	stat->st_blksize = PREFERRED_READ_BYTES;
	/* With fewer blocks than its size needs, tar -S would take a file for a hole. */
	stat->st_blocks = (blkcnt_t)tfs_div_up((uint64_t)stat->st_size, STAT_BLOCK_BYTES);
	return rc;
}

int tfs_tree_stat(struct tfs_tree *tree, uint64_t inode, struct tfs_status *status,
		  struct tfs_ctx *ctx)
{
	struct tfs_inode place;
	/* The root is never looked up, so this is the only chance to renew it. */
	int rc = tfs_inode_find(tree, inode, inode == TFS_ROOT_INODE, &place, ctx);

	if (!rc)
		rc = tfs_inode_stat(tree, &place, status, ctx);
	tfs_inode_put(&place);
	return rc;
}
