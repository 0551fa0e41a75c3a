#include "config.h"

#include "cache/index_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/directories.h"
#include "base/math.h"
#include "base/text.h"

#define SUFFIX ".tfsindex"
#define TEMPORARY_PREFIX "tfsindex-partial."
#define ABANDONED_SECONDS (24 * 60 * 60)
#define PRUNE_EVERY_BYTES (TFS_INDEX_STORE_BYTES / 64)

struct path {
	char text[PATH_MAX];
};

struct stored {
	char name[64];
	uint64_t size;
	time_t used;
};

static struct path path_of(const struct tfs_runtime *runtime, const struct tfs_index_key *key)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/%" PRIx64 "-%" PRIx64 "-%016" PRIx64 SUFFIX,
		 runtime->config.cache_dir, key->size, key->mtime_ns, key->ends_crc);
	return path;
}

uint64_t tfs_index_size(struct tfs_runtime *runtime, const struct tfs_index_key *key)
{
	struct path path = path_of(runtime, key);
	struct stat status;

	if (stat(path.text, &status) != 0 || !S_ISREG(status.st_mode))
		return 0;
	utimensat(AT_FDCWD, path.text, NULL, 0);
	return (uint64_t)status.st_size;
}

bool tfs_index_read(struct tfs_runtime *runtime, const struct tfs_index_key *key, void *buf,
		    size_t len, uint64_t offset)
{
	int fd = open(path_of(runtime, key).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool whole = fd >= 0 && pread(fd, buf, len, (off_t)offset) == (ssize_t)len;

	if (fd >= 0)
		close(fd);
	return whole;
}

void tfs_index_make_private(struct tfs_runtime *runtime, const struct tfs_index_key *key)
{
	int fd = open(path_of(runtime, key).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);

	if (fd < 0)
		return;
	fchmod(fd, S_IRUSR | S_IWUSR);
	close(fd);
}

void tfs_index_delete(struct tfs_runtime *runtime, const struct tfs_index_key *key)
{
	unlink(path_of(runtime, key).text);
}

static int latest_first(const void *left, const void *right)
{
	const struct stored *a = left, *b = right;

	return (a->used < b->used) - (a->used > b->used);
}

static void prune(DIR *directory)
{
	TFS_ARRAY(struct stored) indexes = {0};
	uint64_t total = 0;

	for (const struct dirent *entry; (entry = readdir(directory));) {
		struct tfs_text name = tfs_text_of(entry->d_name);
		struct stored *index;
		struct stat status;

		if (name.len >= sizeof(index->name) ||
		    fstatat(dirfd(directory), name.data, &status, AT_SYMLINK_NOFOLLOW) != 0)
			continue;
		if (tfs_text_starts(name, TEMPORARY_PREFIX) &&
		    status.st_mtime < time(NULL) - ABANDONED_SECONDS)
			unlinkat(dirfd(directory), name.data, 0);
		index = tfs_text_ends(name, SUFFIX) ? TFS_PUSH(&indexes) : NULL;
		if (index) {
			*index = (struct stored){.size = (uint64_t)status.st_size,
						 .used = status.st_mtime};
			memcpy(index->name, name.data, name.len);
		}
	}
	if (indexes.count)
		qsort(indexes.items, indexes.count, sizeof(*indexes.items), latest_first);
	for (size_t i = 0; i < indexes.count; i++) {
		total += indexes.items[i].size;
		if (i > 0 && total > TFS_INDEX_STORE_BYTES)
			unlinkat(dirfd(directory), indexes.items[i].name, 0);
	}
	free(indexes.items);
}

/* Prunes after the first index that this process writes, and then now and again. */
static void note_written(struct tfs_runtime *runtime, uint64_t bytes)
{
	uint64_t before = atomic_fetch_add(&runtime->index_bytes_written, bytes);
	DIR *directory;

	if (before && before / PRUNE_EVERY_BYTES == (before + bytes) / PRUNE_EVERY_BYTES)
		return;
	directory = opendir(runtime->config.cache_dir);
	if (directory) {
		prune(directory);
		closedir(directory);
	}
}

static int fail_writing(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail_errno(ctx, "write its index"), "choose another cache_dir");
}

/* Closes `fd`. There is no fsync: an index that a crash tears fails its checksum. */
static int fill(int fd, tfs_index_writer_fn *write, void *arg, uint64_t *size, struct tfs_ctx *ctx)
{
	FILE *file = fdopen(fd, "w");
	int rc;

	if (!file) {
		rc = fail_writing(ctx);
		close(fd);
		return rc;
	}
	rc = write(arg, file, ctx);
	*size = (uint64_t)ftello(file);
	if (!rc && ferror(file))
		rc = fail_writing(ctx);
	if (fclose(file) != 0 && !rc)
		rc = fail_writing(ctx);
	return rc;
}

int tfs_index_write(struct tfs_runtime *runtime, const struct tfs_index_key *key, bool is_public,
		    tfs_index_writer_fn *write, void *arg, struct tfs_ctx *ctx)
{
	struct path temporary;
	uint64_t size = 0;
	int fd, rc;

	snprintf(temporary.text, sizeof(temporary.text), "%s/" TEMPORARY_PREFIX "XXXXXX",
		 runtime->config.cache_dir);
	fd = tfs_make_temporary(runtime->config.cache_dir, temporary.text);
	if (fd < 0)
		return fail_writing(ctx);
	if (is_public)
		fchmod(fd, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
	rc = fill(fd, write, arg, &size, ctx);
	if (!rc && rename(temporary.text, path_of(runtime, key).text) != 0)
		rc = fail_writing(ctx);
	if (rc)
		unlink(temporary.text);
	else
		note_written(runtime, size);
	return rc;
}
