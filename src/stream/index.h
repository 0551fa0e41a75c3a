/* A stream's map as a seek index on disk. */
#ifndef TFS_STREAM_INDEX_H
#define TFS_STREAM_INDEX_H

#include "cache/index_store.h"
#include "stream/map.h"

int tfs_index_key_of(struct tfs_source *input, uint64_t mtime_ns, struct tfs_index_key *key,
		     struct tfs_ctx *ctx);

/* Where the index of one compressed file is kept, and what shows whether it is stale. */
struct tfs_index {
	struct tfs_runtime *runtime;
	struct tfs_source *input; /* borrowed */
	struct tfs_index_key key;
	uint64_t first_bytes; /* the size of the index when it was first looked for */
	uint64_t ctime_ns;
};

/* Fills an empty map. False, with the map still empty, if there is no index that we can trust. */
bool tfs_index_load(const struct tfs_index *index, struct tfs_map *map, struct tfs_ctx *ctx);

struct tfs_frame_ends {
	TFS_ARRAY(uint64_t) list;
	bool incomplete; /* some frame's end is not known */
};

/* A copy of a map, so that it can be written with no lock held. All zeros to begin with. */
struct tfs_index_draft {
	struct tfs_buf table;
	struct tfs_source *old;		    /* the index that the map was loaded from, or NULL */
	TFS_ARRAY(struct tfs_point) points; /* those whose states it lacks */
	uint64_t states_end;
	struct tfs_frame_ends ends;
};

void tfs_index_draft(struct tfs_index_draft *draft, const struct tfs_index_key *key,
		     const struct tfs_map *map);
void tfs_index_draft_free(struct tfs_index_draft *draft);

int tfs_index_save(const struct tfs_index *index, struct tfs_index_draft *draft,
		   struct tfs_ctx *ctx);

#endif
