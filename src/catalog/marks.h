/* The marks by which downloaders tell that a file is unfinished. */
#ifndef TFS_CATALOG_MARKS_H
#define TFS_CATALOG_MARKS_H

#include "catalog/folder.h"

/* Writes the name of the control file that marks this file as unfinished. False if there is none.
 */
bool tfs_find_control_file(const struct tfs_folder *folder, const char *name,
			   char control[PATH_MAX]);

/* While NAME plus one of these is there, NAME may have zeros for what is to come. NULL ends them.
 */
extern const char *const tfs_control_suffixes[];

/* Whether a file under such a name can be one; other programs use ".st" for weights. */
bool tfs_is_control_file(const struct tfs_file_info *info);

/* The length of the suffix that marks a file that is still arriving, compressed or not; or 0. */
size_t tfs_unfinished_suffix(struct tfs_text name);

int tfs_fail_unfinished(struct tfs_ctx *ctx);

#endif
