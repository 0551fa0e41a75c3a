/* Copies the files of a view out of models. */
#ifndef TFS_VIEW_EXTRACT_H
#define TFS_VIEW_EXTRACT_H

#include "view/view.h"

struct tfs_extraction {
	const char *source; /* as the user gave it */
	const char *directory;
	const struct tfs_view *view;   /* of tensors, or the export */
	const char *pattern;	       /* a glob over true names, or NULL */
	const struct tfs_dtype *dtype; /* for the tensors of floats, or NULL */
	bool force;
	bool through_mount; /* SOURCE lies in one of our mounts */
	/* Hears of each thing that is not written while the rest go on. The error is in `ctx`. */
	void (*left_out)(void *arg, int rc, struct tfs_ctx *ctx);
	void (*note)(const char *path, const char *note); /* hears what is no failure */
	void *arg;
	size_t matched; /* tensors, so far */
};

/*
 * Writes the model's files under `path` in the directory. What cannot be read becomes a fault of
 * the model. Fails only where going on is useless, as when the disk is full.
 */
int tfs_extract(struct tfs_extraction *extraction, const char *path, struct tfs_model *model,
		struct tfs_ctx *ctx);

#endif
