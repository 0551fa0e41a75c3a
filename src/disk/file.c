/* A file on the disk as a source, and the pool of descriptors behind all of them. */
#include "config.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "disk/host.h"

/* O_NONBLOCK, because opening a FIFO would otherwise wait for a writer. */
#define OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY)
#define SMALL_READ_BYTES 2048
#define SLOW_READ_NS TFS_NS_PER_MS
#define SLOW_NS_PER_BYTE \
	4 /* more, or one page that has left the page cache would make a large read slow */
#define LONGEST_WRITE_NS (3600 * TFS_NS_PER_SECOND)
#define QUIET_NS (300 * TFS_NS_PER_MS) /* a growing file changes at least this often */

/* One way to a file. It does not change once it is in the file's list. */
struct path {
	struct path *next;
	const char *name;
	char directory[];
};

struct file {
	struct tfs_source source;
	struct tfs_host *host;
	uint64_t stamp;
	struct tfs_registered registered;
	struct tfs_descriptor descriptor;
	struct path *_Atomic paths; /* all that it was opened by, since any of them may go */
};

/* Becomes a user of the file's descriptor, which is `offered` if it has none. */
static int use_descriptor(struct file *file, int offered)
{
	int fd;

	pthread_mutex_lock(&file->host->lock);
	if (file->descriptor.fd < 0 && offered >= 0) {
		file->descriptor.fd = offered;
		file->host->runtime->descriptors++;
	}
	fd = file->descriptor.fd;
	if (fd >= 0) {
		file->descriptor.users++;
		file->descriptor.unused = false;
		tfs_list_remove(&file->descriptor.idle);
	}
	pthread_mutex_unlock(&file->host->lock);
	if (offered >= 0 && offered != fd)
		close(offered);
	return fd;
}

static void release_descriptor(struct file *file, bool failed)
{
	struct tfs_host *host = file->host;

	pthread_mutex_lock(&host->lock);
	file->descriptor.failed |= failed;
	if (--file->descriptor.users == 0 && file->descriptor.failed) {
		tfs_descriptor_close_and_unlock(host, &file->descriptor);
		return;
	}
	if (!file->descriptor.users)
		tfs_list_append(&host->idle_files, &file->descriptor.idle);
	pthread_mutex_unlock(&host->lock);
	if (host->runtime->descriptors > host->most_open_files)
		tfs_host_close_idle(host, host->most_open_files);
}

/* Returns the descriptor or a negative error. */
static int get_descriptor(struct file *file, struct tfs_ctx *ctx)
{
	int fd = use_descriptor(file, -1);

	for (const struct path *path = file->paths; fd < 0 && path; path = path->next) {
		struct stat status;

		fd = tfs_host_open(file->host, path->directory, path->name, OPEN_FLAGS, &status,
				   ctx);
		if (fd >= 0 && tfs_stamp_of(&status) == file->stamp)
			return use_descriptor(file, fd);
		if (fd >= 0)
			close(fd);
		if (fd >= 0 || fd == -ENOENT)
			fd = tfs_fail_stale(ctx);
	}
	return fd;
}

/* A writer moves the times before the bytes, so a check after a read vouches for that read. */
static int check_unchanged(const struct file *file, int fd, struct tfs_ctx *ctx)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return tfs_fail_errno(ctx, "read");
	return tfs_stamp_of(&status) == file->stamp ? 0 : tfs_fail_stale(ctx);
}

static long times_slept(void)
{
	struct rusage usage = {0};

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static int read_whole(const struct file *file, int fd, char *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	uint64_t start_ns = tfs_now_ns(), slow_ns = SLOW_READ_NS + len * SLOW_NS_PER_BYTE,
		 elapsed_ns;
	/* Asking costs as much as a small read, so those ask only once one has been slow. */
	bool asks = len >= SMALL_READ_BYTES || file->host->has_been_slow;
	long slept = asks ? times_slept() : 0;

	for (size_t done = 0; done < len;) {
		ssize_t got = pread(fd, buf + done, len - done, (off_t)(offset + done));

		if (got == 0)
			return tfs_fail_stale(ctx);
		if (got < 0 && errno != EINTR)
			return tfs_fail_errno(ctx, "read");
		done += got < 0 ? 0 : (size_t)got;
	}
	elapsed_ns = tfs_now_ns() - start_ns;
	if (elapsed_ns > slow_ns)
		file->host->has_been_slow = true;
	if (elapsed_ns > slow_ns && asks && times_slept() != slept) {
		ctx->waited_ns += elapsed_ns;
		tfs_pool_widen(file->host->runtime->pool);
	}
	file->host->runtime->source_bytes_read += len;
	return 0;
}

static int file_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	struct file *file = (struct file *)source;
	int fd = get_descriptor(file, ctx), rc;

	if (fd < 0)
		return fd;
	rc = read_whole(file, fd, buf, len, offset, ctx);
	if (!rc)
		rc = check_unchanged(file, fd, ctx);
	release_descriptor(file, rc != 0);
	return rc;
}

