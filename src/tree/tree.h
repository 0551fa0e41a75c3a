/*
 * The namespace that the mount and the commands share: look up, list, stat and open, by inode
 * number. Thread-safe. A number whose file has changed or gone gives -ESTALE.
 */
#ifndef TFS_TREE_TREE_H
#define TFS_TREE_TREE_H

#include <limits.h>

#include "base/clock.h"
#include "disk/disk.h"
#include "model/model.h"

#define TFS_ROOT_INODE 1

/* How long a look at the disk is trusted. */
#define TFS_FRESH_NS (500 * TFS_NS_PER_MS)

struct tfs_tree;
struct tfs_directory;
struct tfs_handle;

/* The strings are borrowed for the life of the tree. */
struct tfs_tree_config {
	struct tfs_runtime_config runtime;
	const char *source;
	const char *mount_point; /* canonical, or NULL */
	unsigned views;
	bool unpack;	/* layout=plain */
	bool whole_tag; /* a visit to an Ollama tag also finds TAG.projector and the like */
	bool links_inside_only;
	bool shared;			    /* other users read through us */
	void (*log)(struct tfs_text lines); /* hears each fault once; may be NULL */
	/* Optional: gets the runtime while SOURCE is being opened, and then NULL. */
	void (*watch)(const struct tfs_runtime *runtime);
};

int tfs_tree_new(const struct tfs_tree_config *config, struct tfs_tree **tree, struct tfs_ctx *ctx);

/* After all its directories and handles are closed. */
void tfs_tree_free(struct tfs_tree *tree);

struct tfs_runtime *tfs_tree_runtime(const struct tfs_tree *tree);
struct tfs_disk *tfs_tree_disk(const struct tfs_tree *tree);

/* SOURCE as the mount table shows it. */
const char *tfs_tree_label(const struct tfs_tree *tree);

/* Whether other users read through us. */
bool tfs_tree_is_shared(const struct tfs_tree *tree);

/* Whether SOURCE is itself a model, so that the root is its directory. */
bool tfs_tree_is_model(const struct tfs_tree *tree);

/* If SOURCE is a model, reads it. Sets *readable to false if it has faults and no bytes to give. */
int tfs_tree_preload(struct tfs_tree *tree, bool *readable, struct tfs_ctx *ctx);

/* Call every few seconds. In the background it closes idle descriptors, and drops idle models. */
void tfs_tree_sweep(struct tfs_tree *tree);

/* What the source's top level takes on the disk, as far as it has been listed. */
uint64_t tfs_tree_stored_bytes(struct tfs_tree *tree);

struct tfs_status {
	struct stat stat; /* its mode holds without the ACL */
	struct tfs_access access;
	bool live; /* it changes by itself, so nothing of it may be cached */
};

int tfs_tree_stat(struct tfs_tree *tree, uint64_t number, struct tfs_status *status,
		  struct tfs_ctx *ctx);
int tfs_tree_lookup(struct tfs_tree *tree, uint64_t parent, const char *name,
		    struct tfs_status *status, struct tfs_ctx *ctx);

struct tfs_dirent {
	char name[NAME_MAX + 1];
	struct tfs_status status;
	bool complete; /* otherwise only the inode number is set, and the type if it is known */
};

/* A snapshot of a directory, with "." and "..". */
int tfs_directory_open(struct tfs_tree *tree, uint64_t number, struct tfs_directory **directory,
		       struct tfs_ctx *ctx);
void tfs_directory_close(struct tfs_directory *directory);

/* Gives the entry at *cursor, which starts at 0, and moves it on; false at the end. */
bool tfs_directory_next(struct tfs_directory *directory, uint64_t *cursor, bool with_status,
			struct tfs_dirent *entry);

int tfs_handle_open(struct tfs_tree *tree, uint64_t number, struct tfs_handle **handle,
		    struct tfs_ctx *ctx);
void tfs_handle_close(struct tfs_handle *handle);

/* Follows a path from the root, and opens it. */
int tfs_handle_open_path(struct tfs_tree *tree, const char *path, struct tfs_handle **handle,
			 struct tfs_ctx *ctx);

enum tfs_caching {
	TFS_CACHE_NEVER,
	TFS_CACHE_WHILE_OPEN,
	TFS_CACHE_ALWAYS, /* pages from an earlier open are still good */
};

enum tfs_caching tfs_handle_caching(const struct tfs_handle *handle);

/* Borrowed. Its size is known. */
struct tfs_source *tfs_handle_source(const struct tfs_handle *handle);

#define TFS_MAX_REFS 8

/* The bytes of one read, in order: those in pinned chunks, then a copy of the rest. */
struct tfs_reply {
	struct tfs_chunk_ref refs[TFS_MAX_REFS];
	size_t ref_count;
	void *copy;
	size_t copy_len;
};

/* Whole or an error, which also goes to the model's errors.txt. Free the reply either way. */
int tfs_handle_read(struct tfs_handle *handle, uint64_t offset, size_t len, struct tfs_reply *reply,
		    struct tfs_ctx *ctx);
void tfs_reply_free(struct tfs_reply *reply);

/* For the commands. `path` is the model's directory in the tree; "" if that is the root. */
struct tfs_visitor {
	/* The model is freed afterwards, unless the visitor takes it and sets *model to NULL. */
	int (*model)(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx);
	/* Optional: the same for each download that is no model. See tfs_download_load(). */
	int (*download)(void *arg, const char *path, struct tfs_model *model, struct tfs_ctx *ctx);
	/* Hears of a folder that cannot be listed, or a file that needs too much memory; the error
	 * is in `ctx`. */
	void (*unreadable)(void *arg, struct tfs_ctx *ctx);
	bool (*wants)(void *arg, const char *path); /* NULL for every model */
	bool verifies; /* an archive that is SOURCE must have the SHA-256 that is known for it */
	void *arg;
};

/* Reads each model in turn, in the order of their paths or of an archive. Their faults are not
 * logged. */
int tfs_tree_visit(struct tfs_tree *tree, const struct tfs_visitor *visitor, struct tfs_ctx *ctx);

#endif
