#include "config.h"

#include "disk/watches.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/math.h"

#define MOST_WATCHES 1024

struct watch {
	uint64_t id;
	int descriptor; /* inotify's */
	unsigned holds;
	uint64_t quiet_since; /* the moment of its last write, or of its start */
	uint64_t stamp;	      /* the state in which it was read while it may have had a writer */
	uint64_t closed_at;   /* the moment when a writer last closed it in that state, or 0 */
};

struct tfs_watches {
	pthread_mutex_t lock;
	int fd;		 /* -1 until the first watch */
	uint64_t moment; /* counts events and new watches */
	atomic_size_t count;
	struct watch items[MOST_WATCHES]; /* oldest first */
};

struct tfs_watches *tfs_watches_new(void)
{
	struct tfs_watches *watches = calloc(1, sizeof(*watches));

	if (!watches)
		return NULL;
	pthread_mutex_init(&watches->lock, NULL);
	watches->fd = -1;
	return watches;
}

void tfs_watches_free(struct tfs_watches *watches)
{
	if (!watches)
		return;
	if (watches->fd >= 0)
		close(watches->fd);
	pthread_mutex_destroy(&watches->lock);
	free(watches);
}

static void forget(struct tfs_watches *watches, size_t at)
{
	memmove(&watches->items[at], &watches->items[at + 1],
		(--watches->count - at) * sizeof(struct watch));
}

/* When events were lost, any file may have been written. */
static void note_event(struct tfs_watches *watches, const struct inotify_event *event)
{
	watches->moment++;
	for (size_t at = watches->count; at--;) {
		struct watch *watch = &watches->items[at];

		if (watch->descriptor != event->wd && !(event->mask & IN_Q_OVERFLOW))
			continue;
		watch->quiet_since = watches->moment;
		if (watch->stamp && event->mask & (IN_CLOSE_WRITE | IN_Q_OVERFLOW))
			watch->closed_at = watches->moment;
		if (event->mask & IN_IGNORED)
			forget(watches, at);
	}
}

/* Takes the lock, reads the events so far, and gives the file's watch or NULL. */
static struct watch *lock_and_find(struct tfs_watches *watches, uint64_t id)
{
	_Alignas(struct inotify_event) char events[256 * sizeof(struct inotify_event)];
	ssize_t len;

	pthread_mutex_lock(&watches->lock);
	/* Events of a file have no name, so all have one size. */
	while (watches->count && (len = read(watches->fd, events, sizeof(events))) > 0)
		for (ssize_t at = 0; at < len; at += (ssize_t)sizeof(struct inotify_event))
			note_event(watches, (const struct inotify_event *)(events + at));
	for (size_t at = watches->count; at--;)
		if (watches->items[at].id == id)
			return &watches->items[at];
	return NULL;
}

/* A watch that has changed a stamp must stay, or the old stamp would come back. */
static void evict_if_full(struct tfs_watches *watches, bool spares_writers)
{
	for (size_t at = 0; watches->count == MOST_WATCHES && at < MOST_WATCHES; at++) {
		const struct watch *watch = &watches->items[at];

		if (watch->holds || watch->closed_at || (spares_writers && watch->stamp))
			continue;
		inotify_rm_watch(watches->fd, watch->descriptor);
		forget(watches, at);
	}
}

/* With the lock held. */
static struct watch *add(struct tfs_watches *watches, int fd, uint64_t id)
{
	char path[32];
	int descriptor;

	if (watches->fd < 0)
		watches->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	evict_if_full(watches, true);
	evict_if_full(watches, false);
	if (watches->fd < 0 || watches->count == MOST_WATCHES)
		return NULL;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	descriptor = inotify_add_watch(watches->fd, path, IN_MODIFY | IN_CLOSE_WRITE);
	if (descriptor < 0)
		return NULL;
	watches->items[watches->count] = (struct watch){
		.id = id, .descriptor = descriptor, .quiet_since = ++watches->moment};
	return &watches->items[watches->count++];
}

bool tfs_is_on_local_filesystem(int fd)
{
	static const uint32_t local[] = {
		EXT4_SUPER_MAGIC,
		XFS_SUPER_MAGIC,
		BTRFS_SUPER_MAGIC,
		F2FS_SUPER_MAGIC,
		TMPFS_MAGIC,
		RAMFS_MAGIC,
		OVERLAYFS_SUPER_MAGIC,
		0x2fc12fc1 /* ZFS */,
		0xca451a4e /* bcachefs */,
		0x2011bab0 /* exFAT */,
		0x7366746e /* ntfs3 */,
	};
	struct statfs filesystem;

	if (fstatfs(fd, &filesystem) != 0)
		return false;
	for (size_t i = 0; i < TFS_COUNT(local); i++)
		if ((uint32_t)filesystem.f_type == local[i])
			return true;
	return false;
}

/* The kernel refuses a read lease with EAGAIN while the file is open for writing. */
static int try_lease(int fd)
{
	/* A writer who opens it during the lease signals us; SIGURG is ignored by default. */
	fcntl(fd, F_SETSIG, SIGURG);
	if (fcntl(fd, F_SETLEASE, F_RDLCK) != 0)
		return errno;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return 0;
}

bool tfs_has_writer(int fd)
{
	return try_lease(fd) == EAGAIN;
}

bool tfs_watch_writers(struct tfs_watches *watches, int fd, const struct tfs_file_info *info)
{
	int refusal = try_lease(fd);
	struct watch *watch;

	if (!refusal)
		return false;
	watch = lock_and_find(watches, info->id);
	if (!watch)
		watch = add(watches, fd, info->id);
	if (watch && watch->stamp != info->stamp) {
		watch->stamp = info->stamp;
		watch->closed_at = 0;
	}
	pthread_mutex_unlock(&watches->lock);
	return refusal == EAGAIN;
}

uint64_t tfs_watches_stamp(struct tfs_watches *watches, const struct tfs_file_info *info)
{
	uint64_t stamp = info->stamp;
	struct watch *watch;

	if (!watches || !watches->count)
		return stamp;
	watch = lock_and_find(watches, info->id);
	if (watch && watch->closed_at && watch->stamp == stamp)
		stamp = tfs_hash(&watch->closed_at, sizeof(watch->closed_at), stamp) | 1;
	else if (watch && watch->closed_at)
		watch->closed_at = watch->stamp = 0; /* the times have moved on */
	pthread_mutex_unlock(&watches->lock);
	return stamp;
}

uint64_t tfs_watch_hold(struct tfs_watches *watches, int fd, uint64_t id)
{
	struct watch *watch;
	uint64_t moment;

	watch = lock_and_find(watches, id);
	if (!watch)
		watch = add(watches, fd, id);
	if (watch)
		watch->holds++;
	moment = watch ? watches->moment : 0;
	pthread_mutex_unlock(&watches->lock);
	return moment;
}

void tfs_watch_release(struct tfs_watches *watches, uint64_t id)
{
	struct watch *watch = lock_and_find(watches, id);

	if (watch && watch->holds)
		watch->holds--;
	pthread_mutex_unlock(&watches->lock);
}

bool tfs_is_unwritten_since(struct tfs_watches *watches, int fd, uint64_t id, uint64_t moment)
{
	const struct watch *watch;
	bool unwritten;

	/* In this order, since a writer's close is reported before it stops counting as a writer.
	 */
	if (!moment || tfs_has_writer(fd))
		return false;
	watch = lock_and_find(watches, id);
	unwritten = watch && watch->quiet_since <= moment;
	pthread_mutex_unlock(&watches->lock);
	return unwritten;
}
