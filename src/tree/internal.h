/*
 * The mirrored folders, files and models are *nodes*. What a model shows is its *loaded*, which
 * has no nodes: a model of a million tensors is addressed through the bits of the inode number.
 */
#ifndef TFS_TREE_INTERNAL_H
#define TFS_TREE_INTERNAL_H

#include "base/clock.h"
#include "catalog/catalog.h"
#include "source/readahead.h"
#include "tree/name_tree.h"
#include "tree/tree.h"
#include "view/view.h"

#define TFS_SERIAL_BITS 26
#define TFS_GENERATION_BITS 9
#define TFS_NODE_BUCKETS 16384

/* How long a look at the disk is trusted. */
#define TFS_FRESH_NS (500 * TFS_NS_PER_MS)

/* What a model's directory holds, in the order of its listing. */
enum tfs_section_id {
	TFS_SECTION_SELF,
	TFS_SECTION_SUMMARY,
	TFS_SECTION_TABLE,
	TFS_SECTION_VIEWS,
	TFS_SECTION_EXPORT = TFS_SECTION_VIEWS + TFS_VIEW_COUNT,
	TFS_SECTION_FILES,
	TFS_SECTION_ARRAYS,
	TFS_SECTION_ERRORS,
	TFS_SECTION_COUNT,
};

/* A folder's children at one moment. It does not change. */
struct tfs_children {
	atomic_uint refs;
	struct tfs_listing *listing;
	size_t count;
	struct tfs_node *nodes[]; /* by name */
};

struct tfs_node {
	struct tfs_tree *tree;
	uint32_t serial;
	uint32_t parent_serial;
	enum tfs_entry_kind kind;
	const char *name; /* the end of `path`; empty for the top and for a mirror */

	/* Under the tree's lock: */
	struct tfs_node *next_in_bucket;
	unsigned refs;
	bool gone; /* its folder no longer lists it */
	bool busy; /* a thread is scanning or loading it */
	uint64_t fresh_until_ns;
	struct tfs_listing *listing; /* holds `entry` */
	const struct tfs_entry *entry;
	struct tfs_children *children; /* of a folder */
	struct tfs_loaded *current;    /* of a model */
	struct tfs_list generations;   /* the current loaded, and older ones that are still open */
	unsigned generations_made, layout_generation;
	uint64_t layout_hash;
	uint64_t logged_hash;	 /* of the faults that were last logged */
	struct tfs_node *mirror; /* files/ of a model that is a directory */

	char path[]; /* from the root of the disk */
};

/* One reading of a model. */
struct tfs_loaded {
	struct tfs_node *node;
	struct tfs_list link;
	unsigned refs; /* under the tree's lock */
	unsigned generation;
	unsigned layout_generation; /* directories keep their numbers while they stay the same */
	struct tfs_entry entry;	    /* its numbers only */
	struct tfs_model *model;
	uint64_t layout_hash, faults_hash;
	unsigned faults_at_load;
	uint64_t retry_ns; /* when to read it again after a passing fault; 0 for never */
	bool has_arrays;
	struct tfs_chain chain;

	pthread_mutex_t lock; /* guards the building of the name trees */
	struct tfs_lazy_names {
		atomic_bool built;
		struct tfs_name_tree tree;
	} tensors, arrays, files, export;
	_Atomic uint64_t sizes[TFS_SECTION_COUNT]; /* of generated files, once known; else 0 */
	_Atomic uint64_t *array_sizes;		   /* likewise, for each metadata entry */
};

struct tfs_tree {
	struct tfs_tree_config config;
	struct tfs_runtime *runtime;
	struct tfs_disk *disk;
	char *focus; /* if SOURCE is a model: its name in the top folder, whose only child it is */
	struct tfs_entry top_entry;
	struct tfs_node *top;
	atomic_bool numbers_reused;

	pthread_mutex_t lock;
	pthread_cond_t finished; /* a node is no longer busy */
	uint32_t last_serial;
	struct tfs_node *buckets[TFS_NODE_BUCKETS];
};

