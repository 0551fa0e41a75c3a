/* The cache directory, which is made when something is first written to it. */
#ifndef TFS_CACHE_DIRECTORY_H
#define TFS_CACHE_DIRECTORY_H

/* Makes a file from a path that ends in XXXXXX, and its directory if need be. Returns -1 or it. */
int tfs_make_temporary(const char *directory, char *path);

#endif
