/* The kinds of disk whose SOURCE is a URL. Only a build with libcurl can link them. */
#ifndef TFS_HTTP_HTTP_H
#define TFS_HTTP_HTTP_H

#include "disk/disk.h"

/* hf://: a folder of a repository, at the commit that its revision has now. */
tfs_disk_open_fn tfs_repository_disk_open;

/*
 * http:// and https://: the folder that holds one file. A server gives no listing, so the disk
 * lists those files that a stat has found.
 */
tfs_disk_open_fn tfs_url_disk_open;

#endif
