/*
 * The mirrored folders, files and models are *nodes*. What lies in a model's directory has no
 * nodes: a model of a million tensors is addressed through the bits of the inode number.
 */
#ifndef TFS_TREE_INTERNAL_H
#define TFS_TREE_INTERNAL_H

#include "base/clock.h"
#include "base/name_tree.h"
#include "catalog/catalog.h"
#include "quant/quant.h"
#include "source/readahead.h"
#include "tree/tree.h"
#include "view/view.h"

#define TFS_SERIAL_BITS 26
#define TFS_GENERATION_BITS 9
#define TFS_GENERATIONS (1U << TFS_GENERATION_BITS)
#define TFS_NODE_BUCKETS 16384

/* A folder's children at one moment, with a reference to each. */
struct tfs_children {
	size_t count;
	struct tfs_node *nodes[]; /* by position, and then by name */
};

/* What a node has if it is a folder. */
struct tfs_folder_state {
	struct tfs_memo *memo;
	struct tfs_stalls stalls;

	/* Under the tree's lock: */
	void *children; /* a tsearch(3) tree of their `name` members, with a reference to each */
	size_t child_count, scans_since_removal;
	uint64_t stored_bytes;
	struct tfs_list scans;
	bool was_listed;
	unsigned listers;		/* threads that scan it for listings; see lister.c */
	_Atomic uint64_t lister_number; /* of the one whose result counts, or 0 */
	uint64_t lister_start_ns;
	uint64_t results_given;
	int result;
};

/* What a node has if it `is_unpacked`. */
struct tfs_unpacked {
	_Atomic uint64_t size;	  /* or TFS_UNKNOWN */
	atomic_bool failed_reads; /* some read has found damage */
	atomic_bool was_dropped;  /* so the kernel's pages may be of another source */
	/* Under the tree's lock: */
	struct tfs_source *source; /* or NULL */
	struct tfs_list link;	   /* in the tree's `kept`, while there is a source */
	struct tfs_error *fault;   /* or NULL */
};

enum tfs_derived_kind {
	TFS_DERIVED_CONFIG, /* export/config.json */
	TFS_DERIVED_DEQUANTIZED,
	TFS_DERIVED_KINDS,
};

struct tfs_node {
	struct tfs_tree *tree;
	uint32_t serial;
	uint32_t parent_serial;
	enum tfs_entry_kind kind;
	bool is_unpacked, unlisted; /* as in its entry */
	const char *name; /* the end of `path`; empty for the top, a mirror and a derived node */
	/* A derived node has no references, listing or entry of its own: it uses its origin's. */
	struct tfs_node *origin;
	enum tfs_derived_kind derived_kind;
	struct tfs_folder_state *folder; /* NULL for a file or a model */
	struct tfs_unpacked unpacked;

	/* Under the tree's lock: */
	struct tfs_node *next_in_bucket;
	unsigned refs;
	bool gone;		     /* its folder no longer lists it */
	bool busy;		     /* a thread is loading it */
	atomic_bool unreachable;     /* so its entry is old, or a guess */
	uint64_t scan_number;	     /* of the scan that last saw it */
	uint64_t listed_until_ns;    /* how long its entry is trusted */
	uint64_t fresh_until_ns;     /* the same for a folder's children, or a model's reading */
	struct tfs_listing *listing; /* holds `entry` */
	const struct tfs_entry *entry;
	struct tfs_loaded *current;  /* of a model */
	struct tfs_list generations; /* the current reading, and older ones that are still open */
	unsigned generations_made, layout_generation;
	uint64_t dropped_identity; /* of its last reading, if that was dropped as idle; else 0 */
	unsigned dropped_generation;
	uint64_t layout_hash;
	uint64_t logged_hash;	 /* of the faults that were last logged */
	struct tfs_node *mirror; /* files/ of a model that is a directory */
	struct tfs_node *derived[TFS_DERIVED_KINDS];

	char path[]; /* from the root of the disk */
};

/* One reading of a model. */
struct tfs_loaded {
	struct tfs_node *node;
	struct tfs_list link;
	/* These three are under the tree's lock. */
	unsigned refs;
	struct tfs_list recent;
	uint64_t used_ns;
	uint64_t bytes;	   /* of memory, roughly */
	uint64_t identity; /* the same for two readings that show the same files */
	unsigned generation;
	unsigned layout_generation; /* directories keep their numbers while they stay the same */
	struct tfs_entry entry;	    /* its numbers only */
	struct tfs_model *model;
	struct tfs_loaded *parent; /* a reference to the reading that it is derived from, or NULL */
	_Atomic enum tfs_quantization quantization; /* 0 until it is asked for */
	uint64_t layout_hash, faults_hash;
	unsigned faults_at_load;
	uint64_t retry_ns; /* when to read it again after a passing fault; 0 for never */

