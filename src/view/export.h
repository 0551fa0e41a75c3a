/* A model as one safetensors file that loads as the model did. */
#ifndef TFS_VIEW_EXPORT_H
#define TFS_VIEW_EXPORT_H

#include "view/view.h"

/* Fails, with the reason, if safetensors cannot hold one of the model's tensors. */
int tfs_export_check(const struct tfs_model *model, struct tfs_ctx *ctx);

/*
 * Whether a config.json beside the model describes its tensors under the names that they have. If
 * it does not, a loader would find none of them, and run with random weights.
 */
bool tfs_export_takes_config(const struct tfs_model *model);

/* Whether export/ has that file: only beside all of the tensors, so that no part loads as the
 * whole. */
bool tfs_export_shows_config(const struct tfs_model *model);

/* All of a file of settings, which may be a stream whose size is not known yet. */
int tfs_export_open_settings(struct tfs_source *file, const char *name, struct tfs_source **source,
			     struct tfs_ctx *ctx);

/* Appends a config.json in which each member that names the type of the weights names `dtype`. */
int tfs_export_retype_config(struct tfs_text config, const struct tfs_dtype *dtype,
			     struct tfs_buf *out, struct tfs_ctx *ctx);

#endif
