#include "config.h"

#include "catalog/marks.h"

#include <stdio.h>

#include "format/identify.h"

#define LARGEST_CONTROL_BYTES (4 * TFS_MIB)

/* Of aria2, axel and lftp. */
const char *const tfs_control_suffixes[] = {".aria2", ".st", ".lftp-pget-status", NULL};

bool tfs_is_control_file(const struct tfs_file_info *info)
{
	return info->kind == TFS_FILE_REGULAR && info->size <= LARGEST_CONTROL_BYTES;
}

bool tfs_find_control_file(const struct tfs_folder *folder, const char *name,
			   char control[PATH_MAX])
{
	for (const char *const *suffix = tfs_control_suffixes; *suffix; suffix++) {
		struct tfs_file_info info;

		snprintf(control, PATH_MAX, "%s%s", name, *suffix);
		if (!tfs_disk_stat(folder->disk, folder->directory, control, &info,
				   &(struct tfs_ctx){0}) &&
		    tfs_is_control_file(&info))
			return true;
	}
	return false;
}

size_t tfs_unfinished_suffix(struct tfs_text name)
{
	static const char *const suffixes[] = {
		".incomplete", "-partial",  ".partial",	    ".part",	   ".filepart",
		".crdownload", ".download", ".downloading", ".opdownload", ".fdmdownload",
		".!qB",	       ".!ut",	    ".bc!",	    ".xltd",
	};
	struct tfs_text plain = tfs_without_compression(name);

	for (size_t i = 0; i < TFS_COUNT(suffixes); i++)
		if (tfs_has_extension(plain, suffixes[i]))
			return name.len - plain.len + strlen(suffixes[i]);
	return 0;
}

int tfs_fail_unfinished(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx,
			tfs_fail(ctx, TFS_ETRUNCATED,
				 "an incomplete download, whose bytes cannot be trusted yet"),
			"let the download finish, or start it again");
}
