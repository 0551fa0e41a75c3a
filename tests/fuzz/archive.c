/* One tar or zip file in memory, whose members are then listed, read and verified. */
#include "config.h"

#include "archive/archive.h"

#include <stdio.h>

#include "archive/tar.h"
#include "base/limits.h"
#include "disk/kind.h"
#include "target.h"

#define MOST_NAMES 100
#define CHECKSUM_AT 148
#define CHECKSUM_BYTES 8

/* A disk on which every name is the one file. */
struct one_file {
	struct tfs_disk disk;
	struct tfs_source *file;
};

static int stat_file(struct tfs_disk *disk, const char *directory, const char *name,
		     struct tfs_file_info *info, struct tfs_ctx *ctx)
{
	(void)directory;
	(void)name;
	(void)ctx;
	*info = (struct tfs_file_info){.kind = TFS_FILE_REGULAR,
				       .access.mode = S_IRUSR,
				       .stamp = 1,
				       .size = ((struct one_file *)disk)->file->size};
	return 0;
}

static int open_file(struct tfs_disk *disk, const char *directory, const char *name,
		     struct tfs_access shown, struct tfs_source **file, struct tfs_file_info *info,
		     struct tfs_ctx *ctx)
{
	(void)shown;
	*file = tfs_source_get(((struct one_file *)disk)->file);
	return stat_file(disk, directory, name, info, ctx);
}

static void destroy(struct tfs_disk *disk)
{
	tfs_source_put(((struct one_file *)disk)->file);
}

/* Without this, hardly any mutation of a tar header would get past its checksum. */
static struct tfs_source *with_checksums(const uint8_t *data, size_t size)
{
	struct tfs_buf copy = {0};

	tfs_buf_add(&copy, data, size);
	for (size_t at = 0; tfs_fits(at, TFS_TAR_BLOCK_BYTES, copy.len);
	     at += TFS_TAR_BLOCK_BYTES) {
		char *header = copy.data + at;
		unsigned sum = 0;

		if (!tfs_tar_recognise(data + at, TFS_TAR_BLOCK_BYTES))
			continue;
		memset(header + CHECKSUM_AT, ' ', CHECKSUM_BYTES);
		for (size_t i = 0; i < TFS_TAR_BLOCK_BYTES; i++)
			sum += (uint8_t)header[i];
		snprintf(header + CHECKSUM_AT, CHECKSUM_BYTES, "%06o", sum & 0777777);
	}
	return tfs_memory_new(&copy);
}

static void read_member(struct tfs_disk *disk, const char *path)
{
	struct tfs_ctx ctx = {0};
	struct tfs_source *file;
	struct tfs_file_info info;
	char bytes[600];
	size_t len;

	if (tfs_file_open(disk, "", path, TFS_NOBODY, &file, &info, &ctx))
		return;
	if (file->size != info.size || info.access.mode & (S_IRWXG | S_IRWXO))
		abort();
	len = tfs_min(file->size, sizeof(bytes));
	tfs_source_read(file, bytes, len, 0, &ctx);
	tfs_source_read(file, bytes, len, file->size - len, &ctx);
	tfs_source_check_whole(file, &ctx);
	tfs_source_put(file);
}

static void walk(struct tfs_disk *disk, const char *folder, size_t *names_left)
{
	struct tfs_names names = {0};
	struct tfs_buf path = {0};

	tfs_disk_list(disk, folder, "", &names, &(struct tfs_ctx){0});
	for (size_t i = 0; i < names.list.count && *names_left; i++) {
		struct tfs_text name = tfs_text_of(names.list.items[i]);
		char target[PATH_MAX];

		if (!name.len || name.len > NAME_MAX || strchr(name.data, '/') ||
		    tfs_text_is(name, ".") || tfs_text_is(name, ".."))
			abort();
		--*names_left;
		tfs_buf_truncate(&path, 0);
		tfs_buf_printf(&path, "%s/%s", folder, name.data);
		tfs_disk_read_link(disk, folder, name.data, target);
		read_member(disk, path.data);
		walk(disk, path.data, names_left);
	}
	tfs_buf_free(&path);
	tfs_names_free(&names);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct tfs_disk_ops ops = {
		.stat = stat_file, .open_file = open_file, .destroy = destroy};
	struct tfs_runtime *runtime =
		tfs_runtime_new(&(struct tfs_runtime_config){.cache_bytes = TFS_MIB, .threads = 1});
	struct one_file host = {{&ops, "", true}, with_checksums(data, size)};
	struct tfs_disk *disk = &host.disk;
	struct tfs_ctx ctx = {0};

	if (!tfs_archive_disk_new(runtime, "a.tar", NULL, &disk, &ctx)) {
		walk(disk, "", &(size_t){MOST_NAMES});
		tfs_disk_check(disk, true, &ctx);
	}
	tfs_pool_drain(runtime->pool);
	tfs_disk_free(disk);
	tfs_runtime_free(runtime);
	return 0;
}
