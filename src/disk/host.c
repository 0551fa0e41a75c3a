/* A directory as a disk. */
#include "config.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "disk/host.h"

#define MOST_OPEN_FILES 512

static bool copy_string(char **copy, const char *string)
{
	*copy = string ? strdup(string) : NULL;
	return *copy || !string;
}

static int host_stat(struct tfs_disk *disk, const char *directory, const char *name,
		     struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_host *host = (struct tfs_host *)disk;
	int fd = tfs_host_open(host, directory, name, O_PATH, info, ctx);

	if (fd < 0)
		return fd;
	close(fd);
	info->stamp = tfs_watches_stamp(host->watches, info);
	return 0;
}

static bool host_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			   char target[PATH_MAX])
{
	const char *slash = strrchr(name, '/');
	ssize_t len;
	int fd;

	snprintf(target, PATH_MAX, "%.*s", slash ? (int)(slash - name) : 0, name);
	fd = tfs_host_open((struct tfs_host *)disk, directory, target, O_PATH, NULL,
			   &(struct tfs_ctx){0});
	if (fd < 0)
		return false;
	len = readlinkat(fd, slash ? slash + 1 : name, target, PATH_MAX - 1);
	close(fd);
	target[len < 0 ? 0 : len] = '\0';
	return len > 0;
}

static int read_names(DIR *stream, struct tfs_names *names, struct tfs_ctx *ctx)
{
	for (;;) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(stream);
		if (!entry)
			return errno ? tfs_fail_errno(ctx, "list") : 0;
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		if (!tfs_names_add(names, entry->d_name))
			return tfs_no_memory(ctx);
	}
}

static int host_list(struct tfs_disk *disk, const char *directory, const char *name,
		     struct tfs_names *names, struct tfs_ctx *ctx)
{
	int fd = tfs_host_open((struct tfs_host *)disk, directory, name, O_RDONLY | O_DIRECTORY,
			       NULL, ctx);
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
	return rc;
}

static bool host_space(struct tfs_disk *disk, struct statvfs *space)
{
	return fstatvfs(((struct tfs_host *)disk)->root_fd, space) == 0;
}

static void host_avoid(struct tfs_disk *disk, dev_t device)
{
	((struct tfs_host *)disk)->own_device = device;
}

static void host_destroy(struct tfs_disk *disk)
{
	struct tfs_host *host = (struct tfs_host *)disk;

	if (host->root_fd >= 0)
		close(host->root_fd);
	pthread_mutex_destroy(&host->lock);
	tfs_watches_free(host->watches);
	free(host->root);
	free(host->mount_point);
	free(host->chosen_name);
	free(host);
}

static int new_host(struct tfs_runtime *runtime, const char *root,
		    const struct tfs_disk_config *config, struct tfs_place *place,
		    struct tfs_ctx *ctx)
{
	static const struct tfs_disk_ops ops = {
		.stat = host_stat,
		.read_link = host_read_link,
		.list = host_list,
		.open_file = tfs_host_open_file,
		.space = host_space,
		.avoid = host_avoid,
		.close_idle = tfs_host_sweep,
		.destroy = host_destroy,
	};
	struct tfs_host *host = calloc(1, sizeof(*host));
	struct rlimit files = {0};
	int rc = 0;

	if (!host)
		return tfs_no_memory(ctx);
	getrlimit(RLIMIT_NOFILE, &files);
	host->runtime = runtime;
	host->links_inside_only = config->links_inside_only;
	host->most_open_files = tfs_min(files.rlim_cur / 4, MOST_OPEN_FILES);
	pthread_mutex_init(&host->files.lock, NULL);
	pthread_mutex_init(&host->lock, NULL);
	tfs_list_init(&host->idle_files);
	host->root_is_public = tfs_is_public_directory(root);
	host->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (host->root_fd < 0)
		rc = tfs_fail_errno(ctx, "open");
	else if (!copy_string(&host->root, root) ||
		 !copy_string(&host->mount_point, config->mount_point) ||
		 !copy_string(&host->chosen_name, place->name) ||
		 (config->mount_point && !(host->watches = tfs_watches_new())))
		rc = tfs_no_memory(ctx);
	host->disk = (struct tfs_disk){&ops, host->root, config->shared};
	if (rc)
		host_destroy(&host->disk);
	else
		place->disk = &host->disk;
	return rc;
}

/* Cuts a path that leads into a file after that file. Returns the rest, or "". */
static const char *cut_after_file(char *path)
{
	struct stat status;

	for (char *slash = strchr(path + !!path[0], '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && slash[1])
			return slash + 1;
		*slash = '/';
	}
	return "";
}

/* A file keeps the name and the neighbours of its link, as the Hugging Face cache needs. */
int tfs_host_disk_open(struct tfs_runtime *runtime, const char *source,
		       const struct tfs_disk_config *config, struct tfs_place *place,
		       struct tfs_ctx *ctx)
{
	char path[PATH_MAX], root[PATH_MAX];
	const char *slash, *name;
	struct stat status;
	bool exists, is_directory;

	if (snprintf(path, sizeof(path), "%s", source) >= (int)sizeof(path)) {
		errno = ENAMETOOLONG;
		return tfs_fail_errno(ctx, "open");
	}
	if (!realpath(source, place->label))
		memcpy(place->label, path, sizeof(path));
	snprintf(place->inside, sizeof(place->inside), "%s", cut_after_file(path));
	slash = strrchr(path, '/');
	name = slash ? slash + 1 : path;
	/* It may be the name of a set of files, or a link to a blob that has been compressed. */
	exists = stat(path, &status) == 0;
	if (!exists && (errno != ENOENT || !name[0]))
		return tfs_fail_errno(ctx, "open");
	is_directory = exists && S_ISDIR(status.st_mode);
	snprintf(place->name, sizeof(place->name), "%.*s", NAME_MAX, is_directory ? "." : name);
	if (!realpath(is_directory ? path : dirname(path), root))
		return tfs_fail_errno(ctx, "open");
	return new_host(runtime, root, config, place, ctx);
}
