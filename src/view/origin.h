/*
 * Checksums that reading a tensor does not compare: the SHA-256 that a file is known by, and under
 * verify=end those of a stream. A copy has none of them left, so they must pass before it is made.
 */
#ifndef TFS_VIEW_ORIGIN_H
#define TFS_VIEW_ORIGIN_H

#include "model/model.h"

/*
 * Verifies the files that the model's tensors lie in. One that fails becomes a fault of `blamed`,
 * and is marked in `spoiled`, which has a place for each file. A stream that is only cut short is
 * not marked, since verify=end is there to salvage it.
 */
int tfs_origin_verify(const struct tfs_model *model, struct tfs_model *blamed, bool *spoiled,
		      struct tfs_ctx *ctx);

/* Whether the tensor may have bytes from a file that is marked. */
bool tfs_origin_is_spoiled(const struct tfs_model *model, const struct tfs_tensor *tensor,
			   const bool *spoiled);

/* `inner`, of which no byte from `start` on is served until the model's SHA-256s have passed. */
struct tfs_source *tfs_origin_guard(struct tfs_source *inner, uint64_t start,
				    const struct tfs_model *model);

#endif
