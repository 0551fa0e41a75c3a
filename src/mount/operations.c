/* The low-level operations. The tree's numbers need no lookup counts, so there is no forget. */
#include "config.h"

#include <fcntl.h>
#include <stdlib.h>

#include <sys/statvfs.h>

#include "catalog/catalog.h"
#include "mount/internal.h"

#define KERNEL_CACHE_SECONDS 1
_Static_assert(KERNEL_CACHE_SECONDS *TFS_NS_PER_SECOND + TFS_FRESH_NS + TFS_NAMES_FRESH_NS <
		       2 * TFS_NS_PER_SECOND,
	       "a change shows within two seconds");

/* The kernel has one queue for all files, so that gets no limit. Each file has its own here. */
#define BACKGROUND_REQUESTS UINT16_MAX
#define BUSY_READERS 16		     /* past this, a file gets a second only on slow storage */
#define WAITING_READS_OF_ONE_FILE 32 /* or `threads` if that is more */
#define REQUEST_BYTES (512 * 1024)   /* a read of 1 MiB keeps two workers busy */
#define MOST_GROUPS 256		     /* of a caller, that are looked at */
#define STATFS_BLOCK_BYTES 4096

/* The server's lock guards `refs`, `link`, `readers` and `reads`. */
struct opened {
	unsigned refs; /* the kernel's, and one for each request that is using it */
	struct tfs_list link;
	struct tfs_handle *file;
	unsigned readers;      /* threads that serve its reads */
	struct tfs_list reads; /* that wait for one of them */
	/* The kernel sends one request at a time for an open directory. */
	struct tfs_directory *_Atomic directory;
	atomic_bool listed;
};

struct read {
	struct tfs_request request;
	struct tfs_list link;
	uint64_t offset;
	size_t len;
};

static struct tfs_server *server_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

static struct opened *opened_of(const struct fuse_file_info *info)
{
	return (struct opened *)(uintptr_t)info->fh;
}

/* ESTALE makes the kernel look the path up again. Whatever is wrong with the data is EIO. */
static void reply_failure(fuse_req_t request, int rc)
{
	bool as_is = rc == -ENOENT || rc == -ESTALE || rc == -EINTR || rc == -EACCES ||
		     rc == -ENOTDIR || rc == -EISDIR;

	fuse_reply_err(request, as_is ? -rc : EIO);
}

static void want(struct fuse_conn_info *connection, unsigned capability, bool wanted)
{
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)
	fuse_unset_feature_flag(connection, capability);
	if (wanted)
		fuse_set_feature_flag(connection, capability);
#else
	connection->want &= ~capability;
	if (wanted)
		connection->want |= connection->capable & capability;
#endif
}

static void on_init(void *arg, struct fuse_conn_info *connection)
{
	struct tfs_server *server = arg;

	server->has_acls =
		tfs_tree_is_shared(server->tree) && connection->capable & FUSE_CAP_POSIX_ACL;
	want(connection, FUSE_CAP_POSIX_ACL, server->has_acls);
	want(connection, FUSE_CAP_SPLICE_READ, false);
	want(connection, FUSE_CAP_PARALLEL_DIROPS, true);
	connection->max_write = REQUEST_BYTES; /* it also bounds reads */
	connection->max_background = BACKGROUND_REQUESTS;
	connection->congestion_threshold = BACKGROUND_REQUESTS;
}

static struct fuse_entry_param entry_of(fuse_req_t request, const struct tfs_status *status)
{
	double seconds = status->live ? 0 : KERNEL_CACHE_SECONDS;
	struct fuse_entry_param entry = {.ino = status->stat.st_ino,
					 .attr = status->stat,
					 .attr_timeout = seconds,
					 .entry_timeout =
						 status->access.hides_status ? 0 : seconds};

	if (server_of(request)->has_acls)
		entry.attr.st_mode =
			(entry.attr.st_mode & S_IFMT) | tfs_access_acl_mode(&status->access);
	return entry;
}

