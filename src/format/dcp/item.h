/* An item is a range of a rank's file that holds what torch.save wrote for one value. */
#ifndef TFS_FORMAT_DCP_ITEM_H
#define TFS_FORMAT_DCP_ITEM_H

#include "format/dcp/assembly.h"

struct tfs_dcp_place {
	struct tfs_source *file; /* labelled */
	uint64_t offset, len;
	bool zstd;
};

/*
 * A piece of `whole`, of this size, as a row-major source. The item is parsed at the first read,
 * which fails unless it holds such a tensor. `verify` checks the item's checksums.
 */
struct tfs_source *tfs_dcp_piece_new(struct tfs_runtime *runtime, struct tfs_dcp_place place,
				     const struct tfs_whole *whole, const uint64_t *size);

/*
 * Has the model verify an item that is no tensor. If it is `shown`, and turns out to be a boolean,
 * a number or a string, it is metadata under this key; it is read only when that is asked for.
 */
int tfs_dcp_add_value(struct tfs_model *model, struct tfs_text key, struct tfs_dcp_place place,
		      bool shown, struct tfs_ctx *ctx);

#endif
