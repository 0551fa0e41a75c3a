#include "config.h"

#include "base/directories.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool tfs_make_directories(const char *path, mode_t mode)
{
	char parent[PATH_MAX];

	for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		mkdir(parent, mode);
	}
	return mkdir(path, mode) == 0 || errno == EEXIST;
}

int tfs_make_temporary(const char *directory, char *path)
{
	return tfs_make_directories(directory, S_IRWXU) ? mkostemp(path, O_CLOEXEC) : -1;
}