	pthread_mutex_t lock; /* guards the building of the name trees */
	struct tfs_lazy_names {
		atomic_bool built;
		struct tfs_name_tree tree;
		_Atomic uint64_t
			*sizes; /* of each item, for a view with `slow_size`; 0 until known */
	} names[TFS_ITEMS_KINDS];
	_Atomic uint64_t sizes[TFS_MAX_VIEWS]; /* the same for a view that is one file */
};

struct tfs_tree {
	struct tfs_tree_config config;
	struct tfs_runtime *runtime;
	struct tfs_place place;
	struct tfs_disk *disk;	   /* that of `place`, or of the archive on it */
	struct stat source_status; /* at the start; zeros unless SOURCE is a path that exists */
	struct tfs_source *digest; /* of an archive that is SOURCE, or NULL */
	char *focus; /* if SOURCE is a model: its name in the top folder, whose only child it is */
	char *unpacked_focus; /* the same with layout=plain, where the top folder holds its files */
	bool unpack;	      /* set once it is known what SOURCE is */
	struct tfs_entry top_entry;
	struct tfs_node *top;
	atomic_bool numbers_reused;
	_Atomic uint64_t recent_failures[16]; /* hashes of lines that were logged lately */

	pthread_mutex_t lock;
	pthread_cond_t finished; /* a scan or a load has ended */
	uint64_t scans_begun;
	unsigned listers;
	atomic_bool stopping, sweep_is_queued;
	struct tfs_list recent; /* all readings, least recently used first */
	struct tfs_list kept;	/* the sources of unpacked files, in the same order */
	size_t kept_count;
	uint32_t last_serial;
	struct tfs_node *buckets[TFS_NODE_BUCKETS];
};

/* What an inode number stands for. It holds references; all zeros holds none. */
struct tfs_inode {
	struct tfs_node *node;	   /* NULL for .tensorfs and its files, which `index` tells apart */
	struct tfs_loaded *loaded; /* NULL for the node itself, until a model is entered */
	unsigned view;	/* one more than its position in tfs_views; 0 for the node itself */
	uint32_t index; /* a node of the view's name tree */
};

/* node.c */
static inline struct tfs_node *tfs_node_owner(struct tfs_node *node)
{
	return node->origin ? node->origin : node;
}

static inline struct tfs_node *tfs_node_of_key(void *name)
{
	return TFS_CONTAINER(name, struct tfs_node, name);
}

struct tfs_node *tfs_node_new(struct tfs_tree *tree, const struct tfs_node *parent,
			      const char *name, enum tfs_entry_kind kind);
struct tfs_node *tfs_node_find(struct tfs_tree *tree, uint32_t serial);
void tfs_node_put(struct tfs_node *node);
void tfs_children_free(struct tfs_children *children);
void tfs_loaded_put(struct tfs_loaded *loaded);
void tfs_loaded_free(struct tfs_loaded *loaded);

/* With the lock held. Takes away the source, which the caller puts; or gives NULL. */
struct tfs_source *tfs_unpacked_drop(struct tfs_tree *tree, struct tfs_unpacked *file);

/* These three need the lock. */
void tfs_loaded_unlist(struct tfs_loaded *loaded);

/* Gives a new node its entry and its serial. */
void tfs_node_register(struct tfs_node *node, struct tfs_listing *listing,
		       const struct tfs_entry *entry);
struct tfs_node *tfs_node_find_locked(struct tfs_tree *tree, uint32_t serial);

/* Makes the next use of the node, and of its folder, look at the disk again. */
void tfs_node_invalidate(struct tfs_node *node);

/* Writes the error to the log, if there is one. */
void tfs_tree_log(struct tfs_tree *tree, const struct tfs_error *error);

/* Logs why a read of the node failed, unless the same has been logged lately. */
void tfs_log_failed_read(const struct tfs_node *node, struct tfs_ctx *ctx);

/* folder.c */

/* Scans all of the folder. Only with `skips_stalled` may it run beside another such scan. */
int tfs_folder_scan(struct tfs_node *folder, bool skips_stalled, struct tfs_ctx *ctx);

/* These give references. They scan the folder, or what the name needs of it, if that is due. */
int tfs_folder_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx);
int tfs_folder_find(struct tfs_node *folder, const char *name, struct tfs_node **child,
		    struct tfs_ctx *ctx);

/* The children as they were last seen. */
int tfs_folder_copy(struct tfs_node *folder, struct tfs_children **children, struct tfs_ctx *ctx);

/* Looks at the node's files if that is due. -ESTALE if the node is then gone. */
int tfs_node_refresh(struct tfs_node *any, struct tfs_ctx *ctx);

