/*
 * Files by relative name, for models that are many files: a directory or a zip archive. Names come
 * from untrusted text, so one that is absolute or has a ".." is refused. Thread-safe.
 */
#ifndef TFS_SOURCE_STORE_H
#define TFS_SOURCE_STORE_H

#include "source/source.h"

struct tfs_store;

typedef int tfs_name_fn(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx);

/* Names are already checked. See the functions of the same names. */
struct tfs_store_ops {
	int (*stamp)(struct tfs_store *store, const char *name, uint64_t *stamp,
		     struct tfs_ctx *ctx);
	int (*open)(struct tfs_store *store, const char *name, struct tfs_source **source,
		    uint64_t *stamp, struct tfs_ctx *ctx);
	int (*list)(struct tfs_store *store, const char *directory, tfs_name_fn *each, void *arg,
		    struct tfs_ctx *ctx);
	void (*destroy)(struct tfs_store *store);
};

struct tfs_store {
	const struct tfs_store_ops *ops;
	atomic_uint refs; /* starts at 1 */
	bool live;	  /* its files can change while it is open */
};

/* The stamp of a name that does not exist. */
#define TFS_ABSENT 0

struct tfs_store *tfs_store_get(struct tfs_store *store);
void tfs_store_put(struct tfs_store *store);

/* Fails unless the name stays inside its store. */
int tfs_store_check_name(const char *name, struct tfs_ctx *ctx);

/* A number that changes when the file does, or when a directory gains or loses a name. */
int tfs_store_stamp(struct tfs_store *store, const char *name, uint64_t *stamp,
		    struct tfs_ctx *ctx);

/*
 * The file as it is now, with its stamp unless `stamp` is NULL; -ENOENT if there is none. Reads
 * fail with -ESTALE once it has changed.
 */
int tfs_store_open(struct tfs_store *store, const char *name, struct tfs_source **source,
		   uint64_t *stamp, struct tfs_ctx *ctx);

/* Calls `each` for every name directly in `directory` ("" for the top), in byte order. */
int tfs_store_list(struct tfs_store *store, const char *directory, tfs_name_fn *each, void *arg,
		   struct tfs_ctx *ctx);

#endif
