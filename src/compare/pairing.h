/* Which tensor of one model is which of another. */
#ifndef TFS_COMPARE_PAIRING_H
#define TFS_COMPARE_PAIRING_H

#include "model/model.h"

struct tfs_pairing {
	struct tfs_pairing_side {
		const struct tfs_model *model;
		struct tfs_candidate {
			const struct tfs_tensor *partner; /* in the other model, or NULL */
			uint64_t heads;			  /* see tfs_gguf_hugging_face_name() */
			struct tfs_text key;		  /* its name under the rules so far */
			bool translated;		  /* from GGUF's name */
		} * tensors;
	} sides[2];
	size_t count;
	TFS_ARRAY(const char *) rules; /* those that paired something, in words */
	struct tfs_arena arena;
};

/*
 * Pairs equal names, after the first model's have gone through `renames`: each is REGEX=TEXT, and
 * NULL ends them. `loosely` goes on with GGUF's names and with prefixes. Free the pairing either
 * way.
 */
int tfs_pair_tensors(struct tfs_pairing *pairing, struct tfs_model *const models[2],
		     const char *const *renames, bool loosely, struct tfs_ctx *ctx);
void tfs_pairing_free(struct tfs_pairing *pairing);

#endif
