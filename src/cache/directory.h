/* The cache directory, which is made when something is first written to it. */
#ifndef TFS_CACHE_DIRECTORY_H
#define TFS_CACHE_DIRECTORY_H

#include <stdbool.h>

/* Makes the directory and its parents, for the owner alone. On false errno says why not. */
bool tfs_make_cache_dir(const char *path);

/* Makes a file from a path that ends in XXXXXX, and its directory if need be. Returns -1 or it. */
int tfs_make_temporary(const char *directory, char *path);

#endif
