/* The names that torch.distributed.checkpoint gives its files. None has a compression suffix. */
#ifndef TFS_FORMAT_DCP_NAMES_H
#define TFS_FORMAT_DCP_NAMES_H

#include "base/text.h"

#define TFS_DCP_METADATA ".metadata"
#define TFS_DCP_DATA_EXTENSION ".distcp"

/* __R.metadata, which each rank writes in place of a common .metadata if it is asked to. */
bool tfs_dcp_is_rank_metadata(struct tfs_text name);

static inline bool tfs_dcp_is_metadata(struct tfs_text name)
{
	return tfs_text_is(name, TFS_DCP_METADATA) || tfs_dcp_is_rank_metadata(name);
}

/* __R_N.distcp */
bool tfs_dcp_parse_data_name(struct tfs_text name, uint64_t *rank);

static inline bool tfs_dcp_is_rank_data(struct tfs_text name)
{
	return tfs_dcp_parse_data_name(name, &(uint64_t){0});
}

/* shard-RANK-model-PART-of-PARTS.safetensors. Ranks and parts count from 1. */
struct tfs_slice_name {
	uint64_t rank, part, parts;
};

bool tfs_dcp_parse_slice_name(struct tfs_text name, struct tfs_slice_name *parsed);
void tfs_dcp_print_slice_name(struct tfs_slice_name parsed, char *name, size_t size);

#endif
