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
	const struct tfs_compression *compression;
	struct tfs_source *input; /* borrowed */
	struct tfs_index_key key;
	uint64_t first_bytes; /* the size of the index when it was first looked for */
	uint64_t ctime_ns;
};

/* Fills an empty map. False, with the map still empty, if there is no index that we can trust. */
bool tfs_index_load(const struct tfs_index *index, struct tfs_map *map, struct tfs_ctx *ctx);

/* Grows with what a map knows, and most of all with damage, which must not be forgotten. */
uint64_t tfs_index_progress(const struct tfs_map *map);

struct tfs_frame_list {
	TFS_ARRAY(struct tfs_frame) ended; /* those whose `in_end` is known */
};

/* A copy of a map, so that it can be written with no lock held. All zeros to begin with. */
struct tfs_index_copy {
	struct tfs_buf table;
	struct tfs_source *old;		    /* the index that the map was loaded from, or NULL */
	TFS_ARRAY(struct tfs_point) points; /* those whose states it lacks */
	uint64_t states_end;
	struct tfs_frame_list frames;
};

void tfs_index_copy(struct tfs_index_copy *copy, const struct tfs_index_key *key,
		    const struct tfs_map *map);
void tfs_index_copy_free(struct tfs_index_copy *copy);

int tfs_index_save(const struct tfs_index *index, struct tfs_index_copy *copy, struct tfs_ctx *ctx);

#endif