/* lister.c: tfs_folder_children(), but it waits only a little for a file that has stalled. */
int tfs_lister_children(struct tfs_node *folder, struct tfs_children **children,
			struct tfs_ctx *ctx);
void tfs_listers_stop(struct tfs_tree *tree);

/* idle.c: starts to drop idle models in the background, if they are over their budget. */
void tfs_drop_idle_soon(struct tfs_tree *tree);

/* loaded.c: the model as it is now, read if need be. */
int tfs_loaded_current(struct tfs_node *node, struct tfs_loaded **loaded, struct tfs_ctx *ctx);

/* A reading that is in use or was dropped as idle; otherwise NULL. */
int tfs_loaded_find(struct tfs_node *node, unsigned generation, struct tfs_loaded **loaded,
		    struct tfs_ctx *ctx);

/* Frees a reading of files that have changed, without waiting for the next visit. */
void tfs_loaded_drop_replaced(struct tfs_node *node);

/* Adds a failure to errors.txt, unless it was a cancellation. Returns `rc`. */
int tfs_loaded_fault(struct tfs_loaded *loaded, int rc, struct tfs_ctx *ctx);

/* unpacked.c: the content of a file that `is_unpacked`. What is wrong becomes its fault. */
int tfs_unpacked_open(struct tfs_node *node, struct tfs_source **source, struct tfs_ctx *ctx);

/* Whether it opens, which unlike its size takes no pass to tell. */
int tfs_unpacked_probe(struct tfs_node *node, bool *opens, struct tfs_ctx *ctx);

/* TFS_UNKNOWN if a fault hides it. */
int tfs_unpacked_size(struct tfs_node *node, uint64_t *size, struct tfs_ctx *ctx);

/* Logs the error and keeps it for .tensorfs/errors.txt, unless the file has that or damage already.
 */
void tfs_unpacked_fault(struct tfs_node *node, struct tfs_ctx *ctx);

/* own_files.c: opens a file of .tensorfs, whose errors.txt has the faults of all unpacked nodes. */
int tfs_open_own_file(struct tfs_tree *tree, uint32_t index, struct tfs_source **source,
		      struct tfs_ctx *ctx);

/* derived.c */
#define TFS_DEQUANTIZED_NAME "dequantized"

/* Turns a copy of the origin's entry into the node's. */
void tfs_derived_count_neighbours(const struct tfs_node *node, struct tfs_entry *entry);
int tfs_derived_load(const struct tfs_node *node, struct tfs_model *parent,
		     const struct tfs_entry *entry, struct tfs_model **model, struct tfs_ctx *ctx);

/* derived_children.c: these take a directory that was entered. `found` stays zeros if none is. */
int tfs_find_dequantized(const struct tfs_inode *model, struct tfs_inode *found,
			 struct tfs_ctx *ctx);
int tfs_find_export_config(const struct tfs_inode *export, struct tfs_inode *found,
			   struct tfs_ctx *ctx);

/* views.c: what lies in a model's directory. These take inodes that have `loaded` and a view. */
static inline const struct tfs_view *tfs_inode_view(const struct tfs_inode *inode)
{
	return inode->view ? tfs_views[inode->view - 1] : NULL;
}

/* Whether this model has the view, and this item of it if `index` is set. */
bool tfs_inode_exists(const struct tfs_inode *inode);

/* Builds the view's names if need be. */
int tfs_inode_names(const struct tfs_inode *inode, const struct tfs_name_tree **names,
		    struct tfs_ctx *ctx);

/* NULL for the view itself. Otherwise its names have been built. */
const struct tfs_name_node *tfs_inode_name(const struct tfs_inode *inode);

static inline size_t tfs_inode_item(const struct tfs_inode *inode)
{
	return inode->index ? tfs_inode_name(inode)->item : 0;
}

int tfs_inode_size(const struct tfs_inode *inode, uint64_t *size, struct tfs_ctx *ctx);

/* inode.c */
#define TFS_STATS_DIRECTORY 2
#define TFS_STATS_FILE 3
#define TFS_ERRORS_FILE 4
#define TFS_STATS_DIRECTORY_NAME ".tensorfs"
#define TFS_STATS_FILE_NAME "stats.json"
#define TFS_ERRORS_FILE_NAME "errors.txt"

/* With `fresh`, the inode must still be what the disk holds; otherwise it need only be in use. */
int tfs_inode_find(struct tfs_tree *tree, uint64_t number, bool fresh, struct tfs_inode *inode,
		   struct tfs_ctx *ctx);
void tfs_inode_put(struct tfs_inode *inode);
bool tfs_inode_is_directory(const struct tfs_inode *inode);
uint64_t tfs_inode_number(const struct tfs_inode *inode);
int tfs_inode_stat(struct tfs_tree *tree, const struct tfs_inode *inode, struct tfs_status *status,
		   struct tfs_ctx *ctx);

#endif
