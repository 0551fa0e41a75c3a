/* The folder of one URL as a disk. A name is asked for once, and its answer is kept. */
#include "config.h"

#include <stdlib.h>
#include <strings.h>

#include "base/arena.h"
#include "base/hash.h"
#include "http/file.h"
#include "http/http.h"
#include "http/listing.h"
#include "http/remote_disk.h"
#include "http/url.h"

#define DECOY_PATH "tensorfs-no-such-file"

struct known {
	struct tfs_text path;
	struct tfs_source *source; /* NULL if the server has no such file for us */
	time_t mtime;
};

struct url_disk {
	struct tfs_remote_disk remote;
	TFS_ARRAY(struct known) files; /* these three are under the lock */
	struct tfs_hash_table by_path;
	struct tfs_arena paths;
	uint64_t own_size;	  /* of the URL's own file; 0 if there is none */
	size_t name_at, query_at; /* in the URL */
	char url[];
};

/* With the lock held. */
static bool recall(const struct url_disk *folder, const char *path, struct known *file)
{
	const struct known *found =
		TFS_FIND(&folder->by_path, &folder->files, path, tfs_text_of(path));

	if (found)
		*file = *found;
	return found;
}

/* Takes the source. If another thread was faster, *file becomes what that one found. */
static int remember(struct url_disk *folder, const char *path, struct known *file,
		    struct tfs_ctx *ctx)
{
	struct tfs_source *spare = file->source;
	struct known *added;
	int rc = 0;

	pthread_mutex_lock(&folder->remote.lock);
	if (!recall(folder, path, file)) {
		file->path =
			(struct tfs_text){tfs_arena_string(&folder->paths, path), strlen(path)};
		added = file->path.data
				? TFS_PUSH_KEYED(&folder->by_path, &folder->files, file->path)
				: NULL;
		if (added) {
			*added = *file;
			spare = NULL;
		} else {
			rc = tfs_no_memory(ctx);
		}
	}
	pthread_mutex_unlock(&folder->remote.lock);
	tfs_source_put(spare);
	return rc;
}

/*
 * A neighbour gets the same query, which may be a key to the whole folder. A URL that is signed for
 * one file is refused for any other, just as some stores refuse a file that they do not have.
 */
static int ask_for_name(struct url_disk *folder, const char *path, struct known *file,
			struct tfs_ctx *ctx)
{
	struct tfs_buf url = {0};
	bool refused = false;
	int rc;

	tfs_buf_add(&url, folder->url, folder->name_at);
	tfs_buf_url_escaped(&url, tfs_text_of(path), "/");
	tfs_buf_puts(&url, folder->url + folder->query_at);
	rc = tfs_buf_check(&url, ctx);
	if (!rc)
		rc = tfs_remote_file_open(folder->remote.runtime, folder->remote.client, url.data,
					  &file->source, &file->mtime, &refused, ctx);
	tfs_buf_free(&url);
	return refused ? 0 : rc;
}

static bool is_recalled(struct url_disk *folder, const char *path, struct known *file)
{
	bool found;

	pthread_mutex_lock(&folder->remote.lock);
	found = recall(folder, path, file);
	pthread_mutex_unlock(&folder->remote.lock);
	return found;
}

/* A link that shares one file may give it under any name, even one that nobody would use. */
static int ask_for_neighbour(struct url_disk *folder, const char *path, struct known *file,
			     struct tfs_ctx *ctx)
{
	struct known decoy = {0};
	int rc = ask_for_name(folder, path, file, ctx);

	if (!rc && file->source && file->source->size == folder->own_size &&
	    !is_recalled(folder, DECOY_PATH, &decoy)) {
		rc = ask_for_name(folder, DECOY_PATH, &decoy, ctx);
		if (!rc)
			rc = remember(folder, DECOY_PATH, &decoy, ctx);
	}
	if (rc || decoy.source) {
		tfs_source_put(file->source);
		file->source = NULL;
	}
	return rc ? rc : remember(folder, path, file, ctx);
}

/* *source is borrowed, and is NULL for the root, which is the only folder. */
static int find(struct tfs_disk *disk, const char *directory, const char *name,
		struct tfs_source **source, struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct url_disk *folder = (struct url_disk *)disk;
	struct known file = {0};
	char path[PATH_MAX];
	int rc = tfs_remote_path(tfs_text_of(""), directory, name, path, ctx);

	/* Hidden names are a downloader's records, and not worth a request. */
	if (!rc && !is_recalled(folder, path, &file) && path[0] && path[0] != '.')
		rc = ask_for_neighbour(folder, path, &file, ctx);
	if (rc)
		return rc;
	if (path[0] && !file.source)
		return tfs_fail(ctx, ENOENT, "missing");
	*source = file.source;
	*info = tfs_remote_info(&folder->remote, path,
				file.source ? file.source->size : TFS_UNKNOWN, file.mtime);
	return 0;
}

