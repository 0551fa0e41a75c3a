/* An archive as a disk. Every operation looks at the file, and reads it again if it has changed. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "archive/archive.h"
#include "archive/snapshot.h"
#include "disk/kind.h"

/* A file that is being written would otherwise be read again for each name of a listing. */
#define REREAD_PAUSE_NS (200 * TFS_NS_PER_MS)

/* Odd, so that multiples of it differ. */
#define SPREAD UINT64_C(0x9e3779b97f4a7c15)

struct archive {
	struct tfs_disk disk;
	struct tfs_runtime *runtime;
	struct tfs_disk *host;
	void (*log)(struct tfs_text lines);

	pthread_mutex_t lock; /* guards the next four */
	pthread_cond_t finished;
	bool busy; /* a thread is reading the file */
	uint64_t next_read_ns;
	struct tfs_snapshot *current;

	char name[];
};

static void log_faults(const struct archive *archive, const struct tfs_snapshot *snapshot)
{
	if (archive->log && snapshot->table.faults.len)
		archive->log(tfs_text_in(&snapshot->table.faults));
}

/* With the lock held, which it releases while it reads. The old snapshot is the caller's to put. */
static int read_again(struct archive *archive, struct tfs_snapshot **old, struct tfs_ctx *ctx)
{
	struct tfs_snapshot *new;
	int rc;

	archive->busy = true;
	pthread_mutex_unlock(&archive->lock);
	rc = tfs_snapshot_new(archive->runtime, archive->host, archive->name, &new, ctx);
	if (!rc && !tfs_text_equal(tfs_text_in(&new->table.faults),
				   tfs_text_in(&archive->current->table.faults)))
		log_faults(archive, new);
	pthread_mutex_lock(&archive->lock);
	if (!rc) {
		*old = archive->current;
		archive->current = new;
	}
	archive->busy = false;
	archive->next_read_ns = rc == -EINTR ? 0 : tfs_now_ns() + REREAD_PAUSE_NS;
	pthread_cond_broadcast(&archive->finished);
	return rc;
}

/* With the lock held. */
static bool is_due(const struct archive *archive, const struct tfs_file_info *now)
{
	const struct tfs_snapshot *current = archive->current;
	bool may_be_growing = current->table.faults.len && now->id == current->info.id;

	return now->stamp != current->info.stamp &&
	       (!may_be_growing || tfs_now_ns() >= archive->next_read_ns);
}

/* The caller puts the snapshot, which is NULL on failure. */
static int get_snapshot(struct tfs_disk *disk, struct tfs_snapshot **snapshot, struct tfs_ctx *ctx)
{
	struct archive *archive = (struct archive *)disk;
	struct tfs_snapshot *old = NULL;
	struct tfs_file_info info;
	int rc = tfs_disk_stat(archive->host, "", archive->name, &info, ctx);

	pthread_mutex_lock(&archive->lock);
	while (!rc && archive->busy)
		rc = tfs_wait(&archive->finished, &archive->lock, ctx);
	if (!rc && is_due(archive, &info))
		rc = read_again(archive, &old, ctx);
	*snapshot = rc ? NULL : archive->current;
	if (!rc)
		archive->current->refs++;
	pthread_mutex_unlock(&archive->lock);
	tfs_snapshot_put(old);
	return rc;
}

/* The caller puts the snapshot, after a failure too. */
static int find(struct tfs_disk *disk, const char *directory, const char *name,
		struct tfs_snapshot **snapshot, uint32_t *index, struct tfs_ctx *ctx)
{
	int rc = get_snapshot(disk, snapshot, ctx);

	*index = 0;
	if (!rc)
		rc = tfs_table_resolve(&(*snapshot)->table, directory, index, ctx);
	return rc ? rc : tfs_table_resolve(&(*snapshot)->table, name, index, ctx);
}

/* Turns the record of the archive's file into that of its top folder. */
static void describe_root(struct tfs_file_info *info)
{
	info->kind = TFS_FILE_DIRECTORY;
	info->access = tfs_access_as_directory(info->access);
	info->id = 1; /* the same for every version */
	info->size = 0;
	info->sha256 = NULL;
}