/* The kernel lets all who may search a directory stat its names, so this is ours to check. */
static bool admits_caller(fuse_req_t request, const struct tfs_access *access)
{
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	gid_t groups[1 + MOST_GROUPS] = {caller->gid};
	int count;

	if (!caller->uid || caller->uid == access->uid)
		return true;
	count = fuse_req_getgroups(request, MOST_GROUPS, groups + 1);
	return tfs_access_admits(access, caller->uid, groups,
				 1 + (count < 0 ? 0 : tfs_min((size_t)count, MOST_GROUPS)));
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry;
	struct tfs_status status;
	struct tfs_request work;
	struct tfs_ctx *ctx = tfs_request_begin(&work, request);
	int rc = tfs_tree_lookup(work.server->tree, parent, name, &status, ctx);

	if (!tfs_request_end(&work))
		return;
	if (!rc && status.access.hides_status && !admits_caller(request, &status.access))
		rc = -EACCES;
	if (rc) {
		reply_failure(request, rc);
		return;
	}
	entry = entry_of(request, &status);
	fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	struct fuse_entry_param entry;
	struct tfs_status status;
	struct tfs_request work;
	struct tfs_ctx *ctx = tfs_request_begin(&work, request);
	int rc;

	(void)info;
	rc = tfs_tree_stat(work.server->tree, inode, &status, ctx);
	if (!tfs_request_end(&work))
		return;
	if (rc) {
		reply_failure(request, rc);
		return;
	}
	entry = entry_of(request, &status);
	fuse_reply_attr(request, &entry.attr, entry.attr_timeout);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t inode, const char *name, size_t room)
{
	uint8_t acl[TFS_MAX_ACL_BYTES];
	struct tfs_status status;
	struct tfs_request work;
	size_t len;
	int rc;

	/* After ENOSYS the kernel asks no more. */
	if (!server_of(request)->has_acls || strcmp(name, TFS_ACL_ATTRIBUTE) != 0) {
		fuse_reply_err(request, server_of(request)->has_acls ? ENODATA : ENOSYS);
		return;
	}
	rc = tfs_tree_stat(server_of(request)->tree, inode, &status,
			   tfs_request_begin(&work, request));
	if (!tfs_request_end(&work))
		return;
	len = rc ? 0 : tfs_access_format_acl(&status.access, acl);
	if (rc)
		reply_failure(request, rc);
	else if (!len || (room && room < len))
		fuse_reply_err(request, len ? ERANGE : ENODATA);
	else if (room)
		fuse_reply_buf(request, (const char *)acl, len);
	else
		fuse_reply_xattr(request, len);
}

static struct opened *get_opened(struct tfs_server *server, const struct fuse_file_info *info)
{
	pthread_mutex_lock(&server->lock);
	opened_of(info)->refs++;
	pthread_mutex_unlock(&server->lock);
	return opened_of(info);
}

static void put_opened(struct tfs_server *server, struct opened *opened)
{
	bool last;

	pthread_mutex_lock(&server->lock);
	last = !--opened->refs;
	if (last)
		tfs_list_remove(&opened->link);
	pthread_mutex_unlock(&server->lock);
	if (!last)
		return;
	tfs_handle_close(opened->file);
	tfs_directory_close(opened->directory);
	free(opened);
}

void tfs_server_close_all(struct tfs_server *server)
{
	for (struct tfs_list *link = server->opened.next, *next; link != &server->opened;
	     link = next) {
		next = link->next;
		put_opened(server, TFS_CONTAINER(link, struct opened, link));
	}
}

