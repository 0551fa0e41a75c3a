/* Holds the files of a model to what each says about its set, as the parts of a split GGUF do. */
#ifndef TFS_CATALOG_CLAIMS_H
#define TFS_CATALOG_CLAIMS_H

#include "model/model.h"

struct tfs_claimant {
	const char *name;
	struct tfs_shard_claim claim;
};

/* Adds a fault to the model for each claim that does not hold. The files are in their order. */
void tfs_check_claims(struct tfs_model *model, const struct tfs_claimant *files, size_t count);

#endif