/* What an inode number stands for. It holds references; all zeros holds none. */
struct tfs_inode {
	struct tfs_node *node;	   /* NULL for .tensorfs and its file, which `index` tells apart */
	struct tfs_loaded *loaded; /* NULL for the node itself, until a model is entered */
	enum tfs_section_id section;
	uint32_t index; /* a node of the section's name tree */
};

/* node.c */
struct tfs_node *tfs_node_new(struct tfs_tree *tree, const struct tfs_node *parent,
			      const char *name, enum tfs_entry_kind kind);
struct tfs_node *tfs_node_find(struct tfs_tree *tree, uint32_t serial);
void tfs_node_put(struct tfs_node *node);

/* These four need the lock. The first gives a new node its entry and its serial. */
void tfs_node_register(struct tfs_node *node, struct tfs_listing *listing,
		       const struct tfs_entry *entry);
struct tfs_node *tfs_node_find_locked(struct tfs_tree *tree, uint32_t serial);
int tfs_node_await(struct tfs_node *node, struct tfs_ctx *ctx); /* until it is not busy */
void tfs_node_finish(struct tfs_node *node, bool fresh);	/* it is no longer busy */

/* Makes the next use of the node, and of its folder, look at the disk again. */
void tfs_node_invalidate(struct tfs_node *node);

/* folder.c */
int tfs_folder_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx);
struct tfs_node *tfs_children_find(const struct tfs_children *children, const char *name);
void tfs_children_put(struct tfs_children *children);

/* Scans the node's folder if that is due. -ESTALE if the node is then gone. */
int tfs_node_refresh(struct tfs_node *node, struct tfs_ctx *ctx);

/* loaded.c: the model as it is now, read if need be. */
int tfs_loaded_current(struct tfs_node *node, struct tfs_loaded **loaded, struct tfs_ctx *ctx);
struct tfs_loaded *tfs_loaded_find(struct tfs_node *node, unsigned generation);
void tfs_loaded_put(struct tfs_loaded *loaded);

/* Frees a reading of files that have changed, without waiting for the next visit. */
void tfs_loaded_drop_replaced(struct tfs_node *node);

/* Adds a failure to errors.txt, unless it was a cancellation. Returns `rc`. */
int tfs_loaded_fault(struct tfs_loaded *loaded, int rc, struct tfs_ctx *ctx);

/* section.c: what lies in a model's directory. These take places that have loaded. */
const char *tfs_section_name(enum tfs_section_id section);
const char *tfs_section_suffix(enum tfs_section_id section);
bool tfs_section_exists(const struct tfs_loaded *loaded, enum tfs_section_id section);
bool tfs_section_is_directory(enum tfs_section_id section);
int tfs_section_names(const struct tfs_inode *place, const struct tfs_name_tree **names,
		      struct tfs_ctx *ctx);
bool tfs_section_shows(enum tfs_section_id section, const struct tfs_name_node *node);

/* NULL for the section itself. Otherwise its names have been built. */
const struct tfs_name_node *tfs_section_node(const struct tfs_inode *place);
const struct tfs_view *tfs_section_view(enum tfs_section_id section);
int tfs_section_open(const struct tfs_inode *place, struct tfs_source **source,
		     struct tfs_ctx *ctx);
int tfs_section_size(const struct tfs_inode *place, uint64_t *size, struct tfs_ctx *ctx);

/* place.c */
#define TFS_STATS_DIRECTORY 2
#define TFS_STATS_FILE 3
#define TFS_STATS_DIRECTORY_NAME ".tensorfs"
#define TFS_STATS_FILE_NAME "stats.json"

/* With `fresh`, the place must still be what the disk holds; otherwise it need only be in use. */
int tfs_inode_find(struct tfs_tree *tree, uint64_t inode, bool fresh, struct tfs_inode *place,
		   struct tfs_ctx *ctx);
void tfs_inode_put(struct tfs_inode *place);
bool tfs_inode_is_directory(const struct tfs_inode *place);
uint64_t tfs_inode_number(const struct tfs_inode *place);
int tfs_inode_stat(struct tfs_tree *tree, const struct tfs_inode *place, struct tfs_status *status,
		   struct tfs_ctx *ctx);

#endif
