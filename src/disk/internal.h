/* What the files of the disk share. */
#ifndef TFS_DISK_INTERNAL_H
#define TFS_DISK_INTERNAL_H

#include <pthread.h>

#include "disk/disk.h"

struct tfs_disk {
	struct tfs_runtime *runtime;
	char *root;
	char *mount_point;
	char *chosen_name;
	bool links_inside_only;
	bool shared;
	int root_fd;
	_Atomic dev_t own_device;

	struct tfs_registry files;  /* by stamp */
	pthread_mutex_t lock;	    /* guards the descriptors and paths of all files */
	struct tfs_list idle_files; /* open but unused, oldest first */
	size_t open_files, most_open_files;
};

/* A file's place in the pool of descriptors. Under the disk's lock. */
struct tfs_descriptor {
	int fd; /* or -1 */
	unsigned users;
	bool failed; /* close it when it is free: storage that comes back may want a new open */
	struct tfs_list idle;
};

/* Called with the lock held, which it releases, since closing can wait for storage. */
void tfs_descriptor_close_and_unlock(struct tfs_disk *disk, struct tfs_descriptor *descriptor);

/* Opens a path with open(2)'s flags, and returns the descriptor or a negative error. */
int tfs_disk_open_path(struct tfs_disk *disk, const char *directory, const char *name, int flags,
		       struct stat *status, struct tfs_ctx *ctx);

/* The same, but it waits a little for a descriptor when the process has none left. */
int tfs_disk_open(struct tfs_disk *disk, const char *directory, const char *name, int flags,
		  struct stat *status, struct tfs_ctx *ctx);

/* Closes idle descriptors until no more than `count` files are open. */
void tfs_disk_close_idle(struct tfs_disk *disk, size_t count);

#endif
