/* The kind of disk that is a directory of the host's own filesystem. */
#ifndef TFS_DISK_HOST_H
#define TFS_DISK_HOST_H

#include <pthread.h>

#include "disk/kind.h"
#include "disk/watches.h"

struct tfs_host {
	struct tfs_disk disk;
	struct tfs_runtime *runtime;
	char *root;
	char *mount_point;
	char *chosen_name;
	bool links_inside_only;
	int root_fd;
	bool root_is_public;
	_Atomic dev_t own_device;

	struct tfs_watches *watches; /* NULL unless it is mounted */
	struct tfs_registry files;   /* by stamp */
	atomic_bool has_been_slow;   /* some read has, if only for want of a core */
	pthread_mutex_t lock;	     /* guards the descriptors and paths of all files */
	struct tfs_list idle_files;  /* open but unused, oldest first */
	size_t most_open_files, held_files;
};

/* A file's place in the pool of descriptors. Under the host's lock. */
struct tfs_descriptor {
	int fd; /* or -1 */
	unsigned users;
	unsigned holds; /* it is not idle between its uses */
	bool failed;	/* close it when it is free: storage that comes back may want a new open */
	bool unused;	/* since the last sweep */
	struct tfs_list idle;
};

/* Called with the lock held, which it releases, since closing can wait for storage. */
void tfs_descriptor_close_and_unlock(struct tfs_host *host, struct tfs_descriptor *descriptor);

/*
 * Opens a path with open(2)'s flags, and returns the descriptor or a negative error. `info` may be
 * NULL. It gets the whole access, but the stamp of tfs_info_of().
 */
int tfs_host_open_path(struct tfs_host *host, const char *directory, const char *name, int flags,
		       struct tfs_file_info *info, struct tfs_ctx *ctx);

/* The same, but it waits a little for a descriptor when the process has none left. */
int tfs_host_open(struct tfs_host *host, const char *directory, const char *name, int flags,
		  struct tfs_file_info *info, struct tfs_ctx *ctx);

/* Whether everybody may pass a canonical directory, and those above it. Only before the mount. */
bool tfs_is_public_directory(const char *path);

/* Whether everybody may read the file with this id by that path. */
bool tfs_host_is_public(struct tfs_host *host, const char *directory, const char *name,
			uint64_t id);

/* Closes idle descriptors until no more than `count` files are open. */
void tfs_host_close_idle(struct tfs_host *host, size_t count);

/* Closes those that have not been used since the last call. */
void tfs_host_sweep(struct tfs_disk *disk);

/* The `open_file` of this kind. */
int tfs_host_open_file(struct tfs_disk *disk, const char *directory, const char *name,
		       struct tfs_access shown, struct tfs_source **file,
		       struct tfs_file_info *info, struct tfs_ctx *ctx);

#endif
