/* A file on the disk as a source, and the pool of descriptors behind all of them. */
#include "config.h"

#include <fcntl.h>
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
	uint64_t id, stamp;
	uint64_t status_stamp; /* of tfs_info_of() */
	uint64_t mtime_ns;
	bool may_be_watched;
	bool had_writer;	  /* when it was opened, so its times do not vouch for its bytes */
	_Atomic uint64_t held_at; /* a moment of the watches when it was still the same, or 0 */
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

/* With the lock held, which it releases. */
static void rest_and_unlock(struct file *file)
{
	struct tfs_descriptor *descriptor = &file->descriptor;
	struct tfs_host *host = file->host;

	if (!descriptor->users && descriptor->failed) {
		tfs_descriptor_close_and_unlock(host, descriptor);
		return;
	}
	if (!descriptor->users && !descriptor->holds && descriptor->fd >= 0)
		tfs_list_append(&host->idle_files, &descriptor->idle);
	pthread_mutex_unlock(&host->lock);
	if (host->runtime->descriptors > host->most_open_files)
		tfs_host_close_idle(host, host->most_open_files);
}

/* A stale file's storage is sound, and a held one may have no name to be opened by again. */
static void release_descriptor(struct file *file, int rc)
{
	pthread_mutex_lock(&file->host->lock);
	file->descriptor.failed |=
		rc && !(rc == -ESTALE && file->held_at && file->descriptor.holds);
	file->descriptor.users--;
	rest_and_unlock(file);
}

static int look(int fd, struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return tfs_fail_errno(ctx, "read");
	*info = tfs_info_of(&status);
	return 0;
}

/* Whether a new open would give the same source. */
static int check_current(const struct file *file, int fd, struct tfs_ctx *ctx)
{
	struct tfs_file_info now = {0};
	int rc = look(fd, &now, ctx);

	return rc || tfs_watches_stamp(file->host->watches, &now) == file->stamp
		       ? rc
		       : tfs_fail_stale(ctx);
}

/*
 * A writer moves the times before the bytes, so a check after a read vouches for that read. A new
 * ctime alone may be chmod, ln, mv or rm; or a writer who has put the mtime back.
 */
static int check_same_bytes(const struct file *file, int fd, struct tfs_ctx *ctx)
{
	struct tfs_file_info now = {0};
	int rc;

	if (file->had_writer)
		return check_current(file, fd, ctx);
	rc = look(fd, &now, ctx);
	if (rc || now.stamp == file->status_stamp)
		return rc;
	if (now.size == file->source.size && now.version.mtime_ns == file->mtime_ns &&
	    tfs_is_unwritten_since(file->host->watches, fd, file->id, file->held_at))
		return 0;
	return tfs_fail_stale(ctx);
}

/* Returns the descriptor or a negative error. */
static int get_descriptor(struct file *file, struct tfs_ctx *ctx)
{
	int fd = use_descriptor(file, -1);

	for (const struct path *path = file->paths; fd < 0 && path; path = path->next) {
		struct tfs_file_info now = {0};

		fd = tfs_host_open(file->host, path->directory, path->name, OPEN_FLAGS, NULL, ctx);
		if (fd >= 0 && !look(fd, &now, ctx) && now.stamp == file->status_stamp)
			return use_descriptor(file, fd);
		if (fd >= 0)
			close(fd);
		if (fd >= 0 || fd == -ENOENT)
			fd = tfs_fail_stale(ctx);
	}
	return fd;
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
		rc = check_same_bytes(file, fd, ctx);
	release_descriptor(file, rc);
	return rc;
}

/* Half of the descriptors are left for other files. */
static bool add_hold(struct file *file)
{
	struct tfs_host *host = file->host;
	bool added;

	pthread_mutex_lock(&host->lock);
	added = file->descriptor.holds || host->held_files < host->most_open_files / 2;
	if (added && !file->descriptor.holds++)
		host->held_files++;
	pthread_mutex_unlock(&host->lock);
	return added;
}

static void drop_hold(struct file *file)
{
	pthread_mutex_lock(&file->host->lock);
	if (!--file->descriptor.holds)
		file->host->held_files--;
	rest_and_unlock(file);
}

/* Keeps the descriptor open. Returns the moment from which the file is watched, or 0. */
static uint64_t hold(struct file *file, int fd, struct tfs_holds *holds)
{
	struct tfs_source **place;

	if (!holds || !add_hold(file))
		return 0;
	place = TFS_PUSH(&holds->files);
	if (!place) {
		drop_hold(file);
		return 0;
	}
	*place = tfs_source_get(&file->source);
	return file->may_be_watched ? tfs_watch_hold(file->host->watches, fd, file->id) : 0;
}

