#include "config.h"

#include "walk.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/limits.h"
#include "view/view.h"

static int read_range(struct tfs_handle *handle, char *bytes, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	struct tfs_reply reply;
	int rc = tfs_handle_read(handle, offset, len, &reply, ctx);

	for (size_t i = 0; !rc && i < reply.ref_count; i++)
		bytes = mempcpy(bytes,
				(char *)tfs_chunk_data(reply.refs[i].chunk) + reply.refs[i].offset,
				reply.refs[i].len);
	if (!rc && reply.copy)
		memcpy(bytes, reply.copy, reply.copy_len);
	tfs_reply_free(&reply);
	return rc;
}

static void read_file(struct walk *walk, const char *path, uint64_t inode)
{
	struct tfs_handle *handle = NULL;
	struct tfs_ctx ctx = {0};
	char *bytes = NULL;
	size_t len = 0;
	int rc = tfs_handle_open(walk->tree, inode, &handle, &ctx);

	if (!rc) {
		uint64_t size = tfs_handle_source(handle)->size;

		len = tfs_min(size, walk->most_bytes);
		bytes = aligned_alloc(1, len + 1); /* not malloc, which a test may be failing */
		if (!bytes)
			abort();
		rc = read_range(handle, bytes, len / 2, 0, &ctx);
		if (!rc)
			rc = read_range(handle, bytes + len / 2, len - len / 2,
					size - (len - len / 2), &ctx);
	}
	if (rc && !ctx.error.cause[0])
		abort();
	walk->found(walk, path, rc, (struct tfs_text){bytes, len});
	free(bytes);
	tfs_handle_close(handle);
}

static void walk_directory(struct walk *walk, const char *path, uint64_t inode)
{
	struct tfs_directory *directory;
	struct tfs_dirent entry;
	uint64_t cursor = 0;
	int rc = tfs_directory_open(walk->tree, inode, &directory, &(struct tfs_ctx){0});

	if (rc)
		walk->found(walk, path, rc, (struct tfs_text){0});
	while (!rc && walk->files_left && tfs_directory_next(directory, &cursor, false, &entry)) {
		struct tfs_status status;
		char inner[1024];
		int failure;

		if (entry.name[0] == '.' ||
		    snprintf(inner, sizeof(inner), "%s/%s", path, entry.name) >= (int)sizeof(inner))
			continue;
		walk->files_left--;
		failure = tfs_tree_lookup(walk->tree, inode, entry.name, &status,
					  &(struct tfs_ctx){0});
		if (failure)
			walk->found(walk, inner, failure, (struct tfs_text){0});
		else if (S_ISDIR(status.stat.st_mode))
			walk_directory(walk, inner, status.stat.st_ino);
		else
			read_file(walk, inner, status.stat.st_ino);
	}
	tfs_directory_close(directory);
}

static unsigned bit_of(const struct tfs_view *view)
{
	return 1U << tfs_view_find(tfs_text_of(view->name));
}

void walk_source(struct walk *walk, const char *source)
{
	unsigned computed = bit_of(&tfs_png_view) | bit_of(&tfs_stats_view) |
			    bit_of(&tfs_f16_view) | bit_of(&tfs_bf16_view);
	struct tfs_tree_config config = {.runtime = {.cache_bytes = TFS_MIB, .threads = 1},
					 .source = source,
					 .views = TFS_ALL_VIEWS & ~(walk->computes ? 0 : computed)};
	int rc = tfs_tree_new(&config, &walk->tree, &(struct tfs_ctx){0});

	if (rc)
		walk->found(walk, "", rc, (struct tfs_text){0});
	else
		walk_directory(walk, "", TFS_ROOT_INODE);
	tfs_tree_free(walk->tree);
}
