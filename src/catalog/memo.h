/* What the scans of one folder remember: its names, and what their files held. Thread-safe. */
#ifndef TFS_CATALOG_MEMO_H
#define TFS_CATALOG_MEMO_H

#include "catalog/catalog.h"

/* What reading the start of a file showed. */
struct tfs_probe_result {
	uint64_t key; /* from the names and stamps of the files; 0 if it is not worth keeping */
	const struct tfs_format *format;
	const char *marker; /* for a directory that is a model */
	bool is_manifest;
	bool lacked_memory;
	bool is_unreadable;	 /* its storage fails, so it may be a model after all */
	struct tfs_buf names;	 /* of an index's shards, a NUL after each; or a manifest's text */
	struct tfs_error *fault; /* why it is unreadable, or is a broken index or manifest */
};

void tfs_probe_result_free(struct tfs_probe_result *result);

enum tfs_relisting {
	TFS_RELIST_IF_CHANGED, /* a large folder's times are believed */
	TFS_RELIST_IF_OLD,
	TFS_RELIST_ALWAYS,
};

/* Reads the folder's names again, if `when` calls for it. */
int tfs_memo_list(const struct tfs_scan_request *request, enum tfs_relisting when,
		  struct tfs_ctx *ctx);

/*
 * Copies, in byte order, the names that decide what `wanted` stands for; or all, if that is NULL.
 * The caller frees them, after a failure too. *closed tells whether they decide their other entries
 * too.
 */
int tfs_memo_choose(struct tfs_memo *memo, const char *wanted, struct tfs_names *chosen,
		    bool *closed, struct tfs_ctx *ctx);

/* Forgets what the indexes held that have been rewritten, as far as that is cheap to see. */
void tfs_memo_check_indexes(const struct tfs_scan_request *request);

/* Rises whenever tfs_memo_choose() may choose differently. */
uint64_t tfs_memo_version(struct tfs_memo *memo);

bool tfs_memo_has(struct tfs_memo *memo, const char *name);
bool tfs_memo_has_prefix(struct tfs_memo *memo, const char *prefix);

/* A name has two results: that of its file, and that of the `joined` files that it starts. Key 0
 * takes any. */
bool tfs_memo_recall(struct tfs_memo *memo, const char *name, bool joined, uint64_t key,
		     struct tfs_probe_result *result);
void tfs_memo_keep(struct tfs_memo *memo, const char *name, bool joined,
		   const struct tfs_probe_result *result);

#endif
