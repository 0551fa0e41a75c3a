#include "config.h"

#include "cache/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* For the owner alone: an index holds bytes of its model. */
static bool make_directories(const char *path)
{
	char parent[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		mkdir(parent, S_IRWXU);
	}
	return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

int tfs_make_temporary(const char *directory, char *path)
{
	return make_directories(directory) ? mkostemp(path, O_CLOEXEC) : -1;
}
