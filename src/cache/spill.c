#include "config.h"

#include "cache/spill.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/directories.h"
#include "base/math.h"

#define BLOCK_BYTES 4096
#define REVIEW_NS (5 * TFS_NS_PER_SECOND)

struct extent {
	uint64_t start;
	uint64_t len; /* whole blocks, in bytes */
};

struct tfs_spill {
	const char *directory;
	uint64_t most_bytes;
	pthread_mutex_t reviewing; /* held while the next three change */
	atomic_int fd;
	_Atomic uint64_t limit; /* that the disk allowed at the last review */
	_Atomic uint64_t next_review_ns;
	pthread_mutex_t lock; /* guards the rest */
	_Atomic uint64_t used;
	uint64_t end; /* of the part of the file that was ever handed out */
	TFS_ARRAY(struct extent) holes;
};

struct tfs_spilled {
	struct tfs_spill *spill;
	TFS_ARRAY(struct extent) extents;
};

struct tfs_spill *tfs_spill_new(const char *directory, uint64_t limit_bytes)
{
	struct tfs_spill *spill = calloc(1, sizeof(*spill));

	if (!spill)
		return NULL;
	spill->directory = directory;
	spill->fd = -1;
	spill->most_bytes = directory ? limit_bytes : 0;
	pthread_mutex_init(&spill->reviewing, NULL);
	pthread_mutex_init(&spill->lock, NULL);
	return spill;
}

void tfs_spill_free(struct tfs_spill *spill)
{
	if (!spill)
		return;
	if (spill->fd >= 0)
		close(spill->fd);
	pthread_mutex_destroy(&spill->reviewing);
	pthread_mutex_destroy(&spill->lock);
	free(spill->holes.items);
	free(spill);
}

uint64_t tfs_spill_limit(struct tfs_spill *spill)
{
	return tfs_now_ns() < spill->next_review_ns ? spill->limit : spill->most_bytes;
}

uint64_t tfs_spill_used(struct tfs_spill *spill)
{
	return spill->used;
}

/* A cache_dir that cannot be made, or is full, may be of use later. */
static void review(struct tfs_spill *spill)
{
	char path[PATH_MAX];
	struct statvfs disk;

	if (spill->fd < 0) {
		snprintf(path, sizeof(path), "%s/spill.XXXXXX", spill->directory);
		spill->fd = tfs_make_temporary(spill->directory, path);
		if (spill->fd >= 0)
			unlink(path);
	}
	spill->limit = spill->fd >= 0 && fstatvfs(spill->fd, &disk) == 0
			       ? tfs_min(spill->most_bytes,
					 (disk.f_bavail * disk.f_frsize + spill->used) / 2)
			       : 0;
	spill->next_review_ns = tfs_now_ns() + REVIEW_NS;
}

/* Takes up to `len` bytes from the latest hole, or from the end of the file. */
static struct extent take_extent(struct tfs_spill *spill, uint64_t len)
{
	struct extent taken = {spill->end, len};

	if (spill->holes.count) {
		struct extent *hole = &spill->holes.items[spill->holes.count - 1];

		taken = (struct extent){hole->start, tfs_min(len, hole->len)};
		*hole = (struct extent){hole->start + taken.len, hole->len - taken.len};
		spill->holes.count -= hole->len == 0;
	} else {
		spill->end += len;
	}
	spill->used += taken.len;
	return taken;
}

static bool reserve(struct tfs_spilled *spilled, uint64_t len)
{
	struct tfs_spill *spill = spilled->spill;
	struct extent *extent;

	len = tfs_div_up(len, BLOCK_BYTES) * BLOCK_BYTES;
	pthread_mutex_lock(&spill->reviewing);
	if (spill->most_bytes && tfs_now_ns() >= spill->next_review_ns)
		review(spill);
	pthread_mutex_unlock(&spill->reviewing);
	pthread_mutex_lock(&spill->lock);
	while (len && tfs_fits(spill->used, len, spill->limit) &&
	       (extent = TFS_PUSH(&spilled->extents))) {
		*extent = take_extent(spill, len);
		len -= extent->len;
	}
	pthread_mutex_unlock(&spill->lock);
	return len == 0;
}

static bool write_extents(const struct tfs_spilled *spilled, const char *bytes, size_t len)
{
	for (size_t i = 0; i < spilled->extents.count; i++) {
		const struct extent *extent = &spilled->extents.items[i];

		for (uint64_t done = 0; len && done < extent->len;) {
			ssize_t written =
				pwrite(spilled->spill->fd, bytes, tfs_min(len, extent->len - done),
				       (off_t)(extent->start + done));

			if (written <= 0)
				return false;
			bytes += written;
			len -= (size_t)written;
			done += (size_t)written;
		}
	}
	return true;
}

struct tfs_spilled *tfs_spill_write(struct tfs_spill *spill, const void *bytes, size_t len)
{
	struct tfs_spilled *spilled = calloc(1, sizeof(*spilled));

	if (!spilled)
		return NULL;
	spilled->spill = spill;
	if (reserve(spilled, len) && write_extents(spilled, bytes, len))
		return spilled;
	tfs_spill_release(spilled);
	return NULL;
}

int tfs_spill_read(const struct tfs_spilled *spilled, void *buf, size_t len, uint64_t offset,
		   struct tfs_ctx *ctx)
{
	const struct extent *extent = spilled->extents.items;

	for (size_t done = 0; done < len;) {
		ssize_t got;

		for (; offset >= extent->len; extent++)
			offset -= extent->len;
		errno = 0;
		got = pread(spilled->spill->fd, (char *)buf + done,
			    tfs_min(len - done, extent->len - offset),
			    (off_t)(extent->start + offset));
		if (got <= 0)
			return tfs_fail_errno(ctx, "read the spill in cache_dir");
		done += (size_t)got;
		offset += (size_t)got;
	}
	return 0;
}

void tfs_spill_release(struct tfs_spilled *spilled)
{
	struct tfs_spill *spill = spilled ? spilled->spill : NULL;

	if (!spill)
		return;
	pthread_mutex_lock(&spill->lock);
	for (size_t i = 0; i < spilled->extents.count; i++) {
		struct extent *hole = TFS_PUSH(&spill->holes);

		/* One that cannot be recorded stays in use, so the file keeps to its limit. */
		if (hole) {
			*hole = spilled->extents.items[i];
			spill->used -= hole->len;
		}
	}
	pthread_mutex_unlock(&spill->lock);
	free(spilled->extents.items);
	free(spilled);
}
