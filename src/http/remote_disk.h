/* What the two kinds of disk in http.h share. Their files never change. */
#ifndef TFS_HTTP_REMOTE_DISK_H
#define TFS_HTTP_REMOTE_DISK_H

#include "disk/kind.h"
#include "http/client.h"

/* The first member of both. It holds each file's source, and so its chunks, once that is made. */
struct tfs_remote_disk {
	struct tfs_disk disk;
	struct tfs_runtime *runtime;
	struct tfs_client *client;
	bool is_public;	      /* or else a secret may be what lets us read it */
	time_t mtime;	      /* of what has no time of its own */
	pthread_mutex_t lock; /* guards the sources */
};

/* The caller ends the disk, after a failure too. */
int tfs_remote_disk_init(struct tfs_remote_disk *remote, const struct tfs_disk_ops *ops,
			 struct tfs_runtime *runtime, const struct tfs_disk_config *config,
			 struct tfs_ctx *ctx);
void tfs_remote_disk_end(struct tfs_remote_disk *remote);

/* Joins the three with slashes. -EXDEV if the last two lead out of `root`. */
int tfs_remote_path(struct tfs_text root, const char *directory, const char *name,
		    char path[PATH_MAX], struct tfs_ctx *ctx);

/* `size` is TFS_UNKNOWN for a folder, and `mtime` is 0 if it has none. */
struct tfs_file_info tfs_remote_info(const struct tfs_remote_disk *remote, const char *path,
				     uint64_t size, time_t mtime);

#endif
