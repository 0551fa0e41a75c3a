/* Keeps the number of open descriptors within what the process may have. */
#include "config.h"

#include <fcntl.h>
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

static struct tfs_descriptor *oldest_idle(struct tfs_host *host)
{
	return TFS_CONTAINER(host->idle_files.next, struct tfs_descriptor, idle);
}

void tfs_host_close_idle(struct tfs_host *host, size_t count)
{
	pthread_mutex_lock(&host->lock);
	while (host->runtime->descriptors > count && !tfs_list_empty(&host->idle_files)) {
		tfs_descriptor_close_and_unlock(host, oldest_idle(host));
		pthread_mutex_lock(&host->lock);
	}
	pthread_mutex_unlock(&host->lock);
}

void tfs_host_sweep(struct tfs_disk *disk)
{
	struct tfs_host *host = (struct tfs_host *)disk;

	pthread_mutex_lock(&host->lock);
	while (!tfs_list_empty(&host->idle_files) && oldest_idle(host)->unused) {
		tfs_descriptor_close_and_unlock(host, oldest_idle(host));
		pthread_mutex_lock(&host->lock);
	}
	tfs_list_for_each (link, &host->idle_files)
		TFS_CONTAINER(link, struct tfs_descriptor, idle)->unused = true;
	pthread_mutex_unlock(&host->lock);
}

int tfs_host_open(struct tfs_host *host, const char *directory, const char *name, int flags,
		  struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	int fd = tfs_host_open_path(host, directory, name, flags, info, ctx);

	for (unsigned tries = 1; (fd == -EMFILE || fd == -ENFILE) && tries < DESCRIPTOR_TRIES;
	     tries++) {
		usleep(DESCRIPTOR_WAIT_US);
		tfs_host_close_idle(host, 0);
		fd = tfs_host_open_path(host, directory, name, flags, info, ctx);
	}
	if (fd >= 0 && host->runtime->config.keeps_atimes)
		fcntl(fd, F_SETFL, flags | O_NOATIME);
	return fd;
}
