/* The directory that a model is copied into. Nothing is written outside it, or over the model. */
#ifndef TFS_VIEW_DESTINATION_H
#define TFS_VIEW_DESTINATION_H

#include "disk/output.h"
#include "model/model.h"

/* Start one with the first five members. */
struct tfs_destination {
	const char *directory; /* made when the first file is opened */
	const char *source;    /* as the user gave it */
	bool force;
	bool through_mount; /* the model's files only stand for the true ones */
	const struct tfs_model *model;
	bool is_open;
	int root_fd;
	mode_t directory_mode;	       /* 0 until it is needed */
	TFS_ARRAY(uint64_t) input_ids; /* of the model's files, as far as they were needed */
	uint64_t latest_input_ns;      /* the mtime of those */
};

/* These take a `path` in the directory that has no "..". They follow no link on the way to it. */

/*
 * Starts a file. -EEXIST if one is in the way, which with `force` only a file of the model is.
 * Close it after a failure too.
 */
int tfs_destination_open(struct tfs_destination *destination, const char *path,
			 struct tfs_output *output, struct tfs_ctx *ctx);

/* Puts it in place, no more readable than what has been read of the model. */
int tfs_destination_commit(const struct tfs_destination *destination, const char *path,
			   struct tfs_output *output, struct tfs_ctx *ctx);
void tfs_destination_close(struct tfs_output *output);

enum tfs_presence {
	TFS_FILE_ABSENT,
	TFS_FILE_SAME,
	TFS_FILE_DIFFERENT,
};

/* Compares what a reader of `path` would find with these bytes. */
enum tfs_presence tfs_destination_compare(const struct tfs_destination *destination,
					  const char *path, struct tfs_text bytes);

void tfs_destination_end(struct tfs_destination *destination);

#endif