static int file_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct file *file = (struct file *)source;
	int fd = get_descriptor(file, ctx), rc;

	if (fd < 0)
		return fd;
	rc = check_unchanged(file, fd, ctx);
	release_descriptor(file, rc != 0);
	return rc;
}

/* The kernel refuses a read lease while any process has the file open for writing. */
static bool has_writer(int fd)
{
	/* A writer who opens it during the lease signals us; SIGURG is ignored by default. */
	fcntl(fd, F_SETSIG, SIGURG);
	if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0) {
		fcntl(fd, F_SETLEASE, F_UNLCK);
		return false;
	}
	return errno == EAGAIN;
}

static bool file_is_growing(struct tfs_source *source)
{
	struct file *file = (struct file *)source;
	int fd = get_descriptor(file, &(struct tfs_ctx){0});
	bool growing = false;
	struct stat status;

	if (fd < 0)
		return false;
	while (fstat(fd, &status) == 0) {
		uint64_t age_ns = tfs_age_ns(status.st_mtim);

		growing = (uint64_t)status.st_size > source->size ||
			  (age_ns < LONGEST_WRITE_NS && has_writer(fd));
		if (growing || age_ns > QUIET_NS || tfs_stamp_of(&status) != file->stamp)
			break;
		tfs_sleep_ns(tfs_timestamp_tick_ns());
	}
	release_descriptor(file, false);
	return growing;
}

static void file_destroy(struct tfs_source *source)
{
	struct file *file = (struct file *)source;

	tfs_registry_remove(&file->host->files, &file->registered);
	pthread_mutex_lock(&file->host->lock);
	tfs_descriptor_close_and_unlock(file->host, &file->descriptor);
	for (struct path *path = file->paths, *next; path; path = next) {
		next = path->next;
		free(path);
	}
}

static const struct tfs_source_ops file_ops = {
	.read = file_read,
	.destroy = file_destroy,
	.revalidate = file_revalidate,
	.is_growing = file_is_growing,
};

/*
 * write(2) moves a file's times before its bytes, and not at all within one tick of the last write.
 * Waits until every write that `status` does not tell from a later state has ended: on local
 * filesystems SEEK_DATA takes the inode's lock, which a write holds throughout.
 */
static void wait_for_writes(int fd, const struct stat *status)
{
	uint64_t age_ns = tfs_age_ns(status->st_ctim), tick_ns = tfs_timestamp_tick_ns();

	if (age_ns < tick_ns)
		tfs_sleep_ns(tick_ns - age_ns);
	if (age_ns < LONGEST_WRITE_NS)
		lseek(fd, status->st_size, SEEK_DATA);
}

static struct file *new_file(struct tfs_host *host, const char *directory, const char *name,
			     const struct stat *status)
{
	size_t directory_bytes = strlen(directory) + 1, name_bytes = strlen(name) + 1;
	struct path *path = calloc(1, sizeof(*path) + directory_bytes + name_bytes);
	struct file *file =
		path ? tfs_source_alloc(sizeof(*file), &file_ops, NULL, (uint64_t)status->st_size)
		     : NULL;

	if (!file) {
		free(path);
		return NULL;
	}
	memcpy(path->directory, directory, directory_bytes);
	path->name = memcpy(path->directory + directory_bytes, name, name_bytes);
	file->paths = path;
	file->host = host;
	file->stamp = tfs_stamp_of(status);
	file->descriptor.fd = -1;
	tfs_list_init(&file->descriptor.idle);
	return file;
}

/* Returns `new`, or else the same file that is open already, which learns the new path. */
static struct file *share(struct file *new)
{
	struct file *file = TFS_CONTAINER(tfs_registry_share(&new->host->files, &new->registered,
							     new->stamp, &new->source.refs),
					  struct file, registered);
	struct path *path = new->paths, *known;

	if (file == new)
		return new;
	pthread_mutex_lock(&file->host->lock);
	for (known = file->paths; known; known = known->next)
		if (strcmp(known->name, path->name) == 0 &&
		    strcmp(known->directory, path->directory) == 0)
			break;
	if (!known) {
		new->paths = NULL;
		path->next = file->paths;
		file->paths = path;
	}
	pthread_mutex_unlock(&file->host->lock);
	tfs_source_put(&new->source);
	return file;
}

int tfs_host_open_file(struct tfs_disk *disk, const char *directory, const char *name,
		       struct tfs_access shown, struct tfs_source **out, struct tfs_file_info *info,
		       struct tfs_ctx *ctx)
{
	struct tfs_host *host = (struct tfs_host *)disk;
	struct stat status;
	int fd = tfs_host_open(host, directory, name, OPEN_FLAGS, &status, ctx), rc;
	struct file *file;

	if (fd < 0)
		return fd;
	*info = tfs_info_of(&status);
	rc = tfs_disk_check_servable(disk, info, shown, ctx);
	file = rc ? NULL : new_file(host, directory, name, &status);
	if (!file) {
		close(fd);
		return rc ? rc : tfs_no_memory(ctx);
	}
	wait_for_writes(fd, &status);
	file = share(file);
	use_descriptor(file, fd);
	release_descriptor(file, false);
	*out = &file->source;
	return 0;
}
