/*
 * Several files, each as "\n@@NAME\n" and its content, written to a directory whose whole tree is
 * then read. This reaches what one file cannot: shard sets, indexes, manifests and Zarr stores.
 */
#include "config.h"

#include <ftw.h>
#include <stdio.h>

#include "../support/walk.h"
#include "base/directories.h"
#include "target.h"

#define MARK "\n@@"
#define MOST_FILES 48
#define LONGEST_NAME 150

static void write_file(const char *root, struct tfs_text entry)
{
	const char *newline = memchr(entry.data, '\n', tfs_min(entry.len, LONGEST_NAME));
	size_t name_len = newline ? (size_t)(newline - entry.data) : 0;
	char path[PATH_MAX], *slash;
	FILE *file;

	snprintf(path, sizeof(path), "%s/%.*s", root, (int)name_len, entry.data);
	if (!name_len || strstr(path + strlen(root), ".."))
		return;
	slash = strrchr(path, '/');
	*slash = '\0';
	tfs_make_directories(path, S_IRWXU);
	*slash = '/';
	file = fopen(path, "w");
	if (file) {
		fwrite(newline + 1, 1, entry.len - name_len - 1, file);
		fclose(file);
	}
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

static void found(struct walk *walk, const char *path, int rc, struct tfs_text bytes)
{
	(void)walk;
	(void)path;
	(void)bytes;
	/* Nothing changes under the walk, so whatever was listed must still be there. */
	if (rc == -ESTALE)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *at = memmem(data, size, MARK, strlen(MARK)), *end = (const char *)data + size;
	const char *scratch = getenv("TMPDIR");
	char root[256];

	snprintf(root, sizeof(root), "%s/tensorfs-fuzz-XXXXXX", scratch ? scratch : "/tmp");
	if (!mkdtemp(root))
		abort();
	for (size_t files = 0; at && files < MOST_FILES; files++) {
		const char *start = at + strlen(MARK);

		at = memmem(start, (size_t)(end - start), MARK, strlen(MARK));
		write_file(root, (struct tfs_text){start, (size_t)((at ? at : end) - start)});
	}
	walk_source(&(struct walk){NULL, 8192, 80, found, false}, root);
	nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
	return 0;
}
