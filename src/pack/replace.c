/*
 * Replaces a file by its packed or unpacked twin. The twin is written with no name, synced, read
 * back and compared, and only then named; the old file goes last. So at any moment one of the two
 * is whole, and a run that finds both has only to compare them.
 */
#include "config.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "disk/output.h"
#include "disk/watches.h"
#include "hub/shelter.h"
#include "pack/internal.h"

/* O_NONBLOCK, because opening a FIFO would otherwise wait for a writer. */
#define OPEN_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

#define CIFS_MAGIC 0xff534d42
#define SMB2_MAGIC 0xfe534d42

struct side {
	const char *path;
	const char *name; /* the end of the path */
	int directory_fd, fd;
	struct stat status; /* when it was known to be right */
};

struct replacement {
	const struct tfs_pack_job *job;
	struct tfs_runtime *runtime;
	struct tfs_pack_file *file;
	struct side old, twin;
	bool has_extra; /* the packed file gives all of the content, but is damaged or has more */
};

struct descriptor_source {
	struct tfs_source source;
	struct tfs_runtime *runtime; /* counts its reads, as progress; may be NULL */
	int fd;			     /* borrowed */
};

static int fail_changed(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, ESTALE, "it changed meanwhile");
}

static int descriptor_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			   struct tfs_ctx *ctx)
{
	const struct descriptor_source *file = (struct descriptor_source *)source;

	for (size_t done = 0; done < len;) {
		ssize_t got =
			pread(file->fd, (char *)buf + done, len - done, (off_t)(offset + done));

		if (got == 0)
			return fail_changed(ctx);
		if (got < 0 && errno != EINTR)
			return tfs_fail_errno(ctx, "read");
		done += got < 0 ? 0 : (size_t)got;
	}
	if (file->runtime)
		file->runtime->source_bytes_read += len;
	return 0;
}

static struct tfs_source *open_plain(const struct replacement *work, const struct side *side)
{
	static const struct tfs_source_ops ops = {.read = descriptor_read};
	struct descriptor_source *file =
		tfs_source_alloc(sizeof(*file), &ops, NULL, (uint64_t)side->status.st_size);

	if (!file)
		return NULL;
	file->runtime = side == &work->old ? work->runtime : NULL;
	file->fd = side->fd;
	return &file->source;
}

static struct tfs_source *open_packed(const struct replacement *work, const struct side *side)
{
	struct tfs_source *stored = open_plain(work, side);
	struct tfs_source *packed = stored ? tfs_tfz.open(work->runtime, stored) : NULL;

	tfs_source_put(stored);
	return packed;
}

/* Each step reads the old file once. */
static void begin_step(const struct replacement *work, const char *verb)
{
	work->job->step(verb, work->file->name, work->runtime, (uint64_t)work->old.status.st_size);
}

static int fail_differs(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, EEXIST, "the contents differ");
}

static int compare_chunk(void *plain, const void *bytes, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	void *expected = malloc(len);
	int rc = expected ? tfs_source_read(plain, expected, len, offset, ctx) : tfs_no_memory(ctx);

	if (!rc && memcmp(bytes, expected, len) != 0)
		rc = fail_differs(ctx);
	free(expected);
	return rc;
}

static int compare_sources(struct replacement *work, struct tfs_source *plain,
			   struct tfs_source *packed, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_size(packed, &size, ctx);

	if (!rc && size != plain->size)
		rc = fail_differs(ctx);
	if (!rc)
		rc = tfs_tfz_decode_all(packed, false, compare_chunk, plain, ctx);
	if (rc)
		return rc;
	/* All chunks have passed, so this looks only at the rest. */
	rc = tfs_source_verify(packed, ctx);
	work->has_extra = work->job->unpack && tfs_is_damage(rc);
	return work->has_extra ? 0 : rc;
}