/* A member belongs to the archive's owner, who may read it whatever its own mode says. */
static struct tfs_access access_of(const struct tfs_disk *disk, const struct tfs_snapshot *snapshot,
				   uint32_t index)
{
	const struct tfs_name_node *nodes = snapshot->table.names.nodes.items;
	const struct tfs_content *contents = snapshot->table.contents.items;
	struct tfs_access access = snapshot->info.access;
	mode_t mode = contents[index].mode;

	if (S_ISDIR(mode))
		access = tfs_access_as_directory(access);
	tfs_access_limit(&access, mode | S_IRUSR | (S_ISDIR(mode) ? S_IXUSR : 0));
	/* A link must not lead other users past a folder that they may not enter. */
	for (uint32_t at = nodes[index].parent; disk->shared && at; at = nodes[at].parent)
		tfs_access_limit(&access, ((contents[at].mode | S_IXUSR) & TFS_ALL_SEARCH) * 7);
	access.hides_status = false;
	return access;
}

static void describe(const struct tfs_disk *disk, const struct tfs_snapshot *snapshot,
		     uint32_t index, struct tfs_file_info *info)
{
	const struct tfs_content *content = &snapshot->table.contents.items[index];

	*info = snapshot->info;
	if (!index) {
		describe_root(info);
		return;
	}
	info->kind = S_ISDIR(content->mode) ? TFS_FILE_DIRECTORY : TFS_FILE_REGULAR;
	info->access = access_of(disk, snapshot, index);
	info->position = index;
	info->size = content->size;
	info->sha256 = NULL;
	/* A member changes whenever the archive does. */
	info->id = tfs_hash(&index, sizeof(index), snapshot->info.stamp);
	info->stamp = info->id | 1;
	if (content->mtime)
		info->mtime = (struct timespec){.tv_sec = content->mtime};
	/* Members often share an mtime, so their places tell their seek indexes apart. */
	info->version.mtime_ns +=
		tfs_ns_of(info->mtime) + SPREAD * (snapshot->info.size + content->position);
}

static int archive_stat(struct tfs_disk *disk, const char *directory, const char *name,
			struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct archive *archive = (struct archive *)disk;
	struct tfs_snapshot *snapshot;
	uint32_t index;
	int rc;

	/* A look at the mount point does not wait for a large archive to be read again. */
	if (!directory[0] && !name[0]) {
		rc = tfs_disk_stat(archive->host, "", archive->name, info, ctx);
		if (!rc)
			describe_root(info);
		return rc;
	}
	rc = find(disk, directory, name, &snapshot, &index, ctx);
	if (!rc)
		describe(disk, snapshot, index, info);
	tfs_snapshot_put(snapshot);
	return rc;
}

static bool archive_read_link(struct tfs_disk *disk, const char *directory, const char *name,
			      char target[PATH_MAX])
{
	const char *slash = strrchr(name, '/'), *found = NULL;
	struct tfs_snapshot *snapshot;
	uint32_t index;

	snprintf(target, PATH_MAX, "%.*s", slash ? (int)(slash - name) : 0, name);
	if (!find(disk, directory, target, &snapshot, &index, &(struct tfs_ctx){0})) {
		index = tfs_table_child(&snapshot->table, index,
					tfs_text_of(slash ? slash + 1 : name));
		found = snapshot->table.contents.items[index].target;
	}
	snprintf(target, PATH_MAX, "%s", found ? found : "");
	tfs_snapshot_put(snapshot);
	return target[0];
}

static int add_names(const struct tfs_table *table, uint32_t folder, struct tfs_names *names,
		     struct tfs_ctx *ctx)
{
	const struct tfs_name_node *nodes = table->names.nodes.items;

	if (!S_ISDIR(table->contents.items[folder].mode))
		return tfs_fail(ctx, ENOENT, "missing");
	for (uint32_t at = nodes[folder].first_child; at; at = nodes[at].next_sibling)
		if (!tfs_names_add(names, nodes[at].raw))
			return tfs_no_memory(ctx);
	return 0;
}

