/* The objects in a checkpoint's .metadata, and its table of where each item is stored. */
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

/* All zeros is an empty one. It borrows from the pickle. */
struct tfs_dcp_table {
	const struct tfs_py *storage_data;
	struct tfs_hash_table keys;
};

struct tfs_dcp_stored {
	struct tfs_text path;
	uint64_t offset, len;
	bool zstd;
};

int tfs_dcp_table_build(struct tfs_dcp_table *table, const struct tfs_py *storage_data,
			struct tfs_ctx *ctx);

/* The item of the piece that starts there. A value that is no tensor has a rank of 0. */
int tfs_dcp_table_find(const struct tfs_dcp_table *table, struct tfs_text key,
		       const uint64_t *start, size_t rank, struct tfs_dcp_stored *stored,
		       struct tfs_ctx *ctx);
void tfs_dcp_table_free(struct tfs_dcp_table *table);

#endif
