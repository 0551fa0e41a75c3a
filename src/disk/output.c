#include "config.h"

#include "disk/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "disk/info.h"

#define PRIVATE_MODE (S_IRUSR | S_IWUSR)
#define BATCH_BYTES (256 * 1024) /* stays in the processor's cache between read and write */

static int fail_writing(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail_errno(ctx, "write"), NULL);
}

static int fail_exists(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EEXIST, "exists already"), NULL);
}

static int fail_busy(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EBUSY, "another process is writing it"), NULL);
}

/* Only the holder of a file's lock may move or remove the hidden name. The lock dies with it. */
static bool lock_hidden(const struct tfs_output *output, int fd)
{
	struct stat held, named;

	return (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
	       fstat(fd, &held) == 0 &&
	       fstatat(output->directory_fd, output->hidden_name, &named, AT_SYMLINK_NOFOLLOW) ==
		       0 &&
	       held.st_ino == named.st_ino;
}

static struct tfs_output output_for(int directory_fd, const char *name)
{
	struct tfs_output output = {.fd = -1, .directory_fd = directory_fd};

	snprintf(output.hidden_name, sizeof(output.hidden_name), TFS_OUTPUT_PREFIX "%08x.tmp",
		 tfs_crc32c((const uint8_t *)name, strlen(name)));
	return output;
}

void tfs_output_clear(int directory_fd, const char *name)
{
	struct tfs_output output = output_for(directory_fd, name);
	int fd = openat(directory_fd, output.hidden_name,
			O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return;
	if (lock_hidden(&output, fd))
		unlinkat(directory_fd, output.hidden_name, 0);
	close(fd);
}

static int open_named(struct tfs_output *output, struct tfs_ctx *ctx)
{
	output->fd = openat(output->directory_fd, output->hidden_name,
			    O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, PRIVATE_MODE);
	if (output->fd < 0)
		return errno == EEXIST ? fail_busy(ctx) : fail_writing(ctx);
	output->is_named = lock_hidden(output, output->fd);
	return output->is_named ? 0 : fail_busy(ctx);
}

int tfs_output_open(struct tfs_output *output, int directory_fd, const char *name, unsigned flags,
		    struct tfs_ctx *ctx)
{
	size_t len = strlen(name);
	struct stat status;

	*output = output_for(directory_fd, name);
	output->flags = flags;
	if (len > NAME_MAX) {
		errno = ENAMETOOLONG;
		return fail_writing(ctx);
	}
	memcpy(output->name, name, len);
	tfs_output_clear(directory_fd, name);
	if (!(flags & TFS_OUTPUT_REPLACE) &&
	    fstatat(directory_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
		return fail_exists(ctx);
	/* A file with no name is given one through /proc. */
	if (!(flags & TFS_OUTPUT_NAMED) && access("/proc/self/fd", X_OK) == 0)
		output->fd =
			openat(directory_fd, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, PRIVATE_MODE);
	return output->fd >= 0 ? 0 : open_named(output, ctx);
}

/* The read and write bits of the classes of `file` in which everybody may read `limit`. */
static mode_t allowed_by(struct tfs_access limit, const struct stat *file)
{
	struct tfs_access all = {.mode = TFS_ALL_READ, .uid = file->st_uid, .gid = file->st_gid};
	mode_t readers = tfs_access_common(all, limit);

	return PRIVATE_MODE | readers | readers >> 1;
}

void tfs_output_share(struct tfs_output *output, struct tfs_access origin)
{
	mode_t mask = umask(S_IRWXG | S_IRWXO), mode;
	int old_fd = openat(output->directory_fd, output->name, O_PATH | O_CLOEXEC);
	struct tfs_file_info old;
	struct stat status;

	umask(mask);
	mode = fstat(output->fd, &status) == 0 ? allowed_by(origin, &status) : PRIVATE_MODE;
	if (old_fd >= 0) {
		mode &= tfs_describe_file(old_fd, &old)
				? allowed_by(old.access, &status) &
					  (tfs_access_plain_mode(old.access) | S_IRWXU)
				: PRIVATE_MODE;
		close(old_fd);
	}
	/* The directory's default ACL may name users whom the mode leaves out. */
	if (!(mode & S_IROTH))
		fremovexattr(output->fd, TFS_ACL_ATTRIBUTE);
	fchmod(output->fd, mode & ~mask); /* where that fails, it stays private */
}

static bool link_unnamed(const struct tfs_output *output, const char *name)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", output->fd);
	return linkat(AT_FDCWD, path, output->directory_fd, name, AT_SYMLINK_FOLLOW) == 0;
}

/* Fails with EEXIST if the name is taken. */
static bool put_new(struct tfs_output *output)
{
	int directory = output->directory_fd;

	if (!output->is_named)
		return link_unnamed(output, output->name);
	if (renameat2(directory, output->hidden_name, directory, output->name, RENAME_NOREPLACE)) {
		/* NFS knows no RENAME_NOREPLACE, but a link refuses to replace too. */
		if (errno != EINVAL ||
		    linkat(directory, output->hidden_name, directory, output->name, 0) != 0)
			return false;
		unlinkat(directory, output->hidden_name, 0);
	}
	output->is_named = false;
	return true;
}

static int put_over(struct tfs_output *output, struct tfs_ctx *ctx)
{
	int directory = output->directory_fd;

	if (fsync(output->fd) != 0)
		return fail_writing(ctx);
	if (!output->is_named) { /* only a rename can replace */
		flock(output->fd, LOCK_EX);
		if (!link_unnamed(output, output->hidden_name))
			return errno == EEXIST ? fail_busy(ctx) : fail_writing(ctx);
	}
	output->is_named = renameat(directory, output->hidden_name, directory, output->name) != 0;
	return output->is_named ? fail_writing(ctx) : 0;
}

static int sync_directory(int directory_fd, struct tfs_ctx *ctx)
{
	int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int rc = fd >= 0 && (fsync(fd) == 0 || errno == EINVAL) ? 0 : fail_writing(ctx);

	if (fd >= 0)
		close(fd);
	return rc;
}

int tfs_output_commit(struct tfs_output *output, struct tfs_ctx *ctx)
{
	bool durable = output->flags & TFS_OUTPUT_DURABLE;
	int rc;

	/* A network filesystem may tell of a failed write no sooner than this. */
	if ((durable || output->is_named) && fsync(output->fd) != 0)
		return fail_writing(ctx);
	if (put_new(output))
		rc = 0;
	else if (errno != EEXIST)
		rc = fail_writing(ctx);
	else
		rc = output->flags & TFS_OUTPUT_REPLACE ? put_over(output, ctx) : fail_exists(ctx);
	return rc || !durable ? rc : sync_directory(output->directory_fd, ctx);
}

void tfs_output_close(struct tfs_output *output)
{
	if (output->is_named)
		unlinkat(output->directory_fd, output->hidden_name, 0);
	if (output->fd >= 0)
		close(output->fd);
	output->is_named = false;
	output->fd = -1;
}

int tfs_write_all(int fd, const void *bytes, size_t len, struct tfs_ctx *ctx)
{
	for (size_t done = 0; done < len;) {
		ssize_t written = write(fd, (const char *)bytes + done, len - done);

		if (written < 0 && (errno != EINTR || tfs_check_cancel(ctx)))
			return fail_writing(ctx);
		done += written < 0 ? 0 : (size_t)written;
	}
	return 0;
}

/* Writes from the cache where the bytes lie there, and else through `batch`. Shortens *len to
 * match. */
static int write_range(struct tfs_source *source, uint64_t offset, size_t *len, char *batch, int fd,
		       bool *unwritable, struct tfs_ctx *ctx)
{
	struct tfs_chunk_ref ref;
	const void *bytes;
	int rc = tfs_source_borrow(source, offset, len, batch, &ref, &bytes, ctx);

	if (!rc) {
		rc = tfs_write_all(fd, bytes, *len, ctx);
		*unwritable = rc != 0;
	}
	tfs_chunk_put(ref.chunk);
	return rc;
}

int tfs_write_source(int fd, struct tfs_readahead *readahead, bool *unwritable, struct tfs_ctx *ctx)
{
	uint64_t size = readahead->source->size;
	char *batch = malloc(BATCH_BYTES);
	int rc = batch ? 0 : tfs_no_memory(ctx);
	size_t len;

	*unwritable = false;
	tfs_readahead_read_all(readahead);
	for (uint64_t offset = 0, noted = 0; !rc && offset < size; offset += len) {
		if (offset == noted) {
			noted = tfs_min(offset + BATCH_BYTES, size);
			ctx->sequential = tfs_readahead_note(readahead, offset, noted - offset);
		}
		len = noted - offset;
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = write_range(readahead->source, offset, &len, batch, fd, unwritable,
					 ctx);
	}
	ctx->sequential = false;
	free(batch);
	return rc;
}
