/* The values of a pickle that are neither tensors nor metadata, collected for a warning. */
#ifndef TFS_FORMAT_PICKLE_OMITTED_H
#define TFS_FORMAT_PICKLE_OMITTED_H

#include "model/model.h"

#define TFS_OMITTED_NAMES 16 /* further values are only counted */

/* All zeros is an empty list. Setting `count` back drops the latest values. */
struct tfs_omitted {
	size_t count;
	char names[TFS_OMITTED_NAMES][256];
};

/* `class` may be empty. */
void tfs_omitted_add(struct tfs_omitted *list, struct tfs_text name, struct tfs_text class);

/* Warns that "WHAT are left out: NAME, NAME", unless the list is empty. */
int tfs_omitted_warn(const struct tfs_omitted *list, const char *what, struct tfs_model *model,
		     struct tfs_ctx *ctx);

#endif
