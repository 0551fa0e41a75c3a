#include "config.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/hash.h"
#include "disk/internal.h"

#define MOST_OPEN_FILES 512
#define DESCRIPTOR_TRIES 200
#define DESCRIPTOR_WAIT_US 5000

static bool copy_string(char **copy, const char *string)
{
	*copy = string ? strdup(string) : NULL;
	return *copy || !string;
}

int tfs_disk_new(struct tfs_runtime *runtime, const struct tfs_disk_config *config,
		 struct tfs_disk **out, struct tfs_ctx *ctx)
{
	struct tfs_disk *disk = calloc(1, sizeof(*disk));
	struct rlimit files = {0};
	int rc = 0;

	if (!disk)
		return tfs_no_memory(ctx);
	getrlimit(RLIMIT_NOFILE, &files);
	disk->runtime = runtime;
	disk->links_inside_only = config->links_inside_only;
	disk->shared = config->shared;
	disk->most_open_files = tfs_min(files.rlim_cur / 4, MOST_OPEN_FILES);
	pthread_mutex_init(&disk->files.lock, NULL);
	pthread_mutex_init(&disk->lock, NULL);
	tfs_list_init(&disk->idle_files);
	disk->root_fd = open(config->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (disk->root_fd < 0)
		rc = tfs_fail_errno(ctx, "open");
	else if (!copy_string(&disk->root, config->root) ||
		 !copy_string(&disk->mount_point, config->mount_point) ||
		 !copy_string(&disk->chosen_name, config->chosen_name))
		rc = tfs_no_memory(ctx);
	if (rc)
		tfs_disk_free(disk);
	else
		*out = disk;
	return rc;
}

void tfs_disk_free(struct tfs_disk *disk)
{
	if (!disk)
		return;
	if (disk->root_fd >= 0)
		close(disk->root_fd);
	pthread_mutex_destroy(&disk->lock);
	free(disk->root);
	free(disk->mount_point);
	free(disk->chosen_name);
	free(disk);
}

const char *tfs_disk_root(const struct tfs_disk *disk)
{
	return disk->root;
}

void tfs_disk_avoid(struct tfs_disk *disk, dev_t device)
{
	disk->own_device = device;
}

void tfs_descriptor_close_and_unlock(struct tfs_disk *disk, struct tfs_descriptor *descriptor)
{
	int fd = descriptor->fd;

	tfs_list_remove(&descriptor->idle);
	disk->open_files -= fd >= 0;
	descriptor->fd = -1;
	descriptor->failed = false;
	pthread_mutex_unlock(&disk->lock);
	if (fd >= 0)
		close(fd);
}

void tfs_disk_close_idle(struct tfs_disk *disk, size_t count)
{
	pthread_mutex_lock(&disk->lock);
	while (disk->open_files > count && !tfs_list_empty(&disk->idle_files)) {
		tfs_descriptor_close_and_unlock(
			disk, TFS_CONTAINER(disk->idle_files.next, struct tfs_descriptor, idle));
		pthread_mutex_lock(&disk->lock);
	}
	pthread_mutex_unlock(&disk->lock);
}

int tfs_disk_open(struct tfs_disk *disk, const char *directory, const char *name, int flags,
		  struct stat *status, struct tfs_ctx *ctx)
{
	int fd = tfs_disk_open_path(disk, directory, name, flags, status, ctx);

	for (unsigned tries = 1; (fd == -EMFILE || fd == -ENFILE) && tries < DESCRIPTOR_TRIES;
	     tries++) {
		usleep(DESCRIPTOR_WAIT_US);
		tfs_disk_close_idle(disk, 0);
		fd = tfs_disk_open_path(disk, directory, name, flags, status, ctx);
	}
	return fd;
}

int tfs_disk_stat(struct tfs_disk *disk, const char *directory, const char *name,
		  struct stat *status, struct tfs_ctx *ctx)
{
	int fd = tfs_disk_open(disk, directory, name, O_PATH, status, ctx);

	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

bool tfs_disk_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			char target[PATH_MAX])
{
	const char *slash = strrchr(name, '/');
	struct stat status;
	ssize_t len;
	int fd;

	snprintf(target, PATH_MAX, "%.*s", slash ? (int)(slash - name) : 0, name);
	fd = tfs_disk_open(disk, directory, target, O_PATH, &status, &(struct tfs_ctx){0});
	if (fd < 0)
		return false;
	len = readlinkat(fd, slash ? slash + 1 : name, target, PATH_MAX - 1);
	close(fd);
	target[len < 0 ? 0 : len] = '\0';
	return len > 0;
}

uint64_t tfs_stamp_of(const struct stat *status)
{
	const uint64_t identity[] = {
		status->st_dev,
		status->st_ino,
		(uint64_t)status->st_size,
		(uint64_t)status->st_mtim.tv_sec,
		(uint64_t)status->st_mtim.tv_nsec,
		(uint64_t)status->st_ctim.tv_sec,
		(uint64_t)status->st_ctim.tv_nsec,
	};

	return tfs_hash(identity, sizeof(identity), 0) | 1;
}

static int by_bytes(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int read_names(DIR *stream, struct tfs_names *names, struct tfs_ctx *ctx)
{
	for (;;) {
		const struct dirent *entry;
		char **added;

		errno = 0;
		entry = readdir(stream);
		if (!entry)
			return errno ? tfs_fail_errno(ctx, "list") : 0;
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		added = TFS_PUSH(&names->list);
		if (!added || !copy_string(added, entry->d_name))
			return tfs_no_memory(ctx);
	}
}

int tfs_disk_list(struct tfs_disk *disk, const char *directory, const char *name,
		  struct tfs_names *names, struct tfs_ctx *ctx)
{
	struct stat status;
	int fd = tfs_disk_open(disk, directory, name, O_RDONLY | O_DIRECTORY, &status, ctx);
	DIR *stream;
	int rc;

	if (fd < 0)
		return fd;
	stream = fdopendir(fd);
	if (!stream) {
		rc = tfs_fail_errno(ctx, "list");
		close(fd);
		return rc;
	}
	rc = read_names(stream, names, ctx);
	closedir(stream);
	if (!rc && names->list.count)
		qsort(names->list.items, names->list.count, sizeof(char *), by_bytes);
	return rc;
}

void tfs_names_free(struct tfs_names *names)
{
	for (size_t i = 0; i < names->list.count; i++)
		free(names->list.items[i]);
	free(names->list.items);
	*names = (struct tfs_names){0};
}
