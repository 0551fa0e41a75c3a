#ifndef TFS_PACK_INTERNAL_H
#define TFS_PACK_INTERNAL_H

#include "pack/pack.h"

/* choose.c: fills in job->files. */
int tfs_pack_choose(struct tfs_pack_job *job, struct tfs_ctx *ctx);

/* plan.c: gives the runs of its elements to each of `files`, which stand for the model's. */
int tfs_pack_plan(const struct tfs_model *model, struct tfs_pack_file *files, struct tfs_ctx *ctx);

/* replace.c: packs or unpacks a pending file, and gives it its outcome unless it fails. */
int tfs_pack_replace(const struct tfs_pack_job *job, struct tfs_runtime *runtime,
		     struct tfs_pack_file *file, struct tfs_ctx *ctx);

/* attributes.c: first the owner, and after the last write the xattrs, ACL, mode and times. */
int tfs_copy_owner(const struct stat *status, int to, struct tfs_ctx *ctx);
int tfs_copy_attributes(int from, const struct stat *status, int to, struct tfs_ctx *ctx);

/* shelter.c: each takes the path of a packed file, and does nothing unless that is in a shelter. */
int tfs_shelter_make(const char *packed, struct tfs_ctx *ctx);
int tfs_shelter_link(const char *packed, struct tfs_ctx *ctx);
void tfs_shelter_tidy(const char *packed); /* removes the link and the folder, if they are idle */

/* file.c */
int tfs_pack_leave(struct tfs_pack_file *file, enum tfs_pack_outcome outcome, struct tfs_ctx *ctx,
		   const char *format, ...) TFS_PRINTF(4, 5);
int tfs_pack_leave_unshrunk(struct tfs_pack_file *file, struct tfs_ctx *ctx);
void tfs_pack_file_free(struct tfs_pack_file *file);

static inline bool tfs_pack_shrinks_by(const struct tfs_pack_file *file, double percent)
{
	return (double)file->packed_bytes <= (double)file->plain_bytes * (1 - percent / 100);
}

#endif
