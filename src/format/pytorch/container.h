/* The two ways in which torch puts a pickle and its storages into one file. */
#ifndef TFS_FORMAT_PYTORCH_CONTAINER_H
#define TFS_FORMAT_PYTORCH_CONTAINER_H

#include "format/format.h"
#include "format/pickle/walk.h"
#include "format/pytorch/storage.h"

/* For a file that starts with a zip member. Returns a bid, as a format's `probe` does. */
int tfs_torch_probe_zip(const struct tfs_probe *probe, bool promised, struct tfs_ctx *ctx);
int tfs_torch_read_zip(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx);

/* If such a file holds one boolean, number or short string and no more, appends that as JSON. */
int tfs_torch_print_scalar(struct tfs_runtime *runtime, struct tfs_source *file,
			   struct tfs_buf *out, struct tfs_ctx *ctx);

bool tfs_torch_is_legacy(const uint8_t *head, size_t len);
int tfs_torch_read_legacy(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx);

/*
 * Walks a pickle whose storages all have their places. The walker needs only its model, and
 * `prefix` may be NULL. On failure the model is left with no tensors.
 */
int tfs_torch_walk(struct tfs_walker *walker, struct tfs_pickle *pickle, struct tfs_storage file,
		   struct tfs_torch_storages *storages, const char *prefix, struct tfs_ctx *ctx);

#endif
