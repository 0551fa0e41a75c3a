/* What the files of the FUSE adapter share. */
#ifndef TFS_MOUNT_INTERNAL_H
#define TFS_MOUNT_INTERNAL_H

#include <fuse_lowlevel.h>
#include <semaphore.h>

#include "mount/mount.h"

struct tfs_server {
	struct tfs_tree *tree;
	struct fuse_session *session;
	pthread_t sweeper;
	sem_t stopping;
	pthread_mutex_t lock;
	struct tfs_list opened; /* the kernel need not release everything before an unmount */
};

/* sweeper.c. Stop it only if it has started. */
bool tfs_sweeper_start(struct tfs_server *server);
void tfs_sweeper_stop(struct tfs_server *server);

/* operations.c */
extern const struct fuse_lowlevel_ops tfs_operations;
void tfs_server_close_all(struct tfs_server *server);

struct tfs_request {
	struct tfs_ctx ctx;
	fuse_req_t fuse;
	_Atomic uint64_t next_look_ns;
	atomic_bool given_up;
};

/* interrupt.c: gives a context that is cancelled when the caller gives up, or we stop. */
struct tfs_ctx *tfs_request_begin(struct tfs_request *request, fuse_req_t fuse);

#endif
