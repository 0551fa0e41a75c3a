/* A stream's map as a seek index on disk. */
#ifndef TFS_SOURCE_STREAM_INDEX_H
#define TFS_SOURCE_STREAM_INDEX_H

#include "cache/index_store.h"
#include "source/stream/map.h"

int tfs_index_key_of(struct tfs_source *input, uint64_t mtime_ns, struct tfs_index_key *key,
		     struct tfs_ctx *ctx);

/* Fills an empty map. False, with the map still empty, if there is no index that we can use. */
bool tfs_index_load(struct tfs_runtime *runtime, const struct tfs_index_key *key,
		    struct tfs_map *map);

/* A copy of a map, so that it can be written with no lock held. All zeros to begin with. */
struct tfs_index_draft {
	struct tfs_buf table;
	TFS_ARRAY(struct tfs_point) points;
};

void tfs_index_draft(struct tfs_index_draft *draft, const struct tfs_index_key *key,
		     const struct tfs_map *map);
void tfs_index_draft_free(struct tfs_index_draft *draft);

int tfs_index_save(struct tfs_runtime *runtime, const struct tfs_index_key *key,
		   struct tfs_index_draft *draft, struct tfs_ctx *ctx);

#endif
