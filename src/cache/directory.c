#include "config.h"

#include "cache/directory.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/directories.h"

int tfs_make_temporary(const char *directory, char *path)
{
	/* For the owner alone: an index holds bytes of its model. */
	return tfs_make_directories(directory, S_IRWXU) ? mkostemp(path, O_CLOEXEC) : -1;
}
