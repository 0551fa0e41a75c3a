/* What kind of model it is, as far as its headers and the settings beside it tell. */
#ifndef TFS_VIEW_OVERVIEW_H
#define TFS_VIEW_OVERVIEW_H

#include "view/view.h"

struct tfs_dtype_share {
	const char *name;
	uint64_t tensors;
	uint64_t bytes;
};

struct tfs_overview {
	/* Derived, with no tensors. Its metadata takes in the summary's fields and the settings. */
	struct tfs_model *described;
	struct tfs_buf architecture, quantization; /* empty where they are not known */
	uint64_t bytes;				   /* of the tensors as they are stored */
	/* Weights, not the codes and scales that they are stored as, unless some layer is unknown.
	 */
	uint64_t parameters;
	bool has_unknown_layers;
	struct tfs_dtype_share shares[TFS_FOREIGN + 1]; /* the largest first */
	size_t share_count;
};

/* Fills in only `described`, which is enough to look up a key. Free it after a failure too. */
int tfs_overview_begin(struct tfs_overview *overview, struct tfs_model *model, struct tfs_ctx *ctx);
int tfs_overview_complete(struct tfs_overview *overview, struct tfs_model *model,
			  struct tfs_ctx *ctx);
void tfs_overview_free(struct tfs_overview *overview);

/* 0 if it is not known. */
double tfs_bits_per_weight(const struct tfs_overview *overview);

/* What a number stands for, as "Q4_K_M" for a GGUF file type of 15; or NULL. */
const char *tfs_metadata_meaning(const struct tfs_metadata *entry);

int tfs_write_overview(struct tfs_json_writer *out, const struct tfs_overview *overview,
		       struct tfs_ctx *ctx);

#endif