/* Reads the twin back from the disk, not from the page cache, and compares every byte. */
static int check_twin(struct replacement *work, struct tfs_ctx *ctx)
{
	const struct side *plain_side = work->job->unpack ? &work->twin : &work->old;
	const struct side *packed_side = work->job->unpack ? &work->old : &work->twin;
	struct tfs_source *plain, *packed;
	int rc;

	if (fsync(work->twin.fd) != 0 || fstat(work->twin.fd, &work->twin.status) != 0)
		return tfs_fail_errno(ctx, "write");
	posix_fadvise(work->twin.fd, 0, 0, POSIX_FADV_DONTNEED);
	work->file->plain_bytes = (uint64_t)plain_side->status.st_size;
	work->file->packed_bytes = (uint64_t)packed_side->status.st_size;
	begin_step(work, "comparing");
	plain = open_plain(work, plain_side);
	packed = open_packed(work, packed_side);
	rc = plain && packed ? compare_sources(work, plain, packed, ctx) : tfs_no_memory(ctx);
	tfs_source_put(packed);
	tfs_source_put(plain);
	return rc;
}

static int write_packed(struct replacement *work, struct tfs_ctx *ctx)
{
	struct tfs_pack_file *file = work->file;
	struct tfs_tfz_plan plan = {.original = open_plain(work, &work->old),
				    .runs = file->runs.items,
				    .run_count = file->runs.count};
	uint64_t id;
	int rc;

	begin_step(work, "reading");
	rc = plan.original ? tfs_tfz_find_id(work->runtime, &plan, &id, ctx) : tfs_no_memory(ctx);
	begin_step(work, "packing");
	if (!rc)
		rc = tfs_tfz_write(work->runtime, &plan, id, work->twin.fd, &file->packed_bytes,
				   ctx);
	tfs_source_put(plan.original);
	if (!rc && !tfs_pack_shrinks_by(file, TFS_PACK_LEAST_PERCENT))
		return tfs_pack_leave_unshrunk(file, ctx);
	return rc;
}

static int write_chunk(void *twin, const void *bytes, size_t len, uint64_t offset,
		       struct tfs_ctx *ctx)
{
	(void)offset;
	return tfs_write_all(((struct side *)twin)->fd, bytes, len, ctx);
}