static void reply_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info,
		       bool is_directory)
{
	struct tfs_server *server = server_of(request);
	struct opened *opened = calloc(1, sizeof(*opened));
	struct tfs_directory *directory = NULL;
	struct tfs_request work;
	struct tfs_ctx *ctx = tfs_request_begin(&work, request);
	int rc = -ENOMEM;
	bool answers;

	if (opened)
		rc = is_directory ? tfs_directory_open(server->tree, inode, &directory, ctx)
				  : tfs_handle_open(server->tree, inode, &opened->file, ctx);
	answers = tfs_request_end(&work);
	if (rc) {
		free(opened);
		if (answers)
			reply_failure(request, rc);
		return;
	}
	opened->refs = 1;
	opened->directory = directory;
	tfs_list_init(&opened->reads);
	info->fh = (uintptr_t)opened;
	info->direct_io = opened->file && tfs_handle_caching(opened->file) == TFS_CACHE_NEVER;
	info->keep_cache = opened->file && tfs_handle_caching(opened->file) == TFS_CACHE_ALWAYS;
	pthread_mutex_lock(&server->lock);
	tfs_list_append(&server->opened, &opened->link);
	pthread_mutex_unlock(&server->lock);
	/* If the caller has gone, no release will follow. */
	if (!answers || fuse_reply_open(request, info) == -ENOENT)
		put_opened(server, opened);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	/* The mount is read-only, but root can remount it. */
	if ((info->flags & O_ACCMODE) != O_RDONLY || info->flags & O_TRUNC)
		fuse_reply_err(request, EROFS);
	else
		reply_open(request, inode, info, false);
}

static void on_opendir(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	reply_open(request, inode, info, true);
}

static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	(void)inode;
	put_opened(server_of(request), opened_of(info));
	fuse_reply_err(request, 0);
}

static void send_reply(fuse_req_t request, const struct tfs_reply *reply)
{
	struct iovec parts[TFS_MAX_REFS + 1];

	for (size_t i = 0; i < reply->ref_count; i++)
		parts[i] = (struct iovec){(char *)tfs_chunk_data(reply->refs[i].chunk) +
						  reply->refs[i].offset,
					  reply->refs[i].len};
	parts[reply->ref_count] = (struct iovec){reply->copy, reply->copy_len};
	fuse_reply_iov(request, parts, (int)reply->ref_count + 1);
}

/* No splice: it would pass the source's own pages, which a writer can change after our check. */
static void reply_read(struct read *read, struct tfs_handle *file)
{
	uint64_t size = tfs_handle_source(file)->size, offset = tfs_min(read->offset, size);
	struct tfs_request *request = &read->request;
	struct tfs_reply reply = {0};
	int rc = tfs_check_cancel(&request->ctx);

	if (!rc)
		rc = tfs_handle_read(file, offset, tfs_min(read->len, size - offset), &reply,
				     &request->ctx);
	tfs_tree_runtime(request->server->tree)->waiting_reads--;
	if (tfs_request_end(request)) {
		if (rc)
			fuse_reply_err(request->fuse, rc == -EINTR ? EINTR : EIO);
		else
			send_reply(request->fuse, &reply);
	}
	tfs_reply_free(&reply);
	free(read);
}

/* Each thread holds about 1 MiB, so there are many only while they wait for storage. */
static bool has_room_for_reader(const struct tfs_server *server, const struct opened *opened)
{
	struct tfs_runtime *runtime = tfs_tree_runtime(server->tree);
	unsigned threads = runtime->config.threads;

	if (!opened->readers || server->readers < tfs_max(BUSY_READERS, 2 * threads))
		return true;
	return tfs_pool_is_wide(runtime->pool) && server->readers < TFS_MOST_WORKERS / 4 &&
	       opened->readers < tfs_max(WAITING_READS_OF_ONE_FILE, threads);
}

/* Queues the read, and serves the queue unless enough other threads do. */
static void serve_reads(struct tfs_server *server, struct opened *opened, struct read *read)
{
	bool serves;

	tfs_tree_runtime(server->tree)->waiting_reads++;
	pthread_mutex_lock(&server->lock);
	tfs_list_append(&opened->reads, &read->link);
	serves = has_room_for_reader(server, opened);
	opened->readers += serves;
	server->readers += serves;
	while (serves && !tfs_list_empty(&opened->reads)) {
		read = TFS_CONTAINER(tfs_list_pop(&opened->reads), struct read, link);
		pthread_mutex_unlock(&server->lock);
		reply_read(read, opened->file);
		pthread_mutex_lock(&server->lock);
	}
	opened->readers -= serves;
	server->readers -= serves;
	pthread_mutex_unlock(&server->lock);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t len, off_t offset,
		    struct fuse_file_info *info)
{
	struct tfs_server *server = server_of(request);
	struct read *read = malloc(sizeof(*read));
	struct opened *opened;

