/* mkdir -p */
#ifndef TFS_BASE_DIRECTORIES_H
#define TFS_BASE_DIRECTORIES_H

#include <stdbool.h>
#include <sys/stat.h>

/* True if the path exists afterwards. Otherwise errno says why not. */
bool tfs_make_directories(const char *path, mode_t mode);

/* Like mkostemp(), in a directory that is made for its owner alone if it is missing. */
int tfs_make_temporary(const char *directory, char *path);

#endif
