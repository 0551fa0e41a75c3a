/* Which tensor of one model is which of another, for diff --match. */
#ifndef TFS_CLI_PAIRING_H
#define TFS_CLI_PAIRING_H

#include "model/model.h"

struct pairing {
	struct pairing_side {
		const struct tfs_model *model;
		struct candidate {
			const struct tfs_tensor *partner; /* in the other model, or NULL */
			uint64_t heads;			  /* see hugging_face_name() */
			struct tfs_text key;		  /* its name under the rules so far */
			bool translated;		  /* from GGUF's name */
		} * tensors;
	} sides[2];
	size_t count;
	TFS_ARRAY(const char *) rules; /* those that paired something, in words */
	struct tfs_arena arena;
};

/* `renames` are for the first model's names, and NULL ends them. Free the pairing either way. */
int pair_tensors(struct pairing *pairing, const struct tfs_model *a, const struct tfs_model *b,
		 const char *const *renames, struct tfs_ctx *ctx);
void free_pairing(struct pairing *pairing);

#endif