void tfs_holds_release(struct tfs_holds *holds)
{
	for (size_t i = 0; i < holds->files.count; i++) {
		struct file *file = (struct file *)holds->files.items[i];

		if (file->may_be_watched)
			tfs_watch_release(file->host->watches, file->id);
		drop_hold(file);
		tfs_source_put(&file->source);
	}
	free(holds->files.items);
	*holds = (struct tfs_holds){0};
}

/* The watch comes first, so that no write can fall between it and the check. */
static int file_revalidate(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct file *file = (struct file *)source;
	int fd = get_descriptor(file, ctx), rc;
	uint64_t moment;

	if (fd < 0)
		return fd;
	moment = hold(file, fd, ctx->holds);
	rc = check_current(file, fd, ctx);
	if (!rc && moment)
		file->held_at = moment;
	release_descriptor(file, rc);
	return rc;
}

static bool file_is_growing(struct tfs_source *source)
{
	struct file *file = (struct file *)source;
	struct tfs_file_info now = {0};
	struct tfs_ctx ctx = {0};
	int fd = get_descriptor(file, &ctx);
	bool growing = false;

	if (fd < 0)
		return false;
	while (!look(fd, &now, &ctx)) {
		uint64_t age_ns = tfs_age_ns(now.mtime);

		growing = now.size > source->size ||
			  (age_ns < LONGEST_WRITE_NS && tfs_has_writer(fd));
		if (growing || age_ns > QUIET_NS || now.stamp != file->status_stamp)
			break;
		tfs_sleep_ns(tfs_timestamp_tick_ns());
	}
	release_descriptor(file, 0);
	return growing;
}

static bool file_is_public(struct tfs_source *source)
{
	const struct file *file = (struct file *)source;
	const struct path *path = file->paths;

	return tfs_host_is_public(file->host, path->directory, path->name, file->id);
}

static bool file_is(struct tfs_source *source, enum tfs_trait trait)
{
	return trait == TFS_PUBLIC ? file_is_public(source)
				   : trait == TFS_GROWING && file_is_growing(source);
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
	.is = file_is,
};

/*
 * write(2) moves a file's times before its bytes, and not at all within one tick of the last write.
 * Waits until every write that `info` does not tell from a later state has ended: on local
 * filesystems SEEK_DATA takes the inode's lock, which a write holds throughout.
 */
static void wait_for_writes(int fd, const struct tfs_file_info *info)
{
	uint64_t age_ns = tfs_age_ns(info->ctime), tick_ns = tfs_timestamp_tick_ns();

	if (age_ns < tick_ns)
		tfs_sleep_ns(tick_ns - age_ns);
	if (age_ns < LONGEST_WRITE_NS)
		lseek(fd, (off_t)info->size, SEEK_DATA);
}

static struct file *new_file(struct tfs_host *host, const char *directory, const char *name,
			     const struct tfs_file_info *info)
{
	size_t directory_bytes = strlen(directory) + 1, name_bytes = strlen(name) + 1;
	struct path *path = calloc(1, sizeof(*path) + directory_bytes + name_bytes);
	struct file *file =
		path ? tfs_source_alloc(sizeof(*file), &file_ops, NULL, info->size) : NULL;

	if (!file) {
		free(path);
		return NULL;
	}
	memcpy(path->directory, directory, directory_bytes);
	path->name = memcpy(path->directory + directory_bytes, name, name_bytes);
	file->paths = path;
	file->host = host;
	file->id = info->id;
	file->status_stamp = info->stamp;
	file->mtime_ns = info->version.mtime_ns;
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

/* Other writers go on after the times have moved, so the stamp changes again when they close. */
static void watch_writers(struct file *file, int fd, struct tfs_file_info *info)
{
	struct tfs_watches *watches = file->host->watches;

	file->may_be_watched = watches && tfs_is_on_local_filesystem(fd);
	if (file->may_be_watched && tfs_age_ns(info->ctime) < LONGEST_WRITE_NS)
		file->had_writer = tfs_watch_writers(watches, fd, info);
	file->stamp = info->stamp = tfs_watches_stamp(watches, info);
	if (file->had_writer)
		info->version.ctime_ns = 0;
}

int tfs_host_open_file(struct tfs_disk *disk, const char *directory, const char *name,
		       struct tfs_access shown, struct tfs_source **out, struct tfs_file_info *info,
		       struct tfs_ctx *ctx)
{
	struct tfs_host *host = (struct tfs_host *)disk;
	int fd = tfs_host_open(host, directory, name, OPEN_FLAGS, info, ctx), rc;
	struct file *file;

	if (fd < 0)
		return fd;
	rc = tfs_disk_check_servable(disk, info, shown, ctx);
	file = rc ? NULL : new_file(host, directory, name, info);
	if (!file) {
		close(fd);
		return rc ? rc : tfs_no_memory(ctx);
	}
	wait_for_writes(fd, info);
	watch_writers(file, fd, info);
	file = share(file);
	use_descriptor(file, fd);
	release_descriptor(file, 0);
	*out = &file->source;
	return 0;
}
