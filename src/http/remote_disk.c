#include "config.h"

#include "http/remote_disk.h"

#include <unistd.h>

#include "base/hash.h"

int tfs_remote_disk_init(struct tfs_remote_disk *remote, const struct tfs_disk_ops *ops,
			 struct tfs_runtime *runtime, const struct tfs_disk_config *config,
			 struct tfs_ctx *ctx)
{
	remote->disk = (struct tfs_disk){.ops = ops, .root = "", .shared = config->shared};
	remote->runtime = runtime;
	remote->mtime = time(NULL);
	pthread_mutex_init(&remote->lock, NULL);
	return tfs_client_new(runtime, &remote->client, ctx);
}

void tfs_remote_disk_end(struct tfs_remote_disk *remote)
{
	tfs_client_free(remote->client);
	pthread_mutex_destroy(&remote->lock);
}

static int add_names(char path[PATH_MAX], size_t *len, size_t root_len, const char *names,
		     struct tfs_ctx *ctx)
{
	while (*names) {
		struct tfs_text name = {names, strcspn(names, "/")};
		const char *slash = memrchr(path, '/', *len);

		names += name.len + (names[name.len] == '/');
		if (!name.len || tfs_text_is(name, "."))
			continue;
		if (tfs_text_is(name, "..") && *len == root_len)
			return tfs_fail(ctx, EXDEV, "it leads out of SOURCE");
		if (tfs_text_is(name, "..")) {
			*len = slash ? (size_t)(slash - path) : 0;
			continue;
		}
		if (name.len > NAME_MAX || *len + 1 + name.len >= PATH_MAX)
			return tfs_fail(ctx, ENOENT, "missing");
		if (*len)
			path[(*len)++] = '/';
		memcpy(path + *len, name.data, name.len);
		*len += name.len;
	}
	return 0;
}

int tfs_remote_path(struct tfs_text root, const char *directory, const char *name,
		    char path[PATH_MAX], struct tfs_ctx *ctx)
{
	size_t len = root.len;
	int rc;

	memcpy(path, root.data, len);
	rc = add_names(path, &len, root.len, directory, ctx);
	if (!rc)
		rc = add_names(path, &len, root.len, name, ctx);
	path[len] = '\0';
	return rc;
}

/* It has no version, so no seek index is stored for it. */
struct tfs_file_info tfs_remote_info(const struct tfs_remote_disk *remote, const char *path,
				     uint64_t size, time_t mtime)
{
	bool is_folder = size == TFS_UNKNOWN;
	mode_t mode = (is_folder ? 0755 : 0644) & (remote->is_public ? ACCESSPERMS : S_IRWXU);
	uint64_t id = tfs_hash(path, strlen(path), 0) | 1;
	struct timespec time = {.tv_sec = mtime ? mtime : remote->mtime};

	return (struct tfs_file_info){
		.kind = is_folder ? TFS_FILE_DIRECTORY : TFS_FILE_REGULAR,
		.access = {.mode = mode, .uid = geteuid(), .gid = getegid()},
		.size = is_folder ? 0 : size,
		.id = id,
		.stamp = id,
		.atime = time,
		.mtime = time,
		.ctime = time,
	};
}
