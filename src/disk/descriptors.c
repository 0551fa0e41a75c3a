/* Keeps the number of open descriptors within what the process may have. */
#include "config.h"

#include <unistd.h>

#include "disk/host.h"

#define DESCRIPTOR_TRIES 200
#define DESCRIPTOR_WAIT_US 5000

void tfs_descriptor_close_and_unlock(struct tfs_host *host, struct tfs_descriptor *descriptor)
{
	int fd = descriptor->fd;

	tfs_list_remove(&descriptor->idle);
	host->runtime->descriptors -= fd >= 0;
	descriptor->fd = -1;
	descriptor->failed = false;
	pthread_mutex_unlock(&host->lock);
	if (fd >= 0)
		close(fd);
}

void tfs_host_close_idle(struct tfs_host *host, size_t count)
{
	pthread_mutex_lock(&host->lock);
	while (host->runtime->descriptors > count && !tfs_list_empty(&host->idle_files)) {
		tfs_descriptor_close_and_unlock(
			host, TFS_CONTAINER(host->idle_files.next, struct tfs_descriptor, idle));
		pthread_mutex_lock(&host->lock);
	}
	pthread_mutex_unlock(&host->lock);
}

int tfs_host_open(struct tfs_host *host, const char *directory, const char *name, int flags,
		  struct stat *status, struct tfs_ctx *ctx)
{
	int fd = tfs_host_open_path(host, directory, name, flags, status, ctx);

	for (unsigned tries = 1; (fd == -EMFILE || fd == -ENFILE) && tries < DESCRIPTOR_TRIES;
	     tries++) {
		usleep(DESCRIPTOR_WAIT_US);
		tfs_host_close_idle(host, 0);
		fd = tfs_host_open_path(host, directory, name, flags, status, ctx);
	}
	return fd;
}