static int write_unpacked(struct replacement *work, struct tfs_ctx *ctx)
{
	struct tfs_source *packed = open_packed(work, &work->old);
	int rc;

	begin_step(work, "unpacking");
	rc = packed ? tfs_tfz_decode_all(packed, true, write_chunk, &work->twin, ctx)
		    : tfs_no_memory(ctx);
	tfs_source_put(packed);
	return rc;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_same_state(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       is_same_time(a->st_mtim, b->st_mtim) && is_same_time(a->st_ctim, b->st_ctim);
}

static int check_unchanged(const struct side *side, struct tfs_ctx *ctx)
{
	struct stat now;

	if (fstatat(side->directory_fd, side->name, &now, AT_SYMLINK_NOFOLLOW) != 0 ||
	    !is_same_state(&now, &side->status))
		return fail_changed(ctx);
	return 0;
}

/* NFS and SMB seem to have a writer for every file, so there only its times can tell. */
static bool has_writer(int fd)
{
	struct statfs filesystem;

	return tfs_has_writer(fd) && fstatfs(fd, &filesystem) == 0 &&
	       filesystem.f_type != NFS_SUPER_MAGIC && (uint32_t)filesystem.f_type != CIFS_MAGIC &&
	       (uint32_t)filesystem.f_type != SMB2_MAGIC;
}

static int check_old(const struct replacement *work, struct tfs_ctx *ctx)
{
	if (has_writer(work->old.fd))
		return tfs_fail(ctx, EBUSY, "it is open for writing");
	return check_unchanged(&work->old, ctx);
}

/* Without this, a pack and an unpack could each remove the file that the other relies on. */
static int lock(int fd, struct tfs_ctx *ctx)
{
	if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
		return tfs_fail(ctx, EBUSY, "another process has locked it");
	return 0;
}

static int fill_twin(struct replacement *work, struct tfs_output *output, struct tfs_ctx *ctx)
{
	int rc = lock(work->twin.fd, ctx);

	/* A lack of rights shows before the work, and room is taken from the right quota. */
	if (!rc)
		rc = tfs_copy_owner(&work->old.status, work->twin.fd, ctx);
	if (!rc)
		rc = work->job->unpack ? write_unpacked(work, ctx) : write_packed(work, ctx);
	if (rc || work->file->outcome != TFS_PACK_PENDING)
		return rc;
	rc = check_twin(work, ctx);
	if (tfs_ends_request(rc))
		return rc;
	if (check_old(work, ctx))
		return -ctx->error.code;
	if (rc == -EEXIST || tfs_is_damage(rc))
		return tfs_fail(ctx, EIO, "the new file does not read back as it was written");
	if (!rc)
		rc = tfs_copy_attributes(work->old.fd, &work->old.status, work->twin.fd, ctx);
	if (!rc)
		rc = tfs_output_commit(output, ctx);
	return rc || fstat(work->twin.fd, &work->twin.status) == 0 ? rc
								   : tfs_fail_errno(ctx, "write");
}

static int remove_old(struct replacement *work, struct tfs_ctx *ctx)
{
	int rc;

	if (work->has_extra)
		return tfs_pack_leave(
			work->file, TFS_PACK_REFUSED, ctx,
			"%s is whole, but this is kept, since it is damaged or holds more",
			work->twin.name);
	rc = work->job->unpack ? 0 : tfs_shelter_link(work->twin.path, ctx);
	if (!rc)
		rc = check_unchanged(&work->twin, ctx);
	if (!rc)
		rc = check_old(work, ctx);
	if (!rc && !work->job->keep && unlinkat(work->old.directory_fd, work->old.name, 0) != 0)
		rc = tfs_fail_errno(ctx, "remove it");
	if (!rc)
		work->file->outcome = TFS_PACK_DONE;
	return rc;
}

static int write_twin(struct replacement *work, struct tfs_ctx *ctx)
{
	struct tfs_output output;
	int rc = tfs_output_open(&output, work->twin.directory_fd, work->twin.name,
				 TFS_OUTPUT_DURABLE, ctx);

	work->twin.fd = output.fd;
	if (!rc)
		rc = fill_twin(work, &output, ctx);
	if (!rc && work->file->outcome == TFS_PACK_PENDING)
		rc = remove_old(work, ctx);
	tfs_output_close(&output);
	return rc;
}

/* The twin ends up as it would be if it had just been written. */
static int pass_on_attributes(struct replacement *work, struct tfs_ctx *ctx)
{
	struct side *twin = &work->twin;
	int rc = check_unchanged(twin, ctx);

	if (!rc && twin->status.st_nlink > 1)
		rc = tfs_fail(ctx, EBUSY, "%s has other hard links", twin->name);
	if (!rc)
		rc = tfs_copy_owner(&work->old.status, twin->fd, ctx);
	if (!rc)
		rc = tfs_copy_attributes(work->old.fd, &work->old.status, twin->fd, ctx);
	if (!rc && (fsync(twin->fd) != 0 || fstat(twin->fd, &twin->status) != 0))
		rc = tfs_fail_errno(ctx, "write");
	return rc;
}

/* It is there from --keep, from a run that was killed, or since a loader fetched it again. */
static int adopt_twin(struct replacement *work, struct tfs_ctx *ctx)
{
	struct side *twin = &work->twin;
	int rc;

	if (twin->fd < 0 && errno != ELOOP)
		return tfs_fail(ctx, errno, "cannot open %s: %s", twin->name, strerror(errno));
	if (twin->fd < 0 || fstat(twin->fd, &twin->status) != 0 || !S_ISREG(twin->status.st_mode))
		return tfs_pack_leave(work->file, TFS_PACK_REFUSED, ctx,
				      "%s exists, and is no regular file", twin->name);
	if (has_writer(twin->fd))
		return tfs_fail(ctx, EBUSY, "%s is open for writing", twin->name);
	rc = lock(twin->fd, ctx);
	if (!rc)
		rc = check_twin(work, ctx);
	if (rc == -EEXIST || (tfs_is_damage(rc) && !work->job->unpack))
		return tfs_pack_leave(work->file, TFS_PACK_REFUSED, ctx,
				      "%s exists, and %s; remove the one that you do not want",
				      twin->name, rc == -EEXIST ? "differs" : "is damaged");
	if (!rc && !work->job->keep)
		rc = pass_on_attributes(work, ctx);
	if (!rc && fsync(work->twin.directory_fd) != 0 && errno != EINVAL)
		rc = tfs_fail_errno(ctx, "write");
	return rc ? rc : remove_old(work, ctx);
}

static int open_folder(struct side *side, struct tfs_ctx *ctx)
{
	char folder[PATH_MAX];

	side->name = basename(side->path);
	snprintf(folder, sizeof(folder), "%.*s", (int)(side->name - side->path), side->path);
	side->directory_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return side->directory_fd < 0 ? tfs_fail_errno(ctx, "open its folder") : 0;
}

static int replace(struct replacement *work, struct tfs_ctx *ctx)
{
	struct stat opened;
	int rc;

	work->old.fd = openat(work->old.directory_fd, work->old.name, OPEN_FLAGS);
	if (work->old.fd < 0 || fstat(work->old.fd, &opened) != 0)
		return tfs_fail_errno(ctx, "open");
	rc = is_same_state(&opened, &work->old.status) ? check_old(work, ctx) : fail_changed(ctx);
	if (rc)
		return rc;
	if (work->job->dry_run) {
		work->file->outcome = TFS_PACK_DONE;
		return 0;
	}
	rc = lock(work->old.fd, ctx);
	if (!rc && !work->job->unpack)
		rc = tfs_shelter_make(work->twin.path, ctx);
	if (!rc)
		rc = open_folder(&work->twin, ctx);
	if (rc)
		return rc;
	tfs_output_clear(work->twin.directory_fd, work->twin.name);
	work->twin.fd = openat(work->twin.directory_fd, work->twin.name, OPEN_FLAGS);
	if (work->twin.fd < 0 && errno == ENOENT)
		return write_twin(work, ctx);
	rc = adopt_twin(work, ctx);
	if (work->twin.fd >= 0)
		close(work->twin.fd);
	return rc;
}

int tfs_pack_replace(const struct tfs_pack_job *job, struct tfs_runtime *runtime,
		     struct tfs_pack_file *file, struct tfs_ctx *ctx)
{
	char twin[PATH_MAX];
	struct replacement work = {.job = job,
				   .runtime = runtime,
				   .file = file,
				   .old = {.path = file->path, .fd = -1, .status = file->status},
				   .twin = {.path = twin, .directory_fd = -1}};
	int rc;

	if (job->unpack)
		tfs_unpacked_path(file->path, twin);
	else if (!tfs_packed_path(file->path, twin))
		return tfs_fail(ctx, ENAMETOOLONG, "its path is too long");
	rc = open_folder(&work.old, ctx);
	if (rc)
		return rc;
	rc = replace(&work, ctx);
	if (work.old.fd >= 0)
		close(work.old.fd);
	if (work.twin.directory_fd >= 0)
		close(work.twin.directory_fd);
	close(work.old.directory_fd);
	if (!job->dry_run)
		tfs_shelter_tidy(job->unpack ? file->path : twin);
	if (rc == -EBUSY || rc == -ESTALE)
		return tfs_pack_leave(file, TFS_PACK_REFUSED, ctx, "%s", ctx->error.cause);
	return rc;
}
