/* What the files of the FUSE adapter share. */
#ifndef TFS_MOUNT_INTERNAL_H
#define TFS_MOUNT_INTERNAL_H

#include <fuse_lowlevel.h>

#include "mount/mount.h"

#define TFS_MOST_WORKERS 4096 /* a slow request holds one */

struct tfs_server {
	struct tfs_tree *tree;
	struct fuse_session *session;
	pthread_t watchdog;
	bool has_acls;		  /* the kernel enforces those that we show; set by INIT */
	pthread_mutex_t lock;	  /* guards the rest, and the queue of each open file */
	struct tfs_list opened;	  /* the kernel need not release everything before an unmount */
	struct tfs_list requests; /* by `next_look_ns` */
	unsigned readers;	  /* threads that serve reads */
	pthread_cond_t wake_watchdog;
	bool watchdog_rests, stopping;
};

/* operations.c */
extern const struct fuse_lowlevel_ops tfs_operations;
void tfs_server_close_all(struct tfs_server *server);

/* handshake.c: call it just before the loop. */
int tfs_handshake(struct fuse_session *session, struct tfs_ctx *ctx);

/* watchdog.c */
int tfs_watchdog_start(struct tfs_server *server, struct tfs_ctx *ctx);
void tfs_watchdog_stop(struct tfs_server *server);

struct tfs_request {
	struct tfs_ctx ctx;
	struct tfs_server *server;
	struct tfs_list link;
	fuse_req_t fuse;
	pid_t caller;
	uint64_t next_look_ns;
	atomic_bool given_up;
};

/*
 * Gives a context that is cancelled when the caller gives up, or we stop. From here on `fuse` may
 * be used only once tfs_request_end() has returned true; otherwise it has been answered and freed.
 */
struct tfs_ctx *tfs_request_begin(struct tfs_request *request, fuse_req_t fuse);
bool tfs_request_end(struct tfs_request *request);

#endif
