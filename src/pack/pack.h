/*
 * Packing and unpacking what SOURCE holds. All files are chosen first, since models may share
 * them, and then each is replaced in turn.
 */
#ifndef TFS_PACK_PACK_H
#define TFS_PACK_PACK_H

#include <sys/stat.h>

#include "stream/tfz/tfz.h"
#include "tree/tree.h"

/* A file is packed only if it shrinks by this much. */
#define TFS_PACK_LEAST_PERCENT 5

enum tfs_pack_outcome {
	TFS_PACK_PENDING,
	TFS_PACK_DONE,	   /* or would be, in a dry run */
	TFS_PACK_NEEDLESS, /* there is nothing to gain */
	TFS_PACK_REFUSED,  /* it, or its model, is in no state to be replaced */
	TFS_PACK_FAILED,
};

struct tfs_pack_file {
	char *path; /* absolute; NULL where a model is left alone as a whole */
	char *name; /* for people: the way by which SOURCE reaches it */
	bool is_blob;
	enum tfs_pack_outcome outcome;
	char *reason;			    /* why it was left alone, or NULL */
	uint64_t plain_bytes, packed_bytes; /* once it is done */
	/* The rest is private. */
	struct stat status; /* when it was chosen */
	TFS_ARRAY(struct tfs_tfz_run) runs;
};

struct tfs_pack_job {
	struct tfs_tree_config tree;
	bool unpack, keep, dry_run;

	/* A step begins that will read about so many bytes. `runtime` is NULL once it is gone. */
	void (*step)(const char *verb, const char *name, const struct tfs_runtime *runtime,
		     uint64_t bytes);
	/* Hears of each model with faults, and of each folder that cannot be listed. */
	void (*faults)(struct tfs_pack_job *job, const char *path, struct tfs_model *model);
	void (*unreadable)(struct tfs_pack_job *job, struct tfs_ctx *ctx);
	/* Hears of each file, once its outcome is known. */
	int (*finished)(struct tfs_pack_job *job, const struct tfs_pack_file *file,
			struct tfs_ctx *ctx);

	/* The rest is private, and starts as zeros. */
	TFS_ARRAY(struct tfs_pack_file) files;
	struct tfs_hash_table paths;
};

/* What goes wrong with one file is its outcome, and no failure. */
int tfs_pack_run(struct tfs_pack_job *job, struct tfs_ctx *ctx);

#endif