	(void)inode;
	if (!read) {
		fuse_reply_err(request, EIO);
		return;
	}
	/* First, since the watchdog may answer the request, and a release follow. */
	opened = get_opened(server, info);
	read->offset = (uint64_t)offset;
	read->len = len;
	tfs_request_begin(&read->request, request);
	serve_reads(server, opened, read);
	put_opened(server, opened);
}

static size_t add_dirent(fuse_req_t request, char *room, size_t len,
			 const struct tfs_dirent *dirent, off_t next, bool plus)
{
	struct fuse_entry_param entry = entry_of(request, &dirent->status);

	if (!plus)
		return fuse_add_direntry(request, room, len, dirent->name, &entry.attr, next);
	if (!dirent->complete || dirent->status.access.hides_status)
		entry.ino = 0;
	return fuse_add_direntry_plus(request, room, len, dirent->name, &entry, next);
}

/* After rewinddir a directory shows what it holds now. False if the request has been answered. */
static bool renew_if_rewound(fuse_req_t request, fuse_ino_t inode, off_t offset,
			     struct opened *opened)
{
	struct tfs_directory *renewed;
	struct tfs_request work;
	struct tfs_ctx *ctx;
	int rc;

	if (offset || !atomic_exchange(&opened->listed, true))
		return true;
	ctx = tfs_request_begin(&work, request);
	rc = tfs_directory_open(work.server->tree, inode, &renewed, ctx);
	if (!tfs_request_end(&work)) {
		tfs_directory_close(renewed);
		return false;
	}
	if (rc)
		reply_failure(request, rc);
	else
		tfs_directory_close(atomic_exchange(&opened->directory, renewed));
	return !rc;
}

static void reply_entries(fuse_req_t request, struct tfs_directory *directory, size_t len,
			  uint64_t cursor, bool plus)
{
	char *reply = malloc(len);
	struct tfs_dirent dirent;
	size_t used = 0;

	if (!reply) {
		fuse_reply_err(request, ENOMEM);
		return;
	}
	while (tfs_directory_next(directory, &cursor, plus, &dirent)) {
		size_t needed =
			add_dirent(request, reply + used, len - used, &dirent, (off_t)cursor, plus);

		if (needed > len - used)
			break;
		used += needed;
	}
	fuse_reply_buf(request, reply, used);
	free(reply);
}

static void reply_directory(fuse_req_t request, fuse_ino_t inode, size_t len, off_t offset,
			    const struct fuse_file_info *info, bool plus)
{
	struct tfs_server *server = server_of(request);
	struct opened *opened = get_opened(server, info);

	if (renew_if_rewound(request, inode, offset, opened))
		reply_entries(request, opened->directory, len, (uint64_t)offset, plus);
	put_opened(server, opened);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t len, off_t offset,
		       struct fuse_file_info *info)
{
	reply_directory(request, inode, len, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t len, off_t offset,
			   struct fuse_file_info *info)
{
	reply_directory(request, inode, len, offset, info, true);
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
	struct tfs_tree *tree = server_of(request)->tree;
	struct tfs_request work;
	struct statvfs space;

	(void)inode;
	tfs_request_begin(&work, request);
	/* df leaves out a filesystem with no blocks. */
	if (!tfs_disk_space(tfs_tree_disk(tree), &space) || !space.f_blocks)
		space = (struct statvfs){
			.f_bsize = STATFS_BLOCK_BYTES,
			.f_frsize = STATFS_BLOCK_BYTES,
			.f_blocks = tfs_tree_stored_bytes(tree) / STATFS_BLOCK_BYTES + 1,
			.f_files = 1,
		};
	space.f_namemax = NAME_MAX;
	if (tfs_request_end(&work))
		fuse_reply_statfs(request, &space);
}

const struct fuse_lowlevel_ops tfs_operations = {
	.init = on_init,
	.lookup = on_lookup,
	.getattr = on_getattr,
	.getxattr = on_getxattr,
	.open = on_open,
	.read = on_read,
	.release = on_release,
	.opendir = on_opendir,
	.readdir = on_readdir,
	.readdirplus = on_readdirplus,
	.releasedir = on_release,
	.statfs = on_statfs,
};
