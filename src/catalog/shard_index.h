/* The index of a sharded model: {"metadata": {...}, "weight_map": {"TENSOR": "SHARD FILE"}}. */
#ifndef TFS_CATALOG_SHARD_INDEX_H
#define TFS_CATALOG_SHARD_INDEX_H

#include "model/model.h"

/* All zeros is an index with no entries. */
struct tfs_shard_index {
	const char *file; /* borrowed */
	struct tfs_buf text;
	struct tfs_json metadata;
	struct tfs_json weight_map;
	struct tfs_hash_table entries; /* offsets into `text`; filled at the first look-up */
};

/* The caller frees the index, after a failure too. */
int tfs_shard_index_read(struct tfs_shard_index *index, struct tfs_source *file,
			 struct tfs_ctx *ctx);
void tfs_shard_index_free(struct tfs_shard_index *index);

/* Appends the name of each shard once, with a NUL after it. */
int tfs_shard_index_files(const struct tfs_shard_index *index, struct tfs_buf *names,
			  struct tfs_ctx *ctx);

/* Sets *places to whether the index puts the tensor in this file. */
int tfs_shard_index_places(struct tfs_shard_index *index, struct tfs_text tensor,
			   const struct tfs_model_file *file, bool *places, struct tfs_ctx *ctx);

/* Adds a fault, in the index's `file`, for each tensor that it lists and the model lacks. */
int tfs_shard_index_compare(const struct tfs_shard_index *index, struct tfs_model *model,
			    struct tfs_ctx *ctx);

#endif
