/* The objects in a checkpoint's .metadata, and its tables of chunks and of stored items. */
#ifndef TFS_FORMAT_DCP_TABLE_H
#define TFS_FORMAT_DCP_TABLE_H

#include "base/hash.h"
#include "base/limits.h"
#include "format/pickle/pickle.h"

/* These take NULL, and any other kind of value. A class is matched without its module. */
bool tfs_dcp_is_a(const struct tfs_py *object, const char *class_name);
struct tfs_py *tfs_dcp_attribute(const struct tfs_py *object, const char *name);

/* From a torch.Size, a tuple or a list. */
int tfs_dcp_read_sizes(const struct tfs_py *value, uint64_t sizes[TFS_MAX_RANK], size_t *rank,
		       struct tfs_ctx *ctx);

/* Holds in a compact form what is folded out of one pickle. All zeros is an empty one. */
struct tfs_dcp_table {
	TFS_ARRAY(struct tfs_dcp_chunks) lists; /* a list's `mark` is its position plus one */
	const struct tfs_py *storage_data;	/* the dict that the entries come from */
	struct tfs_buf entries;
	struct tfs_hash_table keys;
	TFS_ARRAY(struct tfs_text) names; /* each key, path and transform once */
	struct tfs_hash_table name_positions;
	struct tfs_arena arena;
	uint64_t bytes;
};

struct tfs_dcp_chunk {
	size_t rank;
	uint64_t start[TFS_MAX_RANK], size[TFS_MAX_RANK];
};

struct tfs_dcp_stored {
	struct tfs_text path;
	uint64_t offset, len;
	bool zstd;
};

/* The pickle's `fold`, with the table as its argument. */
tfs_py_fold_fn tfs_dcp_table_fold;

/* After loading: takes the entries that were not folded. */
int tfs_dcp_table_finish(struct tfs_dcp_table *table, const struct tfs_py *storage_data,
			 struct tfs_ctx *ctx);

/* The items of a tensor's `chunks`, folded or not. */
size_t tfs_dcp_chunk_count(const struct tfs_dcp_table *table, const struct tfs_py *list);
int tfs_dcp_chunk_at(const struct tfs_dcp_table *table, const struct tfs_py *list, size_t at,
		     struct tfs_dcp_chunk *chunk, struct tfs_ctx *ctx);

/* The item of the piece that starts there. A value that is no tensor has a rank of 0. */
int tfs_dcp_table_find(const struct tfs_dcp_table *table, struct tfs_text key,
		       const uint64_t *start, size_t rank, struct tfs_dcp_stored *stored,
		       struct tfs_ctx *ctx);
void tfs_dcp_table_free(struct tfs_dcp_table *table);

#endif
