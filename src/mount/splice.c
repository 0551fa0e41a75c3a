/*
 * Splicing straight from a file that has shrunk would give a short reply, which a reader takes for
 * the end of the file. So the bytes go into a pipe of our own first, and are counted there.
 */
#include "config.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "mount/internal.h"

#define SMALLEST_SPLICE_BYTES (32 * 1024)
#define PIPE_BYTES (2 * TFS_MAX_REQUEST_BYTES) /* an unaligned range takes a page more */

struct pipe {
	int ends[2];
};

static pthread_key_t pipe_key;
static pthread_once_t pipe_key_once = PTHREAD_ONCE_INIT;
static bool has_pipe_key;

static void close_pipe(void *arg)
{
	struct pipe *pipe = arg;

	close(pipe->ends[0]);
	close(pipe->ends[1]);
	free(pipe);
}

static void make_pipe_key(void)
{
	has_pipe_key = pthread_key_create(&pipe_key, close_pipe) == 0;
}

static struct pipe *own_pipe(void)
{
	struct pipe *pipe;

	pthread_once(&pipe_key_once, make_pipe_key);
	pipe = has_pipe_key ? pthread_getspecific(pipe_key) : NULL;
	if (pipe || !has_pipe_key)
		return pipe;
	pipe = malloc(sizeof(*pipe));
	if (!pipe || pipe2(pipe->ends, O_CLOEXEC | O_NONBLOCK) != 0) {
		free(pipe);
		return NULL;
	}
	if (fcntl(pipe->ends[1], F_SETPIPE_SZ, PIPE_BYTES) >= 0 &&
	    pthread_setspecific(pipe_key, pipe) == 0)
		return pipe;
	close_pipe(pipe);
	return NULL;
}

static bool fill_pipe(void *arg, int fd, uint64_t offset, size_t len)
{
	struct pipe **pipe = arg;
	loff_t position = (loff_t)offset;

	*pipe = own_pipe();
	while (*pipe && len) {
		ssize_t moved =
			splice(fd, &position, (*pipe)->ends[1], NULL, len, SPLICE_F_NONBLOCK);

		if (moved <= 0)
			break;
		len -= (size_t)moved;
	}
	return len == 0;
}

bool tfs_reply_spliced(fuse_req_t request, struct tfs_source *source, uint64_t offset, size_t len)
{
	struct fuse_bufvec reply = FUSE_BUFVEC_INIT(len);
	struct pipe *pipe = NULL;
	bool filled = len >= SMALLEST_SPLICE_BYTES &&
		      tfs_file_transfer(source, offset, len, fill_pipe, &pipe);

	if (filled) {
		reply.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_RETRY;
		reply.buf[0].fd = pipe->ends[0];
		fuse_reply_data(request, &reply, 0);
	}
	/* Bytes left in the pipe would go to the next reader. */
	if (pipe && (!filled || reply.idx != reply.count)) {
		pthread_setspecific(pipe_key, NULL);
		close_pipe(pipe);
	}
	return filled;
}
