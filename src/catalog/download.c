#include "config.h"

#include "catalog/download.h"

#include <stdio.h>

#include "catalog/catalog.h"
#include "catalog/marks.h"
#include "format/identify.h"
#include "hub/blobs.h"
#include "source/digest.h"

#define DEEPEST_DOWNLOAD 7

/* Only the first link counts: a shared store of blobs links on to names that are other hashes. */
static bool find_in_blob_name(const struct tfs_folder *folder, const char *name, const char *path,
			      struct tfs_stated_digest *digest)
{
	char target[PATH_MAX];

	if (!tfs_digest_in_path(path, digest->hex)) {
		if (!tfs_disk_read_link(folder->disk, folder->directory, name, target) ||
		    !tfs_digest_in_path(target, digest->hex))
			return false;
		path = target;
	}
	digest->origin = "in its name";
	digest->is_of_content |= tfs_compression_suffix(tfs_text_of(path)) > 0;
	return true;
}

static bool read_record(const struct tfs_folder *folder, const char *top, struct tfs_text file,
			const struct tfs_file_info *info, struct tfs_stated_digest *digest)
{
	char path[PATH_MAX], text[TFS_HF_RECORD_BYTES] = "";
	struct tfs_source *record = NULL;
	struct tfs_ctx ctx = {0};
	size_t len;
	bool found;

	found = snprintf(path, sizeof(path), "%s/%.*s" TFS_HF_RECORD_SUFFIX, top, (int)file.len,
			 file.data) < PATH_MAX &&
		!tfs_file_open(folder->disk, folder->directory, path, TFS_NOBODY, &record,
			       &(struct tfs_file_info){0}, &ctx) &&
		!tfs_source_read_some(record, text, sizeof(text) - 1, 0, &len, &ctx) &&
		tfs_hf_record_digest(text, info->mtime, digest->hex);
	tfs_source_put(record);
	return found;
}

static const char *records_path(unsigned depth)
{
	static const char steps_up[] = "../../../../../../" TFS_HF_RECORDS;

	return steps_up + (DEEPEST_DOWNLOAD - depth) * strlen("../");
}

static size_t count_names(const char *path)
{
	size_t count = 0;

	for (; *path; path++)
		count += *path != '/' && (path[1] == '/' || !path[1]);
	return count;
}

unsigned tfs_download_depth(const struct tfs_folder *folder)
{
	size_t above = count_names(tfs_disk_root(folder->disk)) + count_names(folder->directory);

	for (unsigned depth = 1; depth <= tfs_min(above + 1, DEEPEST_DOWNLOAD); depth++)
		if (!tfs_disk_stat(folder->disk, folder->directory, records_path(depth),
				   &(struct tfs_file_info){0}, &(struct tfs_ctx){0}))
			return depth;
	return 0;
}

/* The path is the file's whole one, and ends in `name`. */
static bool find_in_records(const struct tfs_folder *folder, unsigned depth, const char *path,
			    const char *name, const struct tfs_file_info *info,
			    struct tfs_stated_digest *digest)
{
	const char *top = records_path(depth), *start = path + strlen(path) - strlen(name);
	struct tfs_text file;

	while (--depth && start > path)
		for (start--; start > path && start[-1] != '/';)
			start--;
	file = tfs_text_of(start);
	digest->origin = "that hf download recorded";
	if (read_record(folder, top, file, info, digest))
		return true;
	digest->is_of_content = tfs_compression_suffix(file) > 0;
	return digest->is_of_content &&
	       read_record(folder, top, tfs_without_compression(file), info, digest);
}

bool tfs_find_digest(const struct tfs_folder *folder, unsigned download_depth, const char *name,
		     const struct tfs_location *location, struct tfs_stated_digest *digest)
{
	const char *root = tfs_disk_root(folder->disk), *directory = folder->directory;
	char path[3 * PATH_MAX];

	if (location->info.sha256) {
		*digest = (struct tfs_stated_digest){.origin = "that the server lists"};
		snprintf(digest->hex, sizeof(digest->hex), "%s", location->info.sha256);
		return true;
	}
	*digest = (struct tfs_stated_digest){.is_of_content = location->compression != NULL};
	snprintf(path, sizeof(path), "%s%s%s%s%s", root, root[0] ? "/" : "", directory,
		 directory[0] ? "/" : "", name);
	return find_in_blob_name(folder, name, path, digest) ||
	       (download_depth &&
		find_in_records(folder, download_depth, path, name, &location->info, digest));
}

int tfs_download_examine(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name,
			 struct tfs_source **digest, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = {.disk = disk, .directory = ""};
	struct tfs_stated_digest stated;
	struct tfs_location location;
	struct tfs_source *file = NULL;
	char control[PATH_MAX];
	int rc = 0;

	*digest = NULL;
	/* Only a download to a disk of the host leaves marks. */
	if (tfs_disk_root(disk)[0] && (tfs_unfinished_suffix(tfs_text_of(name)) ||
				       tfs_find_control_file(&folder, name, control)))
		return tfs_fail_unfinished(ctx);
	/* Why a file does not open is for the archive's reader to say. */
	if (!tfs_locate(&folder, name, &location, &file, ctx) &&
	    tfs_find_digest(&folder, tfs_download_depth(&folder), name, &location, &stated) &&
	    !stated.is_of_content &&
	    !(*digest = tfs_digest_new(runtime, file, name, stated.hex, stated.origin)))
		rc = tfs_no_memory(ctx);
	tfs_source_put(file);
	return rc;
}