static int url_stat(struct tfs_disk *disk, const char *directory, const char *name,
		    struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_source *source;

	return find(disk, directory, name, &source, info, ctx);
}

static int url_list(struct tfs_disk *disk, const char *directory, const char *name,
		    struct tfs_names *names, struct tfs_ctx *ctx)
{
	struct url_disk *folder = (struct url_disk *)disk;
	char path[PATH_MAX];
	int rc = tfs_remote_path(tfs_text_of(""), directory, name, path, ctx);

	if (!rc && path[0])
		rc = tfs_fail(ctx, ENOENT, "missing");
	pthread_mutex_lock(&folder->remote.lock);
	for (size_t i = 0; !rc && i < folder->files.count; i++) {
		const struct known *file = &folder->files.items[i];

		if (file->source && !strchr(file->path.data, '/') &&
		    !tfs_text_is(file->path, DECOY_PATH) && !tfs_names_add(names, file->path.data))
			rc = tfs_no_memory(ctx);
	}
	pthread_mutex_unlock(&folder->remote.lock);
	return rc;
}

static int url_open_file(struct tfs_disk *disk, const char *directory, const char *name,
			 struct tfs_access shown, struct tfs_source **file,
			 struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	struct tfs_source *source;
	int rc = find(disk, directory, name, &source, info, ctx);

	if (!rc)
		rc = tfs_disk_check_servable(disk, info, shown, ctx);
	if (!rc)
		*file = tfs_source_get(source);
	return rc;
}

static void url_destroy(struct tfs_disk *disk)
{
	struct url_disk *folder = (struct url_disk *)disk;

	for (size_t i = 0; i < folder->files.count; i++)
		tfs_source_put(folder->files.items[i].source);
	free(folder->files.items);
	tfs_hash_free(&folder->by_path);
	tfs_arena_free(&folder->paths);
	tfs_remote_disk_end(&folder->remote);
	free(folder);
}

/* Some stores write the slashes of a file's path as %2F. */
static int parse_url(struct url_disk *folder, char name[NAME_MAX + 1], struct tfs_ctx *ctx)
{
	const char *url = folder->url, *host = strchr(url, '/') + strlen("//");
	const char *path = host + strcspn(host, "/?");
	struct tfs_buf text = {0};
	int rc = 0;

	folder->query_at = strcspn(url, "?");
	folder->name_at = folder->query_at;
	for (const char *at = path; at < url + folder->query_at; at++)
		if (*at == '/' || strncasecmp(at, "%2F", 3) == 0)
			folder->name_at = (size_t)(at - url) + (*at == '/' ? 1 : 3);
	folder->remote.is_public =
		!url[folder->query_at] && !memchr(host, '@', (size_t)(path - host));
	if (!tfs_url_origin(url, &text))
		rc = tfs_cure(
			ctx, tfs_fail(ctx, EINVAL, "a malformed URL"),
			"check its host and port; write a space as %20, and a password's / as %2F");
	tfs_buf_truncate(&text, 0);
	tfs_buf_url_unescaped(&text, (struct tfs_text){url + folder->name_at,
						       folder->query_at - folder->name_at});
	if (!rc && !tfs_is_plain_path(tfs_text_in(&text)))
		rc = tfs_cure(
			ctx, tfs_fail(ctx, EINVAL, "the URL names no file"),
			"give that of a model's file, or for a repository write hf://ORG/NAME");
	if (!rc)
		memcpy(name, text.data, text.len + 1);
	tfs_buf_free(&text);
	return rc;
}

/* The URL goes as it was given, since it may be signed. One that is not there may name a set. */
static int ask_for_own_file(struct url_disk *folder, const char *name, struct tfs_ctx *ctx)
{
	struct known file = {0};
	int rc = tfs_remote_file_open(folder->remote.runtime, folder->remote.client, folder->url,
				      &file.source, &file.mtime, &(bool){false}, ctx);

	folder->own_size = rc ? 0 : file.source->size;
	return rc && rc != -ENOENT ? rc : remember(folder, name, &file, ctx);
}

int tfs_url_disk_open(struct tfs_runtime *runtime, const char *source,
		      const struct tfs_disk_config *config, struct tfs_place *place,
		      struct tfs_ctx *ctx)
{
	static const struct tfs_disk_ops ops = {
		.stat = url_stat,
		.list = url_list,
		.open_file = url_open_file,
		.destroy = url_destroy,
	};
	size_t len = strcspn(source, "#");
	struct url_disk *folder = calloc(1, sizeof(*folder) + len + 1);
	int rc;

	if (!folder)
		return tfs_no_memory(ctx);
	memcpy(folder->url, source, len);
	rc = tfs_remote_disk_init(&folder->remote, &ops, runtime, config, ctx);
	if (!rc)
		rc = parse_url(folder, place->name, ctx);
	if (!rc)
		rc = ask_for_own_file(folder, place->name, ctx);
	if (rc)
		url_destroy(&folder->remote.disk);
	else
		place->disk = &folder->remote.disk;
	return rc;
}
