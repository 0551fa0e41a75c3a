/*
 * Unless a filesystem asks for parallel lookups, the kernel makes them one at a time in each
 * directory, so one that stalls blocks the rest. libfuse before 3.17 drops that request from its
 * reply to INIT. So that reply goes through a pipe, and is corrected on its way.
 */
#include "config.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "mount/internal.h"

#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 17)
#include <linux/fuse.h>

struct init_request {
	struct fuse_in_header header;
	struct fuse_init_in init;
};

struct init_reply {
	struct fuse_out_header header;
	struct fuse_init_out init;
};

/* Returns the length of what libfuse answers, or -1. */
static ssize_t catch_reply(struct fuse_session *session, const struct fuse_buf *request,
			   struct init_reply *reply)
{
	int device = fuse_session_fd(session), saved = fcntl(device, F_DUPFD_CLOEXEC, 0), ends[2];
	ssize_t len = -1;

	if (saved >= 0 && pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0) {
		if (dup3(ends[1], device, O_CLOEXEC) >= 0)
			fuse_session_process_buf(session, request);
		if (dup3(saved, device, O_CLOEXEC) >= 0)
			len = read(ends[0], reply, sizeof(*reply));
		close(ends[0]);
		close(ends[1]);
	}
	if (saved >= 0)
		close(saved);
	return len;
}

int tfs_handshake(struct fuse_session *session, struct tfs_ctx *ctx)
{
	struct fuse_buf request = {0};
	struct init_reply reply = {0};
	int got = fuse_session_receive_buf(session, &request);
	ssize_t len = got > 0 ? catch_reply(session, &request, &reply) : 0;

	if (len > 0)
		reply.init.flags |= ((const struct init_request *)request.mem)->init.flags &
				    FUSE_PARALLEL_DIROPS;
	free(request.mem);
	/* With no request, a signal or an unmount came first, and the loop will say so. */
	if (len < 0 || (len > 0 && write(fuse_session_fd(session), &reply, (size_t)len) < 0 &&
			errno != ENOENT && errno != ENODEV))
		return tfs_fail_errno(ctx, "answer the kernel");
	return 0;
}
#else
int tfs_handshake(struct fuse_session *session, struct tfs_ctx *ctx)
{
	(void)session;
	(void)ctx;
	return 0;
}
#endif