static int archive_list(struct tfs_disk *disk, const char *directory, const char *name,
			struct tfs_names *names, struct tfs_ctx *ctx)
{
	struct tfs_snapshot *snapshot;
	uint32_t index;
	int rc = find(disk, directory, name, &snapshot, &index, ctx);

	if (!rc)
		rc = add_names(&snapshot->table, index, names, ctx);
	tfs_snapshot_put(snapshot);
	return rc;
}

static int archive_open_file(struct tfs_disk *disk, const char *directory, const char *name,
			     struct tfs_access shown, struct tfs_source **file,
			     struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_snapshot *snapshot;
	uint32_t index;
	int rc = find(disk, directory, name, &snapshot, &index, ctx);

	if (!rc) {
		describe(disk, snapshot, index, info);
		rc = tfs_disk_check_servable(disk, info, shown, ctx);
	}
	if (!rc)
		rc = tfs_snapshot_open(snapshot, &snapshot->table.contents.items[index], file, ctx);
	tfs_snapshot_put(snapshot);
	return rc;
}

static int archive_check(struct tfs_disk *disk, bool verify, struct tfs_ctx *ctx)
{
	struct tfs_snapshot *snapshot;
	int rc = get_snapshot(disk, &snapshot, ctx);

	if (!rc)
		rc = tfs_snapshot_check(snapshot, verify, ctx);
	tfs_snapshot_put(snapshot);
	return rc;
}

static bool archive_space(struct tfs_disk *disk, struct statvfs *space)
{
	return tfs_disk_space(((struct archive *)disk)->host, space);
}

static void archive_avoid(struct tfs_disk *disk, dev_t device)
{
	tfs_disk_avoid(((struct archive *)disk)->host, device);
}

static void archive_close_idle(struct tfs_disk *disk)
{
	tfs_disk_close_idle(((struct archive *)disk)->host);
}

static void archive_destroy(struct tfs_disk *disk)
{
	struct archive *archive = (struct archive *)disk;

	tfs_snapshot_put(archive->current);
	tfs_disk_free(archive->host);
	pthread_cond_destroy(&archive->finished);
	pthread_mutex_destroy(&archive->lock);
	free(archive);
}

static int read_first(struct archive *archive, struct tfs_disk *host, struct tfs_ctx *ctx)
{
	const struct tfs_snapshot *snapshot;
	int rc = tfs_snapshot_new(archive->runtime, host, archive->name, &archive->current, ctx);

	if (rc)
		return rc;
	snapshot = archive->current;
	if (!snapshot->recognised)
		return tfs_fail(ctx, EINVAL, "not an archive");
	if (!snapshot->has_members && snapshot->table.faults.len)
		return tfs_fail_with(ctx, &snapshot->table.first_fault);
	log_faults(archive, snapshot);
	return 0;
}

int tfs_archive_disk_new(struct tfs_runtime *runtime, const char *name,
			 void (*log)(struct tfs_text lines), struct tfs_disk **disk,
			 struct tfs_ctx *ctx)
{
	static const struct tfs_disk_ops ops = {
		.stat = archive_stat,
		.read_link = archive_read_link,
		.list = archive_list,
		.open_file = archive_open_file,
		.check = archive_check,
		.space = archive_space,
		.avoid = archive_avoid,
		.close_idle = archive_close_idle,
		.destroy = archive_destroy,
	};
	struct archive *archive = calloc(1, sizeof(*archive) + strlen(name) + 1);
	int rc;

	if (!archive)
		return tfs_no_memory(ctx);
	archive->disk = (struct tfs_disk){&ops, "", (*disk)->shared};
	archive->runtime = runtime;
	archive->log = log;
	memcpy(archive->name, name, strlen(name) + 1);
	pthread_mutex_init(&archive->lock, NULL);
	pthread_cond_init(&archive->finished, NULL);
	rc = read_first(archive, *disk, ctx);
	if (rc) {
		archive_destroy(&archive->disk);
		return rc;
	}
	archive->host = *disk;
	*disk = &archive->disk;
	return 0;
}
