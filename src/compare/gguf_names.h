/* What llama.cpp's converter does to the tensors of a Hugging Face model, undone. */
#ifndef TFS_COMPARE_GGUF_NAMES_H
#define TFS_COMPARE_GGUF_NAMES_H

#include "model/model.h"

/* The model's architecture, if it is one whose names we know; or NULL. */
const char *tfs_gguf_known_architecture(const struct tfs_model *model);

/*
 * Appends the Hugging Face name of a tensor that has `name` in GGUF; false if none is certain. Sets
 * *heads to the number of heads in which its rows are permuted, or to 0.
 */
bool tfs_gguf_hugging_face_name(const struct tfs_model *model, const struct tfs_tensor *tensor,
				struct tfs_text name, struct tfs_buf *out, uint64_t *heads);

/* Adds the parent's tensor to a derived model as F32, with its rows in Hugging Face's order. */
int tfs_gguf_add_unpermuted(struct tfs_model *derived, const struct tfs_tensor *tensor,
			    uint64_t heads, struct tfs_ctx *ctx);

#endif
